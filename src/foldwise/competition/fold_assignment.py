"""Fold assignment algorithms on plain arrays. Each returns one fold per row, or NO_FOLD if it is never held out."""

import heapq
import math
from collections.abc import Callable

import numpy as np

from foldwise.errors import FoldwiseError

NO_FOLD = -1


def assign_shuffled_folds(row_count: int, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Assign `row_count` rows evenly to `fold_count` folds, in an order drawn from `rng`."""
    return rng.permutation(row_count) % fold_count


def assign_stratified_folds(y_true: np.ndarray, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sort by `y_true`, breaking ties with `rng`, and assign the rows round-robin to `fold_count` folds.

    This stratifies classes of any size, and also continuous targets.
    """
    order = np.lexsort((rng.random(len(y_true)), *y_true.T))
    rounds = np.tile(np.arange(fold_count, dtype=np.int16), (math.ceil(len(y_true) / fold_count), 1))
    # Classes need no shuffle: their ties are in random order, and a fixed rotation keeps each class balanced.
    if y_true.dtype.kind == "f":
        rounds = rng.permuted(rounds, axis=1)
    row_folds = np.empty(len(y_true), np.int16)
    row_folds[order] = rounds.ravel()[: len(y_true)]
    return row_folds


def assign_group_folds(groups: np.ndarray, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Assign each of `groups` to the smallest of `fold_count` folds so far.

    This is longest-processing-time-first scheduling (Graham, 1969), on group sizes that `rng` jitters.
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    heap = [(0, fold) for fold in range(fold_count)]
    group_folds = np.empty(len(group_sizes), np.int16)
    for group in np.argsort(-group_sizes * rng.uniform(0.5, 1.5, len(group_sizes))).tolist():
        fold_size, fold = heap[0]
        group_folds[group] = fold
        heapq.heapreplace(heap, (fold_size + int(group_sizes[group]), fold))
    return group_folds[group_indices]


def assign_by_unit(unit_ids: np.ndarray, y_true: np.ndarray, assign: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Give all rows with equal `unit_ids` one fold.

    Args:
        unit_ids: The unit of each row.
        y_true: The labels to stratify by, with shape (rows, targets). It may have no columns.
        assign: Returns a fold for each unit, given a matrix of each unit's size and first label.
    """
    _, first_rows, unit_indices, sizes = np.unique(unit_ids, True, True, True)
    return assign(np.column_stack([sizes, y_true[first_rows]]))[unit_indices]


def assign_holdout(y_true: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Assign `fraction` of the rows to fold 0, by systematic sampling with `rng` in the order of `y_true`."""
    order = np.lexsort((rng.random(len(y_true)), *y_true.T))
    cumulative_counts = np.floor(np.arange(len(y_true) + 1) * fraction + rng.random())
    row_folds = np.full(len(y_true), NO_FOLD, np.int16)
    row_folds[order[np.diff(cumulative_counts) > 0]] = 0
    return row_folds


def assign_time_windows(
    times: np.ndarray, end_time: float | np.ndarray, window_length: float, fold_count: int
) -> np.ndarray:
    """Assign `times` to the last `fold_count` windows of `window_length` up to `end_time`, oldest first.

    `end_time` may have a value for each row. Rows after it get `fold_count`.
    """
    row_folds = np.full(len(times), NO_FOLD, np.int16)
    for windows_back in range(fold_count, -1, -1):
        row_folds += times > end_time - windows_back * window_length
    return row_folds


def assign_predefined_folds(fold_numbers: np.ndarray, source: str) -> np.ndarray:
    """Renumber the user's `fold_numbers`, read from `source`, from 0. NaN or a negative number gives NO_FOLD."""
    has_fold = fold_numbers >= 0
    numbers, folds = np.unique(fold_numbers[has_fold], return_inverse=True)
    if not 1 <= len(numbers) <= 100 or (numbers % 1).any():
        raise FoldwiseError(f"{source} must have 1 to 100 integer fold numbers, but has {len(numbers):,} values.")
    row_folds = np.full(len(fold_numbers), NO_FOLD, np.int16)
    row_folds[has_fold] = folds
    return row_folds


def assign_time_blocks(times: np.ndarray, block_count: int) -> np.ndarray:
    """Assign `times` to at most `block_count` consecutive blocks of similar size. Equal times share a block."""
    edges = np.unique(np.quantile(times, np.linspace(0, 1, block_count + 1)[1:-1], method="lower"))
    return np.searchsorted(edges[edges < times.max()], times).astype(np.int16)
