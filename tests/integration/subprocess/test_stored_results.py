"""Stored results as the command line sees them: concurrent writers, newer formats and untrusted pickles."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import Project, run_cli
from store_helpers import build_blend


@pytest.mark.slow
def test_blend_in_two_concurrent_processes_writes_same_submission(project):
    submission_path = build_blend(project).root / "submissions/blend.csv"
    expected = submission_path.read_bytes()
    for directory_name in (".cache", "runs", "submissions"):
        shutil.rmtree(project.root / directory_name)
    processes = [subprocess.Popen([sys.executable, "-m", "foldwise", "-C", project.root, "blend"]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert submission_path.read_bytes() == expected


def test_board_with_newer_record_format_reports_version(project):
    for path in build_blend(project).root.glob("runs/results/*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "newer foldwise, in format 99" in run_cli("-C", project.root, "board").stderr


class UnpicklingDetector:
    """An object that creates the file `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return open, (str(self.marker_path), "w")


@pytest.mark.slow
def test_copied_runs_when_ranked_blended_and_reported_are_not_unpickled(project, tmp_path):
    source_project = Project(tmp_path / "source").write_competition()
    source_project.write_recipe("r", {"use": "target_encode"})
    source_project.write_model("a", "logistic", features="r")
    source_project.write_model("b", "lightgbm")
    source_project.write_ensemble("stack", "stack", kind="logistic")
    source_project.blend()
    shutil.copytree(source_project.root, project.root)
    marker_path = tmp_path / "unpickled"
    model_paths = list(project.root.glob("runs/**/*.model"))
    assert len(model_paths) == 11
    for path in model_paths:
        path.write_bytes(pickle.dumps(UnpicklingDetector(marker_path)))

    oof = project.folds().assign(y=np.linspace(0.4, 0.6, 300))
    project.import_("c", oof, project.test_predictions("a").reset_index())
    project.write_ensemble("all", "hill_climb", members=["a", "b", "c"])
    project.write_ensemble("top", "mean", members=["all", "stack"])
    assert len(project.blend()) == 6
    project.compare("a", "b")
    project.status()
    project.report()
    assert not marker_path.exists()
    # The control: predicting new rows does load the fitted models.
    run_cli("-C", project.root, "predict", "a", project.root / "competition/test.csv")
    assert marker_path.exists()
