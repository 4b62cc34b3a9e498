"""Rewriting SQL for polars 1, which Kaggle and Colab have, so that it computes what polars 2 does."""

import re

from foldwise.errors import FoldwiseError

_TOKEN_PATTERN = re.compile(r"""(?:'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|//|\w+|\S)\s*""", re.DOTALL)
# Their results are as narrow as Int8, or unsigned, so arithmetic on them would wrap around.
_NARROW_FUNCTION_PATTERN = re.compile(r"(\w+_)?LENGTH|COUNT|DATE_PART|EXTRACT|POSITION|STRPOS")
_WINDOW_ORDER_KEYWORDS = {"ORDER", "ROWS", "RANGE"}


def adapt_sql_to_polars_1(text: str, error_context: str) -> str:
    """Return the SQL expression `text` with true division and 64-bit integers. Raise if it has an ordered window.

    An error message starts with `error_context`.
    """
    tokens = _TOKEN_PATTERN.findall(text)
    words = [token.strip().upper() for token in tokens]
    closing_indices = _match_parentheses(words)
    for index, word in enumerate(words):
        if word == "/":
            tokens[index] = "* 1.0 / "
        if (end := closing_indices.get(index + 1)) is None:
            continue
        if word == "OVER" and _WINDOW_ORDER_KEYWORDS.intersection(words[index:end]):
            remedy = "Use a `pl.` formula where one is allowed, or upgrade to polars 2."
            raise FoldwiseError(f"{error_context}: polars 1 computes a window with ORDER BY wrongly. {remedy}")
        if _NARROW_FUNCTION_PATTERN.fullmatch(word):
            while words[end + 1 : end + 2] in (["FILTER"], ["OVER"]) and end + 2 in closing_indices:
                end = closing_indices[end + 2]
            tokens[index] = f"({tokens[index]}"
            tokens[end] += "+ CAST(0 AS BIGINT)) "
    return "".join(tokens)


def _match_parentheses(words: list[str]) -> dict[int, int]:
    """Map the index of each opening parenthesis in `words` to that of its closing one, if it has one."""
    open_indices, closing_indices = [], {}
    for index, word in enumerate(words):
        if word == "(":
            open_indices.append(index)
        elif word == ")" and open_indices:
            closing_indices[open_indices.pop()] = index
    return closing_indices
