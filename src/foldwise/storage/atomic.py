"""Atomic file writes: content is written to a temporary file and then renamed, so no reader sees a partial file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foldwise.storage.temporary_files import generate_temporary_name, is_temporary


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. Missing parent directories are created."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name[:100]}.{generate_temporary_name()}")
    try:
        yield temporary_path
        if any(map(is_temporary, path.parents)):
            temporary_path.replace(path)
        else:
            replace_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def replace_durably(source: Path, destination: Path) -> None:
    """Flush the file or directory `source` to disk and then rename it, so that no power failure leaves it partial."""
    for path in [*source.rglob("*"), source]:
        _flush_to_disk(path)
    source.replace(destination)
    _flush_to_disk(destination.parent)


def _flush_to_disk(path: Path) -> None:
    if path.is_dir():
        # Windows and some network file systems cannot flush a directory.
        with suppress(OSError):
            _sync_descriptor(os.open(path, os.O_RDONLY))
    else:
        _sync_descriptor(os.open(path, os.O_RDWR))


def _sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8 and without newline translation."""
    write_bytes(path, text.encode())
