"""Ruling out most number columns of a wide table in blocks, before a check visits the remaining ones one by one.

A screen tests a necessary condition of its check, so it never changes the result. A block has a row for each column.
"""

from collections.abc import Callable
from itertools import compress

import numpy as np

from foldwise.scaffold.split_candidates import Candidate
from foldwise.storage.columns import Frame

MIN_SCREENED_COLUMN_COUNT = 100
# Allows for the rounding of a statistic that the check computes in another order.
TOLERANCE = 1e-6


def screen_candidates(
    candidates: list[Candidate],
    is_exempt: Callable[[Candidate], bool],
    may_pass: Callable[..., np.ndarray],
    *row_sets: np.ndarray,
) -> list[Candidate]:
    """Return `candidates` without the number features that a check is certain to reject.

    Args:
        candidates: The columns to check.
        is_exempt: Whether a candidate is kept whatever its values.
        may_pass: Receives a block for each of `row_sets`, and returns a mask of the columns to keep.
        row_sets: The rows that the check reads.
    """
    columns = {
        candidate.name: candidate.column
        for candidate in candidates
        if candidate.column.role == "number" and candidate.is_feature and not is_exempt(candidate)
    }
    if len(columns) < MIN_SCREENED_COLUMN_COUNT:
        return candidates
    frame, ends = Frame(columns, np.concatenate(row_sets)), np.cumsum(list(map(len, row_sets)))

    def screen_block(_: slice, block: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return may_pass(*np.split(block, ends[:-1], axis=1))

    rejected_names = set(compress(columns, ~np.concatenate(frame.map_blocks(screen_block, list(columns)))))
    return [candidate for candidate in candidates if not (candidate.is_feature and candidate.name in rejected_names)]


def mask_infinities(block: np.ndarray) -> np.ndarray:
    """Return `block` with NaN in place of each infinity."""
    is_infinite = np.isinf(block)
    return np.where(is_infinite, np.nan, block) if is_infinite.any() else block


def count_known_values(block: np.ndarray) -> np.ndarray:
    """Return the number of values other than NaN of each column of `block`."""
    return block.shape[1] - np.count_nonzero(np.isnan(block), axis=1)


def count_repeated_values(sorted_block: np.ndarray) -> np.ndarray:
    """Return the number of values of each column of `sorted_block` that equal another."""
    is_repeated = np.zeros(sorted_block.shape, bool)
    is_repeated[:, 1:] = sorted_block[:, 1:] == sorted_block[:, :-1]
    is_repeated[:, :-1] |= is_repeated[:, 1:]
    return np.count_nonzero(is_repeated, axis=1)


def rank_values(sorted_block: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return, for each value in `block`, the number of smaller values in the same column of `sorted_block`."""
    ranks = [sorted_values.searchsorted(values) for sorted_values, values in zip(sorted_block, block, strict=True)]
    return np.array(ranks, np.intp).reshape(block.shape)


def may_order_rows(block: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `block` that could be monotone, or a row counter. Infinities must be masked."""
    has_rise, has_fall = (block[:, 1:] > block[:, :-1]).any(axis=1), (block[:, 1:] < block[:, :-1]).any(axis=1)
    is_varied = np.fmin.reduce(block, axis=1) < np.fmax.reduce(block, axis=1)
    is_counter = (block == np.rint(block)).all(axis=1)
    is_counter[is_counter] = count_repeated_values(np.sort(block[is_counter], axis=1)) == 0
    return (is_varied & ~(has_rise & has_fall)) | is_counter
