"""SQL gives the same values under polars 1 and 2. `make test-lowest` runs these on polars 1."""

from datetime import datetime

import polars as pl
import pytest

from foldwise import FoldwiseError
from foldwise.competition.expressions import parse_sql_expression
from foldwise.competition.sql_compatibility import adapt_sql_to_polars_1

TIMES = [datetime(2024, 1, 1, 23, 30), datetime(2024, 1, 2, 5, 0)]
FRAME = pl.DataFrame({"a": [7, -7], "a/b": [2, 2], "count": [1, None], "text": ["x/y", ""], "time": TIMES})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a / "a/b"', [3.5, -3.5]),
        ("1/2 + a", [7.5, -6.5]),
        ("1 + 14 / a / 4 * 3", [2.5, -0.5]),
        ("text = 'x/y'", [True, False]),
        ("length(text) - LENGTH('abcd')", [-1, -4]),
        ("EXTRACT(hour FROM time) * 60 + date_part('minute', time)", [1410, 300]),
        ('COUNT(count) OVER (PARTITION BY "a/b") - COUNT(*) OVER (PARTITION BY "a/b")', [-1, -1]),
        ("count * 2", [2, None]),
    ],
)
def test_expression_has_same_values_before_and_after_rewriting(text, expected):
    for variant in (text, adapt_sql_to_polars_1(text, "where")):
        assert FRAME.with_columns(result=parse_sql_expression(variant, "where"))["result"].to_list() == expected


def test_ordered_window_is_rejected_for_polars_1():
    with pytest.raises(FoldwiseError, match="where: polars 1 computes a window with ORDER BY wrongly"):
        adapt_sql_to_polars_1("AVG(a) OVER (PARTITION BY lower(text) order by time)", "where")


def test_unclosed_parenthesis_raises_with_context():
    with pytest.raises(FoldwiseError, match=r"^where: "):
        parse_sql_expression("length(text / 2", "where")
