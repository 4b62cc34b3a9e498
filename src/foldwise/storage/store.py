"""A workspace's results and cache: directories named by key, and the versioned JSON records in them."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.errors import FoldwiseError
from foldwise.storage.atomic import replace_durably, write_text
from foldwise.storage.keys import compute_content_key

FORMAT_VERSION = 1
# The folds of one recipe contend for a lock at every shared step, so a longer interval would add up.
_POLL_SECONDS = 0.004
# Changing this name invalidates every entry, including the step states that stored models were fitted with.
_SIGNATURES_FILE_NAME = "stamps-1.json"


@dataclass(frozen=True)
class Store:
    """The stored entries of the workspace `root`.

    An entry is a directory `kind/key`. It is written under a lock as `key.partial`, and then renamed.
    """

    root: Path

    def compute_content_key(self, path: Path) -> str:
        """Return the cached digest of the file `path`."""
        return compute_content_key(path, self.root / ".cache" / "hashes")

    def get_cache_directories(self) -> list[Path]:
        """Return the cache directories that use significant disk space."""
        return [self.root / ".cache" / kind for kind in ("tables", "steps")]

    def get_result_directory(self, kind: str, key: str) -> Path:
        """Return the path `runs/kind/key`, which need not exist."""
        return self.root / "runs" / kind / key

    def get_or_create_result(self, kind: str, key: str, write_entry: Callable[[Path], None]) -> Path:
        """Return `runs/kind/key`. If it is missing, call `write_entry` on a directory that keeps any partial output."""
        directory = self.get_result_directory(kind, key)
        if not directory.is_dir():
            with self.acquire_lock(key):
                if not directory.is_dir():
                    partial_directory = directory.with_suffix(".partial")
                    partial_directory.mkdir(parents=True, exist_ok=True)
                    write_entry(partial_directory)
                    replace_durably(partial_directory, directory)
        return directory

    def discard_partial(self, kind: str, key: str) -> None:
        """Delete the partial output of `runs/kind/key`, if any."""
        with self.acquire_lock(key):
            shutil.rmtree(self.get_result_directory(kind, key).with_suffix(".partial"), ignore_errors=True)

    def get_or_create_cache_entry(self, kind: str, key: str, write_entry: Callable[[Path], None]) -> Path:
        """Return `.cache/kind/key`. If it is missing or was modified, call `write_entry` on an empty directory."""
        directory = self.root / ".cache" / kind / key
        if not _is_cache_entry_valid(directory):
            with self.acquire_lock(key):
                if not _is_cache_entry_valid(directory):
                    _write_cache_entry(directory, write_entry)
        return directory

    @contextmanager
    def acquire_lock(self, key: str, busy_message: str = "") -> Iterator[None]:
        """Hold the inter-process lock `key`. If it is taken, raise `busy_message`, or wait if that is empty."""
        from filelock import FileLock, Timeout

        lock_directory = self.root / ".cache" / "locks"
        lock_directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_directory / key).acquire(blocking=not busy_message, poll_interval=_POLL_SECONDS)
        except Timeout:
            raise FoldwiseError(busy_message) from None
        with lock:
            yield


def _write_cache_entry(directory: Path, write_entry: Callable[[Path], None]) -> None:
    partial_directory = directory.with_suffix(".partial")
    shutil.rmtree(directory, ignore_errors=True)
    shutil.rmtree(partial_directory, ignore_errors=True)
    partial_directory.mkdir(parents=True)
    write_entry(partial_directory)
    (partial_directory / _SIGNATURES_FILE_NAME).write_text(json.dumps(_read_signatures(partial_directory)), "utf-8")
    partial_directory.rename(directory)


def _read_signatures(directory: Path) -> dict[str, list[int]]:
    """Return each file's size and modification time, which detect a change without reading the file."""
    with os.scandir(directory) as entries:
        stats = {entry.name: entry.stat() for entry in entries if entry.name != _SIGNATURES_FILE_NAME}
    return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}


def _is_cache_entry_valid(directory: Path) -> bool:
    try:
        return json.loads((directory / _SIGNATURES_FILE_NAME).read_bytes()) == _read_signatures(directory)
    except (OSError, ValueError):
        return False


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write `record` to `path` as JSON, with the current format version."""
    write_text(path, json.dumps({"format": FORMAT_VERSION, **record}, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    """Return the record that `write_record` wrote to `path`."""
    return parse_record(path.read_text("utf-8", "replace"), path)


def parse_record(text: str, source: Path) -> dict[str, Any]:
    """Parse the JSON record `text` from the file `source`, and check and remove its format version."""
    try:
        record = json.loads(text)
        check_format_version(record.pop("format"), source)
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise create_corruption_error(source, error) from None
    return record


def check_format_version(version: object, source: Path | str) -> None:
    """Raise if the format `version` of the file `source` is newer than `FORMAT_VERSION`."""
    if isinstance(version, int) and version > FORMAT_VERSION:
        remedy = f"This version reads up to format={FORMAT_VERSION}. Upgrade foldwise to open the file."
        raise FoldwiseError(f"{source} was written by a newer foldwise, in format {version}. {remedy}")


def create_corruption_error(file: Path, error: Exception, alternative_cause: str = "") -> FoldwiseError:
    """Return the error for a `file` whose loading raised `error`. `alternative_cause` follows "is damaged"."""
    can_rebuild = file.parent.name == "fits" or file.parents[1].name in ("results", "folds", "curves")
    remedy = "Delete its directory to have it rebuilt." if can_rebuild else "Repair the file, or move it elsewhere."
    return FoldwiseError(f"{file} is damaged{alternative_cause} ({error}). {remedy}")
