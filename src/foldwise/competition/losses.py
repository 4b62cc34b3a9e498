"""Loss and score functions on plain arrays, shared by metrics, learners and blends.

`y_true` has shape (rows, targets), and predictions have shape (rows, outputs).
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np

# The losses that every learner can train for, and those that only some implement.
Loss = Literal["logloss", "auc", "rmse", "mae"]
NativeLoss = Literal["quantile", "lambdarank", "cox", "aft"]

MIN_PROBABILITY = 1e-15


def compute_log_losses(y_true: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the log loss of `probabilities` for each cell of `y_true`. Class probabilities are normalized first."""
    if probabilities.shape == y_true.shape:
        likelihoods = np.abs(1.0 - y_true - probabilities.astype(np.float64))
    else:
        likelihoods = np.take_along_axis(probabilities, y_true, 1) / probabilities.sum(1, np.float64, keepdims=True)
    return -np.log(np.maximum(likelihoods, MIN_PROBABILITY))


def encode_one_hot(y_true: np.ndarray, output_count: int) -> np.ndarray:
    """Return `y_true` with `output_count` columns: one-hot for a multiclass target, and repeated for quantiles."""
    if y_true.shape[1] == output_count:
        return y_true
    if y_true.dtype.kind == "f":
        return np.repeat(y_true, output_count, axis=1)
    return (y_true == np.arange(output_count)).astype(np.int8)


def compute_auc(y_true: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the ROC AUC of `scores`, from the Mann-Whitney U statistic, with optional row `weights`.

    It is the mean over the targets of `y_true`, or over its classes one-vs-rest. Columns with only one label are
    skipped, and the result is NaN if none is left.
    """
    areas = []
    for is_positive, column in zip(encode_one_hot(y_true, scores.shape[1]).T == 1, scores.T, strict=True):
        if weights is None:
            positives, negatives = np.sort(column[is_positive]), np.sort(column[~is_positive])
            # Averaging the two sides counts a tie as half.
            u_statistic = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right")) / 2
            positive_total, negative_total = len(positives), len(negatives)
        else:
            positives, negatives = sum_by_distinct_score(column, weights * is_positive, weights * ~is_positive)
            u_statistic = positives @ (np.cumsum(negatives) - negatives / 2)
            positive_total, negative_total = positives.sum(), negatives.sum()
        if positive_total and negative_total:
            areas.append(u_statistic / positive_total / negative_total)
    return float(np.mean(areas)) if areas else np.nan


def compute_rmse(y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the root mean squared error of `y_pred` with optional row `weights`, averaged over the columns."""
    return float(np.sqrt(average_rows(np.square(y_true - y_pred), weights)).mean())


def average_rows(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the mean of `values` over its first axis, which is NaN if it is empty or `weights` are all zero."""
    if not len(values) or (weights is not None and not weights.any()):
        return np.full(values.shape[1:], np.nan)
    return values.mean(axis=0) if weights is None else weights @ values / weights.sum(dtype=np.float64)


def average_defined_scores(scores: Iterable[float]) -> float:
    """Return the mean of those `scores` that are not NaN, or NaN if there are none."""
    defined_scores = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined_scores)) if defined_scores else np.nan


def sum_by_distinct_score(scores: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Return, for each of `columns`, its sum over the rows of each distinct value of `scores`, in ascending order."""
    order = np.argsort(scores)
    sorted_scores = scores[order]
    starts = np.flatnonzero(np.concatenate([[True], sorted_scores[1:] != sorted_scores[:-1]]))
    return [np.add.reduceat(column[order], starts, dtype=np.float64) for column in columns]


def compute_ranks(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the mid-rank of each of the 1-D `values` as a fraction from 0 to 1 of the rows, or of their `weights`."""
    codes = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(codes, weights)
    return ((np.cumsum(totals) - totals / 2) / (totals.sum() or 1))[codes]


def compute_quantile(values: np.ndarray, quantile: float, weights: np.ndarray | None = None) -> float:
    """Return the `quantile` of the 1-D `values`. Where it falls exactly between two values, return their mean."""
    if weights is None:
        return float(np.quantile(values, quantile, method="averaged_inverted_cdf"))
    if not weights.any():
        return np.nan
    lower = np.quantile(values, quantile, method="inverted_cdf", weights=weights)
    upper = -np.quantile(-values, 1 - quantile, method="inverted_cdf", weights=weights)
    return float(lower + upper) / 2


def compute_weighted_median(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the median of `values` over its first axis, with optional `weights`. It is always one of the values."""
    weights = np.ones(len(values)) if weights is None else weights
    order = np.argsort(values, axis=0)
    ranks = (np.cumsum(weights[order], axis=0) < weights.sum() / 2).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, ranks, 0), 0)[0]


def multiply_weights(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return the product of the row weights `first` and `second`, where None means equal weights."""
    if first is None or second is None:
        return second if first is None else first
    return first * second


def compute_balancing_weights(y_true: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return factors on `weights` that give every class in the 1-D `y_true` an equal part of their total."""
    totals = np.bincount(y_true, weights)
    return (totals.sum() / max(np.count_nonzero(totals), 1) / np.where(totals > 0, totals, np.inf))[y_true]
