"""Threads that run one numba kernel together and synchronize inside it, in about a microsecond and without the GIL.

A kernel takes `(barrier, thread_index, ...)` and calls `wait_for_team(barrier)` between its phases. numba's `prange`
cannot replace this: its default threading layer aborts when two fits use it at once.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types

from foldwise.utils.jit import compile_inline, compile_kernel, intrinsic

# Indices into a barrier. Waiting threads poll `_GENERATION`, so `_ARRIVAL_COUNT` is in another cache line.
_THREAD_COUNT, _GENERATION, _IS_BROKEN, _ARRIVAL_COUNT = 0, 1, 2, 24
_BARRIER_SIZE = 40
# After this many polls, the awaited thread may be waiting for this core.
_MAX_SPIN_COUNT = 4_000

if sys.platform == "win32":
    _YIELD_FUNCTION = ctypes.windll.kernel32.SwitchToThread
else:
    _YIELD_FUNCTION = ctypes.CDLL(None).sched_yield
binding.add_symbol("foldwise_yield_core", ctypes.cast(_YIELD_FUNCTION, ctypes.c_void_p).value)


class BrokenTeamError(Exception):
    """Raised at a barrier that another thread will never reach."""


@intrinsic
def _yield_core(_: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        name, function_type = "foldwise_yield_core", ir.FunctionType(ir.IntType(32), [])
        builder.call(builder.module.globals.get(name) or ir.Function(builder.module, function_type, name), [])

    return types.void(), generate_code


@intrinsic
def _add_atomically(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add `value` to the int64 `array[index]`, and return its previous value."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), generate_code


@intrinsic
def _load_atomically(_: Any, array: Any, index: Any) -> Any:
    """Return the int64 `array[index]`, and see every write that preceded its last atomic change."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.load_atomic(builder.gep(data, [arguments[1]]), "acquire", 8)

    return types.int64(array, types.intp), generate_code


@compile_kernel
def wait_for_team(barrier: np.ndarray) -> None:
    """Return when every thread has called this with `barrier`. Each then sees the others' earlier writes."""
    thread_count = barrier[_THREAD_COUNT]
    if thread_count == 1:
        return
    generation = _load_atomically(barrier, _GENERATION)
    if _add_atomically(barrier, _ARRIVAL_COUNT, 1) == thread_count - 1:
        _add_atomically(barrier, _ARRIVAL_COUNT, -thread_count)
        _add_atomically(barrier, _GENERATION, 1)
        return
    spin_count = 0
    while _load_atomically(barrier, _GENERATION) == generation:
        spin_count += 1
        if spin_count > _MAX_SPIN_COUNT:
            if _load_atomically(barrier, _IS_BROKEN) and _load_atomically(barrier, _GENERATION) == generation:
                raise BrokenTeamError
            _yield_core()


@compile_inline
def get_team_size(barrier: np.ndarray) -> int:
    """Return the number of threads that share `barrier`."""
    return barrier[_THREAD_COUNT]


@compile_inline
def get_thread_range(barrier: np.ndarray, thread_index: int, item_count: int) -> tuple[int, int]:
    """Return the start and stop of the share of `item_count` items that belongs to `thread_index`."""
    thread_count = barrier[_THREAD_COUNT]
    return item_count * thread_index // thread_count, item_count * (thread_index + 1) // thread_count


@contextmanager
def start_team(thread_count: int, kernel: Callable[..., Any], *arguments: Any) -> Iterator[np.ndarray]:
    """Run `kernel(barrier, thread_index, *arguments)` on threads 1 to `thread_count - 1`, and yield the barrier.

    The caller is thread 0. It may enter and leave kernels many times while the others stay in theirs. On exit, threads
    that wait at the barrier are stopped, and an exception in any of them is raised.
    """
    barrier = np.zeros(_BARRIER_SIZE, np.int64)
    barrier[_THREAD_COUNT] = thread_count

    def run_member(thread_index: int) -> None:
        try:
            kernel(barrier, thread_index, *arguments)
        except BaseException:
            barrier[_IS_BROKEN] = 1
            raise

    futures = []
    with ThreadPoolExecutor(thread_count) as pool:
        try:
            futures = [pool.submit(run_member, thread_index) for thread_index in range(1, thread_count)]
            yield barrier
        except BrokenTeamError:
            pass  # The exception that broke the barrier is raised below.
        finally:
            barrier[_IS_BROKEN] = 1
    for future in futures:
        if not isinstance(future.exception(), BrokenTeamError):
            future.result()


def run_team(thread_count: int, kernel: Callable[..., Any], *arguments: Any) -> None:
    """Run `kernel(barrier, thread_index, *arguments)` on `thread_count` threads, and wait for all of them."""
    with start_team(thread_count, kernel, *arguments) as barrier:
        kernel(barrier, 0, *arguments)
