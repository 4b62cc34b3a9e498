"""A Gaussian process kernel with a length scale for each dimension, fitted by maximizing the marginal likelihood.

The kernel is the gamma-exponential one with automatic relevance determination (Rasmussen and Williams, 2006). It is
fitted by stochastic gradients on batches of nearby rows (Chen et al., 2020) that alternate with random batches, since
the first show only the short length scales and the second only the long ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.features.neighbors.distances import Distance

_BATCH_SIZE, _MAX_SMALL_ROW_COUNT = 400, 3_000
_LEARNING_RATE = 0.2
_MOMENTUM, _VARIANCE_DECAY = 0.8, 0.95
# The prior variance of the log weights about their mean.
_LOG_WEIGHT_VARIANCE = 4.0
# Relative to the signal's variance. It keeps the covariance matrix positive definite.
_MIN_NOISE = 1e-4
_TINY_DISTANCE = np.float32(1e-30)
# A larger exponent leads to subnormal numbers in the inverse, which are slow.
_MAX_EXPONENT = np.float32(16)
# The search for a batch of nearby rows is limited to this many rows.
_MAX_SEARCHED_ROWS = 50_000


@dataclass(frozen=True)
class LearnedKernel:
    """The covariance `exp(-distance ** power)` between rows that are multiplied by `scales`.

    Attributes:
        distance: The distance between scaled rows.
        scales: The inverse length scale of each dimension.
        power: Between 0 and 1. A lower power gives a rougher function.
        noise: The variance of the noise, relative to that of the signal.
    """

    distance: Distance
    scales: np.ndarray
    power: float
    noise: float

    def compute_covariances(self, scaled_rows: np.ndarray, scaled_others: np.ndarray) -> np.ndarray:
        """Return the float32 covariance of each of `scaled_rows` with each of `scaled_others`."""
        values = self.distance.compute_distances(scaled_rows, scaled_others)
        with np.errstate(divide="ignore"):
            np.log(values, out=values)
        values *= np.float32(self.power)
        np.negative(np.exp(values, out=values), out=values)
        return np.exp(values, out=values)


def compute_batch_size(row_count: float) -> int:
    """Return the rows in a gradient step. Full batches would overfit the length scales of a small `row_count`."""
    return int(min(row_count, _BATCH_SIZE // 2 if row_count <= _MAX_SMALL_ROW_COUNT else _BATCH_SIZE))


def factor_covariances(covariances: np.ndarray, noise_variances: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Return the lower Cholesky factor, as `dtype`, of `covariances` plus `noise_variances` on the diagonal."""
    from scipy.linalg import get_lapack_funcs

    while True:
        matrix: np.ndarray = covariances.astype(dtype)
        np.fill_diagonal(matrix, 1 + noise_variances)
        # The transpose is in LAPACK's order, which avoids a copy.
        factor, status = get_lapack_funcs("potrf", [matrix])(matrix.T, lower=True, overwrite_a=True)
        if status == 0 or not noise_variances.min() < len(matrix):
            return factor
        # Rounding to float32 made the matrix indefinite.
        noise_variances = 10 * noise_variances


def fit_kernel(
    x: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    distance: Distance,
    step_count: int,
    seed: int,
    check_deadline: Callable[[], None] = lambda: None,
) -> LearnedKernel:
    """Return the kernel that best explains `targets`, after `step_count` steps of Adam.

    Args:
        x: The float32 features, with shape (rows, dimensions).
        targets: The targets, with shape (rows, outputs). All outputs share the kernel.
        weights: Each row's weight, which divides its noise variance.
        distance: The distance to weight.
        step_count: The number of gradient steps.
        seed: The seed of the batches.
        check_deadline: Called before each step.
    """
    rng, centered = np.random.default_rng(seed), targets - targets.mean(axis=0)
    centered /= np.sqrt(np.square(centered).mean()) or 1
    typical_distance = 2 * (x.std(axis=0, dtype=np.float64) ** distance.exponent).sum() or 1
    # The log weights, the log variances of the signal and the noise, and the logit of the power.
    parameters = np.array([*[-np.log(typical_distance)] * x.shape[1], 0, np.log(0.3), 3 - 1.5 * distance.exponent])
    mean, variance = np.zeros((2, len(parameters)))
    for step in range(1, step_count + 1):
        check_deadline()
        kernel = _create_kernel(parameters, distance)
        rows = _select_batch(x, kernel, rng, is_local=step % 2 == 0)
        gradient = compute_likelihood_gradient(parameters, distance, x[rows], centered[rows], weights[rows])
        log_weights = parameters[:-3]
        gradient[:-3] -= len(rows) / len(x) * (log_weights - log_weights.mean()) / _LOG_WEIGHT_VARIANCE
        mean = _MOMENTUM * mean + (1 - _MOMENTUM) * gradient
        variance = _VARIANCE_DECAY * variance + (1 - _VARIANCE_DECAY) * np.square(gradient)
        direction = mean / (1 - _MOMENTUM**step) / (np.sqrt(variance / (1 - _VARIANCE_DECAY**step)) + 0.01)
        # The rate decays linearly over the second half.
        parameters = parameters + _LEARNING_RATE * min(1, 2 - 2 * step / (step_count + 1)) * direction
        parameters = parameters.clip(-25, 10)
    return _create_kernel(parameters, distance)


def compute_likelihood_gradient(
    parameters: np.ndarray, distance: Distance, x: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the gradient at `parameters` of the mean log likelihood of the outputs. See `fit_kernel` for the rest."""
    from scipy.linalg import lapack

    kernel, signal_variance = _create_kernel(parameters, distance), np.exp(parameters[-3])
    scaled = x * kernel.scales
    distances = distance.compute_distances(scaled, scaled)
    log_distances = np.log(np.maximum(distances, _TINY_DISTANCE, out=distances))
    exponents = np.float32(kernel.power) * log_distances
    np.minimum(np.exp(exponents, out=exponents), _MAX_EXPONENT, out=exponents)
    exponents *= distances > _TINY_DISTANCE
    covariances = np.exp(-exponents)
    # The covariances are rounded to float32 already, so a float64 inverse would be no more accurate.
    factor = factor_covariances(covariances, kernel.noise / weights, np.float32)
    coefficients, _ = lapack.spotrs(factor, targets, lower=True)
    lower_inverse, _ = lapack.spotri(factor, lower=True, overwrite_c=True)
    np.fill_diagonal(lower_inverse, lower_inverse.diagonal() / 2)
    # Twice the derivative of the likelihood by each covariance, in units of the signal's variance.
    terms = np.dot(coefficients / np.float32(targets.shape[1] * signal_variance), coefficients.T)
    terms -= lower_inverse.T
    terms -= lower_inverse
    diagonal_sum = (terms.diagonal() / weights).sum(dtype=np.float64) / 2
    terms *= covariances
    signal_gradient = terms.sum(dtype=np.float64) / 2 + _MIN_NOISE * diagonal_sum
    terms *= exponents
    power_gradient = -kernel.power * (1 - kernel.power) * float(np.vdot(terms, log_distances)) / 2
    terms /= distances
    weight_gradient = -kernel.power * distance.sum_dimension_terms(scaled, terms) / 2
    return np.array([*weight_gradient, signal_gradient, (kernel.noise - _MIN_NOISE) * diagonal_sum, power_gradient])


def _create_kernel(parameters: np.ndarray, distance: Distance) -> LearnedKernel:
    log_signal, log_noise, power_logit = parameters[-3:]
    scales = np.exp(parameters[:-3] / distance.exponent).astype(np.float32)
    return LearnedKernel(distance, scales, 1 / (1 + np.exp(-power_logit)), np.exp(log_noise - log_signal) + _MIN_NOISE)


def _select_batch(x: np.ndarray, kernel: LearnedKernel, rng: np.random.Generator, is_local: bool) -> np.ndarray:
    if len(x) == (size := compute_batch_size(len(x))):
        return np.arange(len(x))
    # The order is random, so that ties between duplicates are not broken by the file's order.
    rows = rng.choice(len(x), min(len(x), _MAX_SEARCHED_ROWS if is_local else size), replace=False)
    if not is_local:
        return rows
    scaled = x[rows] * kernel.scales
    return rows[np.argpartition(kernel.distance.compute_distances(scaled, scaled[:1])[:, 0], size)[:size]]
