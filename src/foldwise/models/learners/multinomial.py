"""Learners on counts and TF-IDF weights. They are overconfident, so they predict scores that are then calibrated."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from foldwise.features.views import View
from foldwise.features.views.matrix import CountView
from foldwise.models.learner import CLASSIFICATION, Examples, Job, Learner, Predictor, Tasks
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse


@dataclass(frozen=True)
class _LinearPredictor:
    weights: np.ndarray
    intercepts: np.ndarray

    def predict(self, x: Any) -> np.ndarray:
        return x @ self.weights + self.intercepts


class MultinomialNb(Learner):
    """Multinomial naive Bayes. Each categorical level, and each bin of a numeric column, is treated as a token."""

    smoothing: float = Field(0.05, gt=0)
    """The pseudocount added to every count. Use about 1 for raw counts, and less for TF-IDF."""

    libraries = ("scipy.sparse",)
    tasks: ClassVar[Tasks] = CLASSIFICATION
    gives_margins: ClassVar[bool] = True
    search_space = {"params.smoothing": {"low": 1e-3, "high": 3.0, "log": True}}

    def view(self, frame: Frame) -> View:
        return CountView()

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        weights, intercepts = self.compute_coefficients(train, fit_context.classes)
        if fit_context.task == "binary":
            return _LinearPredictor(weights[:, 1] - weights[:, 0], intercepts[1] - intercepts[0])
        # Centered scores keep their precision, and stay above the score of a class that is absent from training.
        return _LinearPredictor(weights - weights.mean(1, keepdims=True), intercepts - intercepts.mean())

    def compute_coefficients(self, train: Examples, class_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights for `train`, with shape (columns, `class_count`), and an intercept for each class."""
        weights = _compute_log_probabilities(_sum_features_by_class(train, class_count), self.smoothing)
        return weights, np.log(np.bincount(train.y, train.weights) + 1e-9)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=2, ns_per_column=20)


class ComplementNb(MultinomialNb):
    """Complement naive Bayes (Rennie et al., 2003), which is more robust to class imbalance."""

    smoothing: float = Field(0.2, gt=0)
    """The pseudocount added to every count."""

    def compute_coefficients(self, train: Examples, class_count: int) -> tuple[np.ndarray, np.ndarray]:
        counts = _sum_features_by_class(train, class_count)
        complement_counts = np.maximum(counts.sum(1, keepdims=True) - counts, 0)
        return -_compute_log_probabilities(complement_counts, self.smoothing), np.zeros(class_count)


class NbLogistic(MultinomialNb):
    """Logistic regression on columns scaled by their naive Bayes log-count ratios (Wang and Manning, 2012)."""

    smoothing: float = Field(0.5, gt=0)
    """The pseudocount added to every count."""
    C: float = Field(10.0, gt=0)
    """The inverse of the regularization strength."""

    revision = 2
    libraries = ("sklearn.linear_model",)
    tasks = ("binary",)
    # liblinear's random number generator is process-wide.
    needs_own_process: ClassVar[bool] = True
    search_space = {
        "params.smoothing": {"low": 0.03, "high": 3.0, "log": True},
        "params.C": {"low": 0.3, "high": 100.0, "log": True},
    }

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        from sklearn.linear_model import LogisticRegression

        x, log_ratios = train.x, np.diff(self.compute_coefficients(train, 2)[0])[:, 0]
        scaled = sparse.csr_matrix((x.data * log_ratios[x.indices].astype(np.float64), x.indices, x.indptr), x.shape)
        model = LogisticRegression(C=self.C, max_iter=1_000, solver="newton-cg")
        # Only wide data uses the dual solver, whose iteration count grows with the row count.
        if x.shape[1] > x.shape[0]:
            model.set_params(solver="liblinear", dual=True, tol=0.1, random_state=fit_context.seed)
        model.fit(scaled, train.y, train.weights)
        return _LinearPredictor((model.coef_[0] * log_ratios).astype(np.float32), model.intercept_[0])

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=50, ns_per_column=50)


def _sum_features_by_class(train: Examples, class_count: int) -> np.ndarray:
    """Return the weighted sum of each column within each class, with shape (columns, `class_count`)."""
    weights = np.ones(len(train.y), np.float32) if train.weights is None else train.weights
    return train.x.T @ ((train.y[:, None] == np.arange(class_count)) * weights[:, None])


def _compute_log_probabilities(feature_counts: np.ndarray, smoothing: float) -> np.ndarray:
    smoothed = feature_counts + np.float32(smoothing)
    return np.log(smoothed / smoothed.sum(0, np.float64).astype(np.float32))
