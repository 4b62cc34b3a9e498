"""Parsing the files of a side table into typed columns on disk, in bounded memory."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldwise.competition.raw_columns import PARTITION_COLUMN
from foldwise.competition.relations.column_names import align_column_names
from foldwise.competition.relations.slots import SlotRowsFile
from foldwise.competition.relations.spec import TableSpec
from foldwise.errors import FoldwiseError
from foldwise.readers.cell_parser import is_missing
from foldwise.readers.schema import ColumnType, Schema
from foldwise.readers.schema_inference import infer_schema
from foldwise.readers.source_parser import SourceKind, SourceParser, TypeMismatchError
from foldwise.readers.spec import ColumnRole, ReadSpec
from foldwise.readers.table_file import TableFile
from foldwise.readers.type_sample import sample_for_type_inference
from foldwise.readers.typed_cells import format_cells
from foldwise.storage.writer import TableWriter

logger = logging.getLogger(__name__)

MANIFEST_FILE_NAME = "table.json"


@dataclass(frozen=True)
class TableParser:
    """The parser of one side table.

    Attributes:
        spec: The table's settings.
        read_spec: Its read settings, with those that it inherits.
        main_schema: The main table's schema, which decides ambiguous dates and decimal separators.
        key_types: The type to read each of `spec.on` as.
    """

    spec: TableSpec
    read_spec: ReadSpec
    main_schema: Schema
    key_types: list[ColumnType]

    def prepare_files(self, files: list[TableFile], known_names: Iterable[str]) -> list[TableFile]:
        """Return `files` with their slots as rows, and with columns spelled as in `known_names` or the first file."""
        return list(map(self._unpivot_slots, align_column_names(files, known_names)))

    @property
    def _named_columns(self) -> list[str]:
        spec = self.spec
        names = [*spec.on, *spec.columns, *spec.exclude, spec.weight, spec.time if isinstance(spec.time, str) else None]
        return list(filter(None, names))

    def _unpivot_slots(self, file: TableFile) -> TableFile:
        for name in self.spec.on:
            if not file.find_column(name):
                raise FoldwiseError(file.describe_missing_column(name))
        if not self.spec.slots:
            return file
        shared_names = [*self.spec.on, self.spec.time] if isinstance(self.spec.time, str) else self.spec.on
        file_names = [file_name for name in shared_names if (file_name := file.find_column(name))]
        return SlotRowsFile(file, file_names, self.spec.slots, self.read_spec.missing)

    def write_table(self, paths: list[Path], test_paths: list[Path], output_directory: Path) -> None:
        """Parse the files `paths` and `test_paths`, and write their columns and manifest to `output_directory`."""
        files = self.prepare_files(
            [TableFile(path, self.read_spec) for path in paths + test_paths], self._named_columns
        )
        declared_roles, resampled_columns = self._collect_declared_roles(files), frozenset[str]()
        schema = self._infer_schema(files, declared_roles, resampled_columns)
        while True:
            try:
                return self._write_columns(files, len(paths) if test_paths else None, schema, output_directory)
            except TypeMismatchError as error:
                name = error.column_name
                if name in declared_roles or name == self.spec.time:
                    if resampled_columns:
                        raise
                elif resampled_columns:
                    # No run may need this column, so it must not make the whole table unreadable.
                    problem = str(error).partition(" Correct the file")[0]
                    logger.warning(f"{problem} Reading the column as a category. To change that, set `read.missing`.")
                    schema = replace(schema, types=schema.types | {name: ColumnType("category")})
            if not resampled_columns:
                # The first rows may be unrepresentative.
                resampled_columns = frozenset(name for name in schema.types if schema.types[name].role != "category")
                schema = self._infer_schema(files, declared_roles, resampled_columns)
            for path in list(output_directory.iterdir()):
                path.unlink()

    def _collect_declared_roles(self, files: list[TableFile]) -> dict[str, ColumnRole]:
        spec = self.spec
        for name in self._named_columns:
            if not any(file.find_column(name) for file in files) and not (spec.slots and name in spec.exclude):
                raise FoldwiseError(files[0].describe_missing_column(name))
        roles = dict(spec.columns)
        if spec.weight:
            roles[spec.weight] = "number"
        return roles | {name: key_type.role for name, key_type in zip(spec.on, self.key_types, strict=True)}

    def _infer_schema(
        self, files: list[TableFile], declared_roles: dict[str, ColumnRole], resampled_columns: frozenset[str]
    ) -> Schema:
        """Return the schema of `files`. The first file that has values in a column decides its type."""
        spec = self.spec
        time_formats = {name: column_type.time_format for name, column_type in self.main_schema.types.items()}
        time_formats |= {name: key_type.time_format for name, key_type in zip(spec.on, self.key_types, strict=True)}
        types: dict[str, ColumnType] = {}
        decided_names, schemas = set(spec.exclude).difference(spec.on), []
        for index, file in enumerate(files):
            roles = {name: declared_roles.get(name) for name in file.column_names if name not in decided_names}
            if not roles:
                continue
            resampled_names = resampled_columns.intersection(roles)
            sample = sample_for_type_inference(files[index:], self.read_spec.missing, resampled_names)
            schema = infer_schema(
                [file], files[index + 1 :], roles, self.read_spec, sample, time_formats, self.main_schema
            )
            schemas.append(schema)
            for name, column_type in schema.types.items():
                types[name] = column_type
                if len(files) == 1 or not is_missing(format_cells(sample[name]), self.read_spec.missing).all():
                    decided_names.add(name)
        for name, key_type in zip(spec.on, self.key_types, strict=True):
            if "%y" in key_type.time_format:
                # Equal keys must be in one century.
                types[name] = replace(types[name], first_year=key_type.first_year)
        return replace(schemas[0], types=types)

    def _write_columns(
        self, files: list[TableFile], train_file_count: int | None, schema: Schema, output_directory: Path
    ) -> None:
        writer, total_row_count = TableWriter(output_directory), 0
        for index, file in enumerate(files):
            if total_row_count:
                for name in (name for name in schema.types if schema.types[name].role == "category"):
                    writer.fold_later_levels(name, matches_blanks=True)
            kind: SourceKind = "other" if index else "train"
            parser = SourceParser(file, schema, list(schema.types), kind, self.read_spec.decimal)
            for row_count, chunks in parser.iter_chunks():
                writer.append_chunks(chunks)
                if train_file_count:
                    partition = 1.0 if index < train_file_count else np.nan
                    writer.append_chunks({PARTITION_COLUMN: np.full(row_count, partition, np.float32)})
                total_row_count += row_count
            schema = parser.update_schema()
        writer.finalize_table()
        required_names = [name for name in schema.types if all(file.find_column(name) for file in files)]
        manifest = {"rows": total_row_count, "required": required_names, "schema": schema.to_record()}
        (output_directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest), "utf-8")
