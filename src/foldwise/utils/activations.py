"""Conversions between probabilities and log odds."""

import numpy as np


def compute_softmax(scores: np.ndarray, axis: int) -> np.ndarray:
    """Return the softmax of `scores` along `axis`. No probability underflows to zero."""
    exponentials = np.exp(np.maximum(scores - scores.max(axis, keepdims=True), -60))
    return exponentials / exponentials.sum(axis, keepdims=True)


def compute_sigmoid(scores: np.ndarray) -> np.ndarray:
    """Return the logistic function of `scores`, which are clipped to avoid overflow."""
    return 1 / (1 + np.exp(-np.clip(scores, -60, 60)))


def compute_logit(probabilities: np.ndarray) -> np.ndarray:
    """Return the log odds of `probabilities`, which are clipped so that the result is finite."""
    clipped = np.clip(probabilities.astype(np.float64), 1e-7, 1 - 1e-7)
    return np.log(clipped / (1 - clipped))
