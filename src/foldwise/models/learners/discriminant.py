"""Linear discriminant analysis with a shrunken covariance, for classes that have few rows each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from foldwise.features.views import MatrixView, View
from foldwise.models.learner import CLASSIFICATION, Examples, Job, Learner, Predictor, Tasks
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.activations import compute_softmax

# A column that is constant within each training class gets this fraction of its total variance.
_MIN_VARIANCE_FRACTION = 0.01
_MAX_HELD_OUT_ROWS = 5_000


@dataclass(frozen=True)
class GaussianClasses:
    """Classes with one covariance, which is the identity for rows that are multiplied by `whitening`.

    Attributes:
        whitening: A square matrix.
        means: Each class's whitened mean.
        class_weights: Each class's total row weight.
        scatter_weight: The factor on a row's weighted outer product in the covariance.
    """

    whitening: np.ndarray
    means: np.ndarray
    class_weights: np.ndarray
    scatter_weight: float

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, shrinkage: float | None) -> "GaussianClasses":
        """Fit the rows `x` with the class indices `y` and `weights`. `shrinkage` is as for `LinearDiscriminant`."""
        class_weights, means = np.bincount(y, weights), np.zeros((y.max() + 1, x.shape[1]))
        np.add.at(means, y, x * weights[:, None])
        means /= class_weights[:, None]
        degrees_of_freedom = max(len(y) - len(means), 1)
        shrinkage = shrinkage or x.shape[1] / (x.shape[1] + degrees_of_freedom)
        residuals = (x - means[y]) * np.sqrt(weights / degrees_of_freedom)[:, None]
        variances = np.maximum(np.square(residuals).sum(axis=0), _MIN_VARIANCE_FRACTION * x.var(axis=0))
        scales = np.sqrt(np.where(variances > 1e-12, variances, np.inf))
        residuals /= scales
        correlations = (1 - shrinkage) * (residuals.T @ residuals)
        np.fill_diagonal(correlations, 1)
        whitening = np.linalg.inv(np.linalg.cholesky(correlations)).T / scales[:, None]
        return cls(whitening, means @ whitening, class_weights, (1 - shrinkage) / degrees_of_freedom)

    def compute_held_out_distances(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the squared distance of each training row of `x`, `y` and `weights` to each class, without that row.

        The covariance loses the row's outer product, by the Sherman-Morrison formula. Its shrinkage target stays.
        """
        rows, own_class = x @ self.whitening, (np.arange(len(y)), y)
        residuals, stretches = rows - self.means[y], self.class_weights[y] / (self.class_weights[y] - weights)
        squared_norms = np.square(residuals).sum(axis=1)
        distances = np.square(rows).sum(axis=1)[:, None] - 2 * rows @ self.means.T + np.square(self.means).sum(axis=1)
        products = (rows * residuals).sum(axis=1)[:, None] - residuals @ self.means.T
        distances[own_class], products[own_class] = stretches**2 * squared_norms, stretches * squared_norms
        downdates = self.scatter_weight * weights * stretches
        return distances + (downdates / np.maximum(1 - downdates * squared_norms, 1e-6))[:, None] * np.square(products)


@dataclass(frozen=True)
class _SoftmaxPredictor:
    coefficients: np.ndarray
    intercepts: np.ndarray
    output_count: int

    def predict(self, x: np.ndarray) -> np.ndarray:
        return compute_softmax(x @ self.coefficients + self.intercepts, 1)[:, -self.output_count :]


class LinearDiscriminant(Learner):
    """Gaussian classes with one shared covariance, which is shrunk towards its diagonal (Friedman, 1989).

    All classes estimate the covariance together, so it needs only a few rows of each. The probabilities are
    temperature-scaled on leave-one-out predictions.
    """

    shrinkage: float | None = Field(None, ge=1e-6, le=1)
    """The weight of the diagonal. By default the diagonal counts as one row for each column."""

    libraries = ("scipy.optimize",)
    tasks: ClassVar[Tasks] = CLASSIFICATION
    search_space = {"params.shrinkage": {"low": 0.01, "high": 1.0, "log": True}}

    def view(self, frame: Frame) -> View:
        return MatrixView(takes_sparse=False)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        x, y = train.x.astype(np.float64), train.y.astype(int)
        weights = np.ones(len(y)) if train.weights is None else train.weights.astype(np.float64)
        classes = GaussianClasses.fit(x, y, weights, self.shrinkage)
        # A row that is nearly all of its class leaves no class to predict.
        rows = np.flatnonzero(weights < 0.99 * classes.class_weights[y])[:: 1 + len(y) // _MAX_HELD_OUT_ROWS]
        squared_weights, own_class = np.bincount(y, np.square(weights)), (np.arange(len(rows)), y[rows])
        x, y, weights = x[rows], y[rows], weights[rows]
        distances = classes.compute_held_out_distances(x, y, weights)
        # The error of a class's mean adds to every distance from it, which would disfavor classes with few rows.
        mean_variances = squared_weights / np.square(classes.class_weights)
        own_variances = (squared_weights[y] - np.square(weights)) / np.square(classes.class_weights[y] - weights)
        row_variance = np.median(distances[own_class] / (1 + own_variances)) if len(rows) else 0.0
        distances[own_class] -= row_variance * (own_variances - mean_variances[y])
        biases, log_priors = row_variance * mean_variances, np.log(classes.class_weights)
        scale = _fit_inverse_temperature((biases - distances) / 2, log_priors, y, weights)
        intercepts = log_priors + scale * (biases - np.square(classes.means).sum(axis=1)) / 2
        return _SoftmaxPredictor(scale * classes.whitening @ classes.means.T, intercepts, fit_context.output_count)

    def estimate_memory(self, shape: DataShape) -> float:
        return 4 * shape.estimate_matrix_memory(shape.dense_width) + 32 * shape.dense_width**2

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        width = shape.dense_width
        cell_ns = 80 + 0.1 * (width + shape.class_count)
        return RuntimeEstimate.from_nanoseconds(shape.total_row_count * width * cell_ns + 0.15 * width**3)


def _fit_inverse_temperature(
    log_likelihoods: np.ndarray, log_priors: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> float:
    """Return the factor on `log_likelihoods` that minimizes the log loss of the classes `y`."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    def compute_loss(log_scale: float) -> float:
        log_probabilities = log_softmax(np.exp(log_scale) * log_likelihoods + log_priors, axis=1)
        # The penalty keeps the factor finite if every row is classified correctly.
        return np.exp(log_scale) - weights @ log_probabilities[np.arange(len(y)), y]

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-9, 1), options={"xatol": 0.02}).x)) if len(y) else 1.0
