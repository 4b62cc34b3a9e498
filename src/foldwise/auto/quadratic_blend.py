"""A quadratic approximation of a blend's loss, which makes the best weights of any subset of models cheap to find."""

import numpy as np

from foldwise.competition.losses import encode_one_hot

_MIN_PROBABILITY = 1e-4
_REFERENCE_MODEL_COUNT = 5


def convert_to_scores(predictions: np.ndarray, is_regression: bool) -> np.ndarray:
    """Return `predictions`, whose last axis is the outputs, on the scale of the blend: values or log probabilities."""
    if is_regression:
        return predictions
    if predictions.shape[-1] == 1:
        predictions = np.concatenate([1 - predictions, predictions], axis=-1)
    return np.log(np.maximum(predictions, _MIN_PROBABILITY))


def compute_residuals(y_true: np.ndarray, scores: np.ndarray, is_regression: bool) -> np.ndarray:
    """Return residuals whose weighted mean over the models has the blend's loss as its square, up to a linear map.

    For classes, the log loss of a log-linear pool is expanded to second order around the mean of the best models.

    Args:
        y_true: The targets or class codes, with shape (rows, 1).
        scores: The result of `convert_to_scores`, with shape (models, rows, outputs).
        is_regression: Whether the loss is the squared error.
    """
    from scipy.special import softmax

    if is_regression:
        return scores - y_true
    one_hot = encode_one_hot(y_true, scores.shape[2])
    best_indices = np.argsort(-(scores * one_hot).sum(axis=(1, 2)))[:_REFERENCE_MODEL_COUNT]
    reference = scores[best_indices].mean(axis=0)
    probabilities, steps = softmax(reference, axis=1), scores - reference
    steps -= (steps * probabilities).sum(axis=2, keepdims=True)
    return np.sqrt(probabilities) * (steps + 1 - one_hot / probabilities)


def factor_residuals(residuals: np.ndarray) -> np.ndarray:
    """Return a square matrix `factor` with a column for each model, for which `|factor @ weights|²` is the loss."""
    flat = residuals.reshape(len(residuals), -1).astype(np.float64)
    gram = flat @ flat.T
    eigenvalues, eigenvectors = np.linalg.eigh(gram / (np.diag(gram).min() or 1))
    return np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T


def fit_blend_weights(factor: np.ndarray) -> np.ndarray:
    """Return the nonnegative weights with a sum of 1 that minimize `|factor @ weights|²`."""
    from scipy.optimize import nnls

    # The loss is homogeneous, so a penalty on the sum changes only the scale of the solution.
    target = np.zeros(len(factor) + 1)
    target[-1] = 1
    weights = nnls(np.vstack([factor, np.ones(factor.shape[1])]), target)[0]
    return weights / weights.sum()
