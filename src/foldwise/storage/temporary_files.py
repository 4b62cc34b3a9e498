"""Temporary files carry their owner in their name, so that what a killed process left can be told and removed."""

import atexit
import contextlib
import functools
import os
import platform
import re
import shutil
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
_OWNER_PATTERN = re.compile(r"foldwise-([0-9a-f]{8})-(\d+)-[0-9a-f]{8}$")
# Whether a process on another machine lives cannot be asked.
_REMOTE_FILE_TTL_SECONDS = 86_400


def generate_temporary_name() -> str:
    return f"foldwise-{_HOST_ID}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_owned_by_current_process(path: Path) -> bool:
    return f"foldwise-{_HOST_ID}-{os.getpid()}-" in path.name


def is_orphaned(path: Path) -> bool:
    if is_owned_by_current_process(path) or not (owner := _OWNER_PATTERN.search(path.name)):
        return False
    import psutil

    try:
        written = path.stat().st_mtime
        if owner[1] != _HOST_ID:
            return time.time() - written > _REMOTE_FILE_TTL_SECONDS
        process = psutil.Process(int(owner[2]))
        # A process that is younger than the file has only inherited its owner's number.
        return process.status() == psutil.STATUS_ZOMBIE or process.create_time() > written + 60
    except psutil.NoSuchProcess:
        return True
    except (OSError, psutil.AccessDenied):
        return False


def delete_stale_files(paths: Iterable[Path], should_delete: Callable[[Path], bool] = is_orphaned) -> None:
    for path in filter(should_delete, list(paths)):
        with contextlib.suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def clean_temporary_directory(should_delete: Callable[[Path], bool] = is_orphaned) -> None:
    delete_stale_files(Path(tempfile.gettempdir()).glob(".foldwise-*"), should_delete)


@functools.cache
def _register_cleanup() -> None:
    """After Ctrl-C, threads end with the process and never reach their own tidying."""
    clean_temporary_directory()
    atexit.register(clean_temporary_directory, is_owned_by_current_process)


@contextlib.contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """An empty private folder, by default among the system's temporary files."""
    _register_cleanup()
    folder = Path(parent or tempfile.gettempdir()) / f".{generate_temporary_name()}"
    folder.mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
