"""Limiting BLAS's threads, which are one setting for the whole process, while several threads compute."""

from contextlib import AbstractContextManager
from functools import partial

from foldwise.execution.shared_context import SharedContext

_thread_limit = SharedContext()


def limit_blas_threads(thread_count: int) -> AbstractContextManager[None]:
    """Limit each loaded BLAS library to `thread_count` threads, unless another caller already holds a limit."""
    from threadpoolctl import threadpool_limits

    return _thread_limit.hold_context(partial(threadpool_limits, thread_count, "blas"))
