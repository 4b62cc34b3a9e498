"""Giving each fit its own GPU on a machine that has several.

The fit runs in a child process that sees only that GPU, so no learner or library has to choose one.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from foldwise.config import Settings
from foldwise.execution.executor import ResourceRequest
from foldwise.execution.machine_locks import acquire_locks, get_lock_directory
from foldwise.execution.process_pool import ProcessPool, get_shared_process_pool
from foldwise.storage.keys import compute_key
from foldwise.utils.gpu import list_visible_gpus

_GPU_SELECTION_PARAMS = ("devices", "device_ids", "gpu_device_id", "gpu_device_id_list", "gpu_id", "num_gpu")


def has_gpu_selection(params: Settings) -> bool:
    """Return whether a learner's `params` name particular GPUs, as `device = "cuda:1"` does."""
    return any(
        (name in _GPU_SELECTION_PARAMS and value is not None) or str(value).startswith(("cuda:", "gpu:"))
        for name, value in params.items()
    )


def needs_gpu_allocation(resources: ResourceRequest) -> bool:
    """Return whether a task with `resources` must be assigned one of several GPUs."""
    return resources.uses_gpu and not resources.selects_gpu and len(list_visible_gpus()) > 1


@contextmanager
def reserve_process_pool(resources: ResourceRequest, check_cancellation: Callable[[], None]) -> Iterator[ProcessPool]:
    """Yield the pool for a task with `resources`, and hold the GPU that it is assigned, if any.

    `check_cancellation` is called while every GPU is busy, and may raise to abort.
    """
    if not needs_gpu_allocation(resources):
        yield get_shared_process_pool()
        return
    gpus = {get_lock_directory("gpu") / compute_key(gpu.uuid): gpu for gpu in list_visible_gpus()}
    with ExitStack() as stack:
        (path,) = acquire_locks(list(gpus), 1, stack, check_cancellation)
        yield get_shared_process_pool(gpus[path].identifier)
