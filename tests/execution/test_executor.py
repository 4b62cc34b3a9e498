import threading
import time
from concurrent.futures import wait
from pathlib import Path

import pytest

from foldwise.errors import FatalError
from foldwise.execution.executor import DeadlineExceededError, ResourceRequest, Task, check_deadline
from foldwise.execution.local_executor import LocalExecutor

# With concurrency=1 a task takes every core, so tasks run one at a time.
EXCLUSIVE = ResourceRequest()
TIMEOUT_SECONDS = 60


@pytest.fixture
def executor():
    return LocalExecutor(Path())


def block_executor(executor):
    """Occupy `executor` until the returned event is set."""
    event = threading.Event()
    executor.submit(Task(lambda _: event.wait(TIMEOUT_SECONDS)), EXCLUSIVE)
    return event


def start_polling_task(executor):
    started = threading.Event()

    def poll_deadline(context):
        started.set()
        while True:
            check_deadline(context.deadline)
            time.sleep(0.01)

    future = executor.submit(Task(poll_deadline), EXCLUSIVE)
    assert started.wait(TIMEOUT_SECONDS)
    return future


def test_submit_when_busy_runs_tasks_by_priority_then_submission_order(executor):
    release_event, order = block_executor(executor), []
    priorities = {"a": 2, "b": 1, "c": 2, "d": 0}
    futures = [
        executor.submit(Task(lambda _, name=name: order.append(name)), EXCLUSIVE, priority)
        for name, priority in priorities.items()
    ]
    assert order == []
    release_event.set()
    wait(futures, TIMEOUT_SECONDS)
    assert order == ["d", "b", "a", "c"]


def test_submit_of_cancelled_or_expired_task_never_runs_it(executor):
    release_event, calls, deadlines = block_executor(executor), [], [None]
    cancelled = executor.submit(Task(calls.append), EXCLUSIVE)
    expired = executor.submit(Task(calls.append), EXCLUSIVE, deadline=lambda: deadlines[-1])
    control = executor.submit(Task(lambda context: context.deadline), EXCLUSIVE, deadline=1e12)
    cancelled.cancel()
    deadlines.append(time.time() - 1)
    release_event.set()
    assert isinstance(expired.exception(TIMEOUT_SECONDS), DeadlineExceededError)
    assert control.result(TIMEOUT_SECONDS) == 1e12
    assert calls == []


def test_cancel_of_task_on_thread_stops_it_at_next_deadline_check(executor):
    assert start_polling_task(executor).cancel()
    assert executor.submit(Task(lambda _: "next"), EXCLUSIVE).result(TIMEOUT_SECONDS) == "next"


def test_cancel_tasks_fails_running_and_later_tasks(executor):
    running = start_polling_task(executor)
    executor.cancel_tasks()
    later = executor.submit(Task(lambda _: None), EXCLUSIVE)
    assert [type(future.exception(TIMEOUT_SECONDS)) for future in (running, later)] == [FatalError, FatalError]
