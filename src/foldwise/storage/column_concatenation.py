"""Appending rows to parsed batches and to stored columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.columns import Column
from foldwise.utils.lazy_imports import sparse


def concatenate_batches(batches: list[dict[str, ColumnChunk]]) -> dict[str, ColumnChunk]:
    """Return the rows of all `batches`, which have the same columns, as one batch."""
    import pyarrow as pa

    if len(batches) == 1:
        return batches[0]
    columns = {}
    for name, chunk in batches[0].items():
        arrays: list[Any] = [batch[name].values for batch in batches]
        if isinstance(chunk.values, np.ndarray):
            columns[name] = ColumnChunk(chunk.role, np.concatenate(arrays))
        else:
            columns[name] = ColumnChunk(chunk.role, pa.concat_arrays([item.cast(pa.large_string()) for item in arrays]))
    return columns


def append_rows(column: Column, row_count: int, appended: Column) -> Column:
    """Return the `row_count` rows of `column` followed by the in-memory `appended`, whose labels extend its own.

    The stored values are still read only on request.
    """
    values = _AppendedValues(column, row_count, appended.data)
    return replace(appended, data=values, dtype=np.result_type(column.dtype, appended.data.dtype).name)


@dataclass(frozen=True)
class _AppendedValues:
    stored_column: Column
    stored_row_count: int
    appended_values: Any

    def __getitem__(self, rows: np.ndarray | slice) -> Any:
        column, appended = self.stored_column, self.appended_values
        if column.role == "sparse":
            return sparse.vstack([column.read(slice(None)), appended], "csr")[rows]
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.stored_row_count + len(appended)))
        is_stored = rows < self.stored_row_count
        values = np.empty(len(rows), np.result_type(column.dtype, appended.dtype))
        values[is_stored] = column.read(rows[is_stored])
        values[~is_stored] = appended[rows[~is_stored] - self.stored_row_count]
        return values
