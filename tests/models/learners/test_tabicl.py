"""The learner `tabicl`, with tiny random checkpoints. The library's own estimators are the reference."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import simulate_table
from in_memory_fits import create_data, fit_model
from prediction_helpers import assert_predict_matches_submission
from tiny_checkpoints import write_tiny_tabicl

from foldwise import FoldwiseError
from foldwise.models.learners.estimator import InContextEstimator
from foldwise.models.learners.tabicl import TabIcl
from foldwise.testing import tables

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3)).astype(np.float32)
COLUMNS = {f"x{index}": X[:, index] for index in range(3)}
CLASSIFIER_FILE, REGRESSOR_FILE = (f"tabicl-{name}-v2-20260212.ckpt" for name in ("classifier", "regressor"))


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    pytest.importorskip("tabicl")
    return write_tiny_tabicl(tmp_path_factory.mktemp("tabicl"))


@pytest.fixture(autouse=True)
def fit_in_this_process(monkeypatch):
    """Each further process would import torch again."""
    for learner_class in (TabIcl, InContextEstimator):
        monkeypatch.setattr(learner_class, "needs_own_process", False)


@pytest.mark.parametrize("class_count", [2, 3, 7])
def test_tabicl_classifier_matches_library(model_directory, class_count):
    from tabicl import TabICLClassifier

    y = np.arange(len(X)) % class_count
    data = create_data(y, **COLUMNS)
    actual = fit_model(TabIcl(folder=model_directory, members=2), data).predict(data.frame)
    reference = TabICLClassifier(2, model_path=Path(model_directory, CLASSIFIER_FILE), random_state=0)
    expected = reference.fit(X, y).predict_proba(X)[:, -actual.shape[1] :]
    assert expected.std(axis=0).min() > 1e-4
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"metric": "rmse"}, {"output_type": "mean"}),
        ({"metric": "mae"}, {"output_type": "median"}),
        ({"metric": "pinball", "quantiles": [0.2, 0.9]}, {"output_type": "quantiles", "alphas": [0.2, 0.9]}),
    ],
)
def test_tabicl_regressor_predicts_statistic_of_metric(project, model_directory, settings, arguments):
    from tabicl import TabICLRegressor

    frame = simulate_table(120)[["id", "x", "z", "v"]]
    project.write_competition(frame, 20, target="v", validation={"folds": 2}, **settings)
    project.write_model("m", "tabicl", params={"folder": model_directory, "members": 2}, refit=True)
    reference = TabICLRegressor(2, model_path=Path(model_directory, REGRESSOR_FILE), random_state=0)
    expected = reference.fit(frame[["x", "z"]][:100], frame["v"][:100]).predict(frame[["x", "z"]][100:], **arguments)
    actual = project.create_builder().require_run("m").read_test_predictions()
    assert actual.ravel() == pytest.approx(expected.ravel(), rel=1e-4)


@pytest.mark.parametrize("problem_type", tables.TARGETS)
def test_tabicl_on_edge_case_table_predicts_finite_values(tmp_path, model_directory, problem_type):
    builder = tables.write_workspace(tmp_path, tables.create_edge_case_table(), problem_type, {})
    (tmp_path / "features").mkdir(exist_ok=True)
    (tmp_path / "features/plain.toml").write_text('[[step]]\nuse = "drop"\ncolumns = ["text"]\n')
    (tmp_path / "models").mkdir(exist_ok=True)
    params = f'folder = "{Path(model_directory).as_posix()}"\nmembers = 1\ncontext_rows = 60\ncontext_columns = 6'
    (tmp_path / "models/m.toml").write_text(f'kind = "tabicl"\nfeatures = "plain"\n[params]\n{params}\n')
    assert np.isfinite(builder.require_run("m").read_test_predictions()).all()


def test_tabicl_with_only_constant_columns_predicts_one_value(model_directory):
    data = create_data(X[:, 0].astype(np.float64), constant=np.ones(len(X)))
    assert np.ptp(fit_model(TabIcl(folder=model_directory, members=1), data).predict(data.frame)) < 1e-5


@pytest.mark.parametrize("kind", ["tabicl", "tabicl.TabICLClassifier"])
def test_run_stores_no_weights_and_follows_their_content(project, model_directory, tmp_path, kind):
    project.write_competition(simulate_table(120).drop(columns="when"), 20, validation={"folds": 2})
    directory = shutil.copytree(model_directory, project.root / "competition/weights")
    settings = {"params": {"folder": "weights", "members": 1}}
    if kind != "tabicl":
        settings = {"params": {"n_estimators": 1}, "estimator": {"checkpoint": f"weights/{CLASSIFIER_FILE}"}}
    project.write_model("m", kind, **settings)
    assert_predict_matches_submission(project, "m")
    fit_sizes = [path.stat().st_size for path in project.root.glob("runs/results/*/fits/*.model")]
    assert len(fit_sizes) == 2
    assert max(fit_sizes) < (directory / CLASSIFIER_FILE).stat().st_size / 4
    write_tiny_tabicl(directory, seed=1)
    assert project.board().empty


def test_tabicl_without_checkpoint_for_task_names_the_file(project, model_directory):
    project.write_competition().write_model("m", "tabicl", params={"folder": model_directory, "checkpoint": "v9.ckpt"})
    with pytest.raises(FoldwiseError, match="has no file 'v9"):
        project.model()


def test_tabicl_with_checkpoint_of_other_task_raises(project, model_directory):
    params = {"folder": model_directory, "checkpoint": REGRESSOR_FILE}
    project.write_competition().write_model("m", "tabicl", params=params)
    with pytest.raises(FoldwiseError, match="is a regressor's, but the fit has task='binary'"):
        project.model()
