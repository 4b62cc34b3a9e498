"""The notebook for Kaggle runs as written, on a copy of Kaggle's directory layout."""

import tomllib
import zipfile

import nbclient
import nbformat
import pandas as pd
import pytest
from helpers import REPOSITORY, simulate_table
from nbclient.exceptions import CellExecutionError


def write_wheel(directory, name, requirement=None):
    """Write a wheel that has only metadata, so that installing it leaves the foldwise under test in use."""
    directory.mkdir(parents=True, exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
    files = {
        "METADATA": metadata + (f"Requires-Dist: {requirement}\n" if requirement else ""),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        for file_name, text in files.items():
            wheel.writestr(f"{name}-1.dist-info/{file_name}", text)


def execute_notebook(root, monkeypatch, settings=""):
    monkeypatch.setenv("KAGGLE_INPUT_DIRECTORY", str(root / "input"))
    monkeypatch.setenv("PIP_TARGET", str(root / "site"))
    monkeypatch.setenv("TMPDIR", str(root))
    (root / "working").mkdir()
    notebook = nbformat.read(REPOSITORY / "docs/kaggle.ipynb", 4)
    next(cell for cell in notebook.cells if cell.id == "settings").source += f"\n{settings}"
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": root / "working"}}).execute()


@pytest.mark.slow
def test_notebook_installs_offline_and_writes_submission(tmp_path, monkeypatch):
    write_wheel(tmp_path / "input/datasets/someone/foldwise/wheels", "foldwise", "foldwise_test_dependency")
    write_wheel(tmp_path / "input/datasets/someone/foldwise/wheels", "foldwise_test_dependency")
    frame, directory = simulate_table().drop(columns=["v", "when"]), tmp_path / "input/competitions/toy"
    directory.mkdir(parents=True)
    frame[:300].to_csv(directory / "train.csv", index=False)
    frame[300:].drop(columns="y").to_csv(directory / "test.csv", index=False)
    frame[300:][["id"]].assign(y=0.5).to_csv(directory / "sample_submission.csv", index=False)
    (tmp_path / "input/datasets/someone/submission.csv").touch()

    execute_notebook(tmp_path, monkeypatch, "METRIC, TIME_LIMIT = 'auc', 10")

    assert len(list((tmp_path / "site").glob("*.dist-info"))) == 2
    output_names = {path.name for path in (tmp_path / "working").iterdir()}
    assert output_names == {"submission.csv", "report.html", "solution.zip"}
    submission = pd.read_csv(tmp_path / "working/submission.csv")
    assert submission["id"].tolist() == frame["id"][300:].tolist()
    with zipfile.ZipFile(tmp_path / "working/solution.zip") as solution:
        assert solution.read("submissions/auto.csv") == (tmp_path / "working/submission.csv").read_bytes()
        assert tomllib.loads(solution.read("competition/competition.toml").decode())["metric"] == "auc"
        assert "ensembles/auto.toml" in solution.namelist()


@pytest.mark.slow
def test_notebook_without_wheel_names_the_setting(tmp_path, monkeypatch):
    with pytest.raises(CellExecutionError, match=r"but found \[\]\. Set SOURCE"):
        execute_notebook(tmp_path, monkeypatch)
