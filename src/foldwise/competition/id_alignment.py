"""Aligning the rows of two files by id, never by position alone."""

import numpy as np
import polars as pl

from foldwise.competition.id_spelling import harmonize_ids
from foldwise.errors import FoldwiseError, format_names

# Strings: one id column, or a table of them. The columns of two tables correspond by position.
Ids = pl.Series | pl.DataFrame


def align_ids(expected_ids: Ids, actual_ids: Ids, expected_source: str, actual_source: str) -> np.ndarray:
    """Return the index of each of `expected_ids` in `actual_ids`.

    Both must have the same ids, which may repeat only if their order is also the same. Error messages call them
    `expected_source` and `actual_source`.
    """
    expected, actual = pl.DataFrame(expected_ids), pl.DataFrame(actual_ids)
    if all(left.equals(right) for left, right in zip(expected, actual, strict=True)):
        return np.arange(len(expected))
    expected_codes, actual_codes = encode_ids(expected, actual)
    if np.array_equal(expected_codes, actual_codes):
        return np.arange(len(expected))
    sides = [(expected, expected_codes, expected_source), (actual, actual_codes, actual_source)]
    for (ids, codes, source), (_, other_codes, other_source) in (sides, sides[::-1]):
        _require_unique_ids(ids, codes, source, other_source)
        _require_known_ids(ids, codes, other_codes, source, other_source)
    return _find_code_indices(expected_codes, actual_codes)


def find_id_indices(ids: Ids, unique_ids: Ids, source: str, unique_source: str) -> np.ndarray:
    """Return the index in `unique_ids` of each of `ids`, which may repeat and need not cover `unique_ids`.

    Error messages call them `source` and `unique_source`.
    """
    table, unique_table = pl.DataFrame(ids), pl.DataFrame(unique_ids)
    codes, unique_codes = encode_ids(table, unique_table)
    _require_unique_ids(unique_table, unique_codes, unique_source, source)
    _require_known_ids(table, codes, unique_codes, source, unique_source)
    return _find_code_indices(codes, unique_codes)


def encode_ids(left: pl.DataFrame, right: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return a code from 0 for each row of `left` and of `right`. Rows have equal codes if they have the same id."""
    columns = {}
    for index, (left_column, right_column) in enumerate(zip(left, right, strict=True)):
        columns[str(index)] = pl.concat(harmonize_ids(left_column, right_column))
    numbered = pl.DataFrame(columns).with_row_index("row")
    codes = numbered.select(pl.col("row").min().over(list(columns))).to_series().to_numpy()
    return codes[: len(left)], codes[len(left) :]


def join_id_columns(ids: pl.DataFrame) -> pl.Series:
    """Return one string for each row of `ids`, to show to users."""
    return ids.select(pl.concat_str(pl.all(), separator=", ").alias(", ".join(ids.columns))).to_series()


def _find_code_indices(codes: np.ndarray, unique_codes: np.ndarray) -> np.ndarray:
    indices = np.empty(len(codes) + len(unique_codes), np.int64)
    indices[unique_codes] = np.arange(len(unique_codes))
    return indices[codes]


def _require_unique_ids(ids: pl.DataFrame, codes: np.ndarray, source: str, other_source: str) -> None:
    if (is_repeated := np.bincount(codes)[codes] > 1).any():
        problem = f"{source} repeats the ids {_format_ids(ids, is_repeated)}, and {other_source} has another row order"
        raise FoldwiseError(f"{problem}, so the two cannot be matched. Set `id` to columns that identify a row.")


def _require_known_ids(
    ids: pl.DataFrame, codes: np.ndarray, other_codes: np.ndarray, source: str, other_source: str
) -> None:
    if (is_unknown := ~np.isin(codes, other_codes)).any():
        raise FoldwiseError(f"{source} has the ids {_format_ids(ids, is_unknown)}, which {other_source} lacks.")


def _format_ids(ids: pl.DataFrame, mask: np.ndarray) -> str:
    return format_names(join_id_columns(ids.filter(mask)).unique(maintain_order=True))
