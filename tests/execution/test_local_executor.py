import threading
from pathlib import Path

import numpy as np  # noqa: F401 (loads a BLAS library)
import pytest
from concurrency_helpers import PeakUsageTracker
from threadpoolctl import threadpool_info

from foldwise.execution import local_executor
from foldwise.execution.executor import ResourceRequest, Task


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(local_executor, "get_cpu_count", lambda: 8)
    monkeypatch.setattr(local_executor, "get_usable_memory", lambda: 8e9)
    return local_executor.LocalExecutor(Path())


def get_blas_thread_counts(*_):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize(("memory_bytes", "thread_count"), [(0.5e9, 1), (1.5e9, 2), (3.5e9, 4), (20e9, 8)])
def test_submit_of_large_tasks_runs_fewer_at_once_with_more_threads(executor, memory_bytes, thread_count):
    tracker, resources = PeakUsageTracker(), ResourceRequest(memory_bytes, concurrency=10)
    task = Task(lambda context: tracker.hold_amount(context.thread_count))
    futures = [executor.submit(task, resources) for _ in range(10)]
    assert {future.result() for future in futures} == {thread_count}
    assert tracker.peak <= 8
    assert executor.get_slot_count(resources) == 8 // thread_count


@pytest.mark.parametrize(("concurrency", "thread_count"), [(1, 8), (3, 2), (5, 1)])
def test_submit_divides_cores_by_concurrency(executor, concurrency, thread_count):
    future = executor.submit(Task(lambda context: context.thread_count), ResourceRequest(concurrency=concurrency))
    assert future.result() == thread_count


def test_submit_of_tasks_that_cannot_use_threads_reserves_one_core_each(executor):
    barrier = threading.Barrier(8, timeout=60)
    task = Task(lambda context: (barrier.wait(), context.thread_count)[1])
    futures = [executor.submit(task, ResourceRequest(parallel_fraction=0.0)) for _ in range(8)]
    assert [future.result() for future in futures] == [1] * 8


def test_submit_limits_blas_threads_only_while_task_runs(executor):
    original_counts = get_blas_thread_counts()
    assert executor.submit(Task(get_blas_thread_counts), ResourceRequest(concurrency=8)).result() == {1}
    assert get_blas_thread_counts() == original_counts


def test_cancel_of_running_task_restores_stdout(executor, tmp_path, capfd):
    has_started, may_finish = threading.Event(), threading.Event()

    def print_and_wait(_):
        print("from the task")
        has_started.set()
        may_finish.wait()

    future = executor.submit(Task(print_and_wait, stdout_path=tmp_path / "printout.txt"), ResourceRequest())
    has_started.wait()
    future.cancel()
    print("from the caller")
    may_finish.set()
    assert capfd.readouterr().out == "from the caller\n"
    assert (tmp_path / "printout.txt").read_text() == "from the task\n"
