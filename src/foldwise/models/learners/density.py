"""Learners based on density estimates: nearest neighbors, Gaussian naive Bayes and Parzen windows."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldwise.competition.losses import encode_one_hot
from foldwise.features.views import MatrixView, View
from foldwise.models.learner import CLASSIFICATION, Examples, Job, Learner, Predictor, Tasks
from foldwise.models.learners.estimator import SklearnLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

_BLOCK_ELEMENT_COUNT = 1 << 21


class Knn(SklearnLearner):
    """Exact k-nearest neighbors. It does not support row weights."""

    k: int = Field(25, ge=1)
    weights: Literal["uniform", "distance"] = "uniform"

    libraries = ("sklearn.neighbors",)
    supports_weights: ClassVar[bool] = False
    search_space = {"params.k": {"low": 3, "high": 300, "log": True}, "params.weights": ["uniform", "distance"]}

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        factory = KNeighborsRegressor if fit_context.is_regression else KNeighborsClassifier
        return factory(min(self.k, len(train.y)), weights=self.weights)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        is_sparse = shape.level_count > 2 * shape.column_count
        distance_ns = 15 + shape.values_per_row if is_sparse else 1.5 + 0.04 * shape.dense_width
        return RuntimeEstimate.from_nanoseconds(shape.train_row_count * shape.prediction_row_count * distance_ns)


class NaiveBayes(SklearnLearner):
    """Gaussian naive Bayes."""

    smoothing: float = Field(0.1, gt=0)
    """The fraction of the largest variance that is added to every variance."""

    libraries = ("sklearn.naive_bayes",)
    tasks: ClassVar[Tasks] = CLASSIFICATION
    search_space = {"params.smoothing": {"low": 1e-6, "high": 10.0, "log": True}}

    def view(self, frame: Frame) -> View:
        return MatrixView(takes_sparse=False)

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB(var_smoothing=self.smoothing)


@dataclass(frozen=True)
class _ParzenWindows:
    """A row of `weighted_targets` has a training row's outputs times its weight, followed by that weight."""

    train_features: np.ndarray
    weighted_targets: np.ndarray
    bandwidth: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        half_squared_norms = 0.5 * np.square(self.train_features).sum(axis=1)
        block_sums = []
        for block in np.array_split(x.clip(-1e6, 1e6), 1 + len(x) * len(self.train_features) // _BLOCK_ELEMENT_COUNT):
            # The query's norm is the same for every window, so subtracting the maximum cancels it.
            logits = block @ self.train_features.T
            logits -= half_squared_norms
            logits -= logits.max(axis=1, keepdims=True)
            logits /= self.bandwidth**2
            block_sums.append(np.exp(np.maximum(logits, -60, out=logits), out=logits) @ self.weighted_targets)
        totals = np.concatenate(block_sums).astype(np.float64)
        return totals[:, :-1] / totals[:, -1:]


class Pnn(Learner):
    """A probabilistic neural network (Specht, 1990): a Gaussian Parzen window around each training row."""

    width: float | None = Field(None, gt=0)
    """The kernel bandwidth on standardized columns. By default 0.2 times the square root of their total variance."""

    search_space = {"params.width": {"low": 0.1, "high": 5.0, "log": True}}

    def view(self, frame: Frame) -> View:
        return MatrixView(takes_sparse=False)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        targets = encode_one_hot(train.y[:, None], fit_context.output_count)
        weights = np.ones(len(train.y)) if train.weights is None else np.maximum(train.weights, 1e-9)
        weighted_targets = np.column_stack([targets * weights[:, None], weights]).astype(np.float32)
        bandwidth = self.width or 0.2 * float(np.sqrt(train.x.var(axis=0).sum())) or 1.0
        return _ParzenWindows(train.x, weighted_targets, bandwidth)
