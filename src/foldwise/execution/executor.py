"""`Executor`, the interface through which every fit runs, and the tasks that it accepts."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from foldwise.errors import FatalError, FoldwiseError
from foldwise.utils.threads import PriorityThreadPool, WorkItem

R = TypeVar("R")

# A `time.time()` value, or a function that returns one when the task starts. None means no deadline.
Deadline = float | Callable[[], float | None] | None

_current_future: ContextVar[Future] = ContextVar("current_future")
_is_task_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_task_cancelled", default=lambda: False)


class DeadlineExceededError(FoldwiseError):
    """A task reached its deadline. Its work is discarded, so that no result depends on the clock."""


def check_deadline(deadline: float | None) -> None:
    """Raise DeadlineExceededError if `deadline` has passed, or FatalError if this thread's task was cancelled."""
    if deadline is not None and time.time() > deadline:
        raise DeadlineExceededError("the time ran out.")
    if _is_task_cancelled.get()():
        raise FatalError("The task was cancelled.")


def add_completion_callback(callback: Callable[[], None]) -> None:
    """Call `callback` when this thread's task finishes or is cancelled, even if it is still running then."""
    if future := _current_future.get(None):
        future.add_done_callback(lambda _: callback())


@dataclass(frozen=True)
class ResourceRequest:
    """What a task needs in order to run.

    Attributes:
        memory_bytes: Its estimated peak memory.
        requires_subprocess: Whether it holds the GIL or uses global state, so that it cannot share a process.
        uses_gpu: Whether it needs a GPU.
        libraries: The modules whose versions must be the same wherever it runs.
        supports_deadline: Whether it calls `check_deadline` often. If not, a deadline is enforced by killing it.
        concurrency: The number of tasks, itself included, among which this machine's cores are divided.
        selects_gpu: Whether its settings name particular GPUs, so that it must see all of them.
        parallel_fraction: The fraction of its duration that more threads divide, or None if that is unknown.
    """

    memory_bytes: float = 0.0
    requires_subprocess: bool = False
    uses_gpu: bool = False
    libraries: tuple[str, ...] = ()
    supports_deadline: bool = True
    concurrency: int = 1
    selects_gpu: bool = False
    parallel_fraction: float | None = None

    def compute_core_count(self, memory_per_core: float) -> int:
        """Return the number of cores to reserve so that their `memory_per_core` bytes cover `memory_bytes`."""
        return max(1, math.ceil(self.memory_bytes / memory_per_core))


@dataclass(frozen=True)
class TaskContext:
    """The argument of a task's function. `deadline` is on the clock of the machine that runs the task."""

    working_directory: Path
    thread_count: int = 1
    deadline: float | None = None
    intermediate_files: tuple[str, ...] = ()
    writes_columns: bool = False


@dataclass(frozen=True)
class Task(Generic[R]):
    """A pure function and the files that it uses.

    Attributes:
        function: The work. It must be picklable by cloudpickle.
        working_directory: The directory of `input_files` and `output_files`.
        input_files: The names of the files that it reads, of which any may be missing.
        output_files: The names of the files that it writes, in order. They exist once its future has a result.
        stdout_path: A file to which its standard output and warnings are appended.
        intermediate_files: The names of further files that it writes, for later tasks in the same directory. On a
            cluster they stay on the workers until the directory is deleted or renamed, and are lost with a worker.
        writes_columns: Whether it writes a table, whose file names are unknown and which later tasks read as columns.
    """

    function: Callable[[TaskContext], R]
    working_directory: Path = Path()
    input_files: tuple[str, ...] = ()
    output_files: tuple[str, ...] = ()
    stdout_path: Path | None = None
    intermediate_files: tuple[str, ...] = ()
    writes_columns: bool = False


class TaskFuture(Future[R]):
    """The future of a task. `duration` is the number of seconds for which it ran, without the time in the queue."""

    duration = 0.0


class Executor(ABC):
    """Queues tasks by priority and runs as many at once as fit. A subclass decides where they run."""

    is_remote = False

    def __init__(self) -> None:
        # A task that waits for a GPU must not block those that need none.
        self._cpu_pool, self._gpu_pool = PriorityThreadPool(), PriorityThreadPool()
        self._cancellation = threading.Event()

    def submit(
        self, task: Task[R], resources: ResourceRequest, priority: int = 0, deadline: Deadline = None
    ) -> TaskFuture[R]:
        """Queue a task and return its future, without blocking.

        Cancelling the future also stops a running task: its process is killed or, if it runs on a thread, its next
        call of `check_deadline` raises.

        Args:
            task: The work.
            resources: What the task needs.
            priority: Tasks with lower values start first. Equal values start in order of submission.
            deadline: When to stop the task and fail its future with DeadlineExceededError.
        """
        future: TaskFuture[R] = TaskFuture()

        def run_task() -> R:
            _current_future.set(future)
            # Dask's event loop keeps copies of this context, which must not keep the executor and its data alive.
            cancellation = self._cancellation
            _is_task_cancelled.set(lambda: cancellation.is_set() or future.cancelled())
            deadline_time = deadline() if callable(deadline) else deadline
            check_deadline(deadline_time)
            start_time = time.perf_counter()
            result = self._run_task(task, resources, deadline_time)
            future.duration = time.perf_counter() - start_time
            return result

        pool = self._gpu_pool if resources.uses_gpu else self._cpu_pool
        pool.submit(WorkItem(run_task, future, *self._get_cost_and_capacity(resources)), priority)
        return future

    def cancel_tasks(self) -> None:
        """Fail every current and later task with FatalError, so that the threads that submit them stop too."""
        self._cancellation.set()

    @abstractmethod
    def get_slot_count(self, resources: ResourceRequest) -> int:
        """Return the maximum number of tasks that can run at once if each needs `resources`."""

    @abstractmethod
    def _run_task(self, task: Task[R], resources: ResourceRequest, deadline: float | None) -> R:
        """Run `task` with `resources` and return its result, calling `check_deadline(deadline)` while waiting."""

    def _get_cost_and_capacity(self, resources: ResourceRequest) -> tuple[int, int]:
        """Return the units that a task with `resources` occupies, and the units that the executor has in total."""
        return 1, self.get_slot_count(resources)
