"""The user's objectives and evaluation metrics, in each library's own signatures."""

import pickle

import catboost
import lightgbm
import numpy as np
import pytest
from in_memory_fits import create_data, fit_model
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, roc_auc_score

from foldwise import FoldwiseError
from foldwise.config.user_code import UserCode
from foldwise.models.learners.library_functions import convert_to_native_function
from foldwise.models.spec import LearnerFactory

xgboost = pytest.importorskip("xgboost")

MATRIX = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
LABELS = (MATRIX[:, 0] + MATRIX[:, 1] * MATRIX[:, 2] > 0).astype(np.int8)
SOURCE = """
import numpy as np
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

def weighted_loss(y_true, y_pred):
    weights, probabilities = 1 + 2 * y_true, expit(y_pred)
    return weights * (probabilities - y_true), weights * probabilities * (1 - probabilities)

def native_loss(preds, dtrain):
    return weighted_loss(dtrain.get_label(), preds)

def softmax_loss(labels, scores):
    probabilities = softmax(scores, axis=1)
    return probabilities - np.eye(3)[labels.astype(int)], 2 * probabilities * (1 - probabilities)

def named_auc(predictions, data):
    return "score", roc_auc_score(data.get_label(), predictions)

def declared_auc(y_true, y_pred):
    return "score", roc_auc_score(y_true, y_pred), True

class Auc:
    def is_max_optimal(self):
        return True
    def evaluate(self, approxes, target, weight):
        return roc_auc_score(list(target), list(approxes[0])), 1.0
    def get_final_error(self, error, weight):
        return error

class WeightedLoss:
    def calc_ders_range(self, approxes, targets, weights):
        gradients, hessians = weighted_loss(np.array(list(targets)), np.array(list(approxes)))
        return list(zip(-gradients, -hessians))
"""


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/losses.py").write_text(SOURCE)
    return tmp_path / "models"


def fit_table(directory, kind, y=LABELS, **params):
    params |= {"n_estimators": 5, "early_stopping_rounds": 5, "learning_rate": 0.3, "defaults": "library"}
    data = create_data(y, **dict(zip("abc", MATRIX.T, strict=True)))
    model = fit_model(LearnerFactory.from_kind(kind, params, directory, "m.toml").create_learner(), data, eval_set=data)
    return model, model.predict(data.frame).squeeze()


def load_function(directory, name):
    return UserCode.resolve_reference(f"losses.py:{name}", directory, "").load()


@pytest.mark.parametrize("params", [{"objective": "losses.py:weighted_loss"}, {"fobj": "losses.py:native_loss"}])
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost"])
def test_custom_objective_equals_the_library_called_directly(directory, kind, params):
    options = {"objective": load_function(directory, "weighted_loss"), "n_estimators": 5, "learning_rate": 0.3}
    if kind == "lightgbm":
        expected = expit(lightgbm.LGBMRegressor(**options, verbose=-1).fit(MATRIX, LABELS).predict(MATRIX))
    else:
        expected = xgboost.XGBClassifier(**options).fit(MATRIX, LABELS).predict_proba(MATRIX)[:, 1]
    model, y_pred = fit_table(directory, kind, **params)
    assert y_pred == pytest.approx(expected, abs=1e-6)
    assert model.loss_curves[0][-1] == pytest.approx(log_loss(LABELS, expected), rel=1e-4)


def test_custom_multiclass_objective_predicts_the_softmax(directory):
    y = np.digitize(MATRIX[:, 0], [-0.5, 0.5])
    options = {"objective": load_function(directory, "softmax_loss"), "n_estimators": 5, "learning_rate": 0.3}
    scores = lightgbm.LGBMClassifier(**options, verbose=-1).fit(MATRIX, y).predict(MATRIX, raw_score=True)
    model, y_pred = fit_table(directory, "lightgbm", y, objective="losses.py:softmax_loss")
    assert y_pred == pytest.approx(softmax(scores, axis=1), abs=1e-6)
    assert model.loss_curves[0][-1] == pytest.approx(log_loss(y, softmax(scores, axis=1)), rel=1e-4)


@pytest.mark.filterwarnings("ignore:Failed to optimize", "ignore:Can't optimze")
def test_catboost_custom_objects_equal_the_library_and_stay_out_of_the_pickle(directory):
    objects = {"loss_function": load_function(directory, "WeightedLoss")(), "eval_metric": "Logloss"}
    options = {"iterations": 5, "learning_rate": 0.3, "random_seed": 0, "verbose": 0, "allow_writing_files": False}
    expected = catboost.CatBoostClassifier(**objects, **options).fit(MATRIX, LABELS).predict_proba(MATRIX)[:, 1]
    model, y_pred = fit_table(directory, "catboost", objective="losses.py:WeightedLoss", eval_metric="losses.py:Auc")
    assert y_pred == pytest.approx(expected, abs=1e-6)
    assert model.loss_curves[0][-1] == pytest.approx(-roc_auc_score(LABELS, expected))
    assert b"foldwise_user" not in pickle.dumps(model)


@pytest.mark.parametrize("name", ["named_auc", "declared_auc", "roc_auc_score"])
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost"])
def test_custom_metric_where_higher_is_better_is_negated(directory, kind, name):
    model, y_pred = fit_table(directory, kind, eval_metric=f"losses.py:{name}")
    assert model.loss_curves[0][-1] == pytest.approx(-roc_auc_score(LABELS, y_pred))


def test_function_with_ambiguous_parameter_names_raises():
    with pytest.raises(FoldwiseError, match=r"Name them \(y_true, y_pred\)"):
        convert_to_native_function(lambda a, b: a - b)


def test_key_follows_the_code_but_not_its_comments(directory):
    def compute_key(source):
        (directory / "losses.py").write_text(source)
        return LearnerFactory.from_kind("lightgbm", {"objective": "losses.py:native_loss"}, directory, "m.toml").key

    assert compute_key(SOURCE) == compute_key("# A comment\n" + SOURCE) != compute_key(SOURCE.replace("1 + 2", "1 + 3"))


def compute_squared_error(y_true, y_pred):
    return y_pred - y_true, np.ones(len(y_true))


def test_function_from_python_gets_the_raw_target_under_rmsle(project):
    project.write_competition(target="v", metric="rmsle")
    params = {"n_estimators": 20, "learning_rate": 0.5, "defaults": "library"}
    project.add_model("custom", "lightgbm", params=params | {"objective": compute_squared_error})
    project.add_model("plain", "lightgbm", params=params | {"boost_from_average": False}, target_transform="none")
    assert project.oof("custom").to_numpy() == pytest.approx(project.oof("plain").to_numpy(), rel=1e-4)
