"""File locks that all of one user's processes on a machine share."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

_POLL_INTERVAL_SECONDS = 0.02


def get_lock_directory(resource_type: str) -> Path:
    """Return the directory for this user's locks of `resource_type`, such as "cpu"."""
    user_id = os.getuid() if hasattr(os, "getuid") else ""
    return Path(tempfile.gettempdir()) / f"foldwise-{resource_type}-locks-{user_id}"


def acquire_locks(
    paths: Sequence[Path], count: int, stack: ExitStack, check_cancellation: Callable[[], None]
) -> list[Path]:
    """Hold any `count` of the locks at `paths` until `stack` exits, and return their paths.

    `check_cancellation` is called while waiting, and may raise to abort.
    """
    from filelock import FileLock, Timeout

    acquired_paths: list[Path] = []
    while True:
        for path in [path for path in paths if path not in acquired_paths]:
            with suppress(Timeout):
                stack.enter_context(FileLock(path).acquire(blocking=False))
                acquired_paths.append(path)
            if len(acquired_paths) == count:
                return acquired_paths
        check_cancellation()
        time.sleep(_POLL_INTERVAL_SECONDS)
