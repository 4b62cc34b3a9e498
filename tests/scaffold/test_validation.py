import tomllib

import numpy as np
from helpers import Project, simulate_table


def infer_validation(directory, frame, is_test_row):
    """Run `init` on `frame`, split by the mask `is_test_row`, and return the `[validation]` settings."""
    (directory / "data").mkdir()
    frame[~is_test_row].drop(columns="v").to_csv(directory / "data/train.csv", index=False)
    frame[is_test_row].drop(columns=["y", "v"]).to_csv(directory / "data/test.csv", index=False)
    Project.init(directory / "work", directory / "data")
    return tomllib.loads((directory / "work/competition/competition.toml").read_text())["validation"]


def test_init_with_later_test_rows_chooses_time_scheme(tmp_path):
    validation = infer_validation(tmp_path, simulate_table(), np.arange(400) >= 350)
    assert validation == {"scheme": "time", "column": "when", "folds": 2}


def test_init_with_test_rows_in_day_blocks_groups_by_block_length(tmp_path):
    validation = infer_validation(tmp_path, simulate_table(2_400), np.arange(2_400) // 24 % 10 >= 7)
    assert (validation["scheme"], validation["window"]) == ("group", "3d")


def test_init_with_unseen_test_groups_chooses_group_scheme(tmp_path):
    frame = simulate_table().assign(patient=[f"p{index % 40}" for index in range(400)])
    validation = infer_validation(tmp_path, frame, np.arange(400) % 4 == 0)
    assert (validation["scheme"], validation["column"]) == ("group", "patient")


def test_init_with_fold_count_override_keeps_inferred_scheme(tmp_path):
    frame = simulate_table().drop(columns="v")
    data = {"train": frame[:360], "test": frame[360:].drop(columns="y")}
    folds = Project.init(tmp_path / "work", data, validation={"folds": 3}).create_builder().competition.folds
    assert (folds.splitter.name, folds.fold_count) == ("time", 3)
