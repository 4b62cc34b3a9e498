"""PID files of the commands that are running in a workspace. An orphaned one triggers a cleanup of temporary files."""

import contextlib
import os
import weakref
from pathlib import Path

from foldwise.storage import temporary_files
from foldwise.storage.temporary_files import is_orphaned, is_owned_by_current_process

_PID_DIRECTORY = ".cache/running"
_TEMPORARY_FILE_PATTERNS = [f"{prefix}.*foldwise-*" for prefix in ("", "*/", "runs/**/", ".cache/hashes/")]


def register_process(root: Path, owner: object) -> None:
    """Mark the workspace `root` as in use until `owner` is garbage-collected."""
    pid_files = _list_pid_files(root)
    if any(map(is_orphaned, pid_files)):
        temporary_files.delete_stale_files(path for pattern in _TEMPORARY_FILE_PATTERNS for path in root.glob(pattern))
        temporary_files.clean_temporary_directory()
        temporary_files.delete_stale_files(pid_files)
    pid_file = root / _PID_DIRECTORY / temporary_files.generate_temporary_name()
    # A read-only workspace can still be opened.
    with contextlib.suppress(OSError):
        pid_file.parent.mkdir(parents=True, exist_ok=True)
        pid_file.touch()
        weakref.finalize(owner, _unregister_process, pid_file, os.getpid())


def list_other_processes(root: Path) -> list[Path]:
    """Return the PID files of the other live processes that use the workspace `root`."""
    return [path for path in _list_pid_files(root) if not is_owned_by_current_process(path) and not is_orphaned(path)]


def _unregister_process(pid_file: Path, pid: int) -> None:
    """Delete `pid_file`, unless this is a forked child of the process `pid` that created it."""
    if pid == os.getpid():
        pid_file.unlink(missing_ok=True)


def _list_pid_files(root: Path) -> list[Path]:
    return list((root / _PID_DIRECTORY).glob("foldwise-*"))
