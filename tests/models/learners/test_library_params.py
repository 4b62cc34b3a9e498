"""Parameters that are passed through to a boosting library mean what its documentation says."""

import numpy as np
import pytest
from in_memory_fits import compute_relative_rmse, create_data, fit_and_predict, fit_model
from scipy import sparse

from foldwise import FoldwiseError
from foldwise.models.learners import LEARNERS
from foldwise.models.resource_estimates import DataShape
from foldwise.models.spec import merge_model_settings
from foldwise.search.space import SearchSpace

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 300))
LEVELS = RNG.integers(0, 3, 300)
COUNTS = 1.0 + RNG.poisson(np.exp(3 + 0.5 * A))
LABELS = (A + 0.5 * B > 0).astype(np.int8)


def create_learner(kind, **params):
    pytest.importorskip(kind)
    return LEARNERS[kind].parse_settings({"rounds": 25, "learning_rate": 0.3} | params, "model.toml", "params")


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("catboost", {"loss_function": "Poisson", "learning_rate": 0.1, "rounds": 80, "depth": 2}),
        ("catboost", {"objective": "Tweedie:variance_power=1.5"}),
        ("catboost", {"loss_function": "LogLinQuantile", "rounds": 300, "learning_rate": 0.01, "depth": 2}),
        ("catboost", {"loss_function": "RMSEWithUncertainty"}),
        ("catboost", {"max_depth": 3, "reg_lambda": 1, "verbose": 0}),
        ("lightgbm", {"objective": "Poisson"}),
        ("lightgbm", {"boosting_type": "GOSS"}),
        ("lightgbm", {"data_sample_strategy": "goss", "force_row_wise": True}),
        ("xgboost", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2, "lambda": 1, "alpha": 0.1}),
        ("xgboost", {"objective": "reg:pseudohubererror", "huber_slope": 30.0, "enable_categorical": True}),
        ("xgboost", {"booster": "gblinear"}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.05}),
    ],
)
def test_regression_with_library_params_predicts_on_target_scale(kind, params):
    data = create_data(COUNTS, a=A, g=LEVELS)
    assert compute_relative_rmse(COUNTS, fit_and_predict(create_learner(kind, **params), data, eval_set=data)) < 0.55


@pytest.mark.parametrize(
    ("kind", "objective"), [("catboost", "CrossEntropy"), ("lightgbm", "xentropy"), ("xgboost", "binary:logitraw")]
)
def test_regression_with_logistic_objective_predicts_fractions(kind, objective):
    y = 1 / (1 + np.exp(-A))
    assert (
        compute_relative_rmse(y, fit_and_predict(create_learner(kind, objective=objective), create_data(y, a=A))) < 0.3
    )


@pytest.mark.parametrize(
    ("kind", "objective", "labels"),
    [
        ("xgboost", "binary:logitraw", LABELS),
        ("xgboost", "multi:softmax", LABELS),
        ("xgboost", "multi:softmax", LABELS + (B > 1)),
        ("lightgbm", "multiclass", LABELS),
        ("catboost", "MultiClass", LABELS),
    ],
)
def test_classification_with_equivalent_objective_predicts_as_the_default(kind, objective, labels):
    data = create_data(labels, a=A, b=B)
    expected = fit_and_predict(create_learner(kind), data)
    assert fit_and_predict(create_learner(kind, objective=objective), data) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "objective"),
    [("xgboost", "binary:hinge"), ("xgboost", "rank:pairwise"), ("lightgbm", "xentlambda"), ("catboost", "RMSE")],
)
def test_classification_with_score_objective_gives_scores_to_calibrate(kind, objective):
    learner, data = create_learner(kind, objective=objective), create_data(LABELS, a=A, b=B)
    model = fit_model(learner, data, eval_set=data)
    scores = model.predict(data.frame)[:, 0]
    assert learner.gives_margins
    assert len(np.unique(scores)) > 2
    assert np.quantile(scores[LABELS == 1], 0.25) > np.quantile(scores[LABELS == 0], 0.75)
    assert model.loss_curves[0][-1] < model.loss_curves[0][0]


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("lightgbm", {"objective": "quantile", "alpha": 0.9}),
        ("xgboost", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}),
        ("catboost", {"loss_function": "Quantile:alpha=0.9", "metric_period": 100}),
    ],
)
def test_loss_curve_with_quantile_objective_is_the_pinball_loss(kind, params):
    data = create_data(COUNTS, a=A)
    model = fit_model(create_learner(kind, **params), data, eval_set=data)
    residuals = COUNTS - model.predict(data.frame)[:, 0]
    (curve,) = model.loss_curves
    assert len(set(curve)) == 25
    assert curve[-1] == pytest.approx(np.maximum(0.9 * residuals, -0.1 * residuals).mean(), rel=1e-4)


def test_catboost_refit_equals_the_truncated_longer_fit():
    learner, data = create_learner("catboost", rounds=200, depth=2, patience=1), create_data(LABELS, a=A, b=B)
    truncated = fit_model(learner, data, eval_set=data)
    truncated.truncate_rounds([7])
    assert fit_and_predict(learner, data, rounds=[7]) == pytest.approx(truncated.predict(data.frame)[:, 0])


@pytest.mark.parametrize(("booster", "expected"), [("gbtree", True), ("dart", False), ("gblinear", False)])
def test_xgboost_can_truncate_only_plain_trees(booster, expected):
    data = create_data(COUNTS, a=A)
    assert (
        fit_model(create_learner("xgboost", booster=booster), data, eval_set=data).can_truncate_rounds([3]) is expected
    )


def test_xgboost_beside_sparse_block_distinguishes_zero_from_missing():
    data = create_data(LABELS, a=np.where(LABELS, np.nan, 0.0), words=sparse.random(300, 1, 0.1, random_state=0))
    assert ((fit_and_predict(create_learner("xgboost"), data) > 0.5) == LABELS).all()


@pytest.mark.parametrize("constraints", [[0, 1, 0], {"b": 1}, "(0,1,0)", "b:1"])
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "catboost"])
def test_monotone_constraints_bind_dataset_columns(kind, constraints):
    y = -3 * A - B + LEVELS
    model = fit_model(create_learner(kind, monotone_constraints=constraints), create_data(y, a=A, b=B, g=LEVELS))
    base, higher_a, higher_b = (
        model.predict(create_data(y, a=a, b=b, g=LEVELS).frame) for a, b in [(A, B), (A + 1, B), (A, B + 1)]
    )
    assert (higher_b >= base - 1e-6).all()
    assert (higher_a - base).mean() < -1


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("lightgbm", {"feature_penalty": [0, 1, 1]}),
        ("lightgbm", {"interaction_constraints": [["b"], [2]]}),
        ("xgboost", {"feature_weights": {"a": 0}, "colsample_bytree": 0.7}),
        ("catboost", {"ignored_features": ["a"]}),
        ("catboost", {"feature_weights": {"a": 0}, "max_ctr_complexity": 1, "random_strength": 0}),
    ],
)
def test_param_that_disables_a_column_disables_that_column(kind, params):
    y = 3 * A + B + LEVELS
    model = fit_model(create_learner(kind, **params), create_data(y, a=A, b=B, g=LEVELS))
    y_pred = model.predict(create_data(y, a=A, b=B, g=LEVELS).frame)
    assert model.predict(create_data(y, a=-A, b=B, g=LEVELS).frame) == pytest.approx(y_pred)
    assert model.predict(create_data(y, a=A, b=B, g=2 - LEVELS).frame) != pytest.approx(y_pred)


def test_xgboost_interaction_constraints_by_name_give_an_additive_model():
    learner = create_learner("xgboost", interaction_constraints=[["a"], ["b", "g"]], colsample_bytree=1.0)
    model = fit_model(learner, create_data(A * B, a=A, b=B, g=LEVELS))
    low, high = (model.predict(create_data(A, a=np.full(300, a), b=B, g=LEVELS).frame) for a in (-1.0, 1.0))
    assert np.ptp(high - low) < 1e-4


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("lightgbm", {"min_child_samples": 5, "min_data": 6}, "name the same parameter"),
        ("xgboost", {"eta": 0.1}, "'eta' and 'learning_rate' name the same parameter"),
        ("catboost", {"objective": "MAE", "loss_function": "RMSE"}, "name the same parameter"),
        ("lightgbm", {"boosting": "DART"}, "dart cannot stop early"),
        ("lightgbm", {"boosting": "goss", "subsample": 0.5, "subsample_freq": 1}, "GOSS samples the rows"),
        ("lightgbm", {"objective": "poison"}, "Did you mean 'poisson'"),
        ("xgboost", {"missing": "none"}, "should be a number"),
        ("lightgbm", {"monotone_constraints": [1]}, "length=1, but the recipe has 2 columns"),
        ("xgboost", {"monotone_constraints": {"aa": 1}}, "no column 'aa'"),
        ("catboost", {"monotone_constraints": {"g": 1}}, "category 'g' has no order"),
    ],
)
def test_invalid_params_raise(kind, params, message):
    with pytest.raises(FoldwiseError, match=message):
        fit_model(create_learner(kind, **params), create_data(COUNTS, a=A, g=LEVELS))


@pytest.mark.parametrize(
    ("kind", "old_name", "new_name"),
    [
        ("lightgbm", "min_child_samples", "min_data_in_leaf"),
        ("lightgbm", "min_data", "min_child_samples"),
        ("xgboost", "lambda", "reg_lambda"),
        ("catboost", "max_depth", "depth"),
    ],
)
def test_merge_and_tune_replace_an_alias(kind, old_name, new_name):
    base, expected = {"kind": kind, "params": {old_name: 9}}, {"kind": kind, "params": {new_name: 2}}
    assert merge_model_settings(base, {"params": {new_name: 2}}) == expected
    space = SearchSpace({f"params.{new_name}": [2, 3]}, "model.toml")
    assert space.apply_params(base, None, {f"params.{new_name}": 2}).model_settings == expected
    assert space.list_replaced_aliases(base) == [old_name]


def test_search_space_with_two_names_of_one_param_raises():
    space = SearchSpace({"params": {"subsample": [0.5], "bagging_fraction": [0.6]}}, "model.toml")
    with pytest.raises(FoldwiseError, match="name one parameter"):
        space.validate_param_names({"kind": "lightgbm"})


def test_lightgbm_runtime_estimate_sees_aliases(project):
    competition = project.write_competition().create_builder().competition
    shape = DataShape.from_frame(create_data(COUNTS, a=A).frame, competition)
    expected = create_learner("lightgbm", num_leaves=200, feature_fraction=0.1).estimate_runtime(shape)
    assert create_learner("lightgbm", max_leaves=200, colsample_bytree=0.1).estimate_runtime(shape) == expected
    assert create_learner("lightgbm").estimate_runtime(shape) != expected
