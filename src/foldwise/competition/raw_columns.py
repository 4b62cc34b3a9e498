"""The columns of the main table that steps may read as they are in the files, including the id and excluded ones."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.table import CompetitionTable
from foldwise.errors import FoldwiseError
from foldwise.readers.schema import ColumnType, Schema
from foldwise.readers.spec import ReadSpec
from foldwise.storage.columns import Column, load_columns
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile

# A hidden key of tables whose train and test copies reuse keys. It is 1 in labelled rows, and missing in others.
PARTITION_COLUMN = "\0partition"
_PARTITIONS = ("train", "extra", "test")


class RawColumns:
    """The columns of `table`, and those of its files that it omits, each of which is parsed on its first use.

    Args:
        store: The workspace's store.
        table_key: The key of `table`.
        table: The parsed main table.
        schema: Its schema.
        read_spec: Its read settings.
        open_files: Returns the files of a partition.

    Attributes:
        columns: The columns of `table`, and the others that were used so far.
        schema: The types of `columns`, through which new rows are read.
    """

    def __init__(
        self,
        store: Store,
        table_key: str,
        table: CompetitionTable,
        schema: Schema,
        read_spec: ReadSpec,
        open_files: "Callable[[str], list[TableFile]]",
    ) -> None:
        self._store, self._table_key, self._table = store, table_key, table
        self._read_spec, self._open_files = read_spec, open_files
        self.columns, self.schema = dict(table.columns), replace(schema, types=dict(schema.types))

    def get_column(self, name: str) -> Column:
        """Return the column `name`. One that the table omits is a time if its cells are, and otherwise a category."""
        if name not in self.columns:
            key = compute_key(self._table_key, "raw column", name)
            directory = self._store.get_or_create_cache_entry("tables", key, partial(self._write_column, name))
            column_type = ColumnType(**json.loads((directory / "type.json").read_bytes()))
            column = load_columns(directory)[name]
            self.schema.types[name] = column_type
            self.columns[name] = replace(column, missing_code=0) if column.role == "category" else column
        return self.columns[name]

    def get_type(self, name: str) -> ColumnType:
        """Return the type of the column `name`."""
        self.get_column(name)
        return self.schema.types[name]

    def _write_column(self, name: str, output_directory: Path) -> None:
        from foldwise.readers.source_parser import SourceParser
        from foldwise.storage.writer import TableWriter

        writer = TableWriter(output_directory)
        if name == PARTITION_COLUMN:
            column_type = ColumnType("number")
            is_labeled = np.arange(self._table.row_count) < self._table.labeled_row_count
            writer.append_chunks({name: np.where(is_labeled, np.float32(1), np.float32(np.nan))})
        else:
            files = {partition: self._open_files(partition) for partition in _PARTITIONS}
            column_type = self._infer_type(name, files["train"] + files["test"])
            schema = replace(self.schema, types={name: column_type})
            for partition in _PARTITIONS:
                for file in files[partition]:
                    for _, chunks in SourceParser(file, schema, [name], "other").iter_chunks():
                        writer.append_chunks(chunks)
                if column_type.role == "category" and files["test"] and partition == "train":
                    writer.fold_later_levels(name, matches_blanks=True)
        writer.finalize_table()
        (output_directory / "type.json").write_text(json.dumps(vars(column_type)), "utf-8")

    def _infer_type(self, name: str, files: "list[TableFile]") -> ColumnType:
        from foldwise.readers.schema_inference import infer_schema

        for file in files:
            if not file.find_column(name):
                raise FoldwiseError(file.describe_missing_column(name))
        file_name = str(files[0].find_column(name))
        column_type = infer_schema(files[:1], files[1:], {file_name: None}, self._read_spec).types[file_name]
        return column_type if column_type.role == "time" else ColumnType("category")
