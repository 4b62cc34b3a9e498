import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError, Workspace
from foldwise.scaffold.workspace_writer import create_workspace

IS_TEST_ROW = np.arange(400) % 4 == 0


def init_workspace(directory, frames):
    """Write `frames`, by file name, to `directory`/data, run `init`, and return the competition's settings."""
    (directory / "data").mkdir(exist_ok=True)
    for name, frame in frames.items():
        frame.to_csv(directory / "data" / name, index=False)
    Workspace.init(directory / "work", directory / "data")
    return tomllib.loads((directory / "work/competition/competition.toml").read_text())


def test_init_with_unusual_names_infers_settings_and_excludes_train_only_columns(tmp_path):
    frame = simulate_table().rename(columns={"id": "Key", "y": "Won"})
    test = frame[IS_TEST_ROW].drop(columns=["Won", "v"])
    sample = test[["Key"]].assign(won=0.5)
    frames = {"my-training.csv.gz": frame[~IS_TEST_ROW], "test.csv.zip": test, "sampleEntry.csv": sample}
    settings = init_workspace(tmp_path, frames)
    assert [settings[key] for key in ("id", "target", "metric", "exclude")] == ["Key", "Won", "logloss", ["v"]]
    assert settings["columns"] == {"colour": "category", "when": "time"}
    assert settings["validation"]["scheme"] == "stratified"


def test_init_from_zip_archive_or_its_directory_writes_working_workspace(tmp_path):
    frame = simulate_table().drop(columns="v")
    init_workspace(tmp_path, {"train.csv": frame[~IS_TEST_ROW], "test.csv": frame[IS_TEST_ROW].drop(columns="y")})
    archive = shutil.make_archive(tmp_path / "download/competition", "zip", tmp_path / "data")
    for name, data in (("a", archive), ("b", tmp_path / "download")):
        Workspace.init(tmp_path / name, data).blend("logistic")
        assert len(pd.read_csv(tmp_path / name / "submissions/logistic.csv")) == 100


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({"a.csv": simulate_table(), "b.csv": simulate_table()}, "Cannot infer the train file.*--set train=FILE"),
        ({"train.csv": simulate_table().rename(columns={"y": "won"})}, "Pass --target"),
        ({"train.csv": simulate_table().assign(y=np.arange(400) % 7)}, "Name the metric with --metric"),
    ],
)
def test_init_with_ambiguous_data_names_flag_and_removes_directory(tmp_path, frames, message):
    with pytest.raises(FoldwiseError, match=message):
        init_workspace(tmp_path, frames)
    assert not (tmp_path / "work").exists()


def test_init_in_existing_workspace_raises_and_keeps_it(tmp_path):
    settings = init_workspace(tmp_path, {"train.csv": simulate_table()})
    with pytest.raises(FoldwiseError, match="a workspace already"):
        init_workspace(tmp_path, {"train.csv": simulate_table().drop(columns="colour")})
    assert tomllib.loads((tmp_path / "work/competition/competition.toml").read_text()) == settings


def test_summary_says_why_a_column_that_is_empty_in_test_is_excluded(tmp_path):
    frame = simulate_table()
    frame[~IS_TEST_ROW].to_csv(tmp_path / "train.csv", index=False)
    frame[IS_TEST_ROW].drop(columns="y").assign(v=np.nan).to_csv(tmp_path / "test.csv", index=False)
    summary = create_workspace(tmp_path / "work", tmp_path, {"target": "y", "exclude": ["colour"]})
    assert summary["set aside"] == "'colour', 'v'. Absent or empty in test: 'v'"
