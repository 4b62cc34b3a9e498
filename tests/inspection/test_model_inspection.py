"""Fits, fold data, importances and SHAP values from Python."""

import numpy as np
import pandas as pd
import pytest
from helpers import Project, simulate_table
from manual_pages import read_code_blocks
from scipy.special import logit, softmax
from sklearn.linear_model import LinearRegression

from foldwise import FoldwiseError
from foldwise.models.learners.catboost import CatBoost

pytest.importorskip("xgboost")

TABLE = simulate_table(300).drop(columns="when").rename(columns={"x": "x [cm]"})
BOOSTERS = ["lightgbm", "xgboost", "catboost"]
COLUMNS = ["x [cm]", "z", "colour"]


@pytest.fixture(scope="module", autouse=True)
def fit_catboost_in_process():
    """Starting a process takes longer than these fits. CatBoost needs one only if fits run concurrently."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CatBoost, "needs_own_process", False)
        patch.setattr("foldwise.execution.local_executor.get_cpu_count", lambda: 1)
        yield


def create_workspace(directory, table=TABLE, **settings):
    workspace = Project(directory).write_competition(table, 60, validation={"scheme": "kfold", "folds": 2}, **settings)
    for kind in BOOSTERS:
        workspace.write_model(kind, kind, params={"n_estimators": 8, "learning_rate": 0.3})
    return workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("binary"))
    workspace.write_model("logistic", "logistic")
    workspace.write_model("forest", "random_forest", params={"trees": 10})
    return workspace


@pytest.mark.parametrize("name", [*BOOSTERS, "forest"])
def test_library_object_has_column_names_and_reproduces_the_oof_predictions(workspace, name):
    import xgboost

    fit = workspace.load_fits(name)[1]
    model, x = fit.model, fit.encode_rows("valid")
    if name == "lightgbm":
        names, predictions = model.feature_name(), model.predict(x)
    elif name == "xgboost":
        names, predictions = model.feature_names, model.predict(xgboost.DMatrix(x))
    elif name == "catboost":
        names, predictions = model.feature_names_, model.predict(x, "Probability")[:, 1]
    else:
        names, predictions = list(model.feature_names_in_), model.predict_proba(x)[:, 1]
    assert names == list(x.columns)
    assert {"z", "colour=red" if name == "forest" else "colour"} < set(names)
    assert (fit.fold, len(x)) == (1, 120)
    assert predictions == pytest.approx(workspace.oof(name)["y"][x.index].to_numpy(), abs=1e-5)


def test_fold_data_reproduces_a_model_outside_foldwise(project):
    project.write_competition(TABLE, 60, target="v", metric="rmse")
    project.write_recipe("encoded", {"use": "target_encode", "columns": "colour"})
    project.write_model("ridge", "ridge", features="encoded", params={"alpha": 1e-3}, train_where="z > -1")
    data = project.load_fold_data("ridge", fold=2)
    assert data.x_train["z"].min() > -1
    assert data.y_valid.to_numpy() == pytest.approx(TABLE.set_index("id")["v"][data.x_valid.index].to_numpy())
    x_train, x_valid = (pd.get_dummies(x) for x in (data.x_train, data.x_valid))
    predictions = LinearRegression().fit(x_train, data.y_train).predict(x_valid)
    assert predictions == pytest.approx(project.oof("ridge")["v"][x_valid.index].to_numpy(), abs=0.02)
    assert data.x_test.index.tolist() == TABLE["id"][240:].tolist()


def test_fold_data_of_a_recipe_has_labels_shared_categories_and_sparse_blocks(project):
    table = TABLE.assign(y=TABLE["y"].map({0: "no", 1: "yes"}), note=TABLE["colour"] + " paint")
    project.write_competition(table, 60, columns={"note": "text"})
    project.write_recipe("words", {"use": "tfidf", "columns": "note"})
    data = project.load_fold_data("words", fold=None)
    assert data.y_train.tolist() == table["y"][:240].tolist()
    assert data.x_train.dtypes.equals(data.x_test.dtypes)
    assert data.x_test["colour"].tolist() == table["colour"][240:].tolist()
    assert data.x_train.filter(like="note").sparse.to_dense().gt(0).any(axis=1).all()
    with pytest.raises(FoldwiseError, match="fold=5 and repeat=0 are out of range"):
        project.load_fold_data(fold=5)


@pytest.mark.parametrize("name", [*BOOSTERS, "forest", "logistic"])
def test_importances_rank_the_noise_column_below_the_signal(workspace, name):
    table = workspace.importances(name)
    assert table.attrs["method"] == ("permutation" if name == "logistic" else "native")
    assert sorted(table.index) == sorted(COLUMNS)
    assert table["importance"]["x [cm]"] > 1.5 * table["importance"]["z"]
    assert name == "logistic" or table["importance"].sum() == pytest.approx(1)


def test_permutation_importance_of_noise_is_near_zero(workspace):
    importances = workspace.importances("lightgbm", "permutation")["importance"]
    assert abs(importances["z"]) < 0.03 < importances[["x [cm]", "colour"]].min()


@pytest.mark.parametrize("name", [*BOOSTERS, "logistic"])
def test_shap_values_sum_to_the_log_odds(workspace, name):
    values = workspace.compute_shap_values(name, max_rows=50)
    assert values.attrs["method"] == ("sampling" if name == "logistic" else "tree")
    assert list(values.columns) == [*COLUMNS, "(base)"]
    assert values.sum(axis=1).to_numpy() == pytest.approx(logit(workspace.oof(name)["y"][values.index]), abs=1e-4)
    assert values["x [cm]"].corr(TABLE.set_index("id")["x [cm]"]) > 0.8


def test_sampled_shap_values_of_a_linear_model_are_its_terms(workspace):
    values = workspace.compute_shap_values("logistic", "test")
    slopes = [
        fit.model.coef_[0, 0] * fit.encode_rows("test")["x [cm]"].diff() for fit in workspace.load_fits("logistic")
    ]
    assert values["x [cm]"].diff()[1:].to_numpy() == pytest.approx(np.mean(slopes, axis=0)[1:], abs=1e-3)


@pytest.mark.parametrize("name", BOOSTERS)
def test_multiclass_shap_values_sum_to_the_class_scores(tmp_path, name):
    workspace = create_workspace(tmp_path, TABLE.assign(y=np.digitize(TABLE["v"], [15, 25])))
    values = workspace.compute_shap_values(name, max_rows=None)
    scores = values.T.groupby(level="output").sum().T
    assert softmax(scores, axis=1) == pytest.approx(workspace.oof(name).to_numpy(), abs=1e-4)


def test_model_with_set_writes_and_runs_a_variant(workspace):
    board = workspace.model("lightgbm", set={"params.num_iterations": np.int64(2), "seed": 3}, as_="short")
    assert sorted(board["name"]) == ["lightgbm", "short"]
    assert [(fit.seed, fit.model.num_trees()) for fit in workspace.load_fits("short")] == [(3, 2), (3, 2)]


def test_manual_examples_run(workspace):
    namespace = {"workspace": workspace}
    for block in read_code_blocks("docs/python.md", "python")[1:]:
        exec(block, namespace)
    assert len(namespace["data"].x_test) == 60
