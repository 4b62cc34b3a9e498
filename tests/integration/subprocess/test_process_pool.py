"""Tasks in child processes: isolation, cancellation and deadlines."""

import os
import subprocess
import sys
import time
from concurrent.futures import wait
from contextlib import closing
from types import SimpleNamespace

import pytest
from helpers import simulate_table
from process_helpers import is_process_alive, wait_until

from foldwise import FoldwiseError
from foldwise.execution import executor as executor_module
from foldwise.execution import process_pool
from foldwise.execution.executor import ResourceRequest, Task
from foldwise.execution.local_executor import ProcessExecutor

ENDLESS_LEARNER = """
import os, pathlib, threading
from sklearn.linear_model import LogisticRegression

class Endless(LogisticRegression):
    def fit(self, x, y):
        pathlib.Path({directory!r}, f"{{os.getpid()}}.pid").touch()
        threading.Event().wait()
"""

UNGUARDED_SCRIPT = """
import os, pathlib, sys, time
from foldwise.execution.executor import ResourceRequest, Task
from foldwise.execution.local_executor import ProcessExecutor

with open("executions.txt", "a") as file:
    file.write("executed\\n")
executor = ProcessExecutor(pathlib.Path.cwd(), 1)
executor.submit(Task(lambda _: (pathlib.Path(f"{os.getpid()}.pid").touch(), time.sleep(3600))), ResourceRequest())
sys.stdin.read()
"""


@pytest.fixture
def executor(tmp_path):
    with closing(ProcessExecutor(tmp_path, 1)) as executor:
        yield executor


def read_pids(directory):
    return [int(path.stem) for path in directory.glob("*.pid")]


def run_function(executor, function):
    return executor.submit(Task(lambda _: function()), ResourceRequest()).result(60)


def test_cancel_of_running_task_kills_its_process(executor, tmp_path):
    task = Task(lambda _: ((tmp_path / f"{os.getpid()}.pid").touch(), time.sleep(3600)))
    future = executor.submit(task, ResourceRequest())
    (pid,) = wait_until(lambda: read_pids(tmp_path))
    assert not future.done()
    assert future.cancel()
    assert wait([future], 60).done == {future}
    assert not is_process_alive(pid)
    with pytest.raises(FoldwiseError, match="ValueError"):
        run_function(executor, lambda: int("x"))


def test_process_is_reused_until_it_crashes_or_executor_closes(executor):
    first_pid = run_function(executor, os.getpid)
    run_function(executor, lambda: os.write(1, b"output of a compiled library"))
    assert run_function(executor, os.getpid) == first_pid
    with pytest.raises(process_pool.ProcessDiedError):
        run_function(executor, lambda: os._exit(1))
    second_pid = run_function(executor, os.getpid)
    assert is_process_alive(second_pid)
    executor.close()
    assert not is_process_alive(second_pid)


def test_process_past_idle_timeout_exits(executor, monkeypatch):
    monkeypatch.setattr(process_pool, "_IDLE_TIMEOUT_SECONDS", 0)
    pid = run_function(executor, os.getpid)
    wait_until(lambda: not is_process_alive(pid))


@pytest.mark.parametrize("is_killed", [False, True])
def test_busy_process_ends_with_parent_and_never_reruns_its_script(tmp_path, is_killed):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdin=subprocess.PIPE) as parent:
        (pid,) = wait_until(lambda: read_pids(tmp_path))
        if is_killed:
            parent.kill()
    wait_until(lambda: not is_process_alive(pid))
    assert (tmp_path / "executions.txt").read_text() == "executed\n"


@pytest.mark.parametrize("command", ["tune", "search"])
@pytest.mark.slow
def test_time_limit_kills_fit_that_never_returns(project, tmp_path, monkeypatch, command):
    """The executor's clock passes the limit exactly when a fit has started, so the test needs no timing."""
    time_limit = 3600
    frame = simulate_table()
    project.write_competition(frame.assign(other=(frame.id % 5).astype(str) + "a"))
    project.write_file("models/custom.py", ENDLESS_LEARNER.format(directory=str(tmp_path)))
    project.write_model("m", "custom.py:Endless", tune={"params.C": [1.0, 2.0]})

    def read_clock():
        return time.time() + (time_limit if read_pids(tmp_path) else 0)

    monkeypatch.setattr(executor_module, "time", SimpleNamespace(time=read_clock, perf_counter=time.perf_counter))
    if command == "tune":
        with pytest.raises(FoldwiseError, match="the time ran out"):
            project.tune("m", time=time_limit)
    else:
        assert project.search("raw", "m", time=time_limit).empty
    assert read_pids(tmp_path)
    wait_until(lambda: not any(map(is_process_alive, read_pids(tmp_path))))
