"""Lookup tables indexed by category code. The last entry of a table serves levels that were unseen during fitting."""

from collections.abc import Iterable

import numpy as np

from foldwise.storage.columns import Frame


def count_levels(frame: Frame, column_name: str) -> np.ndarray:
    """Return a table of the number of rows of `frame` at each level of `column_name`."""
    from foldwise.features.kernels import add_counts

    counts = np.zeros(frame.columns[column_name].size + 1, np.int32)
    for chunk in frame.chunks():
        add_counts(counts, chunk.values(column_name))
    return counts


def map_codes(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `table[codes]`, using the last entry for codes that are out of range."""
    from foldwise.features import kernels

    return kernels.map_codes(table, codes)


def compute_joint_keys(code_arrays: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Return a 64-bit hash of each row's combination of codes, from `code_arrays` of length `row_count`."""
    from foldwise.storage.vocabulary import combine_keys

    keys = np.zeros(row_count, np.uint64)
    for codes in code_arrays:
        combine_keys(keys, codes)
    return keys


def select_frequent_levels(counts: np.ndarray, min_count: int, max_levels: int | None = None) -> np.ndarray:
    """Return at most `max_levels` codes whose entry in `counts` is at least `min_count`, most frequent first.

    Codes follow the file's row order, which may correlate with the target, so ties are broken by a fixed shuffle.
    """
    levels = np.random.default_rng(0).permutation(np.flatnonzero(counts >= min_count))
    return levels[np.argsort(-counts[levels], kind="stable")][:max_levels]


def rank_levels(counts: np.ndarray, min_count: int, max_levels: int | None = None) -> np.ndarray:
    """Return a table of each level's frequency rank, from 1. Levels that `select_frequent_levels` omits get 0.

    Args:
        counts: The result of `count_levels`.
        min_count: The minimum count of a ranked level.
        max_levels: The maximum rank. By default there is no limit.
    """
    levels = select_frequent_levels(counts, min_count, max_levels)
    ranks = np.zeros(len(counts), np.int32)
    ranks[levels] = 1 + np.arange(len(levels))
    return ranks
