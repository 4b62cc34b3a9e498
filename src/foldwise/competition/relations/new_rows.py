"""Adding rows to a stored side table in memory, without copying its stored columns."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from foldwise.competition.raw_columns import PARTITION_COLUMN
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.schema import Schema
from foldwise.readers.source_parser import SourceParser
from foldwise.readers.table_file import TableFile
from foldwise.storage.columns import CODED_ROLES, Column, Frame, RowIndices, mask_to_indices, take_rows, to_numpy_index
from foldwise.storage.recoder import Recoder
from foldwise.storage.vocabulary import Vocabulary, combine_keys, compute_number_keys


@dataclass(frozen=True)
class _AppendedValues:
    """The rows `kept_rows` of `stored_column`, followed by `new_values`. It is indexed like an array."""

    stored_column: Column
    kept_rows: RowIndices
    new_values: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        kept_count = len(self.kept_rows)
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(kept_count + len(self.new_values))
            new_values = self.new_values[max(start - kept_count, 0) : max(stop - kept_count, 0)]
            return np.concatenate([self._read_kept_rows(range(start, stop)), new_values])
        # A negative index counts from the end, as in an array.
        rows = rows % (kept_count + len(self.new_values))
        is_new, values = rows >= kept_count, np.empty(len(rows), self.new_values.dtype)
        values[is_new] = self.new_values[rows[is_new] - kept_count]
        values[~is_new] = self._read_kept_rows(rows[~is_new])
        return values

    def _read_kept_rows(self, positions: RowIndices) -> np.ndarray:
        return self.stored_column.read(to_numpy_index(take_rows(self.kept_rows, positions)))


def parse_rows(file: TableFile, schema: Schema, stored_columns: dict[str, Column], required_names: list[str]) -> Frame:
    """Return the rows of `file`, read through `schema`, with the codes of `stored_columns`.

    Raise if `file` lacks any of `required_names`. Other columns that it lacks are missing values.
    """
    if missing_names := [name for name in required_names if not file.find_column(name)]:
        raise FoldwiseError(f"{file.path.name} lacks the columns {format_names(missing_names, 20)}.")
    batches = list(SourceParser(file, schema, list(schema.types)).iter_chunks())
    row_count, columns = sum(count for count, _ in batches), {}
    for name, column in stored_columns.items():
        if name == PARTITION_COLUMN:
            columns[name] = replace(column, data=np.full(row_count, np.nan, column.dtype))
        elif column.role in CODED_ROLES:
            parts = [chunks[name].values.cast(pa.large_string()) for _, chunks in batches]
            columns[name] = Recoder(column).recode_column(pa.concat_arrays([pa.nulls(0, pa.large_string()), *parts]))
        else:
            values = np.concatenate([np.empty(0), *(chunks[name].values for _, chunks in batches)])
            columns[name] = replace(column, data=values)
    return Frame(columns, range(row_count))


def find_kept_rows(stored_columns: list[Column], row_count: int, new_values: list[np.ndarray]) -> RowIndices:
    """Return those of `row_count` stored rows whose `stored_columns` differ from every new row's `new_values`."""
    vocabulary = Vocabulary.from_keys(_hash_rows(new_values))
    frame = Frame({str(index): column for index, column in enumerate(stored_columns)}, range(row_count))
    masks = [
        vocabulary.lookup_codes(_hash_rows([chunk.values(name) for name in frame.columns])) == 0
        for chunk in frame.chunks()
    ]
    return mask_to_indices(np.concatenate(masks))


def append_values(stored_column: Column, kept_rows: RowIndices, new_column: Column) -> Column:
    """Return a column of the rows `kept_rows` of `stored_column`, followed by those of the in-memory `new_column`."""
    values = _AppendedValues(stored_column, kept_rows, new_column.data)
    return replace(new_column, key="", data=values, dtype=new_column.data.dtype.name)


def get_new_row_range(column: Column) -> range:
    """Return the indices of the new rows in `column`, which is a result of `append_values`."""
    kept_count = len(column.data.kept_rows)
    return range(kept_count, kept_count + len(column.data.new_values))


def _hash_rows(columns: list[np.ndarray]) -> np.ndarray:
    keys = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        combine_keys(keys, compute_number_keys(values))
    return keys
