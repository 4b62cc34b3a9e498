"""In-context estimators by import path, and the choice of their context. Scikit-learn's estimators stand in."""

import pickle

import numpy as np
import pandas as pd
import pytest
from prediction_helpers import assert_predict_matches_submission
from sklearn.linear_model import LogisticRegression

from foldwise import FoldwiseError
from foldwise.models.learner import Examples, Job
from foldwise.models.learners import in_context
from foldwise.models.learners.context_selection import select_context_columns, select_context_rows
from foldwise.models.learners.estimator_context import find_context_limits
from foldwise.models.learners.estimator_options import RELEASED_OPTIONS, EstimatorOptions
from foldwise.models.learners.in_context import ContextLimits, InContextPredictor

RNG = np.random.default_rng(0)
BINARY, REGRESSION = Job("binary", 2, "logloss", 0), Job("regression", 0, "rmse", 0)
NEIGHBORS = "sklearn.neighbors.KNeighborsClassifier"


class LimitedClassifier(LogisticRegression):
    """Refuses more than 600 rows, 3 columns or 4 classes, and holds a megabyte of weights once it is fitted."""

    def fit(self, x, y):
        assert len(x) <= 600 and x.shape[1] <= 3 and len(set(y)) <= 4
        self.weights_ = np.zeros(1 << 17)
        return super().fit(x, y)


@pytest.mark.parametrize(
    ("class_sizes", "expected"),
    [([700, 300], [70, 30]), ([990, 10], [90, 10]), ([994, 5, 1], [94, 5, 1]), ([10] * 100, [1] * 100)],
)
def test_select_context_rows_keeps_proportions_and_rare_classes(class_sizes, expected):
    y = RNG.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    rows = select_context_rows(y, 100, BINARY)
    assert len(set(rows)) == 100
    assert np.bincount(y[rows]).tolist() == expected
    assert not np.array_equal(rows, select_context_rows(y, 100, Job("binary", 2, "logloss", 1)))


def test_select_context_rows_for_regression_takes_one_row_of_each_stratum():
    y = RNG.permutation(1_000).astype(np.float64)
    assert sorted(y[select_context_rows(y, 100, REGRESSION)] // 10) == list(range(100))


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_select_context_rows_in_time_order_takes_the_latest(task):
    rows = select_context_rows(np.arange(1_000) % 2, 100, Job(task, 2, "logloss", 0, in_time_order=True))
    assert rows.tolist() == list(range(900, 1_000))


def test_select_context_rows_with_more_classes_than_rows_raises():
    with pytest.raises(FoldwiseError, match="context_rows=5 is less than the number of classes, 10"):
        select_context_rows(np.arange(100) % 10, 5, BINARY)


def test_select_context_columns_finds_nonlinear_and_categorical_effects():
    x = pd.DataFrame(RNG.normal(size=(500, 20))).assign(
        level=RNG.choice(["a", "b", None], 500), key=list(map(str, range(500)))
    )
    y = np.abs(x[7]) + (x["level"] == "a")
    assert select_context_columns(x, y.to_numpy(), 2, is_regression=True).tolist() == [7, 20]


def test_predictor_with_oversampled_rare_class_stays_calibrated():
    x = RNG.normal(size=(40_000, 1))
    y = (RNG.random(40_000) < 1 / (1 + np.exp(5 - x[:, 0]))).astype(np.int8)
    assert y[select_context_rows(y, 600, BINARY)].mean() > 5 * y.mean()
    predictor = InContextPredictor(LimitedClassifier, Examples(x, y), BINARY, ContextLimits(600))
    assert predictor.predict(x).mean() == pytest.approx(y.mean(), rel=0.2)


def test_predictor_past_every_limit_classifies_in_batches_and_pickles_no_weights(monkeypatch):
    y = np.arange(2_000) % 9
    centers = 6 * np.column_stack([np.cos(y * 2 * np.pi / 9), np.sin(y * 2 * np.pi / 9)])
    x = RNG.normal(0, 0.5, (2_000, 10)) + np.pad(centers, ((0, 0), (4, 4)))
    fit_context = Job("multiclass", 9, "logloss", 0)
    predictor = InContextPredictor(LimitedClassifier, Examples(x, y), fit_context, ContextLimits(600, 3, 4))
    probabilities = predictor.predict(x)
    assert (probabilities.argmax(axis=1) == y).mean() > 0.9
    assert len(pickle.dumps(predictor)) < 50_000
    monkeypatch.setattr(in_context, "MIN_BATCH_ROW_COUNT", 1)
    assert pickle.loads(pickle.dumps(predictor)).predict(x) == pytest.approx(probabilities)


@pytest.mark.parametrize(
    ("name", "params", "options", "expected"),
    [
        ("TabPFNClassifier", {}, {}, ContextLimits(1_000, 500, 10)),
        ("TabPFNRegressor", {"device": "cuda"}, {"context_columns": 50}, ContextLimits(10_000, 50, 10)),
        ("TabPFNClassifier", {"ignore_pretraining_limits": True}, {}, ContextLimits(10_000, 500, 10)),
        ("TabPFNClassifier", {}, {"in_context": False}, None),
        ("FinetunedTabPFNClassifier", {}, {}, None),
    ],
)
def test_find_context_limits_recognizes_tabpfn(name, params, options, expected):
    factory = type(name, (), {"__module__": "tabpfn.classifier"})
    assert find_context_limits(factory, params, EstimatorOptions(**options)) == expected
    assert find_context_limits(factory, params, RELEASED_OPTIONS) is None


def test_estimator_with_context_rows_reads_only_that_many(project):
    project.write_competition()
    # With as many neighbors as the context has rows, every prediction is the context's rate of positives.
    project.write_model("all", NEIGHBORS, params={"n_neighbors": 50}, estimator={"context_rows": 50})
    project.write_model("near", NEIGHBORS, params={"n_neighbors": 15}, estimator={"context_rows": 150})
    assert project.oof("all")["y"].std() < 0.01 < project.oof("near")["y"].std()
    assert_predict_matches_submission(project, "near")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_context": False, "context_rows": 50}, "in_context=false excludes"),
        ({"context_rows": 50, "eval_share": 0.2}, "eval_share does not apply"),
        ({"checkpoint": "absent.ckpt"}, "estimator.checkpoint: there is no file"),
    ],
)
def test_estimator_with_invalid_context_settings_raises(project, options, message):
    project.write_competition().write_model("m", NEIGHBORS, estimator=options)
    with pytest.raises(FoldwiseError, match=message):
        project.model()
