"""LambdaMART (Burges, 2010)."""

import numpy as np

from foldwise.competition.metrics.ranking import Ndcg, QueryLayout
from foldwise.models.kernels.trees.listwise_losses import fill_lambda_derivatives
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.boost_losses.base import BoostLoss, Evaluator
from foldwise.models.learners.native_inputs import create_score_evaluator, get_ranking_metric
from foldwise.utils.threads import map_in_threads

# Pairs are formed with the top K + 3 ranks, as LightGBM's manual recommends. Fewer than 13 give too few pairs to learn
# from, and more than 50 cost time for ranks that hardly differ in discount.
_EXTRA_RANK_COUNT = 3
_MIN_RANK_COUNT = 13
_MAX_RANK_COUNT = 50
# A query is split if it has more rows than this, and more than this fraction of all rows.
_MIN_SPLIT_ROW_COUNT = 256
_MIN_SPLIT_FRACTION = 0.001
_MIN_ROWS_PER_THREAD = 20_000


class LambdaRankLoss(BoostLoss):
    """Pairwise logistic losses, weighted by the change in NDCG. The gains and early stopping are the metric's own."""

    samples_rows = True

    def __init__(self, train: Examples, fit_context: Job) -> None:
        super().__init__(train, fit_context)
        ndcg = Ndcg()
        ndcg.top_k = min(max(fit_context.top_k + _EXTRA_RANK_COUNT, _MIN_RANK_COUNT), _MAX_RANK_COUNT)
        self._discounts = (1 / np.log2(np.arange(ndcg.top_k) + 2)).astype(np.float32)

        gains = get_ranking_metric(fit_context).compute_gains(train.y.astype(np.float64))
        # Ties are broken in this order, which must not be the file's: files are often sorted by relevance.
        random_keys = np.random.default_rng([fit_context.seed, 2]).random(len(gains))
        parts = _split_large_queries(QueryLayout(train.metadata.queries), gains, ndcg.top_k, random_keys)
        self._layout = layout = QueryLayout(parts)
        sorted_gains, starts = gains[layout.order], layout.offsets[:-1]
        ideal_sums = ndcg.sum_query_terms(sorted_gains, sorted_gains, layout.offsets)
        self._gains = gains / np.where(ideal_sums > 0, ideal_sums, 1)[layout.query_indices]
        # A query whose gains are all equal has no pair to order, so its rows are never sampled.
        self._has_pairs = np.minimum.reduceat(sorted_gains, starts) < np.maximum.reduceat(sorted_gains, starts)

        order = np.argsort(layout.query_indices + random_keys / 2).astype(np.uint32)
        query_weights = layout.average_by_query(self._weights)
        row_weights = self._weights / np.where(query_weights > 0, query_weights, 1)[layout.query_indices]
        sorted_arrays = (self._gains[order].astype(np.float32), row_weights[order].astype(np.float32))
        self._query_arrays = (order, layout.offsets, query_weights, *sorted_arrays)

    def compute_centered_targets(self) -> np.ndarray:
        return (self._gains - self._layout.average_by_query(self._gains)[self._layout.query_indices])[:, None]

    def fill_derivatives(
        self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, row_share: float, seed: int
    ) -> None:
        draws = np.where(self._has_pairs, np.random.default_rng(seed).random(len(self._has_pairs)), 1)
        is_sampled = draws < row_share
        is_sampled[draws.argmin()] = True
        gradients[:], hessians[:] = 0, 0

        def process_queries(queries: np.ndarray) -> None:
            fill_lambda_derivatives(scores, self._query_arrays, queries, self._discounts, gradients, hessians)

        thread_count = min(self._fit_context.threads, len(scores) // _MIN_ROWS_PER_THREAD + 1)
        list(map_in_threads(process_queries, np.array_split(np.flatnonzero(is_sampled), thread_count), thread_count))

    def create_evaluator(self, eval_set: Examples) -> Evaluator:
        compute_loss = create_score_evaluator(eval_set, self._fit_context)
        return lambda valid: compute_loss(valid.scores[0])


def _split_large_queries(
    layout: QueryLayout, gains: np.ndarray, rank_count: int, random_keys: np.ndarray
) -> np.ndarray:
    """Return a query id for each row, with each large query of `layout` divided by the rows' uniform `random_keys`.

    Every pair includes one of a query's top `rank_count` rows, so a few large queries would train on a few rows. A
    part keeps about `rank_count` relevant rows or more, according to `gains`.
    """
    max_size = max(_MIN_SPLIT_ROW_COUNT, _MIN_SPLIT_FRACTION * len(gains))
    relevant_counts = np.bincount(layout.query_indices, gains > 0)
    part_counts = np.minimum(np.ceil(layout.sizes / max_size), relevant_counts // rank_count).clip(1).astype(np.intp)
    first_parts = np.cumsum(part_counts) - part_counts
    return first_parts[layout.query_indices] + (random_keys * part_counts[layout.query_indices]).astype(np.intp)
