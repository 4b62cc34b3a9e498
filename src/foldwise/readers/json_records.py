"""Reading JSON: an object on each line, an array of objects, or one object that holds a table."""

import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.readers.decoding import iter_lines, open_utf8_stream
from foldwise.readers.files import get_file_version
from foldwise.readers.reader import BATCH_ROWS, Reader, create_string_batch
from foldwise.readers.spec import ReadSpec
from foldwise.readers.token_sets import format_token_set
from foldwise.utils.limits import MAX_COLUMNS, MAX_ROW_BYTES

Record = dict[str, Any]

_LINES_PATTERN = re.compile(r"\s*(\d+\s*\n\s*)?\{\s*[\"}]")
_ARRAY_PATTERN = re.compile(r"\s*\[\s*(\{|\]\s*$)")
_SECOND_OBJECT_PATTERN = re.compile(r"\}[ \t]*[\r\n]\s*\{")
_SUFFIX_PATTERN = re.compile(r"\.(jsonl?|ndjson)(\.|$)", re.IGNORECASE)
_ARRAY_PUNCTUATION_PATTERN = re.compile(r"\s*([\[,\]]?)\s*")
_FRACTION_PATTERN = re.compile(r"-?\d+\.\d+([eE][-+]?\d+)?")
# Numbers stay strings, since an id may be too long for any numeric type.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


@dataclass(frozen=True)
class _Keys:
    """The keys of all records, those among them that hold lists of tokens, and whether one is new after BATCH_ROWS."""

    names: list[str]
    list_names: list[str]
    has_late_key: bool


class _JsonReader(Reader):
    """A reader whose columns are the union of the keys of all records. Cells are strings, since types may vary."""

    def __init__(self, path: Path, spec: ReadSpec) -> None:
        self._path, self._spec = path, spec
        keys = _scan_keys(self.iter_records, path, get_file_version(path), spec.encoding, spec.detects_unicode)
        self.column_names, self.list_columns, self.differs_from_release = keys.names, keys.list_names, keys.has_late_key

    @classmethod
    def iter_records(cls, path: Path, spec: ReadSpec) -> Iterator[Record]:
        """Yield the records of `path`, decoded according to `spec`."""
        raise NotImplementedError

    def read_record_batches(self, column_names: list[str], keeps_blank_rows: bool) -> Iterator[pa.RecordBatch]:
        record_iterator = self.iter_records(self._path, self._spec)
        while records := list(itertools.islice(record_iterator, BATCH_ROWS)):
            columns = []
            for name in column_names:
                format_value = _format_list_cell if name in self._spec.token_sets else _format_cell
                columns.append([format_value(record.get(name)) for record in records])
            yield create_string_batch(columns, column_names)


class JsonLinesReader(_JsonReader):
    """A reader of one object per line, optionally after a first line that gives the row count."""

    @classmethod
    def iter_records(cls, path: Path, spec: ReadSpec) -> Iterator[Record]:
        declared_count, row_count = None, 0
        for line_number, line in enumerate(iter_lines(path, spec), 1):
            if not row_count and line.strip().isdigit():
                declared_count = int(line)
            elif line.strip():
                row_count += 1
                try:
                    record = _DECODER.decode(line)
                except (ValueError, RecursionError) as error:
                    raise _create_syntax_error(path, line_number, error) from None
                if not isinstance(record, dict):
                    raise FoldwiseError(f"{path.name}, line {line_number:,} is not a JSON object.")
                yield record
        if declared_count not in (None, row_count):
            subject = f"The first line of {path.name}"
            raise FoldwiseError(f"{subject} counts {declared_count:,} rows, but {row_count:,} follow. Is it truncated?")


class JsonArrayReader(_JsonReader):
    """A reader of one array of objects, which is parsed incrementally."""

    @classmethod
    def iter_records(cls, path: Path, spec: ReadSpec) -> Iterator[Record]:
        with open_utf8_stream(path, spec) as stream:
            source = io.TextIOWrapper(cast(IO[bytes], stream), "utf-8")
            text, position, first_line, expected_marks = "", 0, 1, ["["]
            while True:
                if len(text) - position < MAX_ROW_BYTES and (addition := source.read(2 * MAX_ROW_BYTES)):
                    first_line += text.count("\n", 0, position)
                    text, position = text[position:] + addition, 0
                punctuation = cast(re.Match[str], _ARRAY_PUNCTUATION_PATTERN.match(text, position))
                position = punctuation.end()
                try:
                    if punctuation[1] not in expected_marks:
                        raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
                    if punctuation[1] == "]" or text.startswith("]", position):
                        if text[position + (punctuation[1] != "]") :].strip():
                            raise json.JSONDecodeError("Extra data", text, position)
                        return
                    record, position = _DECODER.raw_decode(text, position)
                    if not isinstance(record, dict):
                        raise json.JSONDecodeError("Expecting an object", text, position)
                except (ValueError, RecursionError) as error:
                    raise _create_syntax_error(path, first_line + getattr(error, "lineno", 1) - 1, error) from None
                expected_marks = [",", "]"]
                yield record


class JsonObjectReader(_JsonReader):
    """A reader of one object, which is held in memory: a table as pandas writes it, or else a single record."""

    @classmethod
    def iter_records(cls, path: Path, spec: ReadSpec) -> Iterator[Record]:
        with open_utf8_stream(path, spec) as stream:
            text = stream.read().decode()
        try:
            document = _DECODER.decode(text)
        except (ValueError, RecursionError) as error:
            raise _create_syntax_error(path, getattr(error, "lineno", 1), error) from None
        return _iter_table_records(document)


def select_json_reader(text: str, file_name: str) -> type[_JsonReader] | None:
    """Return the reader for a file that is called `file_name` and starts with `text`, or None if it is not JSON."""
    if _ARRAY_PATTERN.match(text):
        return JsonArrayReader
    suffix = _SUFFIX_PATTERN.search(file_name)
    if suffix and suffix[1].lower() == "json" and text.lstrip().startswith("{"):
        return JsonLinesReader if _SECOND_OBJECT_PATTERN.search(text) else JsonObjectReader
    return JsonLinesReader if suffix or _LINES_PATTERN.match(text) else None


def _iter_table_records(document: Record) -> Iterator[Record]:
    values = list(document.values())
    names, rows = document.get("columns"), document.get("data")
    is_split = isinstance(names, list) and isinstance(rows, list)
    if is_split and all(isinstance(row, list) and len(row) == len(document["columns"]) for row in document["data"]):
        return (dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"])
    arrays = [value for value in values if isinstance(value, list)]
    if len(arrays) == 1 and arrays[0] and all(isinstance(item, dict) for item in arrays[0]):
        return iter(arrays[0])
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
    if values and all(isinstance(value, dict) for value in values):
        indices = dict.fromkeys(itertools.chain.from_iterable(values))
        if all(map(str.isdigit, indices)):
            return ({name: column.get(index) for name, column in document.items()} for index in indices)
        return ({"id": key} | record for key, record in document.items())
    return iter([document])


# A command opens a file several times, and only a full pass finds every key.
@functools.lru_cache(16)
def _scan_keys(
    iter_records: Callable[[Path, ReadSpec], Iterator[Record]],
    path: Path,
    version: object,
    encoding: str | None,
    is_auxiliary: bool,
) -> _Keys:
    spec = ReadSpec.model_validate({"encoding": encoding})
    first_values: Record = {}
    unset_names: set[str] = set()
    has_late_key = False
    for index, record in enumerate(iter_records(path, spec.auxiliary_file_spec if is_auxiliary else spec)):
        if not record.keys() <= first_values.keys():
            has_late_key |= index >= BATCH_ROWS
            unset_names |= record.keys() - first_values.keys()
            first_values = dict.fromkeys([*first_values, *record]) | first_values
            if len(first_values) > MAX_COLUMNS:
                break
        for name in [name for name in unset_names if record.get(name)]:
            first_values[name] = record[name]
            unset_names.remove(name)
    return _Keys(
        list(first_values), [name for name, value in first_values.items() if _is_token_list(value)], has_late_key
    )


def _is_token_list(value: object) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, str) and not _FRACTION_PATTERN.fullmatch(item) for item in value
    )


def _create_syntax_error(path: Path, line_number: int, error: Exception) -> FoldwiseError:
    return FoldwiseError(f"{path.name}, line {line_number:,} is not valid JSON: {getattr(error, 'msg', error)}.")


def _format_list_cell(value: object) -> str:
    return _format_cell(format_token_set(value))


def _format_cell(value: object) -> str:
    """Return `value` as a string. The items of a list are joined by spaces."""
    if isinstance(value, str):
        # Truncated text may end in a lone surrogate, which UTF-8 cannot encode.
        return (value if value.isascii() else value.encode(errors="replace").decode()).strip()
    if isinstance(value, list):
        return " ".join(map(_format_cell, value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)
