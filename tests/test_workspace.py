import polars as pl
import pytest
from helpers import Project, simulate_table

FRAME = simulate_table().drop(columns=["v", "when"])


def test_init_from_pandas_polars_or_file_gives_same_score(tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    scores = []
    for name, data in {"pandas": FRAME, "polars": pl.from_pandas(FRAME), "file": tmp_path / "train.csv"}.items():
        project = Project.init(tmp_path / name, data, target="y", metric="auc", validation={"folds": 2})
        scores.append(project.read_run_record("logistic")["score"])
    assert scores == pytest.approx([scores[0]] * 3)


def test_init_and_blend_do_not_write_to_data_directory(tmp_path):
    data_directory = tmp_path / "input"
    data_directory.mkdir()
    FRAME.to_csv(data_directory / "train.csv", index=False)
    modification_time = data_directory.stat().st_mtime_ns
    data_directory.chmod(0o555)
    Project.init(tmp_path / "work", data_directory, target="y").blend()
    assert data_directory.stat().st_mtime_ns == modification_time
    assert [path.name for path in data_directory.iterdir()] == ["train.csv"]
