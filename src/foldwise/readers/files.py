"""Finding and opening data files, which may be compressed, inside archives, or sheets of a workbook."""

import glob
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.archives import DECOMPRESSORS, Archive, DecompressedStream, TarArchive, ZipArchive
from foldwise.readers.seven_zip import SevenZipArchive
from foldwise.readers.workbooks import WORKBOOK_SUFFIXES, SheetCsvStream, convert_sheet_to_csv

_ARCHIVE_CLASSES: dict[str, type[Archive]] = {
    ".zip": ZipArchive,
    ".7z": SevenZipArchive,
    ".tar": TarArchive,
    ".tgz": TarArchive,
}
_PACKED_SUFFIXES = {*_ARCHIVE_CLASSES, *DECOMPRESSORS, *WORKBOOK_SUFFIXES}
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".arff", ".svm", ".svmlight", ".libsvm"}
_FORMAT_SUFFIXES = {*_TEXT_SUFFIXES, ".parquet", ".pq", ".feather", ".ftr", ".arrow", ".ipc"}
_TABLE_SUFFIXES = _FORMAT_SUFFIXES | _PACKED_SUFFIXES
_MAX_ARCHIVE_DEPTH = 3
_UNPACKING_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def get_table_stem(path: Path) -> str:
    """Return the name of `path` without its format and compression suffixes: `train` for `train.csv.zip`."""
    while path.suffix.lower() in _TABLE_SUFFIXES:
        path = path.with_suffix("")
    return path.name


def is_workbook(path: Path) -> bool:
    """Return whether `path` has the suffix of a spreadsheet format."""
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def is_archive(path: Path) -> bool:
    """Return whether `path` has the suffix of a format that holds several files."""
    return _get_archive_class(path) is not None


def is_plain_file(path: Path) -> bool:
    """Return whether the bytes of the file `path` on disk are the table's own."""
    return path.suffix.lower() not in _PACKED_SUFFIXES and path.is_file()


def find_physical_file(path: Path) -> Path | None:
    """Return `path` if it is a file, or its container for a path such as `data.zip/train.csv` or `data.xlsx/Sheet1`."""
    containers = [parent for parent in path.parents if is_archive(parent) or is_workbook(parent)]
    return next(filter(Path.is_file, (path, *containers)), None)


def get_file_version(path: Path) -> object:
    """Return a value that changes when the data file `path` is rewritten, as a key for caches in memory."""
    status = (find_physical_file(path) or path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def list_table_files(location: Path) -> list[Path]:
    """Return the data files in `location`: a directory, an archive or a single file.

    An archive of several tables is replaced by its members. A subdirectory `train` contributes `train/train.csv`.
    """
    if location.is_file():
        return _list_archive_tables(location, 1) if is_archive(location) else [location]
    if not location.is_dir():
        raise FoldwiseError(f"There is no directory {location}.")
    entries = sorted(location.iterdir())
    tables = [
        table for path in entries if path.is_file() and _is_table_file(path) for table in _expand_archive(path, 1)
    ]
    # Of several copies of a table, an extracted one is the fastest to read.
    tables.sort(key=lambda path: (not path.is_file(), path.suffix.lower() in _PACKED_SUFFIXES))
    for directory in filter(Path.is_dir, entries):
        names = [directory.name, *(get_table_stem(directory) + suffix for suffix in sorted(_FORMAT_SUFFIXES))]
        tables += [directory / name for name in names if _is_table_file(Path(name)) and (directory / name).is_file()]
    return sorted({get_table_stem(path): path for path in reversed(tables)}.values())


def find_data_files(pattern: str, base_directory: Path, data_directory: Path | None = None) -> list[Path]:
    """Return the files that a setting names.

    Args:
        pattern: A path or a glob. The name of an existing file or directory is never read as a glob.
        base_directory: The directory to which `pattern` is relative.
        data_directory: A directory to search instead, for tables with a matching stem in any format.
    """
    if data_directory is not None and not pattern.endswith(".safetensors"):
        stems = {path: _normalize_stem(path) for path in list_table_files(data_directory)}
        stem_pattern = _normalize_stem(Path(pattern))
        exact_matches = [path for path, stem in stems.items() if stem == stem_pattern]
        return exact_matches or [path for path, stem in stems.items() if Path(stem).match(stem_pattern)]
    # Unlike `Path.expanduser`, this leaves a name such as `~old.csv` alone.
    path = base_directory / os.path.expanduser(pattern)  # noqa: PTH111
    if find_physical_file(path):
        return [path]
    directory = next(filter(Path.is_dir, path.parents), None)
    if directory is None:
        return []
    matches = glob.glob(str(path.relative_to(directory)), root_dir=directory)  # noqa: PTH207 (it skips hidden files)
    return [directory / match for match in sorted(matches) if (directory / match).is_file()]


@contextmanager
def open_binary_stream(path: Path) -> Iterator[IO[bytes]]:
    """Open the decompressed bytes of the data file `path`. A sheet is converted to CSV."""
    with _Unpacker(path) as unpacker:
        while is_archive(unpacker.path):
            unpacker.enter_archive()
        yield unpacker.open_table()


class _Unpacker(ExitStack):
    """Opens `target_path` one archive at a time. `path` is the innermost file opened so far."""

    def __init__(self, target_path: Path) -> None:
        super().__init__()
        physical_path = find_physical_file(target_path)
        if physical_path is None:
            raise FoldwiseError(f"There is no file {target_path}.")
        self.path, self._target_path, self._depth = physical_path, target_path, 0
        self._physical_size = physical_path.stat().st_size
        self._stream: IO[bytes] = self.enter_context(physical_path.open("rb"))
        self.enter_context(self._translate_errors())

    def list_tables(self) -> list[str]:
        """Open the archive at `path`, and return the names of its data files."""
        self._depth += 1
        archive_class = _get_archive_class(self.path)
        if archive_class is None or self._depth > _MAX_ARCHIVE_DEPTH:
            raise FoldwiseError(f"{self.path.name} lies within {_MAX_ARCHIVE_DEPTH} archives. Extract it first.")
        self._archive = archive_class(self._decompress_stream(), self.path, self._physical_size, self)
        return [name for name in self._archive.list_members() if _is_table_file(Path(name))]

    def enter_archive(self) -> None:
        """Open the member of the archive at `path` that leads to the target, or else its only table."""
        names = self.list_tables()
        matches = [name for name in names if self._target_path.is_relative_to(self.path / name)]
        if not matches and len(names) == 1 and self.path.is_relative_to(self._target_path):
            matches = names
        if not matches:
            contents = format_names(names) or "no table"
            raise FoldwiseError(f"{self.path.name} contains {contents}. Name one as {self.path.name}/FILE.")
        self._stream, self.path = self._archive.open_member(matches[0]), self.path / matches[0]

    def open_table(self) -> IO[bytes]:
        """Return the bytes of the table at `path`."""
        sheet_name = None if self.path.is_relative_to(self._target_path) else self._target_path.name
        if is_workbook(self.path):
            return SheetCsvStream(convert_sheet_to_csv(self._stream.read(), self.path, sheet_name))
        if sheet_name:
            raise FoldwiseError(f"There is no file {self._target_path}.")
        return self._decompress_stream()

    def _decompress_stream(self) -> IO[bytes]:
        if self.path.suffix.lower() not in DECOMPRESSORS:
            return self._stream
        return cast(IO[bytes], DecompressedStream(self._stream, self._physical_size, self.path))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except _UNPACKING_ERRORS as error:
            raise FoldwiseError(f"{self._target_path.name} cannot be read: {error}") from None


def _expand_archive(path: Path, depth: int) -> list[Path]:
    """Return the tables in `path` if it is an archive of several or of none, and otherwise `path` itself."""
    names_its_table = any(suffix.lower() in _FORMAT_SUFFIXES for suffix in path.suffixes)
    if not is_archive(path) or depth > _MAX_ARCHIVE_DEPTH or (depth > 1 and names_its_table):
        return [path]
    tables = _list_archive_tables(path, depth)
    return [path] if len(tables) == 1 else tables


def _list_archive_tables(path: Path, depth: int) -> list[Path]:
    with _Unpacker(path) as unpacker:
        while unpacker.path != path:
            unpacker.enter_archive()
        names = unpacker.list_tables()
    return [table for name in names for table in _expand_archive(path / name, depth + 1)]


def _get_archive_class(path: Path) -> type[Archive] | None:
    if path.suffix.lower() in DECOMPRESSORS and path.stem.lower().endswith(".tar"):
        return TarArchive
    return _ARCHIVE_CLASSES.get(path.suffix.lower())


def _is_table_file(path: Path) -> bool:
    # Excel's lock files start with `~$`.
    return path.suffix.lower() in _TABLE_SUFFIXES and not path.name.startswith((".", "~$"))


def _normalize_stem(path: Path) -> str:
    return get_table_stem(path).casefold().replace("_", "").replace("-", "")
