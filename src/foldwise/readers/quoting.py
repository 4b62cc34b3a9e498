"""Finding the stray quotes of a delimited text file, which a CSV parser would let swallow the following rows."""

import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.readers.dialect import Dialect
from foldwise.readers.reader import warn_once
from foldwise.readers.spec import SETTING_LOCATION_HINT

_QUOTED_PATTERN = re.compile(rb'"(?:[^"]++|"")*+"')
_LINE_PATTERN = re.compile(rb"[^\r\n]+")
_LINE_REST_PATTERN = re.compile(rb"[^\r\n]*")
_TOKEN_PATTERN = re.compile(rb"\S+")
_DIGIT_TOKEN_PATTERN = re.compile(rb"(?=\S*\d)\S+")
# The lines of a real cell match the table's width by chance, but not with this many separators.
_CONCLUSIVE_SEPARATOR_COUNT = 4


@dataclass(frozen=True)
class RowBlock:
    """Whole rows of a file.

    Attributes:
        data: The rows in UTF-8, ending in a line break.
        first_line: The number of the first line in the file.
        source_length: The length of the rows before stray quotes were escaped.
        has_quotes: Whether a cell may be quoted.
        has_padding: Whether a cell may contain a space or a tab.
    """

    data: bytes | memoryview
    first_line: int
    source_length: int
    has_quotes: bool
    has_padding: bool = True

    @cached_property
    def line_count(self) -> int:
        return count_lines(self.data)


class QuoteChecker:
    """Escapes the quotes that open no quoted cell, and raises where that is ambiguous.

    Args:
        path: The file, for messages.
        dialect: The file's dialect.
    """

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path, self._dialect = path, dialect
        self._separator = dialect.separator.encode()
        self.has_stray_quotes = False
        separator = re.escape(self._separator)
        # Only the csv module lets spaces precede an opening quote.
        before_cell = separator + rb"\r\n" + (b" " if dialect.uses_csv_module else b"")
        cell_end = rb"(?= *(?:[%b\r\n]|\Z))" % separator
        one_line_cell = rb'"(?:[^"\r\n]++|"")*+"' + cell_end
        self._cell_end_pattern = re.compile(cell_end)
        self._literal_cell_pattern = re.compile(rb"[^%b\r\n]*" % separator)
        delimiter = b" +" if dialect.separator == " " else separator
        field = rb" *%b *?(?=[%b\r\n]|\Z)|[^%b\r\n]*+" % (one_line_cell, separator, separator)
        self._field_pattern = re.compile(rb"%b(%b)" % (delimiter, field))
        # A cell has swallowed no rows if its second line has another width. Matching it here is far faster than a loop.
        row = rb"(?>%b)(?:%b(?>%b)){%d} *[\r\n]" % (field, delimiter, field, dialect.column_count - 1)
        # Before Python 3.11.5, a possessive group does not rewind after a failed repetition, unless it ends in `|(?!)`.
        cell = rb'"(?:[^"\r\n]++|"")*+(?:[\r\n][ \r\n]*+(?!%b)(?:[^"]++|"")*+|(?!))?+"%b' % (row, cell_end)
        self._harmless_pattern = re.compile(rb'(?:[^"]++|(?<=[^%b])"|%b|(?!))*+' % (before_cell, cell))

    def take_rows(self, buffer: bytes, end: int, first_line: int, is_full: bool, is_final: bool) -> RowBlock:
        """Return the whole rows at the start of `buffer`, in a form that any CSV parser reads correctly.

        Args:
            buffer: Text that starts at a row.
            end: The index after the last line break in `buffer`.
            first_line: The number of the first line of `buffer`.
            is_full: Whether `buffer` is as long as a row may be, so that a quote open in its first row never closes.
            is_final: Whether `buffer` ends the file.
        """
        data, parts = buffer[:end], []
        copied_end = row_start = position = 0
        while (start := _find_match_end(self._harmless_pattern, data, position)) < end:
            row_start = max(row_start, data.rfind(b"\n", position, start) + 1, data.rfind(b"\r", position, start) + 1)
            quoted = _QUOTED_PATTERN.match(data, start)
            may_close_later = not is_final and not (is_full and row_start == 0) and copied_end <= row_start
            if not self._is_cell_start(data[row_start:start]):
                position = start + 1
            elif quoted and self._is_quoted_cell(data, row_start, quoted, first_line):
                position = quoted.end()
            elif not quoted and may_close_later:
                end = row_start
                break
            else:
                self._report_stray_quote(data, row_start, first_line)
                position = _find_match_end(self._literal_cell_pattern, data, start)
                parts += [data[copied_end:start], b'"', data[start:position].replace(b'"', b'""'), b'"']
                copied_end = position
        return RowBlock(b"".join([*parts, data[copied_end:end]]), first_line, end, has_quotes=True)

    def _is_cell_start(self, row_prefix: bytes) -> bool:
        text = row_prefix.rstrip(b" ")
        return not text or text.endswith(self._separator) or self._separator == b" "

    def _is_quoted_cell(self, data: bytes, row_start: int, quoted: re.Match[bytes], first_line: int) -> bool:
        """Return whether the two quotes of `quoted` enclose one cell of the row that starts at `row_start`."""
        line_end = _find_match_end(_LINE_REST_PATTERN, data, row_start)
        is_closed = bool(self._cell_end_pattern.match(data, quoted.end()))
        if quoted.end() <= line_end:
            return self._separator not in quoted[0] or not self._is_row(data[row_start:line_end])
        if is_closed and (self._dialect.quoting or quoted.start() > line_end):
            return True
        span_end = _find_match_end(_LINE_REST_PATTERN, data, quoted.end())
        lines = (match[0] for match in _LINE_PATTERN.finditer(data, row_start, span_end))
        if not is_closed:
            # Text with unescaped quotes is still one cell if none of its later lines could be a row.
            next(lines)
            return all(len(self._split_literally(line)) < self._dialect.column_count for line in lines)
        rows = []
        for line in lines:
            if line.strip(b" " + self._separator):
                rows.append(self._split_literally(line))
                if len(rows[-1]) != self._dialect.column_count:
                    return True
        return len(rows) < 2 or not self._are_swallowed_rows(rows, data, quoted, first_line)

    def _are_swallowed_rows(
        self, rows: list[list[bytes]], data: bytes, quoted: re.Match[bytes], first_line: int
    ) -> bool:
        """Return whether the lines of `quoted`, which split into `rows` of the table's width, are separate rows."""
        separator_count = (len(rows) - 1) * (self._dialect.column_count - 1)
        columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
        columns = [column for column in columns if not column[0].startswith(b'"')]
        # Prose has commas too, but not tabs, nor a number or a code at the same position in every line.
        has_code_column = any(all(map(_DIGIT_TOKEN_PATTERN.fullmatch, cells)) for cells in columns)
        is_tabular = has_code_column or self._separator == b"\t"
        if separator_count >= _CONCLUSIVE_SEPARATOR_COUNT:
            has_word_column = len(rows) > 4 and any(all(map(_TOKEN_PATTERN.fullmatch, cells)) for cells in columns)
            return is_tabular or has_word_column
        has_other_quotes = separator_count == 1 and data.count(b'"') > quoted[0].count(b'"')
        if not (is_tabular and separator_count) or has_other_quotes:
            return False
        start_line, end_line = (first_line + count_lines(data[:index]) for index in quoted.span())
        problem = f"the quotes in lines {start_line:,} and {end_line:,} enclose either one cell or {len(rows)} rows."
        remedy = f"Set read.quoting to true for one cell or to false for rows, {SETTING_LOCATION_HINT}."
        raise FoldwiseError(f"{self._path.name}: {problem} {remedy}")

    def _report_stray_quote(self, data: bytes, row_start: int, first_line: int) -> None:
        """Raise unless the line at `row_start` and the next are rows once their stray quotes are ordinary text."""
        lines = (match[0] for match in _LINE_PATTERN.finditer(data, row_start) if match[0].strip())
        are_rows = not self._dialect.quoting and all(map(self._is_row, itertools.islice(lines, 2)))
        if are_rows and self.has_stray_quotes:
            return
        problem = f"a quote in line {first_line + count_lines(data[:row_start]):,} is not closed"
        if not are_rows:
            remedy = f"Close it or, if the file quotes no cell, set read.quoting to false {SETTING_LOCATION_HINT}."
            raise FoldwiseError(f"{self._path.name} cannot be read: {problem}. {remedy}")
        self.has_stray_quotes = True
        warn_once(self._path, f"{problem} in its cell. It and others like it are read as ordinary characters.")

    def _is_row(self, line: bytes) -> bool:
        return len(self._split_literally(line)) == self._dialect.column_count

    def _split_literally(self, line: bytes) -> list[bytes]:
        """Return the fields of `line`. A quote that does not close at the end of a field is an ordinary character."""
        return self._field_pattern.findall(self._separator + line.strip(b" "))


def count_lines(data: bytes | memoryview) -> int:
    """Return the number of line breaks in `data`."""
    codes = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))


def _find_match_end(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    match = pattern.match(data, start)
    return match.end() if match else start
