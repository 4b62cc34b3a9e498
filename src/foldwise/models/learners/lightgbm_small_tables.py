"""LightGBM's limits on small tables. With its own defaults, a category of over three levels needs 200 rows to split."""

import numpy as np

from foldwise.competition.losses import encode_one_hot
from foldwise.config import Settings
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.boosting import compute_default_leaf_size

# The limits reach LightGBM's defaults at this row count.
_FULL_ROW_COUNT = 1_000
_MAX_SMALL_LEVEL_ROWS = 30
_MIN_F_STATISTIC = 3.0


def build_small_table_params(train: Examples, fit_context: Job) -> Settings:
    """Return lower limits on bins and categorical splits for the rows of `train`, or nothing if they are many.

    Splits on small levels overfit, so they are allowed only if such levels clearly predict the training labels.
    """
    row_count = len(train.y)
    if row_count >= _FULL_ROW_COUNT:
        return {}
    fraction, leaf_size = row_count / _FULL_ROW_COUNT, compute_default_leaf_size(row_count)
    if _has_predictive_small_levels(train, fit_context):
        group_size, smoothing = 100 * fraction**2, 10 * fraction
    else:
        group_size, smoothing = 100 * fraction, min(50 * fraction, 10)
    return {
        "min_data_per_group": max(round(group_size), leaf_size),
        # Levels with fewer rows than `cat_smooth` are never split on.
        "cat_smooth": max(smoothing, 1.0),
        "cat_l2": smoothing,
        "min_data_in_bin": min(1 + row_count // 50, 3),
    }


def _has_predictive_small_levels(train: Examples, fit_context: Job) -> bool:
    """Return whether a category with few rows per level passes a one-way analysis of variance of the labels."""
    targets = encode_one_hot(train.y[:, None], fit_context.output_count).astype(np.float64)
    targets -= targets.mean(axis=0)
    matrix, row_count = train.x.matrix[:, train.x.categorical], len(targets)
    for codes in (matrix if isinstance(matrix, np.ndarray) else matrix.toarray()).T:
        _, levels, counts = np.unique(codes, return_inverse=True, return_counts=True)
        if len(counts) < 2 or row_count > _MAX_SMALL_LEVEL_ROWS * len(counts):
            continue
        between_sum = sum((np.bincount(levels, column) ** 2 / counts).sum() for column in targets.T)
        within_sum = np.square(targets).sum() - between_sum
        if between_sum * (row_count - len(counts)) > _MIN_F_STATISTIC * within_sum * (len(counts) - 1):
            return True
    return False
