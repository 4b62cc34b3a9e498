"""Reading delimited text, such as CSV and TSV."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from foldwise.errors import FoldwiseError
from foldwise.readers.decoding import HEAD_BYTES, open_utf8_stream
from foldwise.readers.dialect import create_csv_reader, detect_dialect
from foldwise.readers.quoting import QuoteChecker, RowBlock, count_lines
from foldwise.readers.reader import BATCH_ROWS, Reader, create_string_batch, warn_once
from foldwise.readers.spec import SETTING_LOCATION_HINT, ReadSpec
from foldwise.utils.limits import MAX_ROW_BYTES
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.threads import map_ahead

_MIN_HEAD_LINE_COUNT, _EXTENDED_HEAD_LINE_COUNT = 8, 12
_SHEET_READ_OPTIONS = {"separator": ",", "decimal": ".", "quoting": True}
_BLANK_LINE_CHARACTERS = " \t,;|\x1a"
# Each column of a block has a fixed cost, which a wide table amortizes over about 500 rows.
_MIN_BLOCK_BYTES_PER_COLUMN = 1 << 12
_MAX_PENDING_BYTES = 1 << 28


@dataclass(frozen=True)
class _ParsedRows:
    """Consecutive rows: the requested `columns`, the `first_column` as written, and which rows `has_content`."""

    columns: pa.RecordBatch
    first_column: pa.Array
    has_content: np.ndarray


class DelimitedReader(Reader):
    """A reader that returns every cell as a string without surrounding whitespace.

    Args:
        path: The file.
        spec: The read settings.
        optional_columns: The entries of `spec.names` that the file may lack.
    """

    def __init__(self, path: Path, spec: ReadSpec, optional_columns: list[str]) -> None:
        self._path, self._spec = path, spec
        with open_utf8_stream(path, spec) as stream:
            head = stream.read(HEAD_BYTES)
            # A wide table's first rows may not fit in the default head.
            if count_lines(head) < _MIN_HEAD_LINE_COUNT:
                max_length = len(head) + 2 * MAX_ROW_BYTES
                while count_lines(head) < _EXTENDED_HEAD_LINE_COUNT and len(head) < max_length:
                    if not (data := stream.read(HEAD_BYTES)):
                        break
                    head += data
            is_complete = not stream.read(1)
        text = codecs.getincrementaldecoder("utf-8")().decode(head, is_complete)
        dialect_spec = spec.model_copy(update=_SHEET_READ_OPTIONS) if stream.is_sheet else spec
        self._dialect = dialect = detect_dialect(text, is_complete, dialect_spec, path.name)
        self._field_names = self._resolve_field_names(spec.names, optional_columns)
        self._block_bytes = max(MAX_ROW_BYTES, _MIN_BLOCK_BYTES_PER_COLUMN * dialect.column_count)
        self.column_names = self._field_names[:-1] if dialect.has_trailing_separator else self._field_names
        header_cells = zip(self.column_names, dialect.header or [], strict=False)
        self.unnamed_columns = [name for name, cell in header_cells if not cell]
        self.separator = None if stream.is_sheet else dialect.separator
        self.decimal_separator = dialect.decimal_separator
        self.has_header = dialect.header is not None

    def read_record_batches(self, column_names: list[str], keeps_blank_rows: bool) -> Iterator[pa.RecordBatch]:
        """Drop the rows of empty cells below the table, which spreadsheets leave, and unless `keeps_blank_rows` all."""
        inner_count = trailing_count = 0
        first_column = None
        for rows in self._iter_parsed_rows(column_names):
            batch, has_content = rows.columns, rows.has_content
            if not has_content.any():
                trailing_count += batch.num_rows
                continue
            length = batch.num_rows - int(has_content[::-1].argmax())
            blank_count = length - int(np.count_nonzero(has_content))
            inner_count += trailing_count + blank_count
            if keeps_blank_rows:
                self.differs_from_release |= inner_count > 0
                if trailing_count:
                    yield pa.RecordBatch.from_arrays([pa.repeat("", trailing_count)] * batch.num_columns, column_names)
            first_column, trailing_count = rows.first_column[:length], batch.num_rows - length
            if blank_count and not keeps_blank_rows:
                yield batch.filter(pl.Series(has_content).to_arrow())
            else:
                yield batch.slice(0, length) if trailing_count else batch
        if ignored_count := trailing_count if keeps_blank_rows else inner_count:
            location = "at its end" if keeps_blank_rows else "between its rows"
            warn_once(self._path, f"ignoring {ignored_count:,} empty rows {location}.")
        if first_column is not None and _has_total_row(first_column):
            raise FoldwiseError(f"The last row of {self._path.name} is a total, not a data row. Remove it.")

    def _resolve_field_names(self, configured_names: list[str] | None, optional_columns: list[str]) -> list[str]:
        width = self._dialect.column_count
        if configured_names is None:
            return [name or f"column_{number}" for number, name in enumerate(self._dialect.header or [""] * width, 1)]
        for names in (configured_names, [name for name in configured_names if name not in optional_columns]):
            if len(names) == width:
                return names
        raise FoldwiseError(f"{self._path.name} has {width} columns, but read.names lists {len(configured_names)}.")

    def _iter_parsed_rows(self, column_names: list[str]) -> Iterator[_ParsedRows]:
        """Yield the data rows, whose blocks are parsed on several threads.

        Blocks end at any line break until one has a row of several lines. From there, the quotes are checked first.
        Arrow's own streaming reader reads ahead on a thread, which aborts the process if it outlives the interpreter.
        """
        line_number, offset = self._dialect.data_line_offset + 1, self._dialect.data_byte_offset
        max_window_size = min(max(_MAX_PENDING_BYTES // self._block_bytes, 1), get_cpu_count() + 1)
        for checker in (None, QuoteChecker(self._path, self._dialect)):
            parse_block = partial(self._parse_block, column_names, checker is not None)
            # The window starts small, so a caller that needs only the first rows wastes little.
            window_sizes = (min(size, max_window_size) for size in itertools.count(1))
            with (
                ThreadPoolExecutor(get_cpu_count()) as pool,
                closing(self._iter_blocks(offset, line_number, checker)) as blocks,
                closing(map_ahead(partial(pool.submit, parse_block), blocks, window_sizes)) as results,
            ):
                for block, parts in results:
                    if parts is None:
                        break
                    yield from parts
                    line_number, offset = line_number + block.line_count, offset + block.source_length
                else:
                    return

    def _iter_blocks(self, offset: int, line_number: int, checker: QuoteChecker | None) -> Generator[RowBlock]:
        """Yield the text from the byte `offset`, at `line_number`, in blocks of whole lines, or rows if `checker`."""
        with open_utf8_stream(self._path, self._spec) as stream:
            buffer = b""
            while len(buffer) < offset and (data := stream.read(HEAD_BYTES)):
                buffer, offset = data, offset - len(buffer)
            buffer, is_final = buffer[offset:], False
            while not is_final:
                data = stream.read(max(self._block_bytes - len(buffer), 1))
                buffer, is_final = buffer + data, not data
                if is_final and buffer and not buffer.endswith((b"\n", b"\r")):
                    buffer += b"\n"
                is_full = len(buffer) >= self._block_bytes
                end = len(buffer) if is_final else _find_last_line_end(buffer)
                has_quotes = self._dialect.quoting is not False and buffer.find(b'"', 0, end) >= 0
                block = RowBlock(memoryview(buffer)[:end], line_number, end, has_quotes, self._has_padding(buffer))
                if has_quotes and checker:
                    block = checker.take_rows(buffer, end, line_number, is_full, is_final)
                    self.differs_from_release |= checker.has_stray_quotes
                if not block.source_length and is_full:
                    problem = f"a row is over {MAX_ROW_BYTES >> 20} MB long, in line {line_number:,}."
                    raise FoldwiseError(f"{self._path.name} cannot be read: {problem}")
                line_number += block.line_count
                buffer = buffer[block.source_length :]
                if block.source_length:
                    yield block

    def _has_padding(self, buffer: bytes) -> bool:
        return b" " in buffer or (self._dialect.separator != "\t" and b"\t" in buffer)

    def _parse_block(
        self, column_names: list[str], is_checked: bool, block: RowBlock
    ) -> tuple[RowBlock, list[_ParsedRows] | None]:
        """Return `block` with its rows, or with None if its quotes are not `is_checked` and may span lines."""
        if block.has_quotes and not is_checked:
            batches = self._parse_one_line_rows(block, column_names)
            if batches is None:
                return block, None
        elif self._dialect.uses_csv_module:
            batches = list(self._parse_with_csv_module(block))
        else:
            batches = self._parse_with_arrow(block, column_names)
        needs_stripping = block.has_quotes or block.has_padding or self._dialect.uses_csv_module
        parts = []
        for batch in batches:
            columns = batch if batch.schema.names == column_names else batch.select(column_names)
            if needs_stripping:
                columns = pa.RecordBatch.from_arrays(list(map(_strip_whitespace, columns.columns)), column_names)
            parts.append(_ParsedRows(columns, batch.column(0), _find_rows_with_content(batch)))
        return block, parts

    def _parse_one_line_rows(self, block: RowBlock, column_names: list[str]) -> list[pa.RecordBatch] | None:
        """Return the rows of `block` if each is one line, so that no quote has swallowed any. Otherwise return None."""
        if self._dialect.uses_csv_module:
            return None
        try:
            batches = self._parse_with_arrow(block, column_names)
        except (csv.Error, pa.ArrowInvalid):
            return None
        if sum(batch.num_rows for batch in batches) != block.line_count:
            return None
        # A quote that is open in the last cell swallows only the final line break.
        last_cell = batches[-1].column(batches[-1].num_columns - 1)[-1].as_py()
        return None if last_cell.endswith(("\n", "\r")) else batches

    def _parse_with_arrow(self, block: RowBlock, column_names: list[str]) -> list[pa.RecordBatch]:
        """Return the first field of `block`, its last and `column_names`, or all fields if a row is blank in those."""
        included_names = {self._field_names[0], *column_names, self._field_names[-1]}
        if len(included_names) < len(self._field_names):
            batches = self._read_fields(block, [name for name in self._field_names if name in included_names])
            if all(_find_rows_with_content(batch).all() for batch in batches):
                return batches
        return self._read_fields(block, self._field_names)

    def _read_fields(self, block: RowBlock, field_names: list[str]) -> list[pa.RecordBatch]:
        invalid_rows = []

        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            if not row.text.strip(_BLANK_LINE_CHARACTERS):
                return "skip"
            invalid_rows.append(row)
            return "error"

        is_one_column = self._dialect.column_count == 1
        # Python's csv module ends lines like this on Windows, if a file is opened without newline="".
        data = bytes(block.data).replace(b"\r\r\n", b"\r\n") if is_one_column else block.data
        read_options = arrow_csv.ReadOptions(use_threads=False, block_size=len(data), column_names=self._field_names)
        parse_options = arrow_csv.ParseOptions(
            delimiter=self._dialect.separator,
            quote_char='"' if block.has_quotes else False,
            newlines_in_values=block.has_quotes,
            ignore_empty_lines=not is_one_column,
            invalid_row_handler=handle_invalid_row,
        )
        convert_options = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(field_names, pa.string()),
            include_columns=field_names if len(field_names) < len(self._field_names) else None,
        )
        # Arrow's threads may release the buffer last, and could not take the GIL for a Python one during shutdown.
        buffer = pa.allocate_buffer(len(data))
        np.copyto(np.frombuffer(buffer, np.uint8), np.frombuffer(data, np.uint8))
        try:
            return arrow_csv.read_csv(buffer, read_options, parse_options, convert_options).to_batches()
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise
        row = invalid_rows[0]
        row_start = (
            (b"\n" + bytes(data)).replace(b"\r", b"\n").find(b"\n%b\n" % row.text.encode().replace(b"\r", b"\n"))
        )
        line_number = block.first_line + count_lines(data[: max(row_start, 0)])
        raise self._create_width_error(line_number, row.actual_columns, row.text)

    def _parse_with_csv_module(self, block: RowBlock) -> Iterator[pa.RecordBatch]:
        separator, width = self._dialect.separator, self._dialect.column_count
        lines = (line.removeprefix("\ufeff") for line in io.StringIO(str(block.data, "utf-8"), newline=""))
        reader, rows = create_csv_reader(lines, separator, self._dialect.quoting is not False), []
        for row in reader:
            if any(map(str.strip, row)):
                if len(row) != width:
                    raise self._create_width_error(
                        block.first_line + reader.line_num - 1, len(row), separator.join(row)
                    )
                rows.append(row)
            elif len(row) == width or width == 1:
                rows.append([""] * width)
        for start in range(0, len(rows), BATCH_ROWS):
            yield create_string_batch(list(zip(*rows[start : start + BATCH_ROWS], strict=True)), self._field_names)

    def _create_width_error(self, line_number: int, field_count: int, text: str) -> csv.Error:
        problem = (
            f"line {line_number:,}: Expected {self._dialect.column_count} columns, got {field_count}: {text[:100]}"
        )
        if '"' in text and self._dialect.quoting is None:
            return csv.Error(
                f"{problem}\nIf the file quotes no cell, set read.quoting to false {SETTING_LOCATION_HINT}."
            )
        return csv.Error(problem)


def _find_last_line_end(buffer: bytes) -> int:
    end = buffer.rfind(b"\n") + 1
    # A final CR may be half of a CRLF.
    return max(end, buffer.rfind(b"\r", end, len(buffer) - 2) + 1)


def _has_total_row(cells: pa.Array) -> bool:
    label = cells[-1].as_py()
    return bool(re.fullmatch(r"(grand )?totals?:?", label, re.IGNORECASE)) and cells.to_pylist().count(label) == 1


def _strip_whitespace(cells: pa.Array) -> pa.Array:
    data = cells.buffers()[2]
    return pc.ascii_trim(cells, " \t\r\n") if data and np.frombuffer(data, np.uint8).min() <= ord(" ") else cells


def _find_rows_with_content(batch: pa.RecordBatch) -> np.ndarray:
    has_content = np.zeros(batch.num_rows, bool)
    for index in range(batch.num_columns):
        if has_content.all():
            break
        has_content |= np.from_dlpack(pc.binary_length(batch.column(index))) > 0
    return has_content
