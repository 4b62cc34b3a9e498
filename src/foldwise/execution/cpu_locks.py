"""A file lock for each core, so that all the Dask workers on a machine together never oversubscribe it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from foldwise.execution.machine_locks import acquire_locks, get_lock_directory
from foldwise.utils.system_resources import get_cpu_count


@contextmanager
def lock_cpus(cpu_count: int, check_cancellation: Callable[[], None]) -> Iterator[None]:
    """Hold the locks of `cpu_count` cores. `check_cancellation` is called while waiting, and may raise to abort."""
    paths = _get_cpu_lock_paths()
    with ExitStack() as cpu_locks:
        # One task at a time acquires cores. Otherwise two could deadlock, each holding half of what it needs.
        with ExitStack() as mutex:
            acquire_locks([paths[0].with_suffix(".mutex")], 1, mutex, check_cancellation)
            acquire_locks(paths, cpu_count, cpu_locks, check_cancellation)
        yield


@functools.cache
def _get_cpu_lock_paths() -> tuple[Path, ...]:
    """Return paths named by CPU id, since a batch system assigns different CPUs to each job on a machine."""
    cpu_ids = psutil.Process().cpu_affinity() if hasattr(psutil.Process, "cpu_affinity") else range(get_cpu_count())
    directory = get_lock_directory("cpu")
    return tuple(directory / str(cpu_id) for cpu_id in cpu_ids[: get_cpu_count()])
