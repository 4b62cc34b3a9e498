"""Neighborhood methods. Similarities are computed at prediction time, for one user or item at a time.

An entity is a user or an item, whichever is being compared. Its counterpart is the other of the two.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from foldwise.features.views.ratings import Ratings
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.ratings.base import BaselinePredictor, Grouping, RatingIndex, RatingLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.utils.threads import map_in_threads

_MIN_PARALLEL_ROWS = 2_000


@dataclass(frozen=True)
class _KnnPredictor:
    """`deviations` has each rating minus its `centre`, in the order of `by_counterpart`."""

    learner: "UserKnn"
    baseline: BaselinePredictor
    entity_means: np.ndarray
    by_entity: Grouping
    by_counterpart: Grouping
    deviations: np.ndarray
    thread_count: int

    def predict(self, x: Ratings) -> np.ndarray:
        return self.predict_each(x, [self.learner.k])[0]

    def predict_each(self, x: Ratings, values: list[int]) -> list[np.ndarray]:
        from foldwise.models.kernels import ratings as kernels

        learner, k_values = self.learner, np.unique(values)
        measures = {"pearson": kernels.PEARSON, "jaccard": kernels.JACCARD, "msd": kernels.MSD}
        settings = measures.get(learner.similarity, kernels.COSINE), learner.shrinkage, k_values
        arrays = self.by_entity, self.by_counterpart, self.deviations
        means = np.full((len(x.users), len(k_values)), np.nan)

        def fill_means(queries: Grouping) -> None:
            kernels.compute_neighbor_means(queries, *arrays, *settings, means)

        _process_queries(fill_means, x, learner.entity_axis, len(self.entity_means), self.thread_count)
        entities = x.codes[learner.entity_axis]
        centers = self.baseline.predict_unclipped(x) if learner.centre == "baseline" else self.entity_means[entities]
        return [self.baseline.apply_fallback(x, centers + means[:, index]) for index in k_values.searchsorted(values)]


class UserKnn(RatingLearner):
    """User-based collaborative filtering: the weighted mean of the most similar users' ratings of the item."""

    k: int = Field(40, ge=1, le=10_000)
    """The maximum number of neighbors. Only those with a positive similarity are used."""
    similarity: Literal["residual", "pearson", "cosine", "jaccard", "msd"] = "residual"
    """Computed over the ratings in common. `residual` is the cosine of the baseline's residuals, `jaccard` ignores the
    ratings' values, and `msd` is 1 / (1 + the mean squared difference)."""
    shrinkage: float = Field(100.0, ge=0)
    """A similarity from n ratings in common is multiplied by (n - 1) / (n - 1 + shrinkage)."""
    centre: Literal["baseline", "mean", "none"] = "baseline"
    """What is subtracted from the neighbors' ratings before they are averaged."""

    # 0 compares users, and 1 compares items.
    entity_axis: ClassVar[int] = 0
    nested = "k"
    search_space = {
        "params.k": {"low": 5, "high": 200, "log": True},
        "params.shrinkage": {"low": 1.0, "high": 500.0, "log": True},
        "params.similarity": ["residual", "pearson", "jaccard"],
    }

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        index, axis = RatingIndex(train), self.entity_axis
        baseline, groupings = index.fit_baseline(), [index.by_user, index.by_item]
        residual_groupings = [
            _subtract_baseline(index.by_user, baseline.global_mean, baseline.user_biases, baseline.item_biases),
            _subtract_baseline(index.by_item, baseline.global_mean, baseline.item_biases, baseline.user_biases),
        ]
        counts = np.diff(groupings[axis][0])
        _, entities, ratings = groupings[1 - axis]
        means = np.zeros(len(counts))
        if self.centre == "mean":
            means = np.bincount(entities, ratings, len(counts)) / np.maximum(counts, 1)
        deviations = residual_groupings[1 - axis][2]
        if self.centre != "baseline":
            deviations = (ratings - means[entities]).astype(np.float32)
        compared = residual_groupings if self.similarity == "residual" else groupings
        return _KnnPredictor(self, baseline, means, compared[axis], compared[1 - axis], deviations, fit_context.threads)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        # Each rating is paired with the others of its user or item: of the order of sqrt(rows), and rarely over 1,000.
        pair_count = min(2 * math.sqrt(shape.train_row_count), 1_000)
        row_ns = 3 * shape.train_row_count + 8 * shape.prediction_row_count
        return RuntimeEstimate.from_nanoseconds(row_ns * pair_count)


class ItemKnn(UserKnn):
    """Item-based collaborative filtering: the weighted mean of the user's ratings of the most similar items."""

    entity_axis = 1


@dataclass(frozen=True)
class _SlopeOnePredictor:
    rating_index: RatingIndex
    baseline: BaselinePredictor
    is_weighted: bool
    thread_count: int

    def predict(self, x: Ratings) -> np.ndarray:
        from foldwise.models.kernels.ratings import predict_slope_one

        index, estimates = self.rating_index, np.full(len(x.users), np.nan)

        def fill_estimates(queries: Grouping) -> None:
            predict_slope_one(queries, index.by_item, index.by_user, self.is_weighted, estimates)

        _process_queries(fill_estimates, x, ItemKnn.entity_axis, len(self.baseline.item_biases), self.thread_count)
        return self.baseline.apply_fallback(x, estimates)


class SlopeOne(RatingLearner):
    """Slope One (Lemire and Maclachlan, 2005): the user's ratings, shifted by the mean differences between items."""

    weighted: bool = True
    """Weight each difference by the number of users who rated both items. If false, predict the user's mean plus the
    unweighted mean of the differences."""

    search_space = {"params.weighted": [True, False]}

    def fit_ratings(self, train: Examples, fit_context: Job) -> Predictor:
        index = RatingIndex(train)
        return _SlopeOnePredictor(index, index.fit_baseline(), self.weighted, fit_context.threads)


def _subtract_baseline(grouping: Grouping, mean: float, biases: np.ndarray, counterpart_biases: np.ndarray) -> Grouping:
    offsets, counterparts, ratings = grouping
    residuals = ratings - mean - biases.repeat(np.diff(offsets)) - counterpart_biases[counterparts]
    return offsets, counterparts, residuals.astype(np.float32)


def _process_queries(
    function: Callable[[Grouping], None], x: Ratings, entity_axis: int, entity_count: int, thread_count: int
) -> None:
    """Call `function` on the row indices of `x`, grouped by entity. Each thread gets a disjoint set of entities."""
    from foldwise.models.kernels.ratings import group_ratings

    entities, counterparts = x.codes[entity_axis], x.codes[1 - entity_axis]

    def process_partition(partition_index: int) -> None:
        row_indices = np.flatnonzero(entities % thread_count == partition_index)
        function(group_ratings(entities[row_indices], entity_count, counterparts[row_indices], row_indices))

    if len(entities) < _MIN_PARALLEL_ROWS or thread_count == 1:
        function(group_ratings(entities, entity_count, counterparts, np.arange(len(entities))))
    else:
        list(map_in_threads(process_partition, range(thread_count), thread_count))
