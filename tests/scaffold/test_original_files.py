import tomllib

import pytest
from helpers import simulate_table

from foldwise import Workspace


@pytest.fixture
def data_directory(tmp_path):
    frame = simulate_table().drop(columns=["when", "v"]).rename(columns={"x": "shell length"})
    frame["z"] += 50
    (tmp_path / "data").mkdir()
    frame[:300].to_csv(tmp_path / "data/train.csv", index=False)
    frame[300:].drop(columns="y").to_csv(tmp_path / "data/test.csv", index=False)
    frame[300:].to_csv(tmp_path / "data/test_with_labels.csv", index=False)
    return tmp_path / "data"


def test_init_with_original_dataset_writes_a_model_that_reads_it(data_directory, tmp_path):
    original = simulate_table(seed=1).drop(columns=["id", "when"]).rename(columns={"x": "Shell_length"})
    original.assign(depth=original.pop("z") + 50).to_csv(data_directory / "survey.csv", index=False)
    workspace = Workspace.init(tmp_path / "work", data_directory)
    assert [path.name for path in workspace.root.glob("models/*extra*")] == ["lightgbm_extra.toml"]
    settings = tomllib.loads((workspace.root / "models/lightgbm_extra.toml").read_text("utf-8"))
    assert settings["extra"] == {"file": (data_directory / "survey.csv").as_posix(), "rename": {"depth": "z"}}
    assert "extra" not in tomllib.loads((workspace.root / "competition/competition.toml").read_text("utf-8"))


def test_init_with_labelled_table_of_other_columns_writes_no_extra_model(data_directory, tmp_path):
    simulate_table(seed=1)[["colour", "when", "y"]].to_csv(data_directory / "survey.csv", index=False)
    assert not list(Workspace.init(tmp_path / "work", data_directory).root.glob("models/*extra*"))
