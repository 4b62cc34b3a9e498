"""Reading a data file of any format as a stream of Arrow batches."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import polars as pl
import pyarrow as pa

from foldwise.errors import FoldwiseError, format_names, suggest_name
from foldwise.readers import columnar
from foldwise.readers.arff import ArffReader, is_arff
from foldwise.readers.decoding import ENCODING_HINT, HEAD_BYTES, open_utf8_stream
from foldwise.readers.delimited import DelimitedReader
from foldwise.readers.files import get_table_stem, open_binary_stream
from foldwise.readers.json_records import select_json_reader
from foldwise.readers.reader import Reader
from foldwise.readers.schema import ColumnType
from foldwise.readers.shared_readers import get_shared_value, is_sharing_readers
from foldwise.readers.spec import ColumnRole, ReadSpec
from foldwise.readers.svmlight import SvmlightReader, is_svmlight
from foldwise.readers.typed_cells import format_cells
from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.utils.limits import MAX_COLUMNS, MAX_ROW_BYTES

SAMPLE_ROWS = 25_000
# With this many columns, a file that fits in its sample is parsed only once.
_MIN_WIDE_COLUMN_COUNT = 200
_COLUMNAR_READERS = {
    columnar.PARQUET_MAGIC: columnar.ParquetReader,
    columnar.ARROW_FILE_MAGIC: columnar.ArrowFileReader,
    columnar.ARROW_STREAM_MAGIC: columnar.ArrowStreamReader,
}
_READ_ERRORS = (UnicodeError, csv.Error, pa.ArrowInvalid, OSError)

Batch = dict[str, pa.Array]


@dataclass(frozen=True)
class FileHead:
    """The first rows of a file.

    Attributes:
        batch: At most SAMPLE_ROWS rows of every column.
        is_complete: Whether the file has no other rows.
        differs_from_release: The reader's attribute of that name, once it had read them.
        plain_types: A cache of the types of the plainly numeric columns, by decimal separator and missing tokens.
    """

    batch: Batch
    is_complete: bool
    differs_from_release: bool
    plain_types: dict[tuple[str, ...], dict[str, ColumnType]] = field(default_factory=dict)


class TableFile:
    """A data file. A text file's cells are strings without surrounding whitespace. Binary files keep their types.

    Args:
        path: The file, which may be a member of an archive or a sheet of a workbook.
        spec: The read settings. By default, all are detected.
        optional_columns: The entries of `spec.names` that the file may lack.

    Attributes:
        keeps_blank_rows: Whether a row of empty cells within a text table is data. Set it before reading, for a file
            whose rows are identified by position.
    """

    is_on_disk = True
    keeps_blank_rows = False
    _reader = Reader()
    _spec = ReadSpec.model_validate({})
    _key: tuple = ()

    def __init__(self, path: Path, spec: ReadSpec | None = None, optional_columns: list[str] | None = None) -> None:
        self.path = path
        self._spec = spec or ReadSpec.model_validate({})
        optional_columns = optional_columns if optional_columns and self._spec.names else []
        self._key = path, type(self._spec), self._spec.model_dump_json(), *optional_columns
        create_reader = partial(_create_reader, path, self._spec, optional_columns)
        with self._translate_errors():
            self._reader = copy(get_shared_value(self._key, create_reader, _is_wide))
        self.column_names = list(self._reader.column_names)
        if not self.column_names:
            raise FoldwiseError(f"{path.name} is empty.")
        if (column_count := len(self.column_names)) > MAX_COLUMNS:
            raise FoldwiseError(f"{path.name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
        if self._spec.file_column:
            self.column_names.append(self._spec.file_column)
        if duplicates := [name for name, count in Counter(self.column_names).items() if count > 1]:
            problem = f"{path.name} has more than one column named {format_names(duplicates)}."
            raise FoldwiseError(f"{problem} Rename one, or list all columns under read.names.")

    @property
    def separator(self) -> str | None:
        """The delimiter, or None for a format whose numbers always have decimal points."""
        return self._reader.separator

    @property
    def decimal_separator(self) -> str:
        return self._reader.decimal_separator or self._spec.decimal or "."

    @property
    def has_header(self) -> bool:
        return self._reader.has_header

    @property
    def declared_roles(self) -> dict[str, ColumnRole]:
        """The roles of the columns whose type the file states: nominal attributes, and lists that are token sets."""
        return self._reader.declared_roles | dict.fromkeys(self._spec.token_sets, "text")

    @property
    def list_columns(self) -> list[str]:
        """The columns whose cells are lists of tokens."""
        return self._reader.list_columns

    @property
    def target_column(self) -> str | None:
        """The column that the file's format reserves for the target, if any."""
        return self._reader.target_column

    @property
    def query_column(self) -> str | None:
        """The column that the file's format reserves for the query, if any."""
        return self._reader.query_column

    @property
    def differs_from_release(self) -> bool:
        """Whether the rows read so far include a row, key or period that release 0.1.0 lost."""
        return self._reader.differs_from_release

    @cached_property
    def sample_batch(self) -> Batch:
        """The first SAMPLE_ROWS rows of every column."""
        if head := self.wide_head or self._read_head(self.iter_batches):
            return head.batch
        raise FoldwiseError(f"{self.path.name} has no rows.")

    @cached_property
    def wide_head(self) -> FileHead | None:
        """The first rows, if this is a wide file that has any, and not a view or a frame."""
        if not self._key or not _is_wide(self._reader):
            return None
        key = self._key, self.keeps_blank_rows, tuple(self.column_names)
        return get_shared_value(key, partial(self._read_head, self._stream_batches))

    def find_column(self, name: str) -> str | None:
        """Return the column called `name`, or the only one that differs in case, padding or Unicode normalization."""
        if name in self._name_set or self._reader.has_implicit_column(name):
            return name
        matches = self._names_by_normalized_name.get(_normalize_column_name(name), [])
        return matches[0] if len(matches) == 1 else None

    def add_implicit_columns(self, names: list[str]) -> None:
        """List those of `names` that the file's format lets it omit, as SVMlight does a feature that is always 0."""
        known_names = set(self.column_names)
        self.column_names += [
            name for name in names if name not in known_names and self._reader.has_implicit_column(name)
        ]

    def describe_missing_column(self, name: str) -> str:
        """Return the error message for a column `name` that this file lacks."""
        return f"{self.path.name} has no column {name!r}. {suggest_name(name, self.column_names)}"

    def iter_batches(self, column_names: list[str]) -> Generator[Batch]:
        """Yield the columns `column_names` in non-empty batches."""
        head = self.wide_head if is_sharing_readers() or 2 * len(column_names) > len(self.column_names) else None
        if head and head.is_complete and head.batch.keys() >= set(column_names):
            self._reader.differs_from_release |= head.differs_from_release
            yield {name: head.batch[name] for name in column_names}
        else:
            yield from self._stream_batches(column_names)

    def count_rows(self) -> int:
        """Return the number of rows, by reading the file."""
        name = self.column_names[0]
        return sum(len(batch[name]) for batch in self.iter_batches([name]))

    def read_string_columns(self, column_names: list[str]) -> pl.DataFrame:
        """Return all rows of the columns `column_names` as strings."""
        batches = self.iter_batches(column_names)
        parts = [pl.DataFrame({name: cast_to_strings(cells) for name, cells in batch.items()}) for batch in batches]
        return pl.concat(parts, rechunk=True) if parts else pl.DataFrame(schema=dict.fromkeys(column_names, pl.String))

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.column_names)

    @cached_property
    def _names_by_normalized_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.column_names:
            names.setdefault(_normalize_column_name(name), []).append(name)
        return names

    def _read_head(self, iter_batches: Callable[[list[str]], Generator[Batch]]) -> FileHead | None:
        batches, row_count = [], 0
        with closing(iter_batches(self.column_names)) as batch_iterator:
            while row_count < SAMPLE_ROWS and (batch := next(batch_iterator, None)):
                batches.append(batch)
                row_count += len(batch[self.column_names[0]])
        if not batches:
            return None
        head = batches[0]
        if len(batches) > 1:
            head = {name: pa.concat_arrays([batch.pop(name) for batch in batches]) for name in self.column_names}
        if row_count > SAMPLE_ROWS:
            head = {name: cells[:SAMPLE_ROWS] for name, cells in head.items()}
        return FileHead(head, row_count < SAMPLE_ROWS, self.differs_from_release)

    def _stream_batches(self, column_names: list[str]) -> Generator[Batch]:
        file_column = self._spec.file_column
        stored_names = [name for name in column_names if name != file_column] or self.column_names[:1]
        with self._translate_errors():
            for record_batch in self._reader.read_record_batches(stored_names, self.keeps_blank_rows):
                if row_count := record_batch.num_rows:
                    batch = dict(zip(record_batch.schema.names, record_batch.columns, strict=True))
                    if file_column:
                        stems = pl.repeat(get_table_stem(self.path), row_count, eager=True)
                        batch[file_column] = to_arrow_strings(stems)
                    yield {name: batch[name] for name in column_names}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            raise FoldwiseError(f"{self.path.name} cannot be read: {_format_read_error(error)}") from None


class TableFileView(TableFile):
    """The rows of `file`, with the columns `column_names`, which a subclass's `iter_batches` provides."""

    def __init__(self, file: TableFile, column_names: list[str]) -> None:
        self.path, self.column_names = file.path, column_names
        self._file, self._reader, self._spec = file, file._reader, file._spec


def cast_to_strings(cells: pa.Array) -> pl.Series:
    """Return `cells` as strings, with "" for missing values. Integer-valued floats lose their ".0"."""
    return format_cells(cells)


def _create_reader(path: Path, spec: ReadSpec, optional_columns: list[str]) -> Reader:
    with open_binary_stream(path) as stream:
        magic = stream.read(max(map(len, _COLUMNAR_READERS)))
    for expected_magic, reader_class in _COLUMNAR_READERS.items():
        if magic.startswith(expected_magic):
            return reader_class(path, spec)
    with open_utf8_stream(path, spec) as utf8_stream:
        text = utf8_stream.read(HEAD_BYTES).decode(errors="ignore")
    if json_reader_class := select_json_reader(text, path.name):
        return json_reader_class(path, spec)
    if not (spec.separator or spec.names):
        if is_arff(text):
            return ArffReader(path, spec)
        if is_svmlight(text):
            return SvmlightReader(path, spec)
    return DelimitedReader(path, spec, optional_columns)


def _is_wide(reader: Reader) -> bool:
    return len(reader.column_names) >= _MIN_WIDE_COLUMN_COUNT


def _normalize_column_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _format_read_error(error: Exception) -> str:
    message = str(error).removeprefix("CSV parse error: ")[:300]
    if isinstance(error, UnicodeError) or "invalid UTF8" in message:
        return f"its text is not all in one encoding, or not in a detected one. {ENCODING_HINT}"
    if "field limit" in message:
        return f"a row is over {MAX_ROW_BYTES >> 20} MB long. Is a closing quote missing?"
    return message
