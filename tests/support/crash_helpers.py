"""A small sequence of commands that can be stopped at any moment, and the checks of its recovery."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from helpers import Project, simulate_table
from process_helpers import wait_until

COMMANDS = [["features"], ["search", "raw", "--model", "online"], ["tune", "trees", "--trials=14"], ["blend"]]


def write_project(root, row_count=3_000):
    frame = simulate_table(row_count)
    frame = frame.assign(a="a" + (frame.id % 5).astype(str), b="b" + (frame.id % 7).astype(str))
    is_flipped = (frame.id % 5 + frame.id % 7) % 2 * (np.arange(row_count) % 4 > 0)
    project = Project(root).write_competition(frame.assign(y=frame.y ^ is_flipped), validation={"folds": 3})
    project.write_recipe("encoded", {"use": "count"}, {"use": "target_encode"})
    project.write_model("trees", "lightgbm", features="encoded", params={"rounds": 40})
    project.write_model("online", "ftrl", params={"passes": 3}, calibrate="platt")
    project.write_model("isolated", "sklearn.naive_bayes.GaussianNB", features="encoded")
    project.write_model("vowpal", "vw")
    project.write_ensemble("blend", "hill_climb")
    return project


def copy_project(project, root):
    shutil.rmtree(root, ignore_errors=True)
    shutil.rmtree(root.with_suffix(".tmp"), ignore_errors=True)
    return Project(shutil.copytree(project.root, root))


def start_command(project, command, **options):
    """Start `command` with its own process group and temporary directory, so that leftovers can be found."""
    project.root.with_suffix(".tmp").mkdir(exist_ok=True)
    return psutil.Popen(
        [sys.executable, "-m", "foldwise", "-C", project.root, *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(project.root.with_suffix(".tmp"))},
        **options,
    )


def run_commands(project, commands=COMMANDS):
    """Run `commands` to completion, and return the duration of each in seconds."""
    durations = []
    for command in commands:
        start_time = time.monotonic()
        with start_command(project, command) as process:
            stderr = process.stderr.read()
        assert process.wait() == 0, stderr
        durations.append(time.monotonic() - start_time)
    return durations


def stop_command_after(project, command, delay, stop_method):
    """Stop `command` after `delay` seconds, and return whether it was still running.

    The `stop_method` "kill" signals only its process. "interrupt" signals its process group, as a terminal does.
    """
    with start_command(project, command) as process:
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(delay)
            return False
        if stop_method == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
        try:
            exit_code = process.wait(120)
        except psutil.TimeoutExpired:
            process.kill()
            raise
        wait_until(lambda: not _list_group_processes(process.pid), timeout=30)
    return exit_code != 0


def read_result_mtimes(project):
    """Return the modification time of each finished run and fit, by its final path."""
    results = project.root / "runs/results"
    model_paths = [path.with_suffix(".model") for path in results.glob("*/fits/fold*.npz")]
    paths = [*results.glob("*/run.json"), *model_paths]
    return {str(path).replace(".partial", ""): path.stat().st_mtime_ns for path in paths}


def assert_not_rewritten(mtimes):
    assert {path: Path(path).stat().st_mtime_ns for path in mtimes} == mtimes, "Finished work was repeated."


def assert_recovered(project, reference, mtimes):
    """Check that `project` equals `reference`, has no leftovers, and kept the files in `mtimes`."""
    assert_not_rewritten(mtimes)
    for name in ("submissions/blend.csv", *(f"models/{name}" for name in reference.list_entries("models"))):
        assert (project.root / name).read_bytes() == (reference.root / name).read_bytes(), name
    assert project.list_entries("models") == reference.list_entries("models")
    log = [json.loads(line) for line in (project.root / "submissions/log.jsonl").read_text().splitlines()]
    assert len(log) == 1, log
    leftovers = [*project.root.rglob("*foldwise-*"), *project.root.with_suffix(".tmp").iterdir()]
    assert leftovers + list(project.root.rglob("*.partial")) == []


def _list_group_processes(group_id):
    processes = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group_id and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes
