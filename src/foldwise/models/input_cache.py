"""A memory cache of the inputs that a study's trials have in common: view outputs, and a library's binned data.

Each process has one cache. Entries are keyed by content, so a hit gives the same fit as a miss.
"""

import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import xxhash

from foldwise.utils.system_resources import get_usable_memory

T = TypeVar("T")

_MEMORY_FRACTION = 0.15
# XGBoost's is the largest binned form: an index, a value and a bin for each float32.
_BINNED_SIZE_FACTOR = 3


@dataclass(eq=False)
class _Entry:
    key: str
    value: Any
    byte_count: int


class InputCache:
    """The entries of the study `scope`, of which the least recently used are evicted beyond `max_bytes`."""

    def __init__(self, scope: str, max_bytes: float) -> None:
        self.scope, self.max_bytes = scope, max_bytes
        self._entries: list[_Entry] = []
        self._lock = threading.Lock()

    def find_value(self, key: str, should_remove: bool = False) -> Any:
        """Return a value stored under `key`, or None. With `should_remove`, no other thread gets that value."""
        with self._lock:
            entry = next((entry for entry in reversed(self._entries) if entry.key == key), None)
            if entry is None:
                return None
            self._entries.remove(entry)
            if not should_remove:
                self._entries.append(entry)
            return entry.value

    def add_value(self, key: str, value: object, byte_count: int) -> None:
        """Store `value`, of `byte_count` bytes, beside any other values of `key`, unless it exceeds the whole cache."""
        if byte_count > self.max_bytes:
            return
        with self._lock:
            self._entries.append(_Entry(key, value, byte_count))
            while sum(entry.byte_count for entry in self._entries) > self.max_bytes:
                del self._entries[0]


_process_cache: InputCache | None = None
_task_cache: ContextVar[InputCache | None] = ContextVar("task_cache", default=None)


@contextmanager
def open_cache_scope() -> Iterator[str]:
    """Yield the scope of a new study, and free this process's cache afterwards."""
    global _process_cache
    try:
        yield uuid.uuid4().hex
    finally:
        _process_cache = None


def enable_input_cache(scope: str) -> None:
    """Make the current context use the cache of `scope`, which replaces this process's cache of an earlier study."""
    global _process_cache
    cache = _process_cache
    if cache is None or cache.scope != scope:
        cache = _process_cache = InputCache(scope, _MEMORY_FRACTION * get_usable_memory())
    _task_cache.set(cache)


def get_input_cache() -> InputCache | None:
    """Return the cache of the current task, if it belongs to a study."""
    return _task_cache.get()


def hash_inputs(inputs: object) -> str:
    """Return a hash of the pickle of `inputs`."""
    return _hash_buffers(_pickle_without_copying(inputs))


def get_pickled_size(value: object) -> int:
    """Return the size of the pickle of `value` in bytes."""
    return _count_bytes(_pickle_without_copying(value))


def _hash_buffers(buffers: list[memoryview]) -> str:
    hasher = xxhash.xxh3_128()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest()


def _count_bytes(buffers: list[memoryview]) -> int:
    return sum(buffer.nbytes for buffer in buffers)


def _pickle_without_copying(value: object) -> list[memoryview]:
    import cloudpickle

    buffers: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffers.append)
    return [memoryview(header), *(buffer.raw() for buffer in buffers)]


@contextmanager
def lease_binned_data(inputs: object, create_data: Callable[[], T], is_shared: bool = True) -> Iterator[T]:
    """Yield the result of `create_data`, or one that an earlier trial made from equal `inputs`.

    Only one fit at a time holds a result, since a library may complete its data during a fit.

    Args:
        inputs: The arrays and parameters that determine the result.
        create_data: Converts them into a library's format.
        is_shared: False for data that must not be kept, such as data in a GPU's memory.
    """
    if not (is_shared and (cache := get_input_cache())):
        yield create_data()
        return
    buffers = _pickle_without_copying(inputs)
    key, byte_count = _hash_buffers(buffers), _count_bytes(buffers)
    # A noncontiguous array is copied into the pickle, which must not be kept during the fit.
    del buffers
    data = cache.find_value(key, should_remove=True) or create_data()
    yield data
    cache.add_value(key, data, _BINNED_SIZE_FACTOR * byte_count)
