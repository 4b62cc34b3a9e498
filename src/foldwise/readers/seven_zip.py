"""Access to 7z archives. py7zr cannot stream a member, so it is unpacked once into a temporary file with no name."""

import io
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from foldwise.errors import FoldwiseError
from foldwise.readers.archives import Archive, check_compression_ratio, validate_member_names

_MAX_CACHED_MEMBER_COUNT = 4
# A command opens a file several times. The keys are the members' paths, sizes and checksums.
_unpacked_members: dict[tuple[Path, int, int | None], IO[bytes]] = {}


class SevenZipArchive(Archive):
    def list_members(self) -> list[str]:
        import py7zr

        with self._translate_errors():
            self._archive = self._stack.enter_context(py7zr.SevenZipFile(self._stream))
        self._members = {member.filename: member for member in self._archive.list() if not member.is_directory}
        validate_member_names(list(self._members), self._path)
        return list(self._members)

    def open_member(self, name: str) -> IO[bytes]:
        import pyarrow as pa

        member = self._members[name]
        if not member.uncompressed:
            return io.BytesIO()
        # Reaching a member of a solid archive unpacks those before it.
        total_size = sum(other.uncompressed for other in self._members.values())
        check_compression_ratio(total_size, self._physical_size, self._path)
        key = (self._path / name, member.uncompressed, member.crc32)
        if key not in _unpacked_members:
            if len(_unpacked_members) >= _MAX_CACHED_MEMBER_COUNT:
                _unpacked_members.pop(next(iter(_unpacked_members))).close()
            _unpacked_members[key] = self._unpack_member(name)
        # Each mapping has its own position, so that several readers can share the file.
        content = mmap.mmap(_unpacked_members[key].fileno(), 0, access=mmap.ACCESS_READ)
        return io.BufferedReader(pa.BufferReader(content))

    def _unpack_member(self, name: str) -> IO[bytes]:
        from py7zr.io import NullIO, WriterFactory

        file = tempfile.TemporaryFile()  # noqa: SIM115 (it stays open in the cache)

        class Writer(NullIO):
            def write(self, data: Any) -> int:
                return file.write(data)

        class Factory(WriterFactory):
            def create(self, filename: str) -> Writer:
                return Writer()

        with self._translate_errors():
            self._archive.extract(targets=[name], factory=Factory())
        file.flush()
        return file

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from py7zr.exceptions import ArchiveError, PasswordRequired

        try:
            yield
        except PasswordRequired:
            raise FoldwiseError(f"{self._path.name} is protected by a password. Extract it first.") from None
        except ArchiveError as error:
            raise FoldwiseError(f"{self._path.name} cannot be read as a 7z archive: {error}") from None
