"""Capturing the standard output and warnings of learners in a file of the run."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from foldwise.execution.shared_context import SharedContext

STDOUT_FILENAME = "printout.txt"

_redirection = SharedContext()


@contextmanager
def redirect_output(path: Path | None) -> Iterator[Callable[[], None]]:
    """Append stdout and warnings to `path`, if given. A process has one stdout, so its threads share the first path.

    Yields:
        A function with which any thread can end the redirection early.
    """
    stack, lock = ExitStack(), threading.Lock()

    def stop_redirecting() -> None:
        with lock:
            stack.close()

    if path:
        stack.enter_context(_redirection.hold_context(lambda: _redirect_stdout_and_warnings(path)))
    try:
        yield stop_redirecting
    finally:
        stop_redirecting()


@contextmanager
def _redirect_stdout_and_warnings(path: Path) -> Iterator[None]:
    show_warning = warnings.showwarning

    def record_warning(message: Any, category: type[Warning], *location: Any) -> None:
        print(f"{category.__name__}: {message}", file=file)
        show_warning(message, category, *location)

    sys.stdout.flush()
    with path.open("a", buffering=1, encoding="utf-8", errors="replace") as file, redirect_stdout(file):
        # Compiled libraries write to the file descriptor, not to `sys.stdout`.
        original_descriptor = os.dup(1)
        os.dup2(file.fileno(), 1)
        warnings.showwarning = record_warning  # type: ignore[assignment]
        try:
            yield
        finally:
            warnings.showwarning = show_warning
            os.dup2(original_descriptor, 1)
            os.close(original_descriptor)
