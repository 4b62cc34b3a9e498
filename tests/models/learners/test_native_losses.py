"""The ranking, survival and quantile losses of the boosting libraries, on simulated tables."""

import numpy as np
import pytest

from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.metrics.survival import compute_true_risks
from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.competition.row_metadata import RowMetadata
from foldwise.errors import FoldwiseError
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learner import Examples, Job
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.native_inputs import QueryGroups
from foldwise.models.spec import FitOptions
from foldwise.storage.columns import Column, Frame

ROW_COUNT = 400
LIBRARIES = ["lightgbm", "xgboost", "catboost"]
SURVIVAL_LOSSES = [(kind, loss) for kind in [*LIBRARIES, "ridge"] for loss in ("cox", "aft")]
X, NOISE = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
# The queries are interleaved.
QUERIES = np.arange(ROW_COUNT) % 40
EVENTS = np.arange(ROW_COUNT) % 3 > 0
GRADES = np.digitize(X + 0.3 * NOISE, [0, 1]).astype(float)


def create_rows(y, features=(X,), **metadata):
    frame = Frame({f"x{index}": Column.from_numbers(x) for index, x in enumerate(features)}, range(len(y)))
    return LabeledFrame(frame, y[:, None], RowMetadata.from_arrays(**metadata))


def create_plan(kind, metric_name, quantiles=(), **params):
    if LEARNERS[kind].extra:
        pytest.importorskip(kind)
    metric = get_builtin_metric(metric_name, context=MetricContext(True, True, quantiles))
    learner = LEARNERS[kind](**({"rounds": 20, "learning_rate": 0.3} if kind in LIBRARIES else {}) | params)
    learner.prepare()
    problem_type, job = PROBLEM_TYPES[metric.problem_name or "regression"], Job("binary", 2, metric.loss, 0)
    return FitPlan(lambda: learner, FitOptions(), problem_type, len(quantiles) or 1, False, job, metric)


def fit_and_score(plan, rows):
    model = FittedModel(plan, rows, eval_set=rows)
    y_pred = model.predict(rows.frame)
    return model.loss_curves[0], y_pred[:, 0], plan.metric.compute_score(rows.y_true, y_pred, rows.metadata)


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize(
    ("metric_name", "relevances"),
    [("ndcg@5", GRADES), ("ndcg@5", 40 + X + 0.3 * NOISE), ("map@3", GRADES - 1), ("mrr", GRADES - 1)],
)
def test_ranker_orders_interleaved_queries_on_the_relevance_scale(kind, metric_name, relevances):
    curve, scores, score = fit_and_score(create_plan(kind, metric_name), create_rows(relevances, queries=QUERIES))
    assert score > 0.8
    assert np.polyfit(scores, relevances, 1) == pytest.approx([1, 0], abs=1e-3)
    if kind == "catboost":
        assert curve[-1] < curve[0]
    else:
        assert curve[-1] == pytest.approx(1 - score)


@pytest.mark.parametrize("kind", LIBRARIES)
def test_ranker_ignores_a_feature_that_is_constant_within_queries(kind):
    rows = create_rows(GRADES + 3 * (QUERIES % 2), (X, QUERIES % 2 * 1.0), queries=QUERIES)
    gaps = {}
    for loss in ("lambdarank", "squared"):
        scores = fit_and_score(create_plan(kind, "ndcg@5", ranking_loss=loss), rows)[1]
        gaps[loss] = abs(scores[QUERIES % 2 == 1].mean() - scores[QUERIES % 2 == 0].mean())
    assert gaps["lambdarank"] < 1 < 2.5 < gaps["squared"]


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("sign", [1, -1])
def test_ranker_follows_the_queries_with_more_weight(kind, sign):
    is_heavy = QUERIES % 4 == 0
    relevances = np.where(is_heavy, sign * X > 0, sign * X < 0).astype(float)
    rows = create_rows(relevances, queries=QUERIES, weights=np.where(is_heavy, 50.0, 1.0))
    assert sign * np.corrcoef(fit_and_score(create_plan(kind, "ndcg@5"), rows)[1], X)[0, 1] > 0.5


@pytest.mark.parametrize(
    ("kind", "objective"),
    [("lightgbm", "rank_xendcg"), ("xgboost", "rank:map"), ("xgboost", "rank:pairwise"), ("catboost", "QueryRMSE")],
)
def test_passed_through_ranking_objective_needs_queries(kind, objective):
    rows = create_rows(GRADES, queries=QUERIES)
    assert fit_and_score(create_plan(kind, "ndcg@5", objective=objective), rows)[2] > 0.8
    with pytest.raises(FoldwiseError, match="needs `query`"):
        FittedModel(create_plan(kind, "rmse", objective=objective), rows)


def test_query_groups_split_a_huge_query_and_keep_rows_aligned():
    queries = np.array([7] * 10 + [3] * 2)
    rows = Examples(np.arange(12), np.arange(12.0) % 2, np.arange(12.0), RowMetadata.from_arrays(queries=queries))
    groups = QueryGroups.from_examples(rows, Job("regression", 0, "rmse", 0), max_size=4)
    assert groups.sizes.tolist() == [2, 4, 3, 3]
    assert sorted(groups.examples.x[:2]) == [10, 11]
    assert groups.group_weights[0] == 10.5
    np.testing.assert_array_equal(groups.examples.y, groups.examples.x % 2)


def test_lightgbm_ranks_a_query_above_its_size_limit():
    x = np.random.default_rng(0).random(10_001)
    rows = create_rows(4 * x, (x,), queries=np.zeros(len(x), int))
    assert fit_and_score(create_plan("lightgbm", "ndcg@10", rounds=3), rows)[2] > 0.5


@pytest.mark.parametrize(("kind", "loss"), SURVIVAL_LOSSES)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_survival_loss_predicts_risks_on_the_kaplan_meier_scale(kind, loss, unit):
    times = unit * np.round(20 * np.exp(-X + 0.5 * NOISE) * np.where(EVENTS, 1, 0.5))
    rows = create_rows(times - times.min(), events=EVENTS)
    curve, risks, score = fit_and_score(create_plan(kind, "concordance", survival_loss=loss), rows)
    assert score > 0.8
    assert np.polyfit(risks, compute_true_risks(rows.y_true, rows.metadata), 1) == pytest.approx([1, 0], abs=1e-3)
    assert kind == "ridge" or curve[-1] < curve[0]


@pytest.mark.parametrize(("kind", "loss"), SURVIVAL_LOSSES)
def test_survival_loss_uses_events_and_weights(kind, loss):
    params = {"max_depth": 1} if kind in LIBRARIES else {}
    plan, times = create_plan(kind, "concordance", survival_loss=loss, **params), np.exp(NOISE)
    assert np.corrcoef(fit_and_score(plan, create_rows(times, events=X > 0))[1], X)[0, 1] > 0.5
    is_heavy = QUERIES % 4 == 0
    rows = create_rows(np.exp(np.where(is_heavy, -X, X) + NOISE), events=EVENTS, weights=np.where(is_heavy, 50.0, 1.0))
    if (kind, loss) == ("catboost", "aft"):
        with pytest.raises(FoldwiseError, match="ignores row weights"):
            FittedModel(plan, rows)
    else:
        assert np.corrcoef(fit_and_score(plan, rows)[1], X)[0, 1] > 0.5
    assert np.ptp(fit_and_score(plan, create_rows(times, events=np.zeros(ROW_COUNT, bool)))[1]) == 0


@pytest.mark.parametrize("kind", LIBRARIES)
def test_quantile_loss_follows_a_varying_spread(kind):
    is_wide = X > 0
    rows = create_rows(np.where(is_wide, 5, 1) * NOISE, (is_wide * 1.0,))
    model = FittedModel(create_plan(kind, "pinball", (0.1, 0.9)), rows, eval_set=rows)
    y_pred = model.predict(rows.frame)
    for subset in (is_wide, ~is_wide):
        assert (rows.y_true <= y_pred)[subset].mean(axis=0) == pytest.approx([0.1, 0.9], abs=0.04)
    assert all(curve[-1] < curve[0] for curve in model.loss_curves)
