"""A bundle reproduces the submission after its workspace and the training data are deleted."""

import importlib.util
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from helpers import Project, run_cli, simulate_table
from learner_params import KINDS_WITHOUT_WEIGHTS, SMALL_TABLE_PARAMS
from prediction_helpers import simulate_shop_table

from foldwise import FoldwiseError
from foldwise.models.learners import LEARNERS

USER_STEP = """
import json
from pathlib import Path

from scaling import scale_values

def add_ratio(frame):
    factor = json.loads((Path(__file__).parent / "factor.json").read_text())
    return frame.assign(ratio=scale_values(frame.x, factor) - frame.x.mean())
"""
USER_LEARNER = """
from sklearn.linear_model import LogisticRegression

class Shrunk(LogisticRegression):
    pass
"""
SECRET_WORD = "confidential"


def run_bundle(bundle, *arguments):
    command = [sys.executable, bundle / "predict.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=bundle.parent)


def export_and_delete_workspace(project, name, directory):
    """Export `name`, move the test files to `directory`/input, delete the workspace, and return the submission."""
    project.blend(name)
    submission = pd.read_csv(project.root / f"submissions/{name}.csv")
    project.export(name, directory / "bundle")
    shutil.copytree(
        project.root / "competition", directory / "input", ignore=shutil.ignore_patterns("train*", "*.toml")
    )
    shutil.rmtree(project.root)
    return submission


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def text_export(tmp_path_factory):
    """Return a directory with the bundle of a text model and its input, and the submission."""
    directory = tmp_path_factory.mktemp("text")
    frame = simulate_table(200)[["id", "colour", "y"]]
    frame["post"] = [
        f"{SECRET_WORD} {'good' if y else 'bad'} report {id}" for id, y in zip(frame.id, frame.y, strict=True)
    ]
    project = Project(directory / "workspace")
    project.write_competition(frame, 40, sample="sample.csv", columns={"post": "text"}, validation={"folds": 2})
    project.write_file("competition/sample.csv", pd.DataFrame({"id": frame.id[:-41:-1], "y": 0.5}))
    project.write_recipe("words", {"use": "tfidf"})
    project.write_model("m", "lightgbm", features="words", params={"rounds": 10})
    return directory, export_and_delete_workspace(project, "m", directory)


@pytest.mark.slow
def test_bundle_of_every_learner_and_user_code_reproduces_submission(tmp_path):
    project = Project(tmp_path / "workspace").write_competition(simulate_shop_table(), 60, validation={"folds": 2})
    project.write_file("features/ratio.py", USER_STEP)
    project.write_file("features/scaling.py", "def scale_values(values, factor):\n    return values * factor\n")
    project.write_file("features/factor.json", "3")
    project.write_file("models/shrunk.py", USER_LEARNER)
    steps = [{"use": "target_encode", "columns": "shop"}, {"use": "ratio.py:add_ratio"}]
    steps += [{"use": "cross_encode"}, {"use": "arithmetic", "columns": ["x", "z"], "operations": ["*"], "random": 1}]
    project.write_recipe("engineered", {"use": "drop", "columns": "time"}, *steps)
    project.write_model("user", "shrunk.py:Shrunk", features="engineered")
    for kind in KINDS_WITHOUT_WEIGHTS:
        learner = LEARNERS[kind]
        is_installed = all(map(importlib.util.find_spec, learner.libraries[:1]))
        if is_installed and not learner.needs_ratings and "binary" in learner().tasks:
            project.write_model(kind, kind, features="engineered", params=SMALL_TABLE_PARAMS.get(kind, {}))
    project.write_ensemble("all", "mean")
    submission = export_and_delete_workspace(project, "all", tmp_path)
    requirements = (tmp_path / "bundle/requirements.txt").read_text()
    assert all(f"{name}==" in requirements for name in ("catboost", "lightgbm", "scikit-learn", "vowpalwabbit"))
    result = run_bundle(tmp_path / "bundle", "input/test.csv", "out.csv")
    assert result.returncode == 0, result.stderr
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), submission, rtol=1e-5)


@pytest.mark.slow
def test_bundle_under_time_validation_replays_lags_and_stack(tmp_path):
    validation = {"scheme": "time", "column": "when"}
    project = Project(tmp_path / "workspace").write_competition(target="v", metric="rmse", validation=validation)
    project.write_recipe("past", {"use": "lag", "by": "colour"}, {"use": "drop", "columns": "time"})
    project.write_model("a", "ridge", features="past")
    project.write_ensemble("stacked", "stack", kind="ridge", members=["a"], passthrough=["z"])
    submission = export_and_delete_workspace(project, "stacked", tmp_path)
    result = run_bundle(tmp_path / "bundle", "input", "out.csv")
    assert result.returncode == 0, result.stderr
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), submission, rtol=1e-5)


def test_notebook_fills_hidden_sample_in_its_order_without_changing_bundle(text_export, tmp_path, monkeypatch):
    directory, submission = text_export
    inputs = shutil.copytree(directory, tmp_path / "kaggle")
    pd.read_csv(inputs / "input/test.csv").head(30).to_csv(inputs / "input/test.csv", index=False)
    pd.read_csv(inputs / "input/sample.csv").tail(30).to_csv(inputs / "input/sample.csv", index=False)
    (inputs / "original").mkdir()
    (inputs / "original/test.csv").touch()
    files = read_files(inputs / "bundle/model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KAGGLE_INPUT_DIRECTORY", str(inputs))
    cells = nbformat.read(inputs / "bundle/inference.ipynb", 4).cells
    exec("\n".join(cell.source for cell in cells if cell.cell_type == "code"), {})
    pd.testing.assert_frame_equal(pd.read_csv("submission.csv"), submission.tail(30).reset_index(drop=True))
    assert read_files(inputs / "bundle/model") == files


@pytest.mark.slow
def test_script_reads_zipped_data_directory(text_export, tmp_path):
    directory, submission = text_export
    archive_path = shutil.make_archive(tmp_path / "data", "zip", directory / "input")
    result = run_bundle(directory / "bundle", archive_path, tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), submission)


def test_requirements_list_only_imported_libraries(text_export):
    names = {line.partition("==")[0] for line in (text_export[0] / "bundle/requirements.txt").read_text().split()}
    assert {"joblib", "lightgbm", "polars", "numpy"} <= names
    assert not names & {"catboost", "matplotlib", "optuna", "pandas", "plotly", "torch", "typer", "foldwise"}


def test_bundle_holds_no_training_text_or_workspace_path(text_export):
    directory, _ = text_export
    for content in read_files(directory / "bundle/model").values():
        assert f"{SECRET_WORD} good report 10".encode() not in content
        assert str(directory / "workspace").encode() not in content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["input/sample.csv", "out.csv"], "lacks the columns"),
        (["input", "input/sample.csv"], "is an input file"),
    ],
)
def test_script_reports_bad_input_without_traceback(text_export, arguments, message):
    result = run_bundle(text_export[0] / "bundle", *arguments)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ") and message in result.stderr


def test_export_refuses_directory_with_other_files(project, tmp_path_factory):
    project.write_competition().write_model("m", "constant")
    directory = tmp_path_factory.mktemp("occupied")
    (directory / "notes.txt").write_text("keep")
    result = run_cli("-C", project.root, "export", "m", directory)
    assert "neither empty nor a bundle" in result.stderr
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]


def test_export_refuses_code_that_opens_workspace_by_absolute_path(project, tmp_path_factory):
    project.write_competition(simulate_table(100).drop(columns="when"), 20, target="v", metric="rmse")
    project.write_file("models/shift.txt", "1")
    code = f"from pathlib import Path\nPATH = Path({str(project.root / 'models/shift.txt')!r})\n"
    project.write_file("models/shift.py", f"{code}def shift(values): return values + float(PATH.read_text())\n")
    project.write_model("m", "constant", postprocess="shift.py:shift")
    with pytest.raises(FoldwiseError, match=r"shift\.txt' by an absolute path"):
        project.export("m", tmp_path_factory.mktemp("absolute"))


@pytest.mark.slow
def test_export_refuses_model_whose_predictions_change(project, tmp_path_factory):
    project.write_competition(simulate_table(100).drop(columns="when"), 20, target="v", metric="rmse")
    code = "import numpy as np\nclass Noisy:\n    def fit(self, x, y): pass\n"
    project.write_file("models/noisy.py", f"{code}    def predict(self, x): return np.random.rand(len(x))\n")
    project.write_model("m", "noisy.py:Noisy")
    directory = tmp_path_factory.mktemp("noisy") / "bundle"
    with pytest.raises(FoldwiseError, match="differ from those of m"):
        project.export("m", directory)
    assert not list(directory.parent.iterdir())
