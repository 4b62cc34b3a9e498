import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import Project, run_cli, simulate_table

from foldwise import Workspace

FAILING_LEARNERS_SOURCE = """
import os
class Broken:
    def fit(self, x, y): raise ValueError("fit failed")
    def predict_proba(self, x): ...
class Crashing(Broken):
    def fit(self, x, y): os._exit(9)
"""


@pytest.fixture(scope="module")
def first_call(tmp_path_factory):
    """A workspace with three user models after one `auto` command, and the completed process."""
    # Compiling the kernels first keeps these tests from depending on the machine's speed.
    warmup = Project(tmp_path_factory.mktemp("warmup")).write_competition(simulate_table(500))
    for kind in ("boost", "realmlp"):
        warmup.write_model(kind, kind, params={"rounds": 2})
    warmup.model()
    project = Project(tmp_path_factory.mktemp("auto")).write_competition(simulate_table(500))
    project.write_model("user_tree", "decision_tree")
    project.write_file("models/failing.py", FAILING_LEARNERS_SOURCE)
    project.write_model("broken", "failing.py:Broken")
    project.write_model("crashing", "failing.py:Crashing")
    result = run_cli("-C", project.root, "auto", "--time", 25)
    assert result.returncode == 0, result.stderr
    return project, result


def test_auto_with_failing_models_beats_constant_and_reports_failures(first_call):
    project, result = first_call
    scores = {row["name"]: row["score"] for row in json.loads(run_cli("-C", project.root, "board", "--json").stdout)}
    assert scores["auto"] < 0.75 * np.log(2)
    assert f"logloss {scores['auto']:.5f}" in result.stdout
    assert "with 95% probability" in result.stdout
    assert "broken: ValueError: fit failed" in result.stdout
    assert "crashing: its process died" in result.stdout
    assert "user_tree" in tomllib.loads((project.root / "ensembles/auto.toml").read_text())["members"]
    assert "Warning" not in result.stderr


def test_auto_over_successive_blends_improves_submission(first_call):
    project, _ = first_call
    scores = [entry["score"] for entry in project.create_builder().submissions.log.read_entries()]
    assert len(scores) > 1
    assert scores[-1] < scores[0]


def test_blend_from_auto_files_alone_reproduces_submission(first_call, tmp_path):
    project, _ = first_call
    ignore = shutil.ignore_patterns("runs", ".cache", "submissions")
    copy_root = shutil.copytree(project.root, tmp_path / "copy", ignore=ignore)
    Workspace(copy_root).blend("auto")
    assert (copy_root / "submissions/auto.csv").read_bytes() == (project.root / "submissions/auto.csv").read_bytes()


@pytest.mark.slow
def test_auto_on_second_call_reuses_runs_and_overwrites_no_edit(first_call, tmp_path):
    project = Project(shutil.copytree(first_call[0].root, tmp_path / "copy"))
    for name in ("broken", "crashing"):
        (project.root / f"models/{name}.toml").unlink()
    project.write_ensemble("auto", "mean", members=["user_tree"])
    base_recipe_text = (project.root / "features/auto_base.toml").read_text()
    project.write_file("features/auto_base.toml", base_recipe_text + "# edited\n")
    project.write_model("added", "naive_bayes")
    finished_runs = project.board().query("name != 'auto'").set_index("name")[["key", "seconds"]]
    file_contents = {path: path.read_bytes() for path in project.root.glob("*/*.toml")}
    leaderboard = project.auto(15).set_index("name")
    assert {path: path.read_bytes() for path in file_contents} == file_contents
    assert {"auto2", "added"} <= set(leaderboard.index)
    pd.testing.assert_frame_equal(leaderboard.loc[finished_runs.index, finished_runs.columns], finished_runs)


@pytest.mark.skipif(os.name == "nt", reason="the test signals a process group")
@pytest.mark.parametrize("stop_method", ["interrupt", "kill"])
@pytest.mark.slow
def test_auto_when_stopped_keeps_submission_and_leaves_no_worker(project, stop_method):
    project.write_competition()
    submission_path = project.root / "submissions/auto.csv"
    command = [sys.executable, "-m", "foldwise", "-C", project.root, "auto", "--time", "300"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if line.startswith("auto_") and submission_path.exists())
        workers = psutil.Process(process.pid).children(recursive=True)
        assert workers
        assert "Another `auto` is running" in run_cli("-C", project.root, "auto").stderr
        if stop_method == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
            assert "interrupted" in process.stdout.read()
        assert process.wait() != 0
    deadline = time.time() + 20
    while live_workers := [worker for worker in workers if worker.is_running() and worker.status() != "zombie"]:
        assert time.time() < deadline, live_workers
        time.sleep(0.1)
    assert len(pd.read_csv(submission_path)) == 100
