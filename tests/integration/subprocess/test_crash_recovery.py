"""After a crash, no finished work is lost and a rerun gives the same submission. `make bench` tries more kills."""

import random
import subprocess
import sys

import pytest
from crash_helpers import (
    COMMANDS,
    assert_not_rewritten,
    assert_recovered,
    copy_project,
    read_result_mtimes,
    run_commands,
    start_command,
    stop_command_after,
    write_project,
)
from helpers import run_cli, simulate_table
from study_helpers import read_trial_outcomes, read_trials

from foldwise import FoldwiseError

resource = pytest.importorskip("resource")


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """A project before any command, a copy after all the commands, and the duration of each."""
    directory = tmp_path_factory.mktemp("crash_recovery")
    template = write_project(directory / "template")
    reference = copy_project(template, directory / "reference")
    return template, reference, run_commands(reference)


@pytest.mark.slow
def test_commands_stopped_at_random_times_recover(reference_run, tmp_path):
    template, reference, durations = reference_run
    project, rng = copy_project(template, tmp_path / "work"), random.Random(0)
    mtimes, stop_counts = {}, {"kill": 0, "interrupt": 0}
    for command, duration in zip(COMMANDS, durations, strict=True):
        for method in stop_counts:
            stop_counts[method] += stop_command_after(project, command, rng.uniform(0.2, 0.7) * duration, method)
            mtimes = read_result_mtimes(project) | mtimes
        run_commands(project, [command])
    assert min(stop_counts.values()) > 0
    assert_recovered(project, reference, mtimes)


@pytest.mark.slow
def test_commands_on_full_disk_report_it_and_recover(reference_run, tmp_path):
    """A file size limit simulates the full disk: it truncates and refuses writes in the same way."""
    template, reference, _ = reference_run
    project, mtimes = copy_project(template, tmp_path / "work"), {}
    for command, max_bytes in zip(COMMANDS, (10_000, None, 2_000, 20_000), strict=True):

        def limit_file_size(max_bytes=max_bytes):
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

        if max_bytes:
            with start_command(project, command, preexec_fn=limit_file_size) as process:
                stderr = process.stderr.read()
            assert process.wait() == 1
            assert "error: The disk is full" in stderr
            assert "Traceback" not in stderr
            assert not project.list_entries("submissions")
            mtimes = read_result_mtimes(project) | mtimes
        run_commands(project, [command])
    assert_recovered(project, reference, mtimes)


@pytest.mark.slow
def test_commands_run_twice_concurrently_give_reference_result(reference_run, tmp_path):
    template, reference, _ = reference_run
    project = copy_project(template, tmp_path / "work")
    for command in COMMANDS[1:]:
        with start_command(project, command) as first, start_command(project, command) as second:
            stderr = first.stderr.read() + second.stderr.read()
        assert [first.wait(), second.wait()] == [0, 0], stderr
    assert_recovered(project, reference, {})


def test_clean_while_workspace_is_in_use_is_refused(project):
    project.write_competition().write_model("m", "logistic")
    project.model()
    builder = project.create_builder()
    assert "Another command is using this workspace" in run_cli("-C", project.root, "clean", "--yes").stderr
    assert project.list_entries(".cache/tables")
    del builder
    assert run_cli("-C", project.root, "clean", "--yes").returncode == 0


@pytest.mark.parametrize(
    ("failure", "message"),
    [("os.kill(os.getpid(), 9)", "process died, perhaps for lack of memory"), ("bytearray(1 << 60)", "MemoryError")],
)
def test_model_out_of_memory_keeps_finished_fits(project, tmp_path, monkeypatch, failure, message):
    monkeypatch.setattr("foldwise.execution.local_executor.get_cpu_count", lambda: 2)
    project.write_competition().write_file(
        "models/custom.py",
        "import os, pathlib, uuid\nfrom sklearn.linear_model import LogisticRegression\n"
        f"markers = pathlib.Path({str(tmp_path)!r})\n"
        "class Failing(LogisticRegression):\n    def fit(self, x, y):\n"
        f"        if (markers / 'fail').exists() and len(list(markers.glob('fit*'))) >= 3:\n            {failure}\n"
        "        (markers / f'fit{uuid.uuid4()}').touch()\n        return super().fit(x, y)\n",
    )
    project.write_model("m", "custom.py:Failing")
    project.write_model("reference", "sklearn.linear_model.LogisticRegression")
    (tmp_path / "fail").touch()
    with pytest.raises(FoldwiseError, match=message):
        project.model()
    mtimes = read_result_mtimes(project)
    (tmp_path / "fail").unlink()
    assert project.read_submission("m").equals(project.read_submission("reference"))
    # The reference model's run.json, and at least two fits of the failed model.
    assert len(mtimes) >= 3
    assert_not_rewritten(mtimes)


def test_tune_after_kill_resumes_study(project):
    project.write_competition(simulate_table(3_000)).write_model("m", "knn")
    command = [sys.executable, "-m", "foldwise", "-C", project.root, "tune", "m", "--trials", "500"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Trial"))
        process.kill()
    previous_outcomes = read_trial_outcomes(project)
    trial_count = max(previous_outcomes, default=0) + 4
    project.tune("m", trials=trial_count)
    assert [trial.user_attrs["trial"] for trial in read_trials(project)] == list(range(trial_count))
    outcomes = read_trial_outcomes(project)
    assert {number: outcomes[number] for number in previous_outcomes} == previous_outcomes
