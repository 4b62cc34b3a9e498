"""Opening each file once during a task that opens it many times, such as `init`."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_shared_values: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared_values", default=None)


@contextmanager
def share_readers() -> Iterator[None]:
    """Let the `TableFile`s of a wide file share its dialect and its first rows. It must not change meanwhile."""
    token = _shared_values.set({})
    try:
        yield
    finally:
        _shared_values.reset(token)


def is_sharing_readers() -> bool:
    """Return whether the caller is within `share_readers`."""
    return _shared_values.get() is not None


def get_shared_value(key: Hashable, create_value: Callable[[], T], should_share: Callable[[T], bool] = bool) -> T:
    """Return the result of `create_value`. Within `share_readers`, it is kept under `key` if `should_share` it."""
    values = _shared_values.get()
    if values is not None and key in values:
        return values[key]
    value = create_value()
    if values is not None and should_share(value):
        values[key] = value
    return value
