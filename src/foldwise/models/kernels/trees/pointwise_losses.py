"""The losses that are a sum over rows, for the block of rows from `start` to `stop`.

`scores`, `gradients` and `hessians` have the shape (outputs, rows), so that every loop runs along the rows.
"""

import numpy as np

from foldwise.models.kernels.vector_math import compute_exp, compute_log
from foldwise.utils.jit import compile_fastmath_subkernel

# Python computes the derivatives of an external loss.
EXTERNAL_LOSS, SQUARED_LOSS, ABSOLUTE_LOSS, LOGISTIC_LOSS, SOFTMAX_LOSS = range(5)

_MAX_EXPONENT = np.float32(25)
_ONE = np.float32(1)
# The width of the Huber loss that stands in for the absolute loss, relative to the mean absolute error.
_HUBER_WIDTH = np.float32(0.05)


@compile_fastmath_subkernel
def _fill_softmax_derivatives(
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    start: int,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Do what `fill_derivatives` does under `SOFTMAX_LOSS`. `targets` and `weights` are those of the block."""
    maxima, sums = np.empty(len(targets), np.float32), np.empty(len(targets), np.float32)
    maxima.fill(-1e30)
    sums.fill(0)
    for output in range(len(scores)):
        block_scores = scores[output][start:]
        for index in range(len(targets)):
            maxima[index] = max(maxima[index], block_scores[index])
    for output in range(len(scores)):
        block_scores, block_gradients = scores[output][start:], gradients[output][start:]
        for index in range(len(targets)):
            block_gradients[index] = compute_exp(max(block_scores[index] - maxima[index], -_MAX_EXPONENT))
            sums[index] += block_gradients[index]
    for output in range(len(scores)):
        block_gradients, block_hessians = gradients[output][start:], hessians[output][start:]
        for index in range(len(targets)):
            probability = block_gradients[index] / sums[index]
            block_gradients[index] = weights[index] * (probability - np.float32(targets[index] == np.float32(output)))
            block_hessians[index] = weights[index] * probability * max(_ONE - probability, np.float32(0))


@compile_fastmath_subkernel
def fill_derivatives(
    loss_type: int,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    mean_error: float,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Fill `gradients` and `hessians`. `mean_error` is the current mean absolute error, for `ABSOLUTE_LOSS`."""
    rows = range(np.uintp(start), np.uintp(stop))
    if loss_type == SQUARED_LOSS:
        for row in rows:
            gradients[0, row], hessians[0, row] = weights[row] * (scores[0, row] - targets[row]), weights[row]
    elif loss_type == ABSOLUTE_LOSS:
        width = _HUBER_WIDTH * np.float32(mean_error) + np.float32(1e-12)
        for row in rows:
            error = scores[0, row] - targets[row]
            # A full step is about the mean absolute error.
            gradients[0, row] = weights[row] * (width / _HUBER_WIDTH) * (error / max(abs(error), width))
            hessians[0, row] = weights[row]
    elif loss_type == LOGISTIC_LOSS:
        for row in rows:
            probability = _ONE / (_ONE + compute_exp(min(max(-scores[0, row], -_MAX_EXPONENT), _MAX_EXPONENT)))
            gradients[0, row] = weights[row] * (probability - targets[row])
            hessians[0, row] = weights[row] * probability * (_ONE - probability)
    elif loss_type == SOFTMAX_LOSS:
        _fill_softmax_derivatives(scores, targets[start:stop], weights[start:stop], start, gradients, hessians)


@compile_fastmath_subkernel
def sum_losses(
    loss_type: int, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> float:
    """Return the sum of the losses, each multiplied by its entry of `weights`."""
    rows, total = range(np.uintp(start), np.uintp(stop)), 0.0
    if loss_type == LOGISTIC_LOSS:
        for row in rows:
            exponent = scores[0, row] * (_ONE - np.float32(2) * targets[row])
            total += weights[row] * compute_log(_ONE + compute_exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT)))
    elif loss_type == SOFTMAX_LOSS:
        true_scores, sums = np.empty(stop - start, np.float32), np.empty(stop - start, np.float32)
        for row in rows:
            true_scores[row - np.uintp(start)], sums[row - np.uintp(start)] = scores[int(targets[row]), row], 0
        for output in range(len(scores)):
            for index in range(len(sums)):
                exponent = scores[output, np.uintp(start + index)] - true_scores[index]
                sums[index] += compute_exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))
        for index in range(len(sums)):
            total += weights[np.uintp(start + index)] * compute_log(sums[index])
    else:
        for row in rows:
            error = abs(scores[0, row] - targets[row])
            total += weights[row] * (error if loss_type == ABSOLUTE_LOSS else error * error)
    return total
