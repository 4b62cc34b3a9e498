"""Access to zip, tar and 7z archives and to compressed files. No member is written to a path."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from foldwise.errors import FoldwiseError
from foldwise.utils.limits import COMPRESSION_CHECK_THRESHOLD_BYTES, MAX_COMPRESSION_RATIO

_SKIP_BYTES = 1 << 20


def _open_zstandard(stream: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


class Archive:
    """A file that holds other files.

    Args:
        stream: The archive's bytes.
        path: The archive's path, for error messages.
        physical_size: The size of the file on disk that contains `stream`.
        stack: The context that closes what the archive opens.
    """

    def __init__(self, stream: IO[bytes], path: Path, physical_size: int, stack: ExitStack) -> None:
        self._stream, self._path, self._physical_size, self._stack = stream, path, physical_size, stack

    def list_members(self) -> list[str]:
        """Return the names of the files in the archive."""
        raise NotImplementedError

    def open_member(self, name: str) -> IO[bytes]:
        """Open the file `name`, which `list_members` returned."""
        raise NotImplementedError


class ZipArchive(Archive):
    def list_members(self) -> list[str]:
        self._archive = self._stack.enter_context(open_zip(self._stream, self._path))
        return self._archive.namelist()

    def open_member(self, name: str) -> IO[bytes]:
        validate_zip_member(self._archive.getinfo(name), self._path, self._physical_size)
        try:
            return self._stack.enter_context(self._archive.open(name))
        except NotImplementedError:
            problem = f"{self._path.name} uses an unsupported compression method."
            raise FoldwiseError(f"{problem} Extract it first.") from None


class TarArchive(Archive):
    def list_members(self) -> list[str]:
        import tarfile

        try:
            self._archive = self._stack.enter_context(tarfile.open(fileobj=self._stream, mode="r:"))  # noqa: SIM115
            self._members = {Path(member.name).as_posix(): member for member in self._archive if member.isfile()}
        except tarfile.TarError as error:
            raise FoldwiseError(f"{self._path.name} is not a complete tar archive: {error}.") from None
        validate_member_names(list(self._members), self._path)
        return list(self._members)

    def open_member(self, name: str) -> IO[bytes]:
        # A sparse member can be far larger than its archive.
        check_compression_ratio(self._members[name].size, self._physical_size, self._path)
        return self._archive.extractfile(self._members[name]) or io.BytesIO()


def open_zip(source: Path | IO[bytes], path: Path) -> zipfile.ZipFile:
    """Open `source` as a zip archive whose members all lie inside it. `path` names it in error messages."""
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile as error:
        raise FoldwiseError(f"{path.name} is not a complete zip archive: {error}.") from None
    validate_member_names(archive.namelist(), path)
    return archive


def validate_member_names(names: list[str], path: Path) -> None:
    """Raise if one of `names` points outside the archive `path`."""
    for name in names:
        # Windows paths treat both kinds of slash as separators.
        member_path = PureWindowsPath(name)
        if member_path.anchor or ".." in member_path.parts:
            raise FoldwiseError(f"{path.name} lists {name!r}, which points outside it. Extract it manually.")


def validate_zip_member(member: zipfile.ZipInfo, path: Path, archive_size: int) -> None:
    """Raise if `member` of the archive `path`, of `archive_size` bytes, is encrypted or expands too much."""
    # The declared size can be trusted, since `zipfile` reads no further.
    check_compression_ratio(member.file_size, min(member.compress_size, archive_size), path)
    if member.flag_bits & 1:
        raise FoldwiseError(f"{path.name} is protected by a password. Extract it first.")


class DecompressedStream(io.BufferedIOBase):
    """A compressed stream. It does not declare its size, so the compression ratio is checked on every read.

    Args:
        stream: The compressed bytes.
        physical_size: The size of the file on disk that contains `stream`.
        path: The path whose suffix selects the decompressor.
    """

    def __init__(self, stream: IO[bytes], physical_size: int, path: Path) -> None:
        self._compressed_stream, self._physical_size, self._path = stream, physical_size, path
        self._stream, self._position = DECOMPRESSORS[path.suffix.lower()](stream), 0
        # Arrow's decompressor closes its source when it is released.
        self._previous_streams: list[Any] = []

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(_SKIP_BYTES), b""))
        data = self._stream.read(size)
        self._position += len(data)
        check_compression_ratio(self._position, min(self._compressed_stream.tell(), self._physical_size), self._path)
        return data

    def read1(self, size: int = -1) -> bytes:
        return self.read(size if size > 0 else io.DEFAULT_BUFFER_SIZE)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            raise io.UnsupportedOperation("a compressed archive must be decompressed first.")
        if offset < self._position:
            self._previous_streams.append(self._stream)
            self._compressed_stream.seek(0)
            self._stream, self._position = DECOMPRESSORS[self._path.suffix.lower()](self._compressed_stream), 0
        while self._position < offset and self.read(min(offset - self._position, _SKIP_BYTES)):
            pass
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def check_compression_ratio(uncompressed_size: int, compressed_size: int, path: Path) -> None:
    """Raise if the archive `path` expands from `compressed_size` to `uncompressed_size` bytes, and that is too much."""
    if uncompressed_size > max(COMPRESSION_CHECK_THRESHOLD_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        problem = f"{path.name} unpacks to over {MAX_COMPRESSION_RATIO} times its size, which is the limit."
        raise FoldwiseError(f"{problem} If you trust it, extract it manually.")
