"""Representing a list, such as a recipe's ingredients, as text in which each item is one token."""

import functools
import re
from collections.abc import Iterable

import polars as pl

_WORD_PATTERN = re.compile(r"\w+")


def format_token_sets(cells: Iterable[object]) -> pl.Series:
    """Return the text of each of `cells`. See `format_token_set`."""
    return pl.Series([format_token_set(cell) for cell in cells], dtype=pl.String)


def format_token_set(cell: object) -> str:
    """Return the distinct items of the list `cell` in sorted order, and then those of several words as single tokens.

    `["salt", "olive oil"]` gives `olive oil salt olive_oil`. A string is taken to be in this form already.
    """
    if isinstance(cell, str) or not isinstance(cell, Iterable):
        # pandas has NaN for a missing list.
        return "" if cell is None or cell != cell else str(cell).strip()
    items = sorted({str(item).strip() for item in cell if item is not None} - {""})
    return " ".join([*items, *filter(None, map(_join_words, items))])


@functools.lru_cache(1 << 16)
def _join_words(item: str) -> str:
    words = _WORD_PATTERN.findall(item)
    return "_".join(words) if len(words) > 1 else ""
