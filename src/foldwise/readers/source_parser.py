"""Reading a source of rows, whether a file, a frame or a request, through a schema."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.readers.cell_parser import CellParseError, has_any_byte
from foldwise.readers.column_parsers import ColumnParser, NumberParser, StringParser, TimeParser
from foldwise.readers.decimal_separators import detect_decimal_separator
from foldwise.readers.number_blocks import BLOCK_CELL_COUNT, parse_plain_numbers
from foldwise.readers.schema import INSTANTS_SUFFIX, ColumnType, Schema
from foldwise.readers.table_file import Batch, TableFile
from foldwise.readers.typed_cells import decode_cells, format_cells, is_string_type, require_supported_type
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.utils.progress import track_progress
from foldwise.utils.threads import map_on_cores, prefetch_items

# Lets the parser continue while the encoder loads its kernels or grows a vocabulary.
_PREFETCH_BATCH_COUNT = 12
# The batches of a wider table are larger, so fewer are prefetched.
_MAX_PREFETCH_COLUMN_COUNT = 3_000
_TYPE_MISMATCH_HINT = (
    " Correct the file or, in competition.toml, list the value under read.missing, set read.decimal or "
    "read.time_format, or give the column another role under [columns]."
)

# "train" and "other" are the files from which the schema is decided. "new" rows are only read through it.
SourceKind = Literal["train", "other", "new"]


class TypeMismatchError(FoldwiseError):
    """A cell of the column `column_name` cannot be parsed as that column's type."""

    column_name = ""


class SourceParser:
    """A parser of the columns `names` of `source`. Those that `source` lacks are all missing.

    Args:
        source: The file or frame.
        schema: The types of the columns.
        names: The columns to yield.
        kind: The relation of `source` to `schema`.
        decimal_separator: A separator that overrides the one which the source's numbers require.
    """

    def __init__(
        self,
        source: TableFile,
        schema: Schema,
        names: list[str],
        kind: SourceKind = "new",
        decimal_separator: str | None = None,
    ) -> None:
        self._source, self._schema, self._kind = source, schema, kind
        number_names = [name for name, column_type in schema.types.items() if column_type.role == "number"]
        self._required_separator = decimal_separator
        if not decimal_separator and set(number_names).intersection(names):
            default = "," if "," in (schema.decimal_separator, source.decimal_separator) else "."
            self._required_separator = detect_decimal_separator(source, number_names, default, source.separator == ";")
        self._parsers = [self._create_parser(name, schema.types[name]) for name in names]

    def iter_chunks(
        self, verbatim_columns: dict[str, str] | None = None, ignored_names: frozenset[str] = frozenset()
    ) -> Iterator[tuple[int, dict[str, ColumnChunk]]]:
        """Yield the row count and the typed columns of each batch.

        Args:
            verbatim_columns: Additional columns to yield unparsed, from output name to name in the source.
            ignored_names: Columns to yield as all missing, even if the source has them.
        """
        source, verbatim_columns = self._source, verbatim_columns or {}
        names = [parser.name for parser in self._parsers if parser.name not in ignored_names]
        source_columns = {name: column for name in names if (column := source.find_column(name))}
        columns_to_read = list(dict.fromkeys([*source_columns.values(), *verbatim_columns.values()]))
        prefetch_count = min(_PREFETCH_BATCH_COUNT, 1 + _MAX_PREFETCH_COLUMN_COUNT // len(source.column_names))
        batches = prefetch_items(source.iter_batches(columns_to_read or source.column_names[:1]), prefetch_count)
        row_offset = 0
        for batch in track_progress(batches, f"reading {source.path.name}"):
            row_count = len(next(iter(batch.values())))
            chunks = {}
            for name, column in verbatim_columns.items():
                chunks[name] = ColumnChunk.from_text(format_cells(batch[column]))
            columns = dict.fromkeys((parser.name for parser in self._parsers), pa.nulls(row_count, pa.string()))
            columns |= {name: batch[column] for name, column in source_columns.items()}
            shard_size = max(BLOCK_CELL_COUNT // row_count, 1)
            shards = [self._parsers[start : start + shard_size] for start in range(0, len(self._parsers), shard_size)]
            parse_columns = partial(self._parse_columns, columns, row_offset)
            for shard_chunks in map_on_cores(parse_columns, shards, BLOCK_CELL_COUNT if len(shards) > 1 else 0):
                chunks |= shard_chunks
            row_offset += row_count
            # A column's key includes its index, which hidden columns must not shift.
            yield row_count, dict(sorted(chunks.items(), key=lambda item: item[0].endswith(INSTANTS_SUFFIX)))

    def update_schema(self) -> Schema:
        """Return the schema with the words and revisions that parsing has met."""
        types = dict(self._schema.types)
        for parser in self._parsers:
            column_type = parser.column_type
            words = sorted(parser.missing_words) if isinstance(parser, NumberParser) else []
            revisions = sorted(parser.revisions.union(column_type.revisions))
            if words != column_type.missing_words or revisions != column_type.revisions:
                types[parser.name] = replace(column_type, missing_words=words, revisions=revisions)
        has_recovered_rows = self._schema.has_recovered_rows or self._source.differs_from_release
        return replace(self._schema, types=types, has_recovered_rows=has_recovered_rows)

    def _create_parser(self, name: str, column_type: ColumnType) -> ColumnParser:
        if column_type.role == "time":
            return TimeParser(name, column_type, self._schema.missing_tokens)
        if column_type.role == "number":
            number_parser = NumberParser(name, column_type, self._schema.missing_tokens)
            number_parser.decimal_separator = self._choose_decimal_separator(name, column_type)
            number_parser.guessed_separator = self._source.decimal_separator
            number_parser.learns_words = column_type.accepts_words and self._kind != "new"
            number_parser.may_start_with_units = self._kind == "train"
            return number_parser
        string_parser = StringParser(name, column_type, self._schema.missing_tokens)
        string_parser.trims_text = column_type.is_trimmed and self._kind != "train"
        return string_parser

    def _choose_decimal_separator(self, name: str, column_type: ColumnType) -> str:
        source, schema = self._source, self._schema
        if self._required_separator:
            return self._required_separator
        if column_type.is_grouped or source.separator == schema.delimiter:
            return schema.decimal_separator
        # In another dialect, a program has rewritten the numbers with points, unless their commas are still there.
        if schema.decimal_separator == ",":
            cells = source.sample_batch.get(source.find_column(name) or "")
            if cells is not None and is_string_type(cells.type) and has_any_byte(cells, b","):
                return ","
        return source.decimal_separator

    def _parse_columns(self, columns: Batch, row_offset: int, parsers: list[ColumnParser]) -> dict[str, ColumnChunk]:
        numbers = parse_plain_numbers([parser for parser in parsers if isinstance(parser, NumberParser)], columns)
        chunks = {}
        for parser in parsers:
            if parser.name in numbers:
                chunks[parser.name] = ColumnChunk("number", numbers[parser.name])
            else:
                chunks |= self._parse_column(parser, columns[parser.name], row_offset)
        return chunks

    def _parse_column(self, parser: ColumnParser, cells: pa.Array, row_offset: int) -> dict[str, ColumnChunk]:
        cells = decode_cells(cells)
        require_supported_type(parser.name, cells)
        try:
            columns = parser.parse_cells(cells)
        except CellParseError as error:
            location = f"{self._source.path.name}, data row {row_offset + error.row_index + 1:,}"
            problem = f"{error.text[:60]!r} in the column {parser.name!r} is not {parser.describe_expected_cell()}"
            hint = _TYPE_MISMATCH_HINT if self._source.is_on_disk else ""
            mismatch = TypeMismatchError(f"{location}: {problem}.{hint}")
            mismatch.column_name = parser.name
            raise mismatch from None
        return {name: ColumnChunk(parser.column_type.role, values) for name, values in columns.items()}
