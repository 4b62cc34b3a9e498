"""Reading a side table through the competition's schema."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from foldwise.errors import FoldwiseError
from foldwise.readers.schema import Schema
from foldwise.readers.schema_inference import infer_schema
from foldwise.readers.source_parser import SourceParser, TypeMismatchError
from foldwise.readers.spec import ColumnRole, ReadSpec
from foldwise.readers.table_file import TableFile
from foldwise.readers.type_sample import sample_for_type_inference
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.columns import CODED_ROLES, Column, convert_to_series
from foldwise.storage.level_matcher import LevelMatcher


@dataclass(frozen=True)
class SideTable:
    """A parsed side table.

    Attributes:
        columns: The values by name. Keys have the name and the spelling that they have in the main table.
        roles: The role of each column.
        respelled_keys: For each key column that spells any level otherwise, one such spelling and its level.
        revisions: The columns that format 1 read differently, each with the names of the rules that changed it.
    """

    columns: dict[str, pl.Series]
    roles: dict[str, ColumnRole]
    respelled_keys: dict[str, tuple[str, str]]
    revisions: dict[str, list[str]]


def read_side_table(file: TableFile, key_columns: dict[str, Column], main_schema: Schema, spec: ReadSpec) -> SideTable:
    """Parse `file`, whose keys are to match `key_columns` of the table with `main_schema`, with the settings `spec`."""
    file_keys = {}
    for name in key_columns:
        if not (file_name := file.find_column(name)):
            raise FoldwiseError(file.describe_missing_column(name))
        file_keys[file_name] = name
    roles = {file_name: key_columns[name].role for file_name, name in file_keys.items()}
    try:
        columns, schema = _parse_file(file, roles, main_schema, spec, frozenset())
    except TypeMismatchError:
        # The first rows may be unrepresentative.
        columns, schema = _parse_file(file, roles, main_schema, spec, frozenset(file.column_names))
    columns = {file_keys.get(name, name): series for name, series in columns.items()}
    respelled_keys = {}
    for name, column in key_columns.items():
        if column.role == "category":
            spellings, columns[name] = columns[name], _respell_keys(columns[name], column)
            if len(indices := spellings.ne_missing(columns[name]).arg_true()):
                respelled_keys[name] = spellings[indices[0]], columns[name][indices[0]]
    revisions = schema.revisions | {name: ["spelling"] for name in respelled_keys}
    column_roles = {file_keys.get(name, name): column_type.role for name, column_type in schema.types.items()}
    return SideTable(columns, column_roles, respelled_keys, revisions)


def find_columns_changed_by_settings(
    table: SideTable, path: Path, key_columns: dict[str, Column], main_schema: Schema
) -> list[str]:
    """Return the columns of `table` that differ if `path` is read without settings, as format 1 read it."""
    spec = ReadSpec.model_validate({})
    try:
        default_columns = read_side_table(TableFile(path), key_columns, main_schema, spec).columns
    except FoldwiseError:
        default_columns = {}
    return [
        name
        for name, series in table.columns.items()
        if name not in default_columns or not series.equals(default_columns[name], check_dtypes=True)
    ]


def _parse_file(
    file: TableFile, key_roles: dict, main_schema: Schema, spec: ReadSpec, resampled_columns: frozenset[str]
) -> tuple[dict[str, pl.Series], Schema]:
    sample = sample_for_type_inference([file], spec.missing, resampled_columns)
    time_formats = {name: column_type.time_format for name, column_type in main_schema.types.items()}
    roles = {name: key_roles.get(name) for name in file.column_names}
    schema = infer_schema([file], [], roles, spec, sample, time_formats, main_schema)
    types = dict(schema.types)
    for name in key_roles.keys() & main_schema.types.keys():
        # Equal keys must be rounded identically, and be in one century.
        main_type = main_schema.types[name]
        first_year = main_type.first_year if "%y" in main_type.time_format else types[name].first_year
        types[name] = replace(types[name], is_float32=main_type.is_float32, first_year=first_year)
    parser = SourceParser(file, replace(schema, types=types), file.column_names, "train", schema.decimal_separator)
    batches = [{name: _convert_chunk(chunks[name]) for name in types} for _, chunks in parser.iter_chunks()]
    return {name: pl.concat([batch[name] for batch in batches]) for name in types}, parser.update_schema()


def _respell_keys(keys: pl.Series, main_column: Column) -> pl.Series:
    labels = main_column.labels()
    respelled = LevelMatcher(labels).respell_labels(keys)
    # If the side table has the main table's own spelling too, the difference between the two matters.
    is_distinguished = respelled.is_in(keys.implode()).fill_null(True)
    return keys.zip_with(is_distinguished, respelled)


def _convert_chunk(chunk: ColumnChunk) -> pl.Series:
    if chunk.role in CODED_ROLES:
        return pl.Series(chunk.values).replace("", None)
    return convert_to_series(chunk.values, chunk.role)
