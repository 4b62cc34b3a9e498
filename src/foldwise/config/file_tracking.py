"""Tracking the files that the user's code reads, so that editing one outdates its results.

An audit hook sees each file that Python opens, lists or executes. Libraries that open files natively, such as polars,
bypass it, so `source_scan` also finds the files that the code names.
"""

import ast
import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from foldwise.config.baselines import Baselines
from foldwise.config.source_scan import parse_module
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_AUDIT_EVENTS = frozenset({"open", "exec", "os.listdir", "os.scandir", "sqlite3.connect", "os.rename"})
_IGNORED_DIRECTORY_NAMES = {"site-packages", "dist-packages", "__pycache__"}
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
# The version of a file that the code itself writes, such as a log or a cache. Such a file is no input.
_OUTPUT_VERSION = "output"

# The trackers of the code in each Python file, by file name and then by baselines.
_trackers_by_file: dict[str, dict[Baselines, "FileTracker"]] = {}
_thread_state = threading.local()


class FileTracker:
    """The files that the code with the key `owner_key` reads, recorded in the workspace `root`."""

    def __init__(self, root: Path, owner_key: str) -> None:
        self._root, self._baselines = root, Baselines(root, owner_key)
        self._entries = self._baselines.read_entries()
        self._start_time = time.time()

    def list_files(self) -> list[Path]:
        """Return the recorded inputs, which may no longer exist."""
        return [self._locate_file(name) for name in self._entries if not self._is_output(name)]

    def has_files_of(self, other: "FileTracker") -> bool:
        """Return whether every file that `other` has recorded for the same code is still on record."""
        return self._baselines != other._baselines or other._entries.keys() <= self._entries.keys()

    def find_changes(self) -> dict[str, str]:
        """Return the version of each input that differs from its baseline, by its path relative to the workspace."""
        names = [name for name in self._entries if not self._is_output(name)]
        return self._baselines.find_changes({name: self._compute_version(self._locate_file(name)) for name in names})

    def add_input(self, path: Path) -> None:
        """Record the absolute `path` as an input, unless it is known already, or belongs to a library or the system."""
        if (name := self._get_name(path)) not in self._entries and self._is_trackable(path):
            self._add_entry(name, self._compute_version(path), path)

    def add_named_files(self, paths: list[Path], settings_key: str) -> dict[str, str]:
        """Record the `paths` that the code names under the settings `settings_key`, and return a change to their list.

        A file that appears later, as a new match of a glob does, has no earlier version to differ from.
        """
        for path in paths:
            self.add_input(path)
        # Which files outside the workspace are found depends on the working directory.
        names = [self._get_name(path) for path in paths if path.is_relative_to(self._root)]
        version = compute_key(sorted(name for name in names if not self._is_output(name)))
        return Baselines(self._root, compute_key(self._baselines.owner_key, settings_key)).find_changes({"*": version})

    def add_output(self, path: Path) -> None:
        """Record that the code writes the absolute `path`."""
        if not self._is_output(name := self._get_name(path)) and self._is_trackable(path):
            self._add_entry(name, _OUTPUT_VERSION, path)

    def watch_modules(self, file_names: Iterable[str]) -> None:
        """Record every file that the code in the Python files `file_names` uses from now on."""
        _install_audit_hook()
        for file_name in file_names:
            _trackers_by_file.setdefault(file_name, {})[self._baselines] = self

    def stop_watching(self) -> None:
        """Undo `watch_modules`."""
        for trackers in list(_trackers_by_file.values()):
            trackers.pop(self._baselines, None)

    def _add_entry(self, name: str, version: str, path: Path) -> None:
        self._entries.setdefault(name, []).append({"version": version, "path": str(path)})
        self._baselines.write_entry(name, version, path=str(path))

    def _is_output(self, name: str) -> bool:
        return any(entry["version"] == _OUTPUT_VERSION for entry in self._entries.get(name, []))

    def _get_name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root) if path.drive == self._root.drive else path).as_posix()

    def _locate_file(self, name: str) -> Path:
        """Return the path of the input `name`. A file outside a workspace that was moved keeps its absolute path."""
        path = Path(os.path.normpath(self._root / name))
        return Path(self._entries[name][0].get("path", path)) if name.startswith("..") and not path.exists() else path

    def _is_trackable(self, path: Path) -> bool:
        if _IGNORED_DIRECTORY_NAMES.intersection(path.parts) or str(path).startswith(_PACKAGE_PREFIX):
            return False
        if path.is_relative_to(self._root):
            return not path.is_relative_to(self._root / ".cache") and path != self._root
        if any(map(path.is_relative_to, (*_SYSTEM_DIRECTORIES, str(Path(os.__file__).resolve().parent)))):
            return False
        if path.is_relative_to(Path(tempfile.gettempdir()).resolve()):
            # A temporary file has a new name in every run.
            return path.is_file() and path.stat().st_mtime < self._start_time
        return True

    def _compute_version(self, path: Path) -> str:
        if path.is_dir():
            names = [file.name for file in path.iterdir() if not file.name.startswith((".", "__"))]
            return compute_key(sorted(name for name in names if not name.endswith((".py", ".toml"))))
        if not path.is_file():
            return "missing"
        if path.suffix == ".py":
            return compute_key(ast.unparse(parse_module(path)))
        return Store(self._root).compute_content_key(path)


def list_watched_modules() -> list[str]:
    """Return the file name of every module of the user's that has been watched in this process."""
    return list(_trackers_by_file)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _AUDIT_EVENTS or getattr(_thread_state, "is_recording", False):
        return
    _thread_state.is_recording = True
    try:
        # An exception here would be raised from the user's own call.
        with contextlib.suppress(Exception):
            _record_event(event, arguments, sys._getframe(1))
    finally:
        _thread_state.is_recording = False


def _record_event(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    target = arguments[1] if event == "os.rename" else arguments[0]
    target = target.co_filename if event == "exec" else target
    if not isinstance(target, str | bytes | os.PathLike) or not (trackers := _find_trackers(frame, event == "exec")):
        return
    path = Path(os.fsdecode(target)).resolve()
    if event in ("exec", "sqlite3.connect") and not path.is_file():
        return
    is_written = event == "os.rename" or (event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_CREAT)))
    for tracker in trackers:
        if is_written:
            tracker.add_output(path)
            continue
        tracker.add_input(path)
        if event == "exec" and path in tracker.list_files():
            tracker.watch_modules([os.fsdecode(target)])


def _find_trackers(frame: FrameType | None, is_execution: bool) -> list[FileTracker]:
    """Return the trackers of the user's code that caused an event in `frame`, directly or through a library."""
    while frame:
        file_name = frame.f_code.co_filename
        if file_name in _trackers_by_file:
            return list(_trackers_by_file[file_name].values())
        # foldwise's own files are keyed otherwise. An import searches many directories, and a library that is being
        # imported reads its own settings.
        is_own_code = file_name.startswith(_PACKAGE_PREFIX) and frame.f_code.co_name != "import_in_context"
        if is_own_code or (file_name.startswith("<frozen importlib") and not is_execution):
            break
        frame = frame.f_back
    return []
