"""The cores and memory that this process may use, within any limit set by a container or a batch system."""

import contextlib
import functools
import gc
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

_USABLE_MEMORY_FRACTION = 0.7
# The mount point and the limit file of each cgroup controller. In cgroup v2, the controller name is empty.
_CGROUP_MEMORY_LIMIT_FILES = {
    "": ("sys/fs/cgroup", "memory.max"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}
_resource_limits: tuple[int, float] | None = None
_thread_cpu_count: ContextVar[int | None] = ContextVar("thread_cpu_count", default=None)


def get_cpu_count() -> int:
    """Return the number of cores that the caller may use: those of its fit, or else those of this process."""
    return _thread_cpu_count.get() or (_resource_limits[0] if _resource_limits else _get_system_cpu_count())


def has_assigned_cpu_count() -> bool:
    """Return whether the caller is within `assign_cpu_count`, and so has cores of its own."""
    return _thread_cpu_count.get() is not None


@contextlib.contextmanager
def assign_cpu_count(cpu_count: int) -> Iterator[None]:
    """Make `get_cpu_count` return `cpu_count` on this thread."""
    token = _thread_cpu_count.set(cpu_count)
    try:
        yield
    finally:
        _thread_cpu_count.reset(token)


def get_usable_memory() -> float:
    """Return the bytes that this process may use: a fraction of the memory that was available at the first call."""
    return _resource_limits[1] if _resource_limits else _get_system_usable_memory()


def set_resource_limits(cpu_count: int, memory_bytes: float) -> None:
    """Limit this process, one of several workers on the machine, to `cpu_count` cores and `memory_bytes`."""
    global _resource_limits
    _resource_limits = cpu_count, memory_bytes


def measure_cpu_time() -> float:
    """Return the CPU seconds that this process and its living descendants have used."""
    import psutil

    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


def read_cgroup_memory_limit(root: Path = Path("/")) -> float:
    """Return the lowest memory limit of this process's cgroup and its ancestors, in the file system at `root`."""
    limits = [float("inf")]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _CGROUP_MEMORY_LIMIT_FILES:
                mount_point, filename = _CGROUP_MEMORY_LIMIT_FILES[controller]
                group_path = PurePosixPath(group.lstrip("/"))
                paths = [root / mount_point / directory / filename for directory in (group_path, *group_path.parents)]
                texts = [path.read_text("utf-8").strip() for path in paths if path.is_file()]
                limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


@functools.cache
def _get_system_cpu_count() -> int:
    import joblib

    return joblib.cpu_count()


@functools.cache
def _get_system_usable_memory() -> float:
    import psutil

    return _USABLE_MEMORY_FRACTION * min(psutil.virtual_memory().available, read_cgroup_memory_limit())


def raise_gc_threshold() -> None:
    """Collect garbage less often, since scanning the objects that imports create slows start-up.

    For foldwise's own processes only.
    """
    gc.set_threshold(100_000)
