"""Parsing the competition's files, once, into typed columns on disk."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from foldwise.competition.column_plan import ColumnPlan, PartitionFiles, get_target_source_columns, plan_columns
from foldwise.competition.forecast.absent_rows import add_absent_rows
from foldwise.competition.spec import CompetitionSpec
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.schema import Schema
from foldwise.readers.source_parser import SourceKind, SourceParser, TypeMismatchError
from foldwise.readers.table_file import TableFile
from foldwise.storage.columns import CODED_ROLES, load_columns
from foldwise.storage.level_folding import SpellingMerger
from foldwise.storage.writer import TableWriter

logger = logging.getLogger(__name__)

# Beyond this, levels are ids, which two sources need not share.
_MAX_RECODED_LEVEL_COUNT = 100


def write_table(output_directory: Path, spec: CompetitionSpec, files: PartitionFiles, has_classes: bool) -> Schema:
    """Parse a competition's files into one table, with one vocabulary per column, and return its schema.

    Args:
        output_directory: An empty directory for the table.
        spec: The competition's settings.
        files: The files of "train", "extra" and "test", in that order.
        has_classes: Whether the targets are class labels.
    """
    plan = plan_columns(spec, files, has_classes)
    if plan.train_only_columns:
        logger.info(f"Ignoring {format_names(plan.train_only_columns)}, which the test file lacks.")
    _validate_file_columns(spec, files, plan)
    try:
        schema = _write_columns(output_directory, spec, files, plan)
    except TypeMismatchError:
        # The first rows may be unrepresentative. Inferring from all rows makes the types independent of row order.
        types = plan.schema.types
        parsed_columns = frozenset(name for name in types if types[name].role not in CODED_ROLES)
        revised_plan = plan_columns(spec, files, has_classes, parsed_columns)
        if revised_plan == plan:
            raise
        for path in list(output_directory.iterdir()):
            path.unlink()
        schema = _write_columns(output_directory, spec, files, revised_plan)
    if _adds_absent_rows(spec):
        assert spec.forecast
        add_absent_rows(output_directory, spec.forecast, get_target_source_columns(spec))
    if files["extra"]:
        _warn_of_recoded_columns(output_directory, plan.features)
    for name, column_type in schema.types.items():
        if words := column_type.missing_words and format_names(column_type.missing_words):
            remedy = "If they are levels, give the column the role 'category' under [columns]."
            logger.warning(f"Reading {words} among the numbers of {name!r} as missing. {remedy}")
    return schema


def _adds_absent_rows(spec: CompetitionSpec) -> bool:
    return bool(spec.forecast and spec.forecast.absent == "zero")


def _validate_file_columns(spec: CompetitionSpec, files: PartitionFiles, plan: ColumnPlan) -> None:
    required_columns = {"train": plan.schema.types, "extra": get_target_source_columns(spec), "test": plan.features}
    for partition, partition_files in files.items():
        for file in partition_files:
            if missing_columns := [name for name in required_columns[partition] if not file.find_column(name)]:
                raise FoldwiseError(f"{file.path.name} lacks the columns {format_names(missing_columns)}.")
    for file in files["extra"]:
        _validate_extra_columns(file, files["train"][0], plan.features)


def _validate_extra_columns(file: TableFile, train_file: TableFile, features: list[str]) -> None:
    """Raise if `file` lacks most `features`, or may have one under another name. It may otherwise lack a few."""
    missing_columns = [name for name in features if not file.find_column(name)]
    if not missing_columns:
        return
    problem = f"{file.path.name} lacks the columns {format_names(missing_columns)}"
    if unused_names := [name for name in file.column_names if not train_file.find_column(name)]:
        problem += f", and has {format_names(unused_names)}, which train lacks"
    if unused_names or 2 * len(missing_columns) > len(features):
        raise FoldwiseError(
            f"{problem}. Rename or add the missing columns, even if empty, or list them under `exclude`."
        )
    logger.warning(f"{problem}, so its rows have missing values there.")


def _warn_of_recoded_columns(table_directory: Path, features: list[str]) -> None:
    """Warn of each category that has several levels in the extra rows, none of which train has."""
    row_counts = json.loads((table_directory / "table.json").read_bytes())["rows"]
    columns, train_row_count = load_columns(table_directory), row_counts["train"]
    for name in features:
        column = columns[name]
        if column.role != "category" or column.size > min(_MAX_RECODED_LEVEL_COUNT, train_row_count / 2):
            continue
        train_codes = np.setdiff1d(column.read(slice(train_row_count)), [0])
        extra_codes = np.setdiff1d(column.read(slice(train_row_count, train_row_count + row_counts["extra"])), [0])
        if len(train_codes) and len(extra_codes) > 1 and not np.isin(extra_codes, train_codes).any():
            extra_levels, train_levels = (format_names(column.labels()[codes]) for codes in (extra_codes, train_codes))
            logger.warning(
                f"In `extra`, {name!r} has the levels {extra_levels}, and train has {train_levels}. "
                "They are read as different levels. If they mean the same, recode the extra file."
            )


def _write_columns(output_directory: Path, spec: CompetitionSpec, files: PartitionFiles, plan: ColumnPlan) -> Schema:
    # Adding rows rewrites each column's file.
    writer, schema = TableWriter(output_directory, packs_columns=not _adds_absent_rows(spec)), plan.schema
    row_counts = dict.fromkeys(files, 0)
    mergers: dict[str, SpellingMerger] = {}
    test_columns = [*plan.features, *(spec.forecast.key_columns if spec.forecast else [])]
    for partition, partition_files in files.items():
        ignored_names = frozenset(schema.types).difference(test_columns) if partition == "test" else frozenset()
        for file in partition_files:
            kind: SourceKind = "train" if partition == "train" else "other"
            parser = SourceParser(file, schema, list(schema.types), kind, spec.read.decimal and file.decimal_separator)
            for row_count, chunks in parser.iter_chunks(ignored_names=ignored_names):
                writer.append_chunks(chunks)
                row_counts[partition] += row_count
            schema = parser.update_schema()
        if partition_files and not row_counts[partition]:
            raise FoldwiseError(f"{partition_files[0].path.name} has no rows.")
        if partition_files and partition != "test":
            mergers = _fold_later_levels(writer, schema, test_columns)
    writer.finalize_table()
    manifest = {"rows": row_counts, "features": plan.features, "past": plan.past_columns}
    (output_directory / "table.json").write_text(json.dumps(manifest), "utf-8")
    types = dict(schema.types)
    for name, merger in mergers.items():
        revisions = [*types[name].revisions, "spelling"] if merger.has_folded else types[name].revisions
        types[name] = replace(types[name], missing_code=merger.missing_code, revisions=revisions)
    return replace(schema, types=types)


def _fold_later_levels(writer: TableWriter, schema: Schema, features: list[str]) -> dict[str, SpellingMerger]:
    mergers, feature_names = {}, set(features)
    for name, column_type in schema.types.items():
        is_class_target = column_type.role == "text" and column_type.verbatim
        if column_type.role == "category" or is_class_target:
            # A column that is not a feature is blank in the test rows, and must stay so.
            mergers[name] = writer.fold_later_levels(name, matches_blanks=name in feature_names)
    return mergers
