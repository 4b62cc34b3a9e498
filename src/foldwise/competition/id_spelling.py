"""Reconciling ids that two files spell differently, such as 1, 1.0 and 001, or one date in two formats."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import polars as pl

from foldwise.errors import FoldwiseError
from foldwise.readers.cell_parser import CellParseError
from foldwise.readers.time_parser import detect_time_format, parse_times
from foldwise.storage.column_chunks import to_arrow_strings

_MAX_EXACT_FLOAT = 2**53
# One file alone may fit several of these. The other file then decides.
_PREFERRED_TIME_FORMATS = (None, "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%Y%m%d")


def normalize_ids(ids: pl.Series) -> pl.Series:
    """Return the strings `ids` without case, padding or number formatting. Long integers keep every digit."""
    text = ids.str.strip_chars().str.to_lowercase().replace({"true": "1", "false": "0"})
    numbers = text.cast(pl.Float64, strict=False)
    # R writes 100000 as 1e+05. Without the sign, the text may be a hexadecimal id.
    is_float = (text.str.contains(r"\.|e[-+]") & (numbers.abs() < _MAX_EXACT_FLOAT)).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_float, text).str.replace(r"^(?:\+|(-))?0*(\d+)(?:\.0*)?$", "${1}${2}")


def harmonize_ids(left: pl.Series, right: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the strings `left` and `right` in one spelling, under which one contains every id of the other.

    They are unchanged if there is no such spelling, if it would merge two ids of one side, or if two disagree.
    """
    left_ids, right_ids = left.unique(maintain_order=True), right.unique(maintain_order=True)
    if _is_nested(left_ids, right_ids):
        return left, right
    candidates = [(normalize_ids(left_ids), normalize_ids(right_ids))]
    if not _is_nested(*candidates[0]):
        candidates = list(product(_iter_time_readings(left_ids), _iter_time_readings(right_ids)))
    matches = [pair for pair in candidates if all(ids.is_unique().all() for ids in pair) and _is_nested(*pair)]
    if not matches or any(not _find_indices(*pair).equals(_find_indices(*matches[0])) for pair in matches[1:]):
        return left, right
    return left.replace_strict(left_ids, matches[0][0]), right.replace_strict(right_ids, matches[0][1])


def have_same_ids(left: pl.Series, right: pl.Series) -> bool:
    """Return whether the strings `left` and `right` have the same distinct ids, in any spelling."""
    left, right = left.unique(), right.unique()
    return len(left) == len(right) and _is_nested(*harmonize_ids(left, right))


def _is_nested(left: pl.Series, right: pl.Series) -> bool:
    """Return whether the longer of the distinct `left` and `right` contains the shorter."""
    shorter, longer = sorted((left, right), key=len)
    return bool(shorter.is_in(longer.implode()).all())


def _find_indices(ids: pl.Series, other_ids: pl.Series) -> pl.Series:
    return ids.replace_strict(other_ids, pl.int_range(len(other_ids), eager=True), default=None)


def _iter_time_readings(ids: pl.Series) -> Iterator[pl.Series]:
    """Yield `ids` as timestamps, once for each format that parses all of them."""
    time_formats = set()
    for preferred_format in _PREFERRED_TIME_FORMATS:
        with suppress(FoldwiseError, CellParseError):
            time_format = detect_time_format(ids, ids.name, preferred_format)
            if time_format and time_format not in time_formats:
                time_formats.add(time_format)
                yield pl.Series(parse_times(to_arrow_strings(ids), time_format, [])).cast(pl.String)
