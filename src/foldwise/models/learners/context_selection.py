"""Choosing the training rows and columns that fit into an in-context estimator's context."""

from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.features.association import compute_explained_variance, discretize_values
from foldwise.models.learner import Job
from foldwise.utils.lazy_imports import pd

# Each class gets at least this fraction of an equal share of the context, if it has that many rows.
_MIN_CLASS_SHARE = 0.2
_BIN_COUNT = 8
_MAX_SCORED_CLASS_COUNT = 20


def select_context_rows(y: np.ndarray, max_row_count: int, fit_context: Job) -> np.ndarray:
    """Return the sorted indices of at most `max_row_count` rows, stratified by their targets `y`.

    They are the latest rows if `fit_context` is in time order. Rare classes get more than their proportion of the rows.
    """
    row_count, rng = len(y), np.random.default_rng([fit_context.seed, 4])
    if row_count <= max_row_count:
        return np.arange(row_count)
    order = np.arange(row_count)[::-1] if fit_context.in_time_order else rng.permutation(row_count)
    if fit_context.is_regression and fit_context.in_time_order:
        return np.sort(order[:max_row_count])
    order = order[np.argsort(y[order], kind="stable")]
    if fit_context.is_regression:
        return np.sort(order[(np.arange(max_row_count) * row_count + rng.integers(row_count)) // max_row_count])
    class_sizes = np.bincount(y)
    ranks = np.arange(row_count) - np.repeat(np.cumsum(class_sizes) - class_sizes, class_sizes)
    return np.sort(order[ranks < np.repeat(_allocate_rows(class_sizes, max_row_count), class_sizes)])


def select_context_columns(x: Any, y: np.ndarray, max_column_count: int, is_regression: bool) -> np.ndarray:
    """Return the sorted indices of the `max_column_count` columns of `x` that each explain most of the targets `y`."""
    if x.shape[1] <= max_column_count:
        return np.arange(x.shape[1])
    if is_regression:
        targets = y[:, None].astype(np.float64)
    else:
        targets = (y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:_MAX_SCORED_CLASS_COUNT]).astype(
            np.float64
        )
    scores = [compute_explained_variance(_encode_groups(column), targets) for _, column in pd.DataFrame(x).items()]
    return np.sort(np.argsort(-np.array(scores), kind="stable")[:max_column_count])


def _allocate_rows(class_sizes: np.ndarray, row_count: int) -> np.ndarray:
    """Divide `row_count` among classes in proportion to `class_sizes`, with a minimum for each."""
    if row_count < len(class_sizes):
        raise FoldwiseError(f"context_rows={row_count} is less than the number of classes, {len(class_sizes)}.")
    minimums = np.minimum(class_sizes, max(1, int(_MIN_CLASS_SHARE * row_count / len(class_sizes))))
    surpluses = np.maximum(class_sizes * (row_count / class_sizes.sum()) - minimums, 0)
    cumulative_surpluses = np.cumsum(surpluses) * ((row_count - minimums.sum()) / (surpluses.sum() or 1))
    return minimums + np.diff(np.round(cumulative_surpluses).astype(np.int64), prepend=0)


def _encode_groups(column: "pd.Series") -> np.ndarray:
    if column.dtype.kind in "fiu" and column.nunique() > _BIN_COUNT:
        return discretize_values(column.to_numpy(np.float64), _BIN_COUNT)
    return column.factorize()[0] + 1
