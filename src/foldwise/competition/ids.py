"""Reading id columns. They are strings, and are not stored in the table, since they may not fit a numeric type."""

from collections.abc import Iterable

import polars as pl

from foldwise.competition.id_alignment import align_ids
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.table_file import TableFile

ROW_NUMBER_COLUMN = "row"


def read_id_table(files: Iterable[TableFile], names: list[str]) -> pl.DataFrame | None:
    """Return the columns `names` of `files` as strings, or None if there are none or any file lacks one."""
    parts = []
    for file in files if names else ():
        columns = [column for name in names if (column := file.find_column(name))]
        if len(columns) < len(names):
            return None
        parts.append(file.read_string_columns(columns).rename(dict(zip(columns, names, strict=True))))
    return pl.concat(parts) if parts else None


def number_rows(row_count: int, first_number: int = 0) -> pl.DataFrame:
    """Return the ids of `row_count` rows that have no id column: their numbers from `first_number`."""
    return pl.int_range(first_number, first_number + row_count, eager=True).cast(pl.String).to_frame(ROW_NUMBER_COLUMN)


def read_aligned_column(file: TableFile, name: str, ids: pl.DataFrame, ids_source: str) -> pl.Series:
    """Return the column `name` of `file` in the row order of `ids`, which error messages call `ids_source`."""
    expected_columns = [*ids.columns, name]
    table = read_id_table([file], expected_columns)
    if table is None:
        expected, actual = format_names(expected_columns), format_names(file.column_names)
        raise FoldwiseError(f"{file.path.name} needs the columns {expected}, but has {actual}.")
    return table[name].gather(align_ids(ids, table.drop(name), ids_source, file.path.name))
