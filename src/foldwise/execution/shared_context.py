"""Process-wide settings that concurrent tasks share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedContext:
    """A reference-counted context: the first thread to enter opens it, and the last thread to leave closes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._exit_stack = ExitStack()

    @contextmanager
    def hold_context(self, create_context: Callable[[], AbstractContextManager]) -> Iterator[None]:
        """Hold the context open, calling `create_context` if no other thread holds it."""
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(create_context())
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._exit_stack.close()
