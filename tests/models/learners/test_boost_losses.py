"""The ranking, survival and quantile losses of `boost`, against slow references."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.row_metadata import RowMetadata
from foldwise.features.views.binned import BinnedMatrix
from foldwise.models import Examples, Job
from foldwise.models.kernels.trees.leaf_quantiles import compute_leaf_quantiles
from foldwise.models.learners.boost import Boost
from foldwise.models.learners.boost_losses import BOOST_LOSSES


def create_context(native_loss, metric_name="", top_k=10):
    return Job("regression", 0, "rmse", 0, native_loss=native_loss, metric_name=metric_name, top_k=top_k)


def compute_derivatives(train, fit_context, scores, row_share=1.0):
    derivatives = np.ones((2, len(scores)), np.float32)
    loss = BOOST_LOSSES[fit_context.native_loss](train, fit_context)
    loss.fill_derivatives(scores.astype(np.float32), *derivatives, row_share, 1)
    return derivatives


def compute_reference_lambdas(scores, gains, weights, rank_count):
    """Return the gradients and hessians of one query, by swapping every pair and recomputing its DCG."""
    discounts = np.where(np.arange(len(scores)) < rank_count, 1 / np.log2(np.arange(len(scores)) + 2), 0)
    row_discounts, ideal_dcg = discounts[np.argsort(np.argsort(-scores))], np.sort(gains)[::-1] @ discounts
    derivatives, total = np.zeros((2, len(scores))), 0.0
    for better, worse in itertools.permutations(range(len(scores)), 2):
        if gains[better] > gains[worse]:
            swapped = row_discounts.copy()
            swapped[[better, worse]] = swapped[[worse, better]]
            pair_weight = weights[better] * weights[worse] / weights.mean() ** 2
            change = pair_weight * abs(gains @ (swapped - row_discounts)) / ideal_dcg
            probability = 1 / (1 + np.exp(scores[better] - scores[worse]))
            derivatives[0, [better, worse]] += -change * probability, change * probability
            derivatives[1, [better, worse]] += change * probability * (1 - probability)
            total += 2 * change * probability
    return derivatives * weights.mean() * np.log2(1 + total) / (total or 1)


def simulate_ranking(queries, seed):
    """Return examples whose relevance depends on the first two of four features, with an offset for each query."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(1, 21, (4, len(queries))).astype(np.uint8)
    utility = codes[0] - np.abs(codes[1] - 10.0) + 2 * (queries % 3) + rng.normal(size=len(queries))
    relevances = np.digitize(utility, [10, 15, 19]).astype(np.float64)
    return Examples(BinnedMatrix(codes, np.full(4, 21), 0), relevances, None, RowMetadata.from_arrays(queries=queries))


@pytest.mark.parametrize(("metric_name", "top_k", "rank_count"), [("ndcg@3", 3, 13), ("map@20", 20, 23)])
def test_lambdarank_derivatives_equal_reference(metric_name, top_k, rank_count):
    rng = np.random.default_rng(0)
    queries = rng.permutation(np.repeat([70, 3, 5, 11, 12, 40], [61, 1, 2, 8, 17, 6]))
    relevances = np.where(queries == 40, 0, rng.integers(0, 4, len(queries))).astype(np.float64)
    scores, weights = rng.normal(0, 2, len(queries)), rng.uniform(0.2, 2, len(queries)).astype(np.float32)
    train = Examples(None, relevances, weights, RowMetadata.from_arrays(queries=queries))
    gains = 2**relevances - 1 if metric_name.startswith("ndcg") else np.sign(relevances)
    expected = np.zeros((2, len(queries)))
    for query in np.unique(queries):
        rows = queries == query
        expected[:, rows] = compute_reference_lambdas(
            scores[rows], gains[rows], weights[rows] / weights.mean(), rank_count
        )
    actual = compute_derivatives(train, create_context("lambdarank", metric_name, top_k), scores)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_lambdarank_samples_whole_queries_that_have_pairs():
    queries = np.tile(np.arange(200), 3)
    relevances = np.where(queries < 100, queries % 2, np.arange(600) // 200).astype(np.float64)
    train = Examples(None, relevances, None, RowMetadata.from_arrays(queries=queries))
    rows = np.flatnonzero(compute_derivatives(train, create_context("lambdarank"), np.zeros(600), 0.5)[1])
    counts = np.bincount(queries[rows], minlength=200)
    assert set(counts[:100]) == {0}
    assert set(counts[100:]) == {0, 3}
    assert 105 < len(rows) < 195
    assert np.count_nonzero(compute_derivatives(train, create_context("lambdarank"), np.zeros(600), 1e-9)[1]) == 3


def test_lambdarank_keeps_a_large_query_with_few_relevant_rows_whole():
    train = Examples(None, np.arange(2_000) < 2, None, RowMetadata.from_arrays(queries=np.zeros(2_000, np.int64)))
    assert compute_derivatives(train, create_context("lambdarank"), train.y)[0].all()


def test_lambdarank_does_not_break_ties_by_file_order():
    relevances = np.repeat([1.0, 0.0], 100)
    train = Examples(None, relevances, None, RowMetadata.from_arrays(queries=np.zeros(200, np.int64)))
    hessians = compute_derivatives(train, create_context("lambdarank"), np.zeros(200))[1]
    assert set(relevances[np.argsort(-hessians)[:13]]) == {0, 1}


@pytest.mark.parametrize("query_count", [1, 100])
@pytest.mark.parametrize("metric_name", ["ndcg@10", "map@5", "mrr"])
def test_lambdarank_learns_and_stops_on_the_metric(metric_name, query_count):
    metric = get_builtin_metric(metric_name, context=MetricContext(has_queries=True))
    train, valid = simulate_ranking(np.arange(3_000) % query_count, 0), simulate_ranking(np.arange(2_000) % 50, 1)
    model = Boost(patience=20).fit_rounds(train, create_context("lambdarank", metric_name, metric.top_k), 1_000, valid)
    score = metric.compute_score(valid.y[:, None], model.predict(valid.x), valid.metadata)
    assert model.curve[-1] == pytest.approx(1 - score)
    assert score > 0.85
    assert len(model.curve) < 1_000


def test_lambdarank_without_pairs_predicts_a_constant():
    queries = np.arange(200) % 10
    train = replace(simulate_ranking(queries, 0), y=queries % 2.0)
    model = Boost(l2=0).fit_rounds(train, create_context("lambdarank"), 3, train)
    assert not model.predict(train.x).any()


def compute_cox_loss(risks, times, events, weights):
    log_totals = np.log((times[None] >= times[:, None]) @ (weights * np.exp(risks)))
    return (weights * events) @ (log_totals - risks)


def compute_aft_loss(risks, times, events, weights):
    residuals = stats.zscore(np.log(times)) * stats.logistic.std() + risks
    return -weights @ np.where(events, stats.logistic.logpdf(residuals), stats.logistic.logsf(residuals))


@pytest.mark.parametrize(("native_loss", "compute_loss"), [("cox", compute_cox_loss), ("aft", compute_aft_loss)])
def test_survival_derivatives_equal_finite_differences(native_loss, compute_loss):
    rng = np.random.default_rng(0)
    times, events, risks = rng.integers(1, 9, 30).astype(np.float64), rng.random(30) < 0.6, rng.normal(size=30)
    weights = rng.uniform(0.2, 2, 30).astype(np.float32)
    weights /= weights.mean()
    step = 1e-3
    below, center, above = (
        np.array([compute_loss(risks + offset, times, events, weights) for offset in sign * step * np.eye(30)])
        for sign in (-1, 0, 1)
    )
    train = Examples(None, times, weights, RowMetadata.from_arrays(events=events))
    expected = [(above - below) / (2 * step), (above - 2 * center + below) / step**2]
    np.testing.assert_allclose(compute_derivatives(train, create_context(native_loss), risks), expected, atol=1e-4)


@pytest.mark.parametrize("native_loss", ["cox", "aft"])
def test_survival_loss_predicts_higher_risk_for_earlier_events(native_loss):
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 11, (2, 1_000)).astype(np.uint8)
    # Rounding gives tied times, and times of 0.
    event_times, censoring_times = rng.exponential(100 * np.exp(codes[0] / -2)).round(), rng.exponential(30, 1_000)
    metadata = RowMetadata.from_arrays(events=event_times <= censoring_times)
    train = Examples(BinnedMatrix(codes, np.full(2, 11), 1), np.minimum(event_times, censoring_times), None, metadata)
    model = Boost().fit_rounds(train, create_context(native_loss), 60, train)
    risks = model.predict(train.x)
    assert stats.spearmanr(risks[:, 0], codes[0]).statistic > 0.95
    concordance = get_builtin_metric("concordance").compute_score(train.y[:, None], risks, metadata)
    assert model.curve[-1] == pytest.approx(1 - concordance)


@pytest.mark.parametrize("quantile", [0.01, 0.3, 0.5, 0.99])
def test_leaf_quantiles_equal_numpy(quantile):
    rng = np.random.default_rng(0)
    residuals = np.concatenate([rng.normal(size=200), rng.integers(0, 3, 200)]).astype(np.float32)
    weights = (rng.uniform(0.1, 2, 400) * (np.arange(400) % 5 < 4)).astype(np.float32)
    # Node 0 has no rows, and node 5 has only a row without weight.
    leaves = np.concatenate([[1, 2, 2, 3, 5], rng.choice([3, 6], 195), np.full(200, 4)]).astype(np.uint16)
    expected = np.zeros(7)
    for leaf in (1, 2, 3, 4, 6):
        rows = leaves == leaf
        expected[leaf] = np.quantile(residuals[rows], quantile, method="inverted_cdf", weights=weights[rows])
        expected[leaf] *= 1 - 2 / (weights[rows].sum() + 2)
    assert compute_leaf_quantiles(residuals, weights, leaves, 7, quantile, 2.0) == pytest.approx(expected, rel=1e-5)
