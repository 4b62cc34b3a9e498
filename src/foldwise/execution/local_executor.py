"""Running tasks on this machine."""

from functools import partial
from pathlib import Path
from typing import TypeVar

from foldwise.execution.blas_threads import limit_blas_threads
from foldwise.execution.executor import (
    Executor,
    ResourceRequest,
    Task,
    TaskContext,
    add_completion_callback,
    check_deadline,
)
from foldwise.execution.gpu_allocation import needs_gpu_allocation, reserve_process_pool
from foldwise.execution.output_capture import redirect_output
from foldwise.execution.process_pool import ProcessPool
from foldwise.utils.gpu import list_visible_gpus
from foldwise.utils.system_resources import get_cpu_count, get_usable_memory

R = TypeVar("R")


class LocalExecutor(Executor):
    """Runs as many tasks at once as the cores, GPUs and memory allow.

    A task runs on a thread, unless it cannot share a process with others, must be killed at its deadline, or is
    assigned one of several GPUs.

    Args:
        workspace_root: The directory of the user's code. An error in a child process names its line there.
    """

    def __init__(self, workspace_root: Path) -> None:
        super().__init__()
        self._workspace_root = workspace_root

    def get_slot_count(self, resources: ResourceRequest) -> int:
        if resources.uses_gpu:
            memory_slot_count = int(get_usable_memory() / max(resources.memory_bytes, 1))
            return max(1, min(len(list_visible_gpus()), memory_slot_count)) if needs_gpu_allocation(resources) else 1
        return max(1, get_cpu_count() // resources.compute_core_count(get_usable_memory() / get_cpu_count()))

    def _get_concurrency(self, resources: ResourceRequest) -> int:
        return min(resources.concurrency, self.get_slot_count(resources))

    def _get_cost_and_capacity(self, resources: ResourceRequest) -> tuple[int, int]:
        if resources.uses_gpu:
            return super()._get_cost_and_capacity(resources)
        # A task that cannot use threads reserves only the cores whose memory it needs.
        is_serial = resources.parallel_fraction == 0
        concurrency = self.get_slot_count(resources) if is_serial else self._get_concurrency(resources)
        return get_cpu_count() // concurrency, get_cpu_count()

    def _run_task(self, task: Task[R], resources: ResourceRequest, deadline: float | None) -> R:
        concurrency = self._get_concurrency(resources)
        thread_count = 1 if resources.parallel_fraction == 0 else max(1, get_cpu_count() // concurrency)
        context = TaskContext(task.working_directory, thread_count, deadline)
        needs_isolation = (resources.requires_subprocess and concurrency > 1) or needs_gpu_allocation(resources)
        if needs_isolation or (deadline and not resources.supports_deadline):
            function, check_cancellation = partial(_call_task, task, context), partial(check_deadline, deadline)
            with reserve_process_pool(resources, check_cancellation) as pool:
                return pool.run_function(function, self._workspace_root, check_cancellation)
        with limit_blas_threads(context.thread_count):
            return _call_task(task, context)


class ProcessExecutor(Executor):
    """Runs each task in one of a fixed number of child processes, which divide the machine equally until `close`.

    It is for tasks that submit fits of their own, such as whole models.

    Args:
        workspace_root: The directory of the user's code. An error in a child process names its line there.
        process_count: The number of processes.
        core_count: The cores of each process, if fewer than `process_count` of them are usually busy.
    """

    def __init__(self, workspace_root: Path, process_count: int, core_count: int | None = None) -> None:
        super().__init__()
        self._workspace_root, self._process_count = workspace_root, process_count
        self._core_count = core_count or max(1, get_cpu_count() // process_count)
        self._process_pool = ProcessPool(self._core_count, get_usable_memory() / process_count)

    def get_slot_count(self, resources: ResourceRequest) -> int:
        return self._process_count

    def close(self) -> None:
        """Cancel every task, and kill the processes before returning."""
        self.cancel_tasks()
        self._process_pool.kill_processes()

    def _run_task(self, task: Task[R], resources: ResourceRequest, deadline: float | None) -> R:
        function = partial(_call_task, task, TaskContext(task.working_directory, self._core_count, deadline))
        return self._process_pool.run_function(function, self._workspace_root, partial(check_deadline, deadline))


def _call_task(task: Task[R], context: TaskContext) -> R:
    with redirect_output(task.stdout_path) as stop_redirecting:
        # A cancelled task may run on, while the caller needs stdout back.
        add_completion_callback(stop_redirecting)
        return task.function(context)
