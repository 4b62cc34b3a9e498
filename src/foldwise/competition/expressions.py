"""The user's SQL and Python expressions. Their size is checked before they are parsed."""

import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

from foldwise.competition.sql_compatibility import adapt_sql_to_polars_1
from foldwise.errors import FoldwiseError
from foldwise.utils.lazy_imports import pl
from foldwise.utils.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_TOKENS

_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|\w+|[^\s,]""")
_DEPTH_CHANGES = {"(": 1, "[": 1, ")": -1, "]": -1}


@contextmanager
def translate_polars_errors(error_context: str) -> Iterator[None]:
    """Re-raise a polars error as a FoldwiseError whose message starts with `error_context`."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise FoldwiseError(f"{error_context}: {error}") from None


@functools.lru_cache
def parse_sql_expression(text: str, error_context: str) -> "pl.Expr":
    """Parse the SQL expression `text`. An error message starts with `error_context`."""
    validate_expression_size(text, error_context)
    if pl.build_info()["version"].startswith("1."):
        text = adapt_sql_to_polars_1(text, error_context)
    with translate_polars_errors(error_context):
        return pl.sql_expr(text)


def validate_expression_size(text: str, error_context: str) -> str:
    """Return `text` if its length and depth are within the limits. An error message starts with `error_context`."""
    tokens = [match[0] for match in itertools.islice(_TOKEN_PATTERN.finditer(text), MAX_EXPRESSION_TOKENS + 1)]
    subject = f"{error_context}: a formula"
    if len(tokens) > MAX_EXPRESSION_TOKENS:
        raise FoldwiseError(f"{subject} may have {MAX_EXPRESSION_TOKENS:,} names, values and signs. Split it.")
    depth = max(itertools.accumulate(_DEPTH_CHANGES.get(token, 0) for token in tokens), default=0)
    if depth > MAX_EXPRESSION_DEPTH:
        raise FoldwiseError(f"{subject} may nest {MAX_EXPRESSION_DEPTH} brackets, but depth={depth}. Split it.")
    return text
