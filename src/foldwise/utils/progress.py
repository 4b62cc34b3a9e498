"""Progress bars. They are written to stderr, so that stdout holds only results."""

import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_DELAY_SECONDS = 1.0


def track_progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`. On a terminal, show a bar named `label` for `total` items once the iteration is slow."""
    yield from get_tqdm_class()(items, label, total, leave=False, disable=None, delay=_DELAY_SECONDS, file=sys.stderr)


@functools.cache
def get_tqdm_class() -> Any:
    """Return a subclass of `tqdm` with a thread lock. The default is a semaphore, which a killed worker would leak."""
    from tqdm import tqdm

    class ProgressBar(tqdm):
        """A subclass, so that other users of `tqdm` in this process keep their lock."""

    ProgressBar.set_lock(threading.RLock())
    return ProgressBar
