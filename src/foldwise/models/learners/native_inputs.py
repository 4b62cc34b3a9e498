"""Queries and censored times in the form that the boosting libraries take, and the loss that stops their training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from foldwise.competition.losses import multiply_weights
from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.metrics.ranking import QueryLayout, RankingMetric
from foldwise.competition.target_encoders import KaplanMeierEncoder, LogEncoder
from foldwise.features.views import Table
from foldwise.models.learner import Examples, Job


@dataclass(frozen=True)
class QueryGroups:
    """Rows that are sorted into contiguous groups, each of which is a query or a random part of a huge one.

    Attributes:
        examples: The sorted rows. `y` has the metric's gains, scaled to a maximum of 1.
        sizes: The row count of each group.
    """

    examples: Examples
    sizes: np.ndarray

    @classmethod
    def from_examples(cls, examples: Examples, fit_context: Job, max_size: int) -> "QueryGroups":
        """Sort `examples` into groups of at most `max_size` rows, with the gains and seed of `fit_context`."""
        layout = QueryLayout(examples.metadata.queries)
        # The libraries break ties by position, and files are often sorted by relevance.
        shuffled_rows = np.random.default_rng([fit_context.seed, 2]).permutation(len(examples.y))
        order = shuffled_rows[np.argsort(layout.query_indices[shuffled_rows], kind="stable")]
        query_indices, part_counts = layout.query_indices[order], -(-layout.sizes // max_size)
        positions = np.arange(len(order)) - layout.offsets[query_indices]
        part_indices = positions * part_counts[query_indices] // layout.sizes[query_indices]
        sizes = np.bincount((np.cumsum(part_counts) - part_counts)[query_indices] + part_indices)

        gains = get_ranking_metric(fit_context).compute_gains(examples.y[order].astype(np.float64))
        x = replace(examples.x, matrix=examples.x.matrix[order]) if isinstance(examples.x, Table) else examples.x[order]
        weights = None if examples.weights is None else examples.weights[order]
        return cls(Examples(x, gains / (gains.max() or 1), weights, examples.metadata.take_rows(order)), sizes)

    @property
    def group_indices(self) -> np.ndarray:
        """The index of each row's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def group_weights(self) -> np.ndarray | None:
        """The mean row weight of each group, if there are weights."""
        weights = self.examples.weights
        return None if weights is None else np.bincount(self.group_indices, weights) / self.sizes


def get_ranking_metric(fit_context: Job) -> RankingMetric:
    """Return the metric that the ranker of `fit_context` trains for. NDCG stands in for a custom one."""
    name = fit_context.metric_name or f"ndcg@{fit_context.top_k}"
    return cast(RankingMetric, get_builtin_metric(name, context=MetricContext(has_queries=True)))


def create_score_evaluator(eval_set: Examples, fit_context: Job) -> Callable[[np.ndarray], float]:
    """Return a function from ranking scores or risks for `eval_set` to 1 minus the metric of `fit_context`.

    Where the metric is undefined, the function returns 1.
    """
    is_ranking = fit_context.native_loss == "lambdarank"
    metric = get_ranking_metric(fit_context) if is_ranking else get_builtin_metric("concordance")
    compute_score = metric.create_scorer(eval_set.y[:, None], eval_set.metadata)
    return lambda scores: 1 - float(np.nan_to_num(compute_score(scores.reshape(-1, 1))))


def encode_cox_labels(examples: Examples) -> np.ndarray:
    """Return the rank from 1 of each time in `examples`, negated if it is censored. A time of 0 would have no sign."""
    ranks = np.unique(examples.y, return_inverse=True)[1] + 1.0
    return np.where(np.asarray(examples.metadata.events), ranks, -ranks)


def encode_poisson_rates(examples: Examples, train: Examples) -> Examples:
    """Return `examples` as a weighted Poisson regression that is a proportional hazards model.

    A row's exposure is the cumulative baseline hazard at its time. It is estimated once, from `train` without features.
    """
    margin = 0.5 / len(train.y)
    survival = KaplanMeierEncoder(train.y, train.metadata).compute_survival(examples.y)
    exposures = -np.log(np.clip(survival, margin, 1 - margin))
    rates = np.asarray(examples.metadata.events) / exposures
    return replace(examples, y=rates, weights=multiply_weights(examples.weights, exposures))


def encode_aft_bounds(examples: Examples, train: Examples, censored_bound: float) -> np.ndarray:
    """Return the lower and the upper bound of each time in `examples`, with shape (rows, 2).

    The logarithms of the times in `train` are standardized, since the libraries fix the scale of the noise at 1.
    `censored_bound` is the library's notation for no upper bound.
    """
    encoder = LogEncoder(train.y, train.metadata)
    train_logs, logs = (encoder.encode_targets(subset.y, subset.metadata) for subset in (train, examples))
    times = np.exp(np.clip((logs - train_logs.mean()) / (train_logs.std() or 1), -10, 10))
    return np.column_stack([times, np.where(np.asarray(examples.metadata.events), times, censored_bound)])
