"""A notebook's settings for a boosting library run as they are, and mean what they mean there."""

import catboost
import lightgbm
import numpy as np
import pytest
from helpers import simulate_table
from in_memory_fits import create_data, fit_and_predict, fit_model
from scipy.special import expit
from sklearn.metrics import mean_absolute_error, roc_auc_score

from foldwise import FoldwiseError
from foldwise.models.learners import LEARNERS
from foldwise.models.spec import merge_model_settings
from foldwise.notebook.settings import convert_settings

xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(300, 4)).astype(np.float32)
VALUES = (MATRIX[:, 0] + MATRIX[:, 1] ** 2 + RNG.normal(size=300)).astype(np.float64)
TARGETS = {"regression": VALUES, "binary": (VALUES > 1.5).astype(np.int8), "multiclass": np.digitize(VALUES, [0, 2])}
KINDS = ["lightgbm", "xgboost", "catboost"]


def create_learner(kind, **params):
    return LEARNERS[kind].parse_settings(params, "model.toml", "params")


def create_table(task, rows=slice(None)):
    return create_data(TARGETS[task][rows], **dict(zip("abcd", MATRIX[rows].T, strict=True)))


@pytest.mark.parametrize(
    ("estimator_class", "task", "params"),
    [
        (
            xgboost.XGBClassifier,
            "binary",
            {"objective": "binary:logistic", "eval_metric": "auc", "n_estimators": 15, "subsample": 0.7, "n_jobs": -1}
            | {"colsample_bytree": 0.5, "scale_pos_weight": 2.5, "enable_categorical": True, "tree_method": "hist"},
        ),
        (
            xgboost.XGBClassifier,
            "multiclass",
            {"objective": "multi:softprob", "num_class": 3, "n_estimators": 8, "verbosity": 0, "missing": np.nan},
        ),
        (xgboost.XGBRegressor, "regression", {"n_estimators": 9, "eta": 0.2, "missing": float(MATRIX[0, 0])}),
        (
            lightgbm.LGBMClassifier,
            "binary",
            {"n_estimators": 15, "class_weight": "balanced", "subsample": 0.5, "verbose": -1, "n_jobs": 1},
        ),
        (
            lightgbm.LGBMClassifier,
            "multiclass",
            {"n_estimators": 9, "class_weight": {0: 3.0}, "subsample": 0.7, "subsample_freq": 1, "num_class": 3}
            | {"colsample_bytree": 0.5, "metric": "multi_logloss", "verbose": -1, "importance_type": "gain"},
        ),
        (
            catboost.CatBoostClassifier,
            "binary",
            {"iterations": 15, "eval_metric": "AUC", "task_type": "CPU", "thread_count": 1, "verbose": 0}
            | {"class_weights": {0: 1.0, 1: 3.0}, "allow_writing_files": False, "depth": 3},
        ),
        (
            catboost.CatBoostRegressor,
            "regression",
            {"n_estimators": 15, "loss_function": "MAE", "silent": True, "allow_writing_files": False, "depth": 3},
        ),
    ],
)
def test_library_defaults_equal_the_library_called_directly(estimator_class, task, params):
    params = params | {"random_state": 42}
    estimator = estimator_class(**params).fit(MATRIX, TARGETS[task])
    expected = estimator.predict(MATRIX) if task == "regression" else estimator.predict_proba(MATRIX)
    learner = create_learner(estimator_class.__module__.split(".")[0], **convert_settings(params), defaults="library")
    assert not learner.stops_early
    actual = fit_and_predict(learner, create_table(task))
    assert actual == pytest.approx(expected[:, 1] if task == "binary" else expected, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "params", "rounds", "patience"),
    [
        ("xgboost", {"n_estimators": 1e3, "early_stopping_rounds": 30, "nthread": 2, "verbose": 100}, 1_000, 30),
        ("xgboost", {"num_boost_round": 70, "use_label_encoder": False, "n_jobs": -1, "nthread": 4}, 70, 0),
        ("lightgbm", {"early_stopping_round": 30, "num_threads": 2, "verbose_eval": 50}, 5_000, 30),
        ("lightgbm", {"num_iterations": 70, "early_stopping_rounds": -1}, 70, 0),
        ("catboost", {"iterations": 70, "od_type": "Iter", "od_wait": 30, "use_best_model": True}, 70, 30),
        ("catboost", {"iterations": 70, "use_best_model": True}, 70, 70),
    ],
)
def test_library_names_for_rounds_have_the_key_of_the_fields(kind, params, rounds, patience):
    expected = create_learner(kind, rounds=rounds, patience=patience).dump_key_settings()
    assert create_learner(kind, **params).dump_key_settings() == expected


def test_lightgbm_dart_with_early_stopping_rounds_runs_every_round():
    learner = create_learner("lightgbm", boosting_type="dart", n_estimators=9, early_stopping_rounds=3)
    learner.prepare()
    assert not learner.stops_early


def test_lightgbm_min_delta_stops_where_the_library_does():
    params = {"n_estimators": 200, "early_stopping_rounds": 10, "early_stopping_min_delta": 0.1}
    train, valid = slice(200), slice(200, None)
    data = [lightgbm.Dataset(MATRIX[rows], VALUES[rows]) for rows in (train, valid)]
    expected = lightgbm.train(params | {"verbosity": -1}, data[0], valid_sets=data[1:]).best_iteration
    learner = create_learner("lightgbm", defaults="library", **params)
    model = fit_model(learner, create_table("regression", train), eval_set=create_table("regression", valid))
    assert np.argmin(model.loss_curves[0]) + 1 == expected


def test_xgboost_exact_method_takes_categories():
    levels = RNG.integers(0, 3, 300)
    learner = create_learner("xgboost", defaults="library", tree_method="exact", n_estimators=30)
    assert fit_and_predict(learner, create_data(2.0 * levels, g=levels)) == pytest.approx(2 * levels, abs=0.01)


def test_override_replaces_the_library_name_for_rounds():
    merged = merge_model_settings({"kind": "xgboost", "params": {"n_estimators": 9}}, {"params": {"num_round": 3}})
    assert merged["params"] == {"num_round": 3}


def test_lightgbm_main_name_overrides_its_alias():
    learner = create_learner("lightgbm", colsample_bytree=0.3, feature_fraction=0.9)
    assert learner.get_param("feature_fraction") == 0.9


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("xgboost", {"tree_method": "gpu_hist", "predictor": "gpu_predictor", "gpu_id": 0}),
        ("xgboost", {"device": "cuda:0"}),
        ("lightgbm", {"device_type": "cuda"}),
        ("catboost", {"task_type": "GPU", "devices": "0"}),
    ],
)
def test_library_name_for_the_gpu_declares_one(kind, params):
    learner = create_learner(kind, **params)
    learner.prepare()
    assert learner.uses_gpu


@pytest.mark.skipif(xgboost.build_info()["USE_CUDA"], reason="XGBoost may find a GPU")
def test_xgboost_cuda_without_gpu_trains_on_the_cpu():
    data, learner = create_table("binary"), create_learner("xgboost", n_estimators=3, device="cuda")
    learner.check_device()
    expected = fit_and_predict(create_learner("xgboost", n_estimators=3), data)
    assert fit_and_predict(learner, data) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "params", "task"),
    [
        ("xgboost", {"eval_metric": ["logloss", "auc"]}, "binary"),
        ("xgboost", {"eval_metric": "mae"}, "regression"),
        ("lightgbm", {"metric": "AUC,binary_logloss"}, "binary"),
        ("lightgbm", {"metric": "None", "eval_metric": "mae"}, "regression"),
        ("catboost", {"eval_metric": "AUC"}, "binary"),
        ("catboost", {"eval_metric": "MAE"}, "regression"),
    ],
)
def test_eval_metric_is_the_loss_curve(kind, params, task):
    learner = create_learner(kind, n_estimators=6, early_stopping_rounds=6, **params)
    valid = create_table(task, slice(200, None))
    model = fit_model(learner, create_table(task, slice(200)), eval_set=valid)
    y_true, y_pred = valid.y_true[:, 0], model.predict(valid.frame)[:, 0]
    expected = -roc_auc_score(y_true, y_pred) if task == "binary" else mean_absolute_error(y_true, y_pred)
    assert model.loss_curves[0][-1] == pytest.approx(expected, rel=1e-4)


def test_catboost_with_asymmetric_trees_is_refitted_instead_of_truncated():
    data = create_table("binary")
    learner = create_learner("catboost", iterations=6, early_stopping_rounds=6, grow_policy="Depthwise")
    assert not fit_model(learner, data, eval_set=data).can_truncate_rounds([3])
    assert fit_model(learner, data, rounds=[3]).heads[0].predictor.model.tree_count_ == 3


def test_catboost_metric_directions_match_the_library():
    for name, is_maximized in LEARNERS["catboost"].metrics.items():
        metric_class = getattr(catboost.metrics, name)
        mandatory = [key for key, value in metric_class.params_with_defaults().items() if value["is_mandatory"]]
        arguments = {key: {"top": 2, "focal_alpha": 0.5}.get(key, 1.5) for key in mandatory}
        assert metric_class(**arguments).is_max_optimal() == is_maximized, name


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("lightgbm", {"categorical_feature": "name:code"}),
        ("xgboost", {"feature_types": ["q", "c"]}),
        ("catboost", {"cat_features": [1], "one_hot_max_size": 10}),
    ],
)
def test_declared_category_equals_a_category_column(kind, params):
    levels = np.repeat(np.arange(5), [20, 40, 60, 80, 100])
    y, options = (levels % 2) + MATRIX[:, 0].astype(np.float64), {"n_estimators": 5, "defaults": "library"}
    learner = create_learner(kind, **params, **options)
    expected = fit_and_predict(learner, create_data(y, a=MATRIX[:, 0], code=levels))
    assert fit_and_predict(learner, create_data(y, a=MATRIX[:, 0], code=10.0 * levels)) == pytest.approx(expected)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("kind", KINDS)
def test_initial_scores_start_the_fit_and_its_curve(kind, task):
    y = TARGETS[task]
    offsets = {"s0": VALUES - 1.5} if task == "binary" else {f"s{code}": 2.0 * (y == code) for code in range(3)}
    data = create_data(y, d=MATRIX[:, 3], **offsets)
    learner = create_learner(kind, rounds=3, learning_rate=0.01)
    model = fit_model(learner, data, eval_set=data, offset_column=list(offsets))
    y_pred = model.predict(data.frame)
    probabilities = np.where(y, y_pred[:, 0], 1 - y_pred[:, 0]) if task == "binary" else y_pred[np.arange(300), y]
    expected = expit(np.abs(VALUES - 1.5)) if task == "binary" else np.exp(2) / (np.exp(2) + 2)
    assert probabilities == pytest.approx(expected, abs=0.03)
    assert model.loss_curves[0][-1] == pytest.approx(-np.log(probabilities).mean(), rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_invalid_params_are_reported_together(kind):
    params = {"max_dept": 3, "n_estimators": "many", "eval_metric": "aucc", "random_state": 0.5, "objective": "x"}
    with pytest.raises(FoldwiseError, match="5 parameters are invalid") as error:
        create_learner(kind, **params)
    assert all(f"params.{key}: " in str(error.value) for key in params)


def test_class_weight_names_classes_by_label_or_by_index(project):
    project.write_competition(simulate_table().assign(y=lambda table: table["y"].map({0: "no", 1: "yes"})))
    weights = {"by_label": {"yes": 9}, "by_index": {1: 9}, "other": {"no": 9}}
    for name, class_weight in weights.items():
        project.add_model(name, "lightgbm", params={"n_estimators": 2, "class_weight": class_weight})
    by_label, by_index, other = (project.oof(name).to_numpy() for name in weights)
    assert (by_label == by_index).all()
    assert other.mean() < 0.3 < 0.7 < by_label.mean()
