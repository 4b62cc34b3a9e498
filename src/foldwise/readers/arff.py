"""Reading Weka's ARFF format, dense or sparse. scipy's reader has neither string attributes nor sparse rows."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.readers.decoding import iter_lines
from foldwise.readers.reader import BATCH_ROWS, Reader, create_string_batch
from foldwise.readers.spec import ReadSpec

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_START_PATTERN = re.compile(r"(?>(?:\s*+%.*)*)\s*@relation\s", re.IGNORECASE)
_ATTRIBUTE_PATTERN = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_VALUE_PATTERN = re.compile(rf",\s*({_QUOTED}|[^,]*)\s*(?=,|$)")
_SPARSE_VALUE_PATTERN = re.compile(rf"\s*(\d+)\s+({_QUOTED}|[^,]*)\s*(?:,|$)")
_ESCAPE_PATTERN = re.compile(r"\\(.)")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC_TYPES = ("numeric", "real", "integer")


def is_arff(text: str) -> bool:
    """Return whether a file that starts with `text` is in the ARFF format."""
    return bool(_START_PATTERN.match(text))


class ArffReader(Reader):
    """A reader that returns every cell as a string. Nominal attributes are categories, even if they are numerals.

    Args:
        path: The file.
        spec: The read settings, for the encoding.
    """

    decimal_separator = "."

    def __init__(self, path: Path, spec: ReadSpec) -> None:
        self._path, self._spec = path, spec
        self.column_names, self.declared_roles = [], {}
        # The value of each attribute in a sparse row that omits it.
        self._defaults: list[str] = []
        for line_number, line in self._iter_content_lines():
            if line.lower().startswith("@data"):
                self._data_line = line_number
                return
            if not line.lower().startswith("@relation"):
                self._add_attribute(line, line_number)
        raise FoldwiseError(f"{path.name} has no @data line.")

    def read_record_batches(self, column_names: list[str], keeps_blank_rows: bool) -> Iterator[pa.RecordBatch]:
        lines = self._iter_content_lines()
        row_iterator = (self._parse_row(line, number) for number, line in lines if number > self._data_line)
        while rows := list(itertools.islice(row_iterator, BATCH_ROWS)):
            columns = dict(zip(self.column_names, zip(*rows, strict=True), strict=True))
            yield create_string_batch([columns[name] for name in column_names], column_names)

    def _iter_content_lines(self) -> Iterator[tuple[int, str]]:
        lines = enumerate(map(str.strip, iter_lines(self._path, self._spec)), 1)
        return ((number, line) for number, line in lines if line and not line.startswith("%"))

    def _add_attribute(self, line: str, line_number: int) -> None:
        match = _ATTRIBUTE_PATTERN.fullmatch(line)
        if not match or match[2].lower().startswith("relational"):
            raise FoldwiseError(f"{self._path.name}, line {line_number:,} is not a supported attribute: {line[:100]}")
        name, attribute_type = _parse_value(match[1]), match[2]
        self.column_names.append(name)
        if attribute_type.startswith("{"):
            self.declared_roles[name] = "category"
            self._defaults.append(_split_values(attribute_type[1:].rpartition("}")[0])[0])
        else:
            self._defaults.append("0" if attribute_type.lower().startswith(_NUMERIC_TYPES) else "")

    def _parse_row(self, line: str, line_number: int) -> list[str]:
        location = f"{self._path.name}, line {line_number:,}"
        if not line.startswith("{"):
            row = _split_values(line)
            if len(row) != len(self._defaults):
                raise FoldwiseError(f"{location} has {len(row)} values for {len(self._defaults)} attributes.")
            return row
        row, entries = list(self._defaults), line[1:-1].strip()
        if not line.endswith("}") or _SPARSE_VALUE_PATTERN.sub("", entries):
            raise FoldwiseError(f"{location} is not a sparse row such as {{0 1.5, 3 yes}}.")
        for index, value in _SPARSE_VALUE_PATTERN.findall(entries):
            if int(index) >= len(row):
                raise FoldwiseError(f"{location} has the index {index}, but there are {len(row)} attributes.")
            row[int(index)] = _parse_value(value)
        return row


def _split_values(text: str) -> list[str]:
    return list(map(_parse_value, _VALUE_PATTERN.findall(f",{text}")))


def _parse_value(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return _ESCAPE_PATTERN.sub(lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), text[1:-1]).strip()
    return "" if text == "?" else text
