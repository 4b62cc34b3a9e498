"""The constant baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.competition.losses import NativeLoss
from foldwise.features.views import View
from foldwise.models.learner import Examples, Job, Learner, Predictor
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame


@dataclass(frozen=True)
class ConstantPredictor:
    """Predicts one row of `values`, which the caller broadcasts."""

    values: np.ndarray

    def predict(self, x: Any) -> np.ndarray:
        return self.values


class _EmptyView(View):
    def check(self, frame: Frame) -> None:
        """Accept any columns."""

    def fit(self, frame: Frame) -> None:
        """Learn nothing."""

    def apply(self, frame: Frame) -> None:
        """Read no column."""


class Constant(Learner):
    """Predicts the class frequencies, or the mean (the median under `mae`). It reads no feature, as a baseline."""

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        return ("quantile",)

    def view(self, frame: Frame) -> View:
        return _EmptyView()

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        if fit_context.objective == "softmax":
            class_counts = np.bincount(train.y, train.weights)
            return ConstantPredictor(class_counts / class_counts.sum())
        if fit_context.objective == "absolute":
            quantile = fit_context.quantile or 0.5
            return ConstantPredictor(np.quantile(train.y, [quantile], method="inverted_cdf", weights=train.weights))
        return ConstantPredictor(np.average(train.y, weights=train.weights, keepdims=True))

    def estimate_memory(self, shape: DataShape) -> float:
        return shape.estimate_streaming_memory()

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=0)
