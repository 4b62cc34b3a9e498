"""Deciding whether `15.300` is a fraction or has a thousands separator, from the numbers that allow only one."""

from collections import Counter
from collections.abc import Iterable

import polars as pl
import pyarrow as pa

from foldwise.readers.cell_parser import has_any_byte, is_missing, try_parse_numbers
from foldwise.readers.table_file import TableFile
from foldwise.readers.typed_cells import format_cells, is_string_type

_MIN_NUMERIC_FRACTION = 0.9
# A few distinct cells such as "1,2" may as well be lists, or typos.
_MIN_UNEXPECTED_COMMA_COUNT = 10
_DECISIVE_VOTE_MARGIN = 100


def detect_decimal_separator(
    file: TableFile, names: Iterable[str], expected_separator: str, accepts_few_commas: bool
) -> str | None:
    """Return the decimal separator that most numeric columns of `file` require, or None if they require neither.

    Args:
        file: The file, of which the first rows are read.
        names: The columns that may hold numbers.
        expected_separator: The separator of the files that `file` accompanies. If it is a point, a file without commas
            is not examined.
        accepts_few_commas: Whether a single number with a decimal comma is evidence.
    """
    file_columns = set(map(file.find_column, names))
    columns = [cells for name, cells in file.sample_batch.items() if name in file_columns]
    columns = [cells for cells in columns if is_string_type(cells.type)]
    expects_comma = expected_separator == ","
    if not expects_comma and not any(has_any_byte(cells, b",") for cells in columns):
        return None
    min_comma_count = 1 if expects_comma or accepts_few_commas else _MIN_UNEXPECTED_COMMA_COUNT
    votes: Counter[str | None] = Counter()
    for cells in columns:
        if has_any_byte(cells, b",."):
            votes[_find_required_separator(cells, min_comma_count)] += 1
        if abs(votes["."] - votes[","]) >= _DECISIVE_VOTE_MARGIN:
            break
    if votes["."] != votes[","]:
        return "." if votes["."] > votes[","] else ","
    return None


def has_thousands_separators(text: pl.Series, decimal_separator: str) -> bool:
    """Return whether any of the numbers `text` groups its digits with the mark that is not `decimal_separator`."""
    return bool(text.str.contains(r"\d\.\d{3}" if decimal_separator == "," else r"\d,\d{3}").any())


def _find_required_separator(cells: pa.Array, min_comma_count: int) -> str | None:
    text = format_cells(cells).unique().str.strip_chars()
    text = text.filter(~is_missing(text, []))
    fits_point, fits_comma = (try_parse_numbers(text, separator).is_not_null() for separator in ".,")
    if (fits_point | fits_comma).sum() < _MIN_NUMERIC_FRACTION * len(text):
        return None
    point_count, comma_count = (fits_point & ~fits_comma).sum(), (fits_comma & ~fits_point).sum()
    if point_count > comma_count:
        return "."
    return "," if comma_count > point_count and comma_count >= min_comma_count else None
