"""Metrics of rankings: of the labels of each row or, if the competition has a `query`, of the rows of each query."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from foldwise.competition.losses import Loss, NativeLoss, average_rows
from foldwise.competition.metrics.base import Metric, MetricContext, PredictionType
from foldwise.competition.metrics.label_sets import convert_indicators_to_sets, mask_first_occurrences, mask_hits
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.errors import FoldwiseError

# 2 ** relevance overflows a float64 a little above this.
_MAX_RELEVANCE = 1_000


class QueryLayout:
    """The rows of each query, given the query id of each row.

    Attributes:
        order: The row indices, sorted by query.
        offsets: The position in `order` of each query's first row, and then the row count.
        sizes: The row count of each query.
        query_indices: The index of each row's query, from 0.
    """

    def __init__(self, queries: np.ndarray | None) -> None:
        if queries is None:
            raise FoldwiseError("A ranking metric needs the query of each row. Set `query` to the query id's column.")
        self.order = np.argsort(queries, kind="stable")
        sorted_queries = queries[self.order]
        self.offsets = np.flatnonzero(np.concatenate([[True], sorted_queries[1:] != sorted_queries[:-1], [True]]))
        self.sizes = np.diff(self.offsets)
        self.query_indices = np.empty(len(queries), np.intp)
        self.query_indices[self.order] = np.repeat(np.arange(len(self.sizes)), self.sizes)

    def average_by_query(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of the 1-D `values` over the rows of each query."""
        return np.bincount(self.query_indices, values) / self.sizes


class RankingMetric(Metric):
    """The mean score of ranked lists. A query with no relevant row is skipped, and its weight is its rows' mean."""

    higher_is_better = True
    prediction_type: PredictionType = "ranking"
    loss: Loss = "logloss"

    def compute_gains(self, relevances: np.ndarray) -> np.ndarray:
        """Return the gain of each of `relevances`."""
        return (relevances > 0).astype(np.float64)

    def sum_query_terms(self, scores: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return each query's score before it is divided by that of the ideal order. See `kernels.sum_top_ranks`."""
        raise NotImplementedError

    def sum_hit_terms(self, hits: np.ndarray) -> np.ndarray:
        """Return the same as `sum_query_terms` for lists whose relevant ranks are the true cells of `hits`."""
        raise NotImplementedError

    def apply_context(self, context: MetricContext) -> Metric:
        if not context.has_queries:
            return self
        metric = copy.copy(self)
        native_losses: tuple[NativeLoss, ...] = ("lambdarank",)
        metric.prediction_type, metric.problem_name = "value", "ranking"
        metric.loss, metric.native_losses = "rmse", native_losses
        return metric

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        if self.problem_name:
            return self.create_scorer(y_true, metadata)(y_pred)
        true_sets = convert_indicators_to_sets(y_true) if y_true.shape[1] > 1 else y_true
        return self.score_label_sets(true_sets, y_pred, metadata)

    def score_label_sets(
        self, true_sets: np.ndarray, predicted_sets: np.ndarray, metadata: RowMetadata = NO_METADATA
    ) -> float:
        sums = self.sum_hit_terms(mask_hits(true_sets, predicted_sets[:, : self.top_k]))
        ideal_ranks = np.arange(min(self.top_k, true_sets.shape[1]))
        ideal_sums = self.sum_hit_terms(ideal_ranks < mask_first_occurrences(true_sets).sum(axis=1, keepdims=True))
        # A row with no true label scores 0, as in Kaggle's reference implementation of MAP@K.
        return float(average_rows(sums / np.where(ideal_sums > 0, ideal_sums, 1), metadata.score_weights))

    def create_scorer(self, y_true: np.ndarray, metadata: RowMetadata) -> Callable[[np.ndarray], float]:
        if not self.problem_name:
            return super().create_scorer(y_true, metadata)
        queries = ScoredQueries(self, y_true, metadata)
        return lambda y_pred: float(average_rows(queries.compute_scores(y_pred), queries.weights))

    def compute_row_losses(
        self, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata = NO_METADATA
    ) -> np.ndarray:
        if not self.problem_name or metadata.queries is None:
            return super().compute_row_losses(y_true, predictions, metadata)
        queries = ScoredQueries(self, y_true, metadata)
        query_losses = (1 - queries.compute_scores(predictions)) * queries.weights / (queries.weights.sum() or 1)
        return (query_losses * len(y_true) / queries.layout.sizes)[queries.layout.query_indices]


class ScoredQueries:
    """What `metric` needs to know about the relevances `y_true` and their `metadata`, computed once.

    Attributes:
        layout: The rows of each query.
        ideal_sums: Each query's divisor.
        weights: Each query's weight, which is 0 if it has no relevant row.
    """

    def __init__(self, metric: RankingMetric, y_true: np.ndarray, metadata: RowMetadata) -> None:
        self._metric = metric
        self.layout = QueryLayout(metadata.queries)
        self._gains = metric.compute_gains(y_true[self.layout.order, 0].astype(np.float64))
        ideal_sums = metric.sum_query_terms(self._gains, self._gains, self.layout.offsets)
        self.ideal_sums = np.where(ideal_sums > 0, ideal_sums, 1)
        self.weights = (ideal_sums > 0).astype(np.float64)
        if (score_weights := metadata.score_weights) is not None:
            self.weights *= self.layout.average_by_query(score_weights)

    def compute_scores(self, y_pred: np.ndarray) -> np.ndarray:
        """Return each query's score for the predictions `y_pred`, which have shape (rows, 1)."""
        scores = y_pred[self.layout.order, 0].astype(np.float64, copy=False)
        return self._metric.sum_query_terms(scores, self._gains, self.layout.offsets) / self.ideal_sums


class Ndcg(RankingMetric):
    """Normalized discounted cumulative gain (Jarvelin and Kekalainen, 2002), with the gain 2^relevance - 1."""

    name = "ndcg@k"

    def bind_classes(self, classes: Sequence[str]) -> Self:
        # A few grades of relevance would otherwise be taken for classes to rank.
        if 0 < len(classes) <= self.top_k and all(label.replace(".", "", 1).isdigit() for label in classes):
            raise FoldwiseError(
                f"{self.name} would rank all {len(classes)} values of the target as labels. "
                "To rank rows by their relevance, set `query` to the query id's column."
            )
        return super().bind_classes(classes)

    def compute_gains(self, relevances: np.ndarray) -> np.ndarray:
        minimum, maximum = relevances.min(), relevances.max()
        if minimum < 0 or maximum > _MAX_RELEVANCE:
            actual = f"min={minimum:g} and max={maximum:g}"
            raise FoldwiseError(f"{self.name} needs relevances from 0 to {_MAX_RELEVANCE:,}, but {actual}.")
        return np.exp2(relevances) - 1

    def sum_query_terms(self, scores: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        from foldwise.competition.metrics.kernels import sum_top_ranks

        return sum_top_ranks(scores, gains, offsets, 1 / np.log2(np.arange(min(self.top_k, len(gains))) + 2), False)

    def sum_hit_terms(self, hits: np.ndarray) -> np.ndarray:
        return hits @ (1 / np.log2(np.arange(hits.shape[1]) + 2))


class MeanAveragePrecision(RankingMetric):
    """The sum of the precisions at the hits in the top k, divided by min(k, the number of relevant items)."""

    name = "map@k"

    def sum_query_terms(self, scores: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        from foldwise.competition.metrics.kernels import sum_top_ranks

        return sum_top_ranks(scores, gains, offsets, 1 / (np.arange(min(self.top_k, len(gains))) + 1), True)

    def sum_hit_terms(self, hits: np.ndarray) -> np.ndarray:
        return (hits * np.cumsum(hits, axis=1) / (np.arange(hits.shape[1]) + 1)).sum(axis=1)


class MeanReciprocalRank(RankingMetric):
    """The reciprocal of the rank of the first relevant item."""

    name = "mrr"
    top_k = 2**31 - 1

    def sum_query_terms(self, scores: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        from foldwise.competition.metrics.kernels import compute_reciprocal_ranks

        return compute_reciprocal_ranks(scores, gains, offsets, self.top_k)

    def sum_hit_terms(self, hits: np.ndarray) -> np.ndarray:
        return hits.any(axis=1) / (hits.argmax(axis=1) + 1)


class TruncatedReciprocalRank(MeanReciprocalRank):
    name = "mrr@k"
