"""Fits do not depend on the scale of the weights, the offset and unit of the target, or the digits of a feature."""

import numpy as np
import pytest
from in_memory_fits import compute_relative_rmse, create_data, fit_and_predict, fit_model
from scipy import sparse

from foldwise import FoldwiseError
from foldwise.features.views.precision import loses_precision
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.estimator import import_estimator

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, 200))
WEIGHTS = RNG.uniform(0.2, 3, 200)
Y = 3 * X + 0.3 * NOISE
BOOSTER_PARAMS = {"rounds": 20, "learning_rate": 0.3}
PARAMS = dict.fromkeys(["boost", "catboost", "lightgbm", "xgboost"], BOOSTER_PARAMS) | {"random_forest": {"trees": 5}}


def create_learner(kind):
    if "." in kind:
        return import_estimator(kind, {})
    if LEARNERS[kind].extra:
        pytest.importorskip(kind)
    return LEARNERS[kind](**PARAMS.get(kind, {}))


@pytest.mark.parametrize("factor", [1e-50, 1e-3, 1e300])
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "logistic", "ftrl", "multinomial_nb", "linear_svm"])
def test_fit_with_scaled_weights_predicts_the_same(kind, factor):
    labels = (X + NOISE > 0).astype(np.int8)
    expected = fit_and_predict(create_learner(kind), create_data(labels, WEIGHTS, x=X))
    assert fit_and_predict(create_learner(kind), create_data(labels, factor * WEIGHTS, x=X)) == pytest.approx(expected)
    assert fit_and_predict(create_learner(kind), create_data(labels, x=X)) != pytest.approx(expected)


@pytest.mark.parametrize("kind", ["boost", "knn", "ridge"])
def test_fit_with_zero_weights_equals_fit_without_those_rows(kind):
    data = create_data(np.where(np.arange(200) < 150, Y, 1e6), (np.arange(200) < 150) * 5.0, x=X)
    expected = fit_model(create_learner(kind), create_data(Y[:150], x=X[:150])).predict(data.frame)
    assert fit_model(create_learner(kind), data).predict(data.frame) == pytest.approx(expected)


def test_fit_with_only_zero_weights_raises():
    with pytest.raises(FoldwiseError, match="every training row has weight=0"):
        fit_model(create_learner("ridge"), create_data(Y, np.zeros(200), x=X))


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (-1.7e9, 1), (0, 1e-9), (0, 1e20)])
@pytest.mark.parametrize("kind", [*PARAMS, "ridge", "pnn", "sklearn.linear_model.LinearRegression"])
def test_fit_with_extreme_target_has_the_same_error(kind, offset, scale):
    expected = compute_relative_rmse(Y, fit_and_predict(create_learner(kind), create_data(Y, x=X)))
    y_pred = fit_and_predict(create_learner(kind), create_data(offset + scale * Y, x=X))
    assert compute_relative_rmse(Y, (y_pred - offset) / scale) == pytest.approx(expected, rel=0.05)


def test_fit_with_log_transform_keeps_the_digits_of_a_large_target():
    y_pred = fit_and_predict(create_learner("ridge"), create_data(1.7e9 + Y, x=X), target_transform="log1p")
    assert compute_relative_rmse(Y, y_pred - 1.7e9) < 0.12


def test_fit_with_penalty_in_target_unit_does_not_rescale():
    from sklearn.linear_model import Lasso

    learner = import_estimator("sklearn.linear_model.Lasso", {"alpha": 1e-6})
    standardized = ((X - X.mean()) / X.std())[:, None]
    expected = Lasso(alpha=1e-6).fit(standardized, 1e-6 * Y).predict(standardized)
    assert fit_and_predict(learner, create_data(1e-6 * Y, x=X)) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    "values",
    [[0, 987654321, 987654322, 987654323], [-123456789, -123456788, -123456787, -123456786], [1e-9, 2e-9, 3e-9, 4e-9]],
)
@pytest.mark.parametrize("kind", PARAMS)
def test_trees_separate_values_that_float32_merges(kind, values):
    indices = np.arange(200) % 4
    y = (indices % 2).astype(float)
    y_pred = fit_and_predict(create_learner(kind), create_data(y, amount=np.array(values, float)[indices]))
    assert compute_relative_rmse(y, y_pred) < 0.1


def test_loses_precision_ignores_continuous_values_and_rounding_error():
    assert not loses_precision(np.random.default_rng(0).normal(100, 1, 50_000))
    assert not loses_precision(np.array([0.1 + 0.2, 0.3] * 50))


@pytest.mark.parametrize("row_count", [40, 160])
@pytest.mark.parametrize("kind", ["boost", "catboost", "lightgbm", "xgboost"])
def test_booster_on_small_table_splits_on_a_category(kind, row_count):
    levels = np.arange(row_count) % 8
    y = X[:row_count] + 3.0 * (levels * 3 % 8)
    y_pred = fit_and_predict(create_learner(kind), create_data(y, x=X[:row_count], level=levels))
    assert compute_relative_rmse(y, y_pred) < 0.5


@pytest.mark.parametrize("is_predictive", [True, False])
def test_lightgbm_splits_on_small_levels_only_if_they_are_predictive(is_predictive):
    levels = np.arange(200) % 40
    data = create_data(Y + is_predictive * (levels * 7 % 40), x=X, level=levels)
    assert (fit_model(create_learner("lightgbm"), data).compute_importances()["level"] > 0) == is_predictive


def test_importances_include_sparse_blocks_and_sum_to_one():
    words = sparse.random(200, 5, 0.5, "csr", random_state=0)
    y = 0.3 * X + 10 * words[:, 3].toarray()[:, 0]
    unused = sparse.csr_matrix((200, 3))
    importances = fit_model(
        create_learner("lightgbm"), create_data(y, a=unused, words=words, x=X)
    ).compute_importances()
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["words"] > 0.9 > importances["x"] > importances["a"] == 0
