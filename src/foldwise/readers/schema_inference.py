"""Deciding a schema from all the files of a table together."""

import re
from collections.abc import Mapping
from dataclasses import replace

import polars as pl
import pyarrow as pa

from foldwise.readers.cell_parser import is_missing, read_cell_bytes
from foldwise.readers.column_types import infer_column_type
from foldwise.readers.decimal_separators import detect_decimal_separator
from foldwise.readers.number_blocks import infer_plain_number_types
from foldwise.readers.schema import ColumnType, Schema
from foldwise.readers.spec import ColumnRole, ReadSpec
from foldwise.readers.table_file import Batch, TableFile
from foldwise.readers.time_parser import AMBIGUOUS_DATE_PATTERN
from foldwise.readers.type_sample import sample_for_type_inference
from foldwise.readers.typed_cells import format_cells, is_string_type
from foldwise.storage.column_chunks import to_arrow_strings

_DATE_BYTES_PATTERN = re.compile(rb"[-/]\w{1,3}[-/]\d\d")


def infer_schema(
    train_files: list[TableFile],
    other_files: list[TableFile],
    roles: Mapping[str, ColumnRole | None],
    spec: ReadSpec,
    sample: Batch | None = None,
    time_formats: Mapping[str, str] | None = None,
    main_schema: Schema | None = None,
) -> Schema:
    """Return the schema of the columns in `roles`.

    Args:
        train_files: The files whose cells decide the roles.
        other_files: Further files, which help to decide the decimal separator and the reading of dates.
        roles: Each column's declared role, or None to infer it.
        spec: The read settings.
        sample: The result of `sample_for_type_inference` for `train_files`, if the caller has it.
        time_formats: For some columns, a format whose order of day and month applies if the dates allow both.
        main_schema: For a side table, the schema whose decimal separator applies if the numbers allow both.
    """
    sample = sample or sample_for_type_inference(train_files, spec.missing)
    file_roles = train_files[0].declared_roles
    roles = {name: role or file_roles.get(name) for name, role in roles.items()}
    number_names = [name for name, role in roles.items() if role in (None, "number")]
    delimiter = train_files[0].separator
    decimal_separator = _decide_decimal_separator([*train_files, *other_files], number_names, spec, main_schema)
    guessed_separator, types = train_files[0].decimal_separator, {}
    plain_types = {}
    if decimal_separator == guessed_separator:
        plain_types = _infer_plain_types(train_files[0], sample, number_names, decimal_separator, spec)
    for name, role in roles.items():
        if name in plain_types:
            types[name] = plain_types[name]
            continue
        cells, time_format = sample[name], (time_formats or {}).get(name)
        column_type = None
        if role in (None, "time") and (dates := _collect_ambiguous_dates(name, cells, other_files, spec)) is not None:
            column_type = infer_column_type(name, dates, decimal_separator, spec, None, time_format)
        # If the files disagree, train decides, and parsing reports the others' dates.
        if column_type is None or column_type.role != "time":
            column_type = infer_column_type(name, cells, decimal_separator, spec, role, time_format)
        types[name] = column_type
        if role or decimal_separator == guessed_separator:
            continue
        if infer_column_type(name, cells, guessed_separator, spec, role, time_format).role != types[name].role:
            types[name] = replace(types[name], revisions=["role"])
    return Schema(types, decimal_separator, delimiter, spec.missing)


def _infer_plain_types(
    file: TableFile, sample: Batch, names: list[str], decimal_separator: str, spec: ReadSpec
) -> dict[str, ColumnType]:
    """Return the types of the plainly numeric columns `names` of `sample`. Those of `file`'s first rows are cached."""
    head, key = file.wide_head, (decimal_separator, *spec.missing)
    known_types = head.plain_types.setdefault(key, {}) if head and sample is head.batch else {}
    columns = {name: sample[name] for name in names if name not in known_types}
    known_types |= infer_plain_number_types(columns, decimal_separator, spec.missing)
    return {name: known_types[name] for name in names if name in known_types}


def _decide_decimal_separator(
    files: list[TableFile], names: list[str], spec: ReadSpec, main_schema: Schema | None
) -> str:
    """Return the first file's decimal separator. Files with the same delimiter decide if its own numbers cannot."""
    if spec.decimal:
        return files[0].decimal_separator
    delimiter, fallback = files[0].separator, files[0].decimal_separator
    if main_schema and main_schema.delimiter == delimiter:
        fallback = main_schema.decimal_separator
    # A comma-delimited or typed file has decimal points unless its own numbers say otherwise.
    similar_files = files[:1] if delimiter in (",", None) else [file for file in files if file.separator == delimiter]
    default = "," if "," in (fallback, *(file.decimal_separator for file in similar_files)) else "."
    for file in similar_files:
        if separator := detect_decimal_separator(file, names, default, accepts_few_commas=delimiter == ";"):
            return separator
    return fallback


def _collect_ambiguous_dates(
    name: str, cells: pa.Array, other_files: list[TableFile], spec: ReadSpec
) -> pa.Array | None:
    """Return `cells` and those of `other_files`, if they are dates whose order or century is in question."""
    if not other_files or not is_string_type(cells.type) or not _DATE_BYTES_PATTERN.search(read_cell_bytes(cells)):
        return None
    text = format_cells(cells)
    is_ambiguous = text.head(1000).str.contains(AMBIGUOUS_DATE_PATTERN) | is_missing(text.head(1000), spec.missing)
    if not is_ambiguous.all() or not text.str.contains(AMBIGUOUS_DATE_PATTERN).any():
        return None
    parts = [text]
    for file in other_files:
        if (column := file.find_column(name)) and column in file.column_names:
            other_text = format_cells(file.sample_batch[column])
            parts.append(other_text.filter(other_text.str.contains(AMBIGUOUS_DATE_PATTERN)))
    return to_arrow_strings(pl.concat(parts, rechunk=True))
