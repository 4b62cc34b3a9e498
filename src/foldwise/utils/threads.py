"""Running independent functions concurrently on threads."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np

from foldwise.utils.system_resources import assign_cpu_count, get_cpu_count, has_assigned_cpu_count

T = TypeVar("T")
R = TypeVar("R")

_MIN_PARALLEL_ARRAY_SIZE = 1 << 21
# numpy's operations on fewer elements are so short that threads would mostly wait for the GIL.
_MIN_PARALLEL_ITEM_SIZE = 1 << 15
# A wait without a timeout misses a SIGINT that another thread received and, on Windows, any SIGINT.
_POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class WorkItem:
    """A `function` whose outcome goes to `future`. While it runs, it occupies `cost` of its pool's `capacity` units."""

    function: Callable[[], Any]
    future: Future
    cost: int = 1
    capacity: int = 1


class PriorityThreadPool:
    """Runs work items in order of priority. Unlike ThreadPoolExecutor's, its threads do not delay the exit on Ctrl-C.

    A future stays pending until its function returns, so `Future.cancel` also succeeds on a running item.

    Args:
        idle_timeout: The seconds for which a thread waits for another item before it exits.
    """

    def __init__(self, idle_timeout: float = 0.0) -> None:
        self._idle_timeout = idle_timeout
        self._idle_queues: list[SimpleQueue[WorkItem]] = []
        self._heap: list[tuple[int, int, WorkItem]] = []
        self._sequence_numbers = itertools.count()
        self._used_capacity = 0
        self._lock = threading.Lock()

    def submit(self, item: WorkItem, priority: int = 0) -> Future:
        """Queue `item` and return its future. Items start in ascending `priority`, then in order of submission."""
        with self._lock:
            heapq.heappush(self._heap, (priority, next(self._sequence_numbers), item))
            self._start_threads()
        return item.future

    def _start_threads(self) -> None:
        while item := self._pop_runnable_item():
            if self._idle_queues:
                self._idle_queues.pop().put(item)
            else:
                threading.Thread(target=self._run_items, args=[item], daemon=True).start()

    def _pop_runnable_item(self) -> WorkItem | None:
        if not self._heap:
            return None
        item = self._heap[0][-1]
        if self._used_capacity + item.cost > item.capacity:
            return None
        self._used_capacity += item.cost
        return heapq.heappop(self._heap)[-1]

    def _run_items(self, item: WorkItem | None) -> None:
        queue: SimpleQueue[WorkItem] = SimpleQueue()
        while item:
            future = item.future
            try:
                resolve_future = partial(future.set_result, None if future.cancelled() else item.function())
            except BaseException as error:
                resolve_future = partial(future.set_exception, error)
            with self._lock:
                self._used_capacity -= item.cost
                # Reusing this thread also reuses its malloc arena and its OpenMP threads.
                item = self._pop_runnable_item()
                self._start_threads()
                if is_idle := not item and self._idle_timeout > 0:
                    self._idle_queues.append(queue)
            if future.set_running_or_notify_cancel():
                resolve_future()
            if is_idle:
                item = self._wait_for_item(queue)

    def _wait_for_item(self, queue: SimpleQueue[WorkItem]) -> WorkItem | None:
        with suppress(Empty):
            return queue.get(timeout=self._idle_timeout)
        with self._lock:
            if not queue.empty():
                return queue.get()
            self._idle_queues.remove(queue)
        return None


# Parsing maps over the columns of each batch, and starting threads for each would take as long as the work.
_process_wide_pool = PriorityThreadPool(idle_timeout=0.2)


def iterate_results(futures: Sequence[Future[R]]) -> Iterator[R]:
    """Yield the results of `futures` in order. The first exception is raised without waiting for earlier futures."""
    completed: SimpleQueue[Future[R]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(completed.put)
    for future in futures:
        while not future.done():
            with suppress(Empty):
                completed.get(timeout=_POLL_INTERVAL_SECONDS).result()
        yield future.result()


def cancel_futures(futures: Iterable[Future]) -> None:
    """Cancel each of `futures` that has not finished."""
    for future in futures:
        future.cancel()


def map_in_threads(function: Callable[[T], R], items: Sequence[T], thread_count: int) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order, computed on at most `thread_count` threads."""
    if min(thread_count, len(items)) <= 1:
        yield from map(function, items)
        return
    pool = PriorityThreadPool()
    futures = [pool.submit(WorkItem(partial(function, item), Future(), capacity=thread_count)) for item in items]
    try:
        yield from iterate_results(futures)
    finally:
        cancel_futures(futures)


def map_ahead(submit: Callable[[T], Future[R]], items: Iterator[T], window_sizes: Iterator[int]) -> Generator[R]:
    """Yield the result of `submit(item)` for each of `items` in order, in bounded memory.

    An exception of a future or of `items` is raised where a serial loop would raise it.

    Args:
        submit: Starts the work on an item.
        items: The arguments, which are taken only when they are submitted.
        window_sizes: Without end, the maximum number of pending futures while each result is awaited.
    """
    futures: deque[Future[R]] = deque()
    items_error = None
    try:
        for window_size in window_sizes:
            try:
                for item in itertools.islice(items, window_size - len(futures)):
                    futures.append(submit(item))
            except Exception as error:
                items_error = error
            if not futures:
                break
            yield next(iterate_results([futures.popleft()]))
    finally:
        cancel_futures(futures)
    if items_error:
        raise items_error


def map_on_cores(function: Callable[[T], R], items: Sequence[T], item_size: int) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order, computed on the cores of `get_cpu_count`.

    At most two results for each core are held at once. Each call gets the caller's context variables, such as
    `np.errstate`, and its fraction of the cores. Callers without cores of their own, such as the splits of a recipe,
    share those of the process.

    Args:
        function: The work, which should release the GIL.
        items: The arguments, such as column names.
        item_size: The number of array elements in an item. Small items are computed on the calling thread.
    """
    thread_count = min(get_cpu_count(), len(items)) if item_size >= _MIN_PARALLEL_ITEM_SIZE else 1
    if thread_count <= 1:
        yield from map(function, items)
        return
    cpu_count, pool = get_cpu_count(), PriorityThreadPool() if has_assigned_cpu_count() else _process_wide_pool
    cost = cpu_count // thread_count
    with assign_cpu_count(cost):
        context = copy_context()
    work_items = (WorkItem(partial(context.copy().run, function, item), Future(), cost, cpu_count) for item in items)
    yield from map_ahead(pool.submit, work_items, itertools.repeat(2 * thread_count + 1))


def prefetch_items(items: Iterable[T], prefetch_count: int = 1) -> Iterator[T]:
    """Yield `items`, while another thread produces the next `prefetch_count` of them."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        futures = deque(pool.submit(next, iterator, None) for _ in range(prefetch_count))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, iterator, None))
            yield item


def map_array_chunks(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray, thread_count: int) -> np.ndarray:
    """Return `function(array)`. A large `array` is split along its first axis among `thread_count` threads."""
    if thread_count == 1 or array.size < _MIN_PARALLEL_ARRAY_SIZE:
        return function(array)
    return np.concatenate(list(map_in_threads(function, np.array_split(array, thread_count), thread_count)))
