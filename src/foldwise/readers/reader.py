"""The interface that the reader of each file format implements."""

import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa

from foldwise.readers.spec import ColumnRole
from foldwise.storage.column_chunks import to_arrow_strings

logger = logging.getLogger(__name__)

BATCH_ROWS = 25_000


class Reader:
    """A file's columns, and a stream of its rows.

    Attributes:
        column_names: The columns, in the file's order.
        unnamed_columns: Those whose cell in the header is empty.
        declared_roles: The roles of the columns whose type the file states.
        list_columns: The columns whose cells are lists of tokens.
        target_column: The column that the format reserves for the target, if any.
        query_column: The column that the format reserves for the query, if any.
        separator: The delimiter of a text file that may have decimal commas.
        decimal_separator: The decimal separator that the file's first rows suggest, if any.
        has_header: Whether the file names its columns.
        differs_from_release: Whether the rows read so far include a row, key or period that release 0.1.0 lost.
    """

    column_names: list[str] = []
    unnamed_columns: list[str] = []
    declared_roles: dict[str, ColumnRole] = {}
    list_columns: list[str] = []
    target_column: str | None = None
    query_column: str | None = None
    separator: str | None = None
    decimal_separator: str | None = None
    has_header = True
    differs_from_release = False

    def has_implicit_column(self, name: str) -> bool:
        """Return whether the column `name` can be read although the file never mentions it."""
        return False

    def read_record_batches(self, column_names: list[str], keeps_blank_rows: bool) -> Iterator[pa.RecordBatch]:
        """Yield the columns `column_names`. Unless `keeps_blank_rows`, rows of empty cells in text are dropped."""
        raise NotImplementedError


def create_string_batch(columns: Sequence[Sequence[str]], column_names: list[str]) -> pa.RecordBatch:
    """Return the cells of `columns` as a batch."""
    arrays = [to_arrow_strings(pl.Series(cells, dtype=pl.String)) for cells in columns]
    return pa.RecordBatch.from_arrays(arrays, column_names)


@functools.cache
def warn_once(path: Path, message: str) -> None:
    """Log `message` about the file `path`, once, although a command reads a file several times."""
    logger.warning(f"{path.name}: {message}")
