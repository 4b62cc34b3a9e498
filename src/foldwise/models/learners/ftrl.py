"""FTRL-Proximal logistic regression (McMahan et al., 2013)."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from foldwise.features.views import Hashed
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.online import OnlineLearner, iterate_training_chunks
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.utils.activations import compute_sigmoid


@dataclass(frozen=True)
class _FtrlPredictor:
    """The nonzero `weights` and their hash `slots`. The slot after the end of the hash table is the intercept."""

    slots: np.ndarray
    weights: np.ndarray

    def predict(self, x: Hashed) -> np.ndarray:
        from foldwise.models.kernels.ftrl import compute_logits

        table = np.zeros(x.view.width + 1, np.float32)
        table[self.slots] = self.weights
        return compute_sigmoid(np.concatenate([compute_logits(table, *chunk) for _, chunk in x.chunks()]))


class Ftrl(OnlineLearner):
    """FTRL-Proximal (McMahan et al., 2013): online logistic regression with per-coordinate learning rates."""

    alpha: float = Field(0.05, gt=0)
    """The learning rate."""
    beta: float = Field(1.0, gt=0)
    """Larger values reduce the size of each weight's first updates."""
    l1: float = Field(0.1, ge=0)
    l2: float = Field(1.0, ge=0)

    search_space = {
        "params.alpha": {"low": 0.005, "high": 0.5, "log": True},
        "params.l1": {"low": 0.01, "high": 10.0, "log": True},
        "params.l2": {"low": 0.01, "high": 100.0, "log": True},
        "params.passes": {"low": 1, "high": 5},
    }

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        from foldwise.models.kernels.ftrl import extract_nonzero_weights, train_chunk

        settings = np.array([1 / self.alpha, self.beta, self.l1, self.l2], np.float32)
        state = np.zeros(2 * (train.x.view.width + 1), np.float32)
        for chunk, labels, sample_weights in iterate_training_chunks(train, fit_context, self.passes):
            train_chunk(state, *settings, labels, sample_weights, *chunk)
        return _FtrlPredictor(*extract_nonzero_weights(state, *settings))

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=4 * self.passes)
