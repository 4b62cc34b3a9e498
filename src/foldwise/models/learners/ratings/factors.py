"""Matrix factorization."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.features.views.ratings import Ratings
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.ratings.base import BaselinePredictor, Grouping, RatingIndex, RatingLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.utils.lazy_imports import sparse


@dataclass(frozen=True)
class _FactorizationPredictor:
    """Predicts `rating_offset + rating_scale * (user bias + item bias + user factors @ item factors)`."""

    baseline: BaselinePredictor
    rating_offset: float
    rating_scale: float
    user_biases: np.ndarray
    item_biases: np.ndarray
    user_factors: np.ndarray
    item_factors: np.ndarray

    def predict(self, x: Ratings) -> np.ndarray:
        from foldwise.models.kernels.ratings import compute_dot_products

        dot_products = compute_dot_products(self.user_factors, self.item_factors, x.users, x.items)
        scores = self.user_biases[x.users] + self.item_biases[x.items] + dot_products
        return self.baseline.apply_fallback(x, self.rating_offset + self.rating_scale * scores)


class Mf(RatingLearner):
    """Biased matrix factorization trained by stochastic gradient descent, often called SVD."""

    factors: int = Field(64, ge=1, le=2_048)
    passes: int = Field(40, ge=1)
    learning_rate: float = Field(0.01, gt=0, lt=1)
    l2: float = Field(0.08, ge=0, lt=1)
    init: float = Field(0.05, gt=0)
    """The standard deviation of the initial factors."""

    uses_implicit_feedback: ClassVar[bool] = False
    heeds_deadline = True
    search_space = {
        "params.factors": [16, 64, 128],
        "params.passes": {"low": 10, "high": 100, "log": True},
        "params.learning_rate": {"low": 0.003, "high": 0.03, "log": True},
        "params.l2": {"low": 0.01, "high": 0.2, "log": True},
    }

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        from foldwise.models.kernels.ratings import run_sgd_epoch

        index, rng = RatingIndex(train), np.random.default_rng(fit_context.seed)
        user_count, item_count = (field.size for field in train.x.fields)
        scale = _compute_rating_scale(index)
        by_user = _rescale_ratings(index.by_user, index.global_mean, scale)
        user_biases, item_biases = np.zeros(user_count, np.float32), np.zeros(item_count, np.float32)
        user_factors = self._initialize_factors(user_count, rng)
        item_factors = self._initialize_factors(item_count, rng)
        implicit_factors = self._initialize_factors(item_count if self.uses_implicit_feedback else 0, rng)
        weights = (user_biases, item_biases, user_factors, item_factors)
        learning_rate, l2 = np.float32(self.learning_rate), np.float32(self.l2)
        for _ in range(self.passes):
            fit_context.check_deadline()
            run_sgd_epoch(by_user, rng.permutation(user_count), (*weights, implicit_factors), learning_rate, l2)
        if self.uses_implicit_feedback:
            offsets, items, _ = by_user
            counts = np.diff(offsets)
            coefficients = 1 / np.sqrt(counts.repeat(counts), dtype=np.float32)
            feedback = sparse.csr_matrix((coefficients, items, offsets), (user_count, item_count))
            user_factors += feedback @ implicit_factors
        if not np.isfinite(user_factors).all():
            raise FoldwiseError(f"the factors diverged with params.learning_rate={self.learning_rate}. Lower it.")
        baseline = replace(index.fit_baseline(), user_biases=scale * user_biases, item_biases=scale * item_biases)
        return _FactorizationPredictor(baseline, index.global_mean, scale, *weights)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return RuntimeEstimate.from_nanoseconds(shape.train_row_count * (60 + self.passes * (12 + 0.25 * self.factors)))

    def estimate_parallel_fraction(self, shape: DataShape) -> float:
        return 0.0

    def _initialize_factors(self, entity_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return uniform random factors, padded to a multiple of the SIMD width. Training keeps the padding at zero."""
        values = (rng.random((entity_count, self.factors), np.float32) - 0.5) * (self.init * 12**0.5)
        return np.pad(values, ((0, 0), (0, -self.factors % 32)))


class SvdPlusPlus(Mf):
    """SVD++ (Koren, 2008): matrix factorization in which a user's factors also depend on which items they rated."""

    factors: int = Field(32, ge=1, le=2_048)
    l2: float = Field(0.06, ge=0, lt=1)

    uses_implicit_feedback = True


class Nmf(RatingLearner):
    """Non-negative matrix factorization without biases, trained by multiplicative updates."""

    factors: int = Field(16, ge=1, le=2_048)
    passes: int = Field(50, ge=1)
    l2: float = Field(0.1, ge=0)

    heeds_deadline = True
    search_space = {"params.factors": [8, 16, 32], "params.l2": {"low": 0.02, "high": 0.3, "log": True}}

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        from foldwise.models.kernels.ratings import apply_multiplicative_update

        index, rng = RatingIndex(train), np.random.default_rng(fit_context.seed)
        scale, min_rating = _compute_rating_scale(index), index.rating_range[0]
        offset = 0.0 if 0 < min_rating <= 2 * scale else min_rating - scale
        by_user = _rescale_ratings(index.by_user, offset, scale)
        by_item = _rescale_ratings(index.by_item, offset, scale)
        user_factors, item_factors = (rng.random((field.size, self.factors), np.float32) for field in train.x.fields)
        for _ in range(self.passes):
            fit_context.check_deadline()
            user_factors = apply_multiplicative_update(by_user, user_factors, item_factors, np.float32(self.l2))
            item_factors = apply_multiplicative_update(by_item, item_factors, user_factors, np.float32(self.l2))
        biases = np.zeros(len(user_factors)), np.zeros(len(item_factors))
        return _FactorizationPredictor(index.fit_baseline(), offset, scale, *biases, user_factors, item_factors)


def _rescale_ratings(grouping: Grouping, offset: float, scale: float) -> Grouping:
    return grouping[0], grouping[1], ((grouping[2] - offset) / scale).astype(np.float32)


def _compute_rating_scale(index: RatingIndex) -> float:
    """Return the divisor that gives the ratings a range of about five stars, which the default settings assume."""
    width = index.rating_range[1] - index.rating_range[0]
    return 1.0 if 3 <= width <= 6 else width / 4
