"""Files that a crash left damaged or incomplete."""

import json
import shutil

import pytest
from crash_helpers import assert_not_rewritten, read_result_mtimes

from foldwise import FoldwiseError
from foldwise.models import runs


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-3], lambda data: bytes(len(data)), lambda data: b"\xff" + data[1:]]
)
def test_cache_with_corrupt_files_is_rebuilt(project, monkeypatch, corrupt):
    monkeypatch.setattr("foldwise.storage.keys._TIMESTAMP_RESOLUTION_SECONDS", -1)
    project.write_competition().write_recipe("r", {"use": "count"}, {"use": "target_encode"})
    project.write_model("m", "logistic", features="r")
    expected, key = project.read_submission("m"), project.board()["key"][0]
    for pattern in ("hashes/*", "tables/*/0.data", "steps/*/0.data", "tables/*/*.labels", "*/*/*.json"):
        paths = list((project.root / ".cache").glob(pattern))
        for path in paths:
            path.write_bytes(corrupt(path.read_bytes()))
        shutil.rmtree(project.root / "runs/results")
        assert paths
        assert project.read_submission("m").equals(expected)
        assert project.board()["key"][0] == key


def test_run_interrupted_after_last_fit_keeps_every_fit(project, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    project.write_competition().write_model("m", "lightgbm")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "write_predictions", raise_interrupt)
        project.model()
    mtimes = read_result_mtimes(project)
    project.model()
    assert len(mtimes) == 5
    assert_not_rewritten(mtimes)


def test_study_with_truncated_last_line_resumes(project):
    project.write_competition().write_model("m", "logistic")
    project.tune("m", trials=3)
    (journal,) = (project.root / "runs/studies").iterdir()
    journal.write_bytes(journal.read_bytes()[:-20])
    assert project.tune("m", trials=5)["tried"][0] == 5
    assert all(map(json.loads, journal.read_text().splitlines()))


@pytest.mark.parametrize("name", ["run.json", "oof.parquet", "fits/fold-0-0-seed0.model"])
def test_run_with_corrupt_file_reports_file_and_remedy(project, name):
    project.write_competition().write_model("m", "logistic")
    directory = project.create_builder().require_run("m").directory
    (directory / name).write_bytes(b"")
    with pytest.raises(FoldwiseError, match=f"{name.rpartition('/')[2]} is damaged(?s:.*)Delete its"):
        project.oof("m")
        project.predict("m", project.root / "competition/test.csv")
