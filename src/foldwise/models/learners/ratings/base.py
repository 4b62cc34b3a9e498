"""The base class of the rating learners, their index of ratings, and the bias baseline that they fall back on."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.features.views import View
from foldwise.features.views.ratings import Ratings, RatingsView
from foldwise.models.learner import Examples, Job, Learner, Predictor, Tasks
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

_BIAS_ITERATION_COUNT = 10

# A CSR matrix with a row for each user or each item: the row offsets, the counterparts' codes and the ratings.
Grouping = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class BaselinePredictor:
    """Predicts the global mean plus a user bias and an item bias, clipped to `rating_range`."""

    global_mean: float
    user_biases: np.ndarray
    item_biases: np.ndarray
    rated_user_mask: np.ndarray
    rated_item_mask: np.ndarray
    rating_range: tuple[float, float]

    def predict_unclipped(self, x: Ratings) -> np.ndarray:
        """Return the baseline for each (user, item) pair of `x`, without clipping to the rating range."""
        return self.global_mean + self.user_biases[x.users] + self.item_biases[x.items]

    def predict(self, x: Ratings) -> np.ndarray:
        return self.predict_unclipped(x).clip(*self.rating_range)

    def apply_fallback(self, x: Ratings, estimates: np.ndarray) -> np.ndarray:
        """Return `estimates` clipped, using the baseline where they are NaN or `x` has an unseen user or item."""
        valid_mask = self.rated_user_mask[x.users] & self.rated_item_mask[x.items] & ~np.isnan(estimates)
        return np.where(valid_mask, estimates, self.predict_unclipped(x)).clip(*self.rating_range)


class RatingIndex:
    """The ratings in `train` that have both a user and an item, grouped by user and by item."""

    def __init__(self, train: Examples) -> None:
        from foldwise.models.kernels.ratings import group_ratings

        user_count, item_count = (field.size for field in train.x.fields[:2])
        complete_mask = (train.x.users < user_count - 1) & (train.x.items < item_count - 1)
        users, items = train.x.users[complete_mask], train.x.items[complete_mask]
        ratings = train.y[complete_mask].astype(np.float32)
        self.by_user = group_ratings(users, user_count, items, ratings)
        self.by_item = group_ratings(items, item_count, users, ratings)
        self.global_mean = float(train.y.mean())
        self.rating_range = float(train.y.min()), float(train.y.max())

    def fit_baseline(self, user_l2: float = 15.0, item_l2: float = 10.0) -> BaselinePredictor:
        """Fit user and item biases by alternating least squares, with the L2 penalties `user_l2` and `item_l2`."""
        from foldwise.models.kernels.ratings import refit_biases

        user_mask, item_mask = np.diff(self.by_user[0]) > 0, np.diff(self.by_item[0]) > 0
        user_biases, item_biases = np.zeros(len(user_mask)), np.zeros(len(item_mask))
        for _ in range(_BIAS_ITERATION_COUNT):
            refit_biases(self.by_item, self.global_mean, user_biases, item_l2, item_biases)
            refit_biases(self.by_user, self.global_mean, item_biases, user_l2, user_biases)
        return BaselinePredictor(self.global_mean, user_biases, item_biases, user_mask, item_mask, self.rating_range)


class RatingLearner(Learner):
    """A regression on a user column and an item column, without row weights."""

    libraries = ("numba",)
    needs_ratings = True
    supports_weights: ClassVar[bool] = False
    tasks: ClassVar[Tasks] = ("regression",)

    def view(self, frame: Frame) -> View:
        return RatingsView()

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        if train.weights is not None:
            raise FoldwiseError("rating learners take no row weights, but the competition sets `weight`.")
        return self.fit_ratings(train, fit_context)

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        """Return a predictor fitted to the unweighted ratings in `train`, with the seed in `fit_context`."""
        raise NotImplementedError


class Baseline(RatingLearner):
    """The mean rating plus a user bias and an item bias, fitted by alternating least squares."""

    user_l2: float = Field(15.0, ge=0)
    """The L2 penalty on a user's bias, equivalent to this many extra ratings with a residual of zero."""
    item_l2: float = Field(10.0, ge=0)

    search_space = {
        "params.user_l2": {"low": 0.5, "high": 50.0, "log": True},
        "params.item_l2": {"low": 0.5, "high": 50.0, "log": True},
    }

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        return RatingIndex(train).fit_baseline(self.user_l2, self.item_l2)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=8)
