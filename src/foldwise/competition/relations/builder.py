"""Building one side table: its parsed columns, its groups, its coverage of its parent, and its times."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.raw_columns import PARTITION_COLUMN
from foldwise.competition.relations.keys import KeyIndex, PartitionEncoder, create_key_encoder
from foldwise.competition.relations.parser import MANIFEST_FILE_NAME, TableParser
from foldwise.competition.relations.spec import TableSpec, inherit_read_settings
from foldwise.competition.relations.table import (
    LookupColumn,
    RelatedTable,
    add_lookup_keys,
    format_keys,
    keep_first_rows,
)
from foldwise.competition.relations.timing import TimeResolver
from foldwise.errors import FoldwiseError, format_names, suggest_name
from foldwise.readers.schema import ColumnType, Schema
from foldwise.readers.spec import ColumnRole
from foldwise.storage.columns import Column, Frame, RowIndices, load_columns
from foldwise.storage.keys import compute_key

# Increment this when the same files and settings would be parsed differently.
_REVISION = 1
_PARSED_SETTINGS = {"time", "weight", "slots", "exclude"}
_COVERAGE_SAMPLE_ROW_COUNT = 100_000
_MIN_RELATIVE_TEST_COVERAGE = 0.05
# Dated rows that fewer of the parent's keys have are events, such as refunds, even if no key has two.
MAX_EVENT_COVERAGE = 0.9


@dataclass(frozen=True)
class TableBuilder:
    """The builder of the table `name` of `competition`, whose settings are `spec`.

    Attributes:
        parent: The table that it joins, or None for the main table.
        main_keys: Columns that replace the main table's raw ones as keys, by name.
        key_lookups: The parent's keys that are columns of other tables, by name.
        cutoff_lookup: The cut-off, if it is a column of another table.
    """

    competition: Competition
    name: str
    spec: TableSpec
    parent: RelatedTable | None
    main_keys: dict[str, Column] = field(default_factory=dict)
    key_lookups: dict[str, LookupColumn] = field(default_factory=dict)
    cutoff_lookup: LookupColumn | None = None

    def build_table(self, key: str, paths: list[Path], test_paths: list[Path]) -> RelatedTable:
        """Return the table of the files `paths` and `test_paths`, which has `key`."""
        parser, spec = self._create_parser(), self.spec
        directory = self._parse_files(parser, paths, test_paths)
        manifest = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
        if not manifest["rows"]:
            raise FoldwiseError(f"{paths[0].name} has no rows.")
        schema, columns = Schema.from_record(manifest["schema"]), load_columns(directory)
        for name in (name for name in schema.types if schema.types[name].role == "category"):
            columns[name] = replace(columns[name], missing_code=schema.types[name].missing_code)
        frame = Frame(columns, range(manifest["rows"]))
        index, groups, has_unique_keys = self._index_rows(frame, schema, directory.name)
        parent_frame = self._get_parent_frame(index)
        coverage, is_shared = self._measure_coverage(index, frame, parent_frame, paths[0].name)
        if history_spec := self._convert_to_history(index, parent_frame):
            return replace(self, spec=history_spec).build_table(key, paths, test_paths)
        if self.cutoff_lookup:
            _get_lookup_type(self.cutoff_lookup, "cutoff")
        resolver = TimeResolver(self.competition, spec, frame, self.cutoff_lookup)
        has_events = coverage < MAX_EVENT_COVERAGE and resolver.has_complete_time()
        kind = spec.kind or ("lookup" if has_unique_keys and not spec.slots and not has_events else "child")
        row_times, cutoff = resolver.resolve_times(kind == "child")
        specs = self.competition.spec.tables
        other_keys = dict.fromkeys(name for other in specs.values() if other.has_same_rows(spec) for name in other.on)
        table = RelatedTable(
            name=self.name,
            key=key,
            parent=self.parent,
            kind="lookup" if has_unique_keys and not (spec.kind or spec.slots or cutoff) else kind,
            columns=columns,
            row_count=len(frame),
            groups=groups,
            index=index,
            parser=parser,
            schema=schema,
            required_names=manifest["required"],
            coverage=coverage,
            is_shared=is_shared,
            parent_level_counts={name: column.size for name, column in parent_frame.columns.items() if column.size},
            row_times=row_times,
            cutoff=cutoff,
            key_lookups=self.key_lookups,
            other_keys=[name for name in other_keys if name in columns and name not in spec.on],
        )
        if spec.kind == "lookup" and not has_unique_keys:
            table.require_unique_keys(paths[0].name, "Set kind = 'child' or drop_duplicates = true, or complete `on`.")
        return table

    @cached_property
    def _parent_types(self) -> list[ColumnType]:
        if self.parent is None:
            return list(map(self._get_main_type, self.spec.parent_keys))
        return [_get_column_type(self.parent, name) for name in self.spec.parent_keys]

    def _get_main_type(self, name: str) -> ColumnType:
        if lookup := self.key_lookups.get(name):
            return _get_lookup_type(lookup, "parent_on")
        column, raw_columns = self.main_keys.get(name), self.competition.raw_columns
        if column is None or (name in raw_columns.columns and column.role == raw_columns.columns[name].role):
            return raw_columns.get_type(name)
        return ColumnType(cast(ColumnRole, column.role), is_float32=column.dtype == "float32")

    def _create_parser(self) -> TableParser:
        # Only what decides ambiguous cells is kept, so that other changes to the main table need no new parse.
        main_schema = self.competition.schema
        time_types = {name: _keep_time_format(column_type) for name, column_type in main_schema.types.items()}
        time_types = {name: column_type for name, column_type in time_types.items() if column_type.role == "time"}
        return TableParser(
            self.spec,
            inherit_read_settings(self.competition.spec.read, self.spec.read),
            Schema(time_types, main_schema.decimal_separator, main_schema.delimiter),
            list(map(_keep_time_format, self._parent_types)),
        )

    def _parse_files(self, parser: TableParser, paths: list[Path], test_paths: list[Path]) -> Path:
        file_keys = [list(map(self.competition.compute_file_key, files)) for files in (paths, test_paths)]
        settings = [self.spec.dump_key_settings(_PARSED_SETTINGS), parser.read_spec.dump_key_settings()]
        # Tables that differ only in which categories are their key share one entry.
        key_types = dict(zip(self.spec.on, parser.key_types, strict=True))
        roles = self.spec.columns | {name: key_type.role for name, key_type in key_types.items()}
        special_keys = {
            name: vars(key_type)
            for name, key_type in key_types.items()
            if key_type.role == "time" or self.spec.slots or name in self.spec.exclude
        }
        types = [parser.main_schema.to_record(), sorted(roles.items()), special_keys]
        # The files' names matter only if they become a column.
        stems = [path.name for path in paths + test_paths] if parser.read_spec.file_column else []
        key = compute_key(_REVISION, "side table", file_keys, settings, types, stems)
        write_entry = partial(parser.write_table, paths, test_paths)
        return self.competition.store.get_or_create_cache_entry("tables", key, write_entry)

    def _index_rows(self, frame: Frame, schema: Schema, table_key: str) -> tuple[KeyIndex, Column, bool]:
        """Return the index of the table's keys, the group of each row, and whether no group has two rows."""
        encoders = {
            name: create_key_encoder(frame.columns[name], parent_type, schema.decimal_separator)
            for name, parent_type in zip(self.spec.on, self._parent_types, strict=True)
        }
        parent_names = list(self.spec.parent_keys)
        if self.spec.test and (self.parent is None or PARTITION_COLUMN in self.parent.columns):
            encoders[PARTITION_COLUMN] = PartitionEncoder(frame.columns[PARTITION_COLUMN])
            parent_names.append(PARTITION_COLUMN)
        index = KeyIndex(encoders, parent_names)
        parent_types = [(column_type.role, column_type.is_float32) for column_type in self._parent_types]
        key = compute_key("groups", table_key, list(encoders), parent_types, self.spec.drop_duplicates)
        directory = self.competition.store.get_or_create_cache_entry(
            "tables", key, partial(_write_groups, index, frame, self.spec.drop_duplicates)
        )
        record = json.loads((directory / "groups.json").read_bytes())
        groups = Column("category", f"{key}/0", directory / "groups.data", "int32", record["groups"])
        group_keys = Column("number", f"{key}/1", directory / "keys.data", "uint64")
        return replace(index, group_keys=group_keys), groups, record["unique"]

    def _get_parent_frame(self, index: KeyIndex) -> Frame:
        """Return all rows of the parent's columns from which the keys of `index` are read."""
        if self.parent:
            return self.parent.frame.select(index.parent_names)
        names = [name for name in index.parent_names if name not in self.key_lookups]
        names += [name for lookup in self.key_lookups.values() for name in lookup.table.main_columns]
        columns = {name: self.main_keys.get(name) or self.competition.get_raw_column(name) for name in names}
        return Frame(columns, range(self.competition.table.row_count))

    def _convert_to_history(self, index: KeyIndex, parent_frame: Frame) -> TableSpec | None:
        """Return the settings of a child with a time, if the table is keyed on the time and ends before the test rows.

        An exact match would give validation rows the values of their own day, which no test row gets.
        """
        competition, spec = self.competition, self.spec
        if self.parent or self.name not in competition.spec.tables or not competition.folds.is_temporal:
            return None
        time_names, test_rows = list(competition.folds.time_axis.columns), competition.table.test_frame.rows
        if len(time_names) > 1 or time_names[0] not in spec.parent_keys or not len(test_rows):
            return None

        def measure_coverage(rows: RowIndices) -> float:
            sample = Frame(parent_frame.columns, rows).spread(_COVERAGE_SAMPLE_ROW_COUNT)
            return float(np.mean(index.match_groups(add_lookup_keys(sample, self.key_lookups)) > 0))

        train_coverage = measure_coverage(range(competition.table.train_row_count))
        if spec.cutoff is False or measure_coverage(test_rows) >= _MIN_RELATIVE_TEST_COVERAGE * train_coverage:
            return None
        keys = dict(zip(spec.parent_keys, spec.on, strict=True))
        time_name = keys.pop(time_names[0])
        if not keys:
            remedy = "Add the test period's rows, or set cutoff = false if `predict` will get them."
            raise FoldwiseError(
                f"almost no test row has a match on {time_name!r}, so validation would be optimistic. {remedy}"
            )
        settings = {"on": list(keys.values()), "parent_on": list(keys), "kind": "child", "drop_duplicates": False}
        return spec.model_copy(update=settings | {"time": time_name, "cutoff": time_names[0]})

    def _measure_coverage(
        self, index: KeyIndex, frame: Frame, parent_frame: Frame, file_name: str
    ) -> tuple[float, bool]:
        """Return the fraction of the parent's distinct keys that `index` has, and whether the parent repeats keys."""
        sample = add_lookup_keys(parent_frame.spread(_COVERAGE_SAMPLE_ROW_COUNT), self.key_lookups)
        # NaN is unequal to itself.
        keys = np.nan_to_num(sample.matrix(index.parent_names), nan=np.inf)
        first_rows = np.unique(keys, axis=0, return_index=True)[1]
        matched_count = int(np.count_nonzero(index.match_groups(sample.take(first_rows)) > 0))
        chunks = (add_lookup_keys(chunk, self.key_lookups) for chunk in parent_frame.chunks())
        if not matched_count and not any(index.match_groups(chunk).max() > 0 for chunk in chunks):
            spec, parent_name = self.spec, repr(self.parent.name) if self.parent else "the main table"
            parent_keys = format_names(format_keys(sample.select(spec.parent_keys))[:3])
            own_keys = format_names(format_keys(frame.select(spec.on))[:3])
            problem = f"{file_name} matches no row of {parent_name} on {format_names(spec.parent_keys)}"
            raise FoldwiseError(f"{problem}. That has {parent_keys}; {file_name} has {own_keys}.")
        return matched_count / len(first_rows), len(first_rows) < len(sample)


def _get_lookup_type(lookup: LookupColumn, setting: str) -> ColumnType:
    if any(table.kind != "lookup" or table.cutoff for table in lookup.table.path):
        raise FoldwiseError(f"{setting}: {lookup.table.name!r} must be reached through lookups without a cut-off.")
    return _get_column_type(lookup.table, lookup.name)


def _get_column_type(table: RelatedTable, name: str) -> ColumnType:
    if name not in table.schema.types:
        raise FoldwiseError(
            f"the table {table.name!r} has no column {name!r}. {suggest_name(name, table.schema.types)}"
        )
    return table.schema.types[name]


def _keep_time_format(column_type: ColumnType) -> ColumnType:
    """Return the type to read a key as, if its parent's has `column_type`. Any key but a time is read as written."""
    if column_type.role != "time":
        return ColumnType("category")
    return ColumnType("time", column_type.time_format, first_year=column_type.first_year)


def _write_groups(index: KeyIndex, frame: Frame, drops_duplicates: bool, output_directory: Path) -> None:
    vocabulary, keyed_row_count = index.load_vocabulary(), 0
    with (output_directory / "groups.data").open("wb") as file:
        for chunk in frame.chunks():
            groups, first_rows = vocabulary.encode_keys(index.hash_own_rows(chunk))
            if drops_duplicates:
                groups = keep_first_rows(groups, first_rows)
            keyed_row_count += int(np.count_nonzero(groups))
            file.write(groups.data)
    (output_directory / "keys.data").write_bytes(vocabulary.keys.data)
    record = {"groups": vocabulary.size, "unique": keyed_row_count < vocabulary.size}
    (output_directory / "groups.json").write_text(json.dumps(record), "utf-8")
