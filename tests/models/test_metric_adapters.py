"""Training for the metric, end to end on simulated tables."""

import numpy as np
import pandas as pd
import pytest

from foldwise.competition.metrics import MetricContext, get_builtin_metric
from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.competition.row_metadata import RowMetadata
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learner import Job
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.constant import Constant
from foldwise.models.spec import FitOptions
from foldwise.storage.columns import Column, Frame

ROW_COUNT = 600
X = np.random.default_rng(0).normal(size=ROW_COUNT)
NOISE = np.random.default_rng(1).normal(size=ROW_COUNT)
FRAME = Frame({"x": Column.from_numbers(X)}, range(ROW_COUNT))


def create_plan(learner, metric_name, problem_name="regression", quantiles=(), **options):
    metric = get_builtin_metric(metric_name, context=MetricContext(True, True, quantiles))
    problem_type, job = PROBLEM_TYPES[problem_name], Job("binary", 2, metric.loss, 0)
    return FitPlan(lambda: learner, FitOptions(**options), problem_type, len(quantiles) or 1, False, job, metric)


def create_rows(y, **metadata):
    return LabeledFrame(FRAME, y[:, None], RowMetadata.from_arrays(**metadata))


class RecordingLearner(Constant):
    """Predicts a constant, and appends the arguments of each fit to `calls`."""

    calls: list = []

    @property
    def native_losses(self):
        return ("quantile", "aft")

    def fit(self, train, fit_context):
        self.calls.append((train, fit_context))
        return super().fit(train, fit_context)


@pytest.mark.parametrize("metric_name", ["smape", "mape", "rmspe"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_relative_error_metric_fits_a_multiplicative_target_in_any_unit(metric_name, unit):
    y = unit * np.exp(2 * X)
    model = FittedModel(create_plan(LEARNERS["ridge"](), metric_name), create_rows(y))
    np.testing.assert_allclose(model.predict(FRAME)[:, 0], y, rtol=0.05)


def test_mape_does_not_train_on_zero_targets():
    y = np.where(np.arange(ROW_COUNT) < 400, 0, 5 + X % 1)
    assert 5 < FittedModel(create_plan(Constant(), "mape"), create_rows(y)).predict(FRAME)[0, 0] < 6


@pytest.mark.parametrize("metric_name", ["gini", "spearman"])
def test_encoder_of_an_order_metric_keeps_predictions_strictly_ordered(metric_name):
    y = np.floor(np.exp(X + NOISE))
    predictions = FittedModel(create_plan(LEARNERS["ridge"](), metric_name), create_rows(y)).predict(FRAME)[:, 0]
    assert (np.argsort(predictions) == np.argsort(X)).all()


@pytest.mark.parametrize("learner", [Constant(), LEARNERS["knn"](k=ROW_COUNT)], ids=["weights", "no weights"])
def test_balanced_metric_predicts_as_if_classes_were_equally_frequent(learner):
    rows = create_rows((X > 1).astype(np.int8))
    model = FittedModel(create_plan(learner, "balanced_logloss", "binary"), rows)
    np.testing.assert_allclose(model.predict(FRAME), 0.5, atol=1e-5)


def test_shared_adapter_keeps_the_class_frequency_of_a_subset():
    rows = create_rows((X > 1).astype(np.int8))
    plan = create_plan(Constant(), "balanced_logloss", "binary").share_adapter(rows)
    assert FittedModel(plan, rows.take_rows(np.flatnonzero(X > 0.5))).predict(FRAME).min() > 0.8


@pytest.mark.parametrize("has_training_weights", [False, True])
def test_score_weights_weigh_training_unless_there_are_training_weights(has_training_weights):
    score_weights, weights = np.exp(X), np.exp(-X) if has_training_weights else None
    model = FittedModel(create_plan(Constant(), "rmse"), create_rows(X, score_weights=score_weights, weights=weights))
    expected = np.average(X, weights=weights if has_training_weights else score_weights)
    assert model.predict(FRAME)[0, 0] == pytest.approx(expected, rel=1e-5)


def test_score_weights_weigh_the_early_stopping_loss():
    y, weights = X + NOISE, np.exp(2 * NOISE)
    plan = create_plan(LEARNERS["lightgbm"](rounds=3), "rmse")
    model = FittedModel(plan, create_rows(y), eval_set=create_rows(y, score_weights=weights))
    expected = np.average(np.square(y - model.predict(FRAME)[:, 0]), weights=weights)
    assert model.loss_curves[0][-1] == pytest.approx(expected, rel=1e-4)


def test_learner_without_a_quantile_loss_covers_each_quantile():
    y, quantiles = X + NOISE, (0.1, 0.5, 0.9)
    plan = create_plan(LEARNERS["ridge"](), "pinball", "quantile", quantiles)
    predictions = FittedModel(plan, create_rows(y)).predict(FRAME)
    np.testing.assert_allclose((y[:, None] <= predictions).mean(axis=0), quantiles, atol=0.005)


def test_truncated_model_has_the_quantiles_of_a_refit():
    rows = create_rows(X + NOISE)
    plan = create_plan(LEARNERS["lightgbm"](rounds=30), "pinball", "quantile", (0.1, 0.9))
    model = FittedModel(plan, rows, eval_set=rows)
    rounds = [3] * len(model.loss_curves)
    model.truncate_rounds(rounds)
    np.testing.assert_allclose(model.predict(FRAME), FittedModel(plan, rows, rounds).predict(FRAME), rtol=1e-6)


def test_native_quantile_loss_gets_a_head_for_each_quantile():
    learner = RecordingLearner()
    model = FittedModel(create_plan(learner, "pinball", "quantile", (0.1, 0.9)), create_rows(X))
    assert [(job.native_loss, job.quantile) for _, job in learner.calls] == [("quantile", 0.1), ("quantile", 0.9)]
    np.testing.assert_allclose(model.predict(FRAME)[0], np.quantile(X, [0.1, 0.9]), atol=0.02)


def test_native_survival_loss_gets_the_times_unchanged():
    learner, times = RecordingLearner(), 1e9 + np.exp(X)
    FittedModel(create_plan(learner, "concordance", "survival"), create_rows(times, events=NOISE > 0))
    [(train, job)] = learner.calls
    assert job.native_loss == "aft"
    assert train.y.tolist() == times.tolist()


def test_train_share_samples_whole_queries():
    learner, rows = RecordingLearner(), create_rows(np.abs(X), queries=np.arange(ROW_COUNT) % 60)
    FittedModel(create_plan(learner, "ndcg@5", "ranking", train_share=0.5), rows)
    assert np.unique(learner.calls[0][0].metadata.queries, return_counts=True)[1].tolist() == [10] * 30


def test_median_absolute_error_predicts_the_densest_window_instead_of_the_median():
    # 60% of the rows are at one of two nearby values at an end of the range, so the median is the inner one.
    y = np.where(X > 0, 1, -1) * np.resize([8, 8, 8, 8.5, 8.5, 8.5, 1, 2, 4, 6], ROW_COUNT)
    learner = LEARNERS["lightgbm"](rounds=25, learning_rate=0.2, max_depth=1)
    scores = []
    for options in ({}, {"target_transform": "none"}):
        predictions = FittedModel(create_plan(learner, "median_ae", **options), create_rows(y)).predict(FRAME)
        scores.append(np.median(np.abs(y - predictions[:, 0])))
    assert scores[0] == pytest.approx(0.25)
    assert scores[1] > 0.35


@pytest.mark.parametrize(
    ("settings", "bounds"),
    [
        ({"target": "relevance", "metric": "ndcg@5", "query": "search"}, (0.85, 1)),
        ({"target": "time", "metric": "concordance", "event": "observed"}, (0.75, 0.9)),
        ({"target": "value", "metric": "pinball", "quantiles": [0.1, 0.9]}, (0.07, 0.11)),
    ],
    ids=["ranking", "survival", "quantile"],
)
def test_problem_type_fits_and_blends_regression_learners(project, settings, bounds):
    value = X + NOISE / 2
    targets = {"relevance": np.digitize(value, [0, 1]), "time": np.exp(-value), "value": value}
    frame = pd.DataFrame({"id": range(ROW_COUNT), "x": X, settings["target"]: targets[settings["target"]]})
    extra_columns = {"search": np.arange(ROW_COUNT) // 10, "observed": (np.arange(ROW_COUNT) % 4 > 0).astype(int)}
    frame = frame.assign(**{name: column for name, column in extra_columns.items() if name in settings.values()})
    project.write_competition(frame, **settings)
    project.write_model("ridge", "ridge")
    project.write_model("trees", "lightgbm", params={"rounds": 30, "learning_rate": 0.2})
    project.write_ensemble("climb", "hill_climb")
    project.write_ensemble("weights", "weights")
    project.blend()
    assert project.board()["score"].between(*bounds).all()
    assert list(project.create_builder().require_run("trees").record["importances"]) == ["x"]
