"""A parsed side table with its relation to its parent. It is picklable, and needs no workspace."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foldwise.competition.relations import new_rows
from foldwise.competition.relations.cutoffs import Cutoff, RowTimes
from foldwise.competition.relations.keys import CachingDataclass, KeyIndex
from foldwise.competition.relations.parser import TableParser
from foldwise.competition.relations.spec import TableKind
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.schema import Schema
from foldwise.readers.table_file import TableFile
from foldwise.storage.columns import CODED_ROLES, Column, Frame
from foldwise.storage.level_matcher import NO_MATCH

# New rows evidently lack their side rows if stored rows would be as unlikely as this to match none.
_MAX_NO_MATCH_PROBABILITY = 1e-3
# A few keys that a shared table lacks are ordinary, such as a new customer's.
_MIN_UNMATCHED_SHARED_KEY_COUNT = 20


@dataclass(frozen=True)
class LookupColumn:
    """The column `name` of `table`, whose path has only lookups, as a column of the main table."""

    table: "RelatedTable"
    name: str

    @property
    def main_columns(self) -> list[str]:
        return self.table.main_columns

    def read_column(self, main_frame: Frame) -> Column:
        """Return the value for each row of `main_frame`, in memory."""
        column, rows = self.table.columns[self.name], self.table.match_main_rows(main_frame)
        missing_value = 0 if column.role in CODED_ROLES else np.nan
        return replace(column, data=np.where(rows < 0, missing_value, column.read(np.maximum(rows, 0))))


@dataclass(frozen=True)
class RelatedTable(CachingDataclass):
    """One table of `[tables]`. Its rows are grouped by key, and each row of its parent matches at most one group.

    Attributes:
        name: The name under `[tables]`.
        key: A hash of the files and settings of this table and its ancestors.
        parent: The table that this one is joined to, or None for the main table.
        kind: Whether a group has one row or any number.
        columns: The stored columns, in the order of the files' rows.
        row_count: The number of rows.
        groups: The group of each row, from 1. Rows without a key have 0, which no row of the parent matches.
        index: The key of each group.
        parser: The reader of the table's files.
        schema: The types of `columns`.
        required_names: The columns that all of its files have, and so new rows must have.
        coverage: The fraction of the parent's distinct keys that have a group.
        is_shared: Whether several rows of the parent have the same key.
        parent_level_counts: The number of stored codes of each of the parent's keys that is a category.
        row_times: The time of each row, if the table has one.
        cutoff: What the times must precede to count for a row of the main table. If None, every row counts.
        key_lookups: The parent's keys that are columns of other tables, by their names in `index`.
        other_keys: The columns that are keys of other tables with the same rows.
        expects_new_keys: Whether the parent's rows are new, and this table got no new rows with them.
    """

    name: str
    key: str
    parent: "RelatedTable | None"
    kind: TableKind
    columns: dict[str, Column]
    row_count: int
    groups: Column
    index: KeyIndex
    parser: TableParser
    schema: Schema
    required_names: list[str]
    coverage: float
    is_shared: bool
    parent_level_counts: dict[str, int]
    row_times: RowTimes | None = None
    cutoff: Cutoff | None = None
    key_lookups: dict[str, LookupColumn] = field(default_factory=dict)
    other_keys: list[str] = field(default_factory=list)
    expects_new_keys: bool = False

    @property
    def on(self) -> list[str]:
        """The key columns, including any hidden one."""
        return list(self.index.encoders)

    @property
    def parent_on(self) -> list[str]:
        """The parent's columns from which its keys are read."""
        names = [name for name in self.index.parent_names if name not in self.key_lookups]
        return names + [name for lookup in self.key_lookups.values() for name in lookup.table.main_columns]

    @property
    def features(self) -> list[str]:
        """The columns that are not keys."""
        return [name for name in self.schema.types if name not in self.index.encoders]

    @property
    def weight(self) -> str | None:
        """The column of each row's quantity, if any."""
        return self.parser.spec.weight

    @property
    def time(self) -> str | None:
        """The first column that `times` is computed from, or None if the table has no time."""
        return self.row_times.sources[0][0].partition("\0")[0] if self.row_times else None

    @property
    def times(self) -> Column | None:
        """The time of each row as float64, on the scale of `cutoff`. Larger is later."""
        return self.row_times.to_column() if self.row_times else None

    @property
    def group_count(self) -> int:
        """The number of groups, including group 0."""
        return self.groups.size

    @property
    def frame(self) -> Frame:
        return Frame(self.columns, range(self.row_count))

    @property
    def path(self) -> tuple["RelatedTable", ...]:
        """The tables from the one that is joined to the main table down to this one."""
        return (*self.parent.path, self) if self.parent else (self,)

    @property
    def main_columns(self) -> list[str]:
        """The raw columns of the main table that reaching this table takes: keys and cut-offs."""
        cutoff_names = [name for table in self.path if table.cutoff for name in table.cutoff.column_names]
        return list(dict.fromkeys(self.path[0].parent_on + cutoff_names))

    def match_groups(self, parent_frame: Frame) -> np.ndarray:
        """Return the group of each row of `parent_frame`, which has the columns `parent_on`, or -1 if it has none."""
        parent_frame = add_lookup_keys(parent_frame, self.key_lookups)
        groups = self.index.match_groups(parent_frame)
        if self.expects_new_keys and groups.max(initial=NO_MATCH) == NO_MATCH:
            self._reject_unmatched_rows(parent_frame)
        return groups

    def match_rows(self, parent_frame: Frame) -> np.ndarray:
        """Return the row of this lookup for each row of `parent_frame`, or -1 if it has none."""
        return self._rows_by_group[self.match_groups(parent_frame)]

    def match_main_rows(self, main_frame: Frame) -> np.ndarray:
        """Return the row of this table, whose path has only lookups, for each row of `main_frame`, or -1."""
        if self.parent is None:
            return self.match_rows(main_frame)
        parent_rows = self.parent.match_main_rows(main_frame)
        rows = self.match_rows(Frame(self.parent.columns, np.maximum(parent_rows, 0)))
        return np.where(parent_rows < 0, NO_MATCH, rows)

    def add_rows(self, files: Mapping[str, TableFile]) -> "RelatedTable":
        """Return this table and its ancestors with the rows of `files`, by table name, for predicting new rows.

        New rows replace the stored rows that have the same key and, in a child with a time, the same time.
        """
        # Every step and fold passes the same `files`, and then shares one result with its caches.
        if not self._last_update or self._last_update[0] is not files:
            self._last_update[:] = files, self._merge_files(files)
        return self._last_update[1]

    @cached_property
    def _last_update(self) -> list:
        return []

    def _merge_files(self, files: Mapping[str, TableFile]) -> "RelatedTable":
        parent = self.parent and self.parent.add_rows(files)
        # The result is never stored, so its key only has to differ from every other.
        key = uuid.uuid4().hex if any(table.name in files for table in self.path) else self.key
        key_lookups = {name: replace(item, table=item.table.add_rows(files)) for name, item in self.key_lookups.items()}
        cutoff = self.cutoff
        if cutoff and isinstance(cutoff.lookup, LookupColumn):
            cutoff = replace(cutoff, lookup=replace(cutoff.lookup, table=cutoff.lookup.table.add_rows(files)))
        table = replace(self, key=key, parent=parent, key_lookups=key_lookups, cutoff=cutoff)
        if self.name in files:
            return table._merge_file(files[self.name])
        if parent and parent.name in files:
            new_frame = Frame(parent.columns, new_rows.get_new_row_range(parent.groups))
            replace(self, expects_new_keys=True).match_groups(new_frame)
        return replace(table, expects_new_keys=parent is None)

    def require_unique_keys(self, source: str, remedy: str) -> None:
        """Raise if two rows have one key. The message calls the table `source`, and ends with `remedy`."""
        _require_unique_groups(self.groups.read(slice(None)), self.frame.select(self.parser.spec.on), source, remedy)

    def _merge_file(self, file: TableFile) -> "RelatedTable":
        [file] = self.parser.prepare_files([file], self.schema.types)
        new_frame = new_rows.parse_rows(file, self.schema, self.columns, self.required_names)
        index, vocabulary = self.index.replace_columns(new_frame.columns), self.index.load_vocabulary()
        new_groups, _ = vocabulary.encode_keys(index.hash_own_rows(new_frame))
        if self.parser.spec.drop_duplicates:
            new_groups = keep_first_rows(new_groups, np.unique(new_groups, return_index=True)[1])
        if self.kind == "lookup":
            _require_unique_groups(new_groups, new_frame.select(self.parser.spec.on), file.path.name, "It is a lookup.")
        stored_identity, new_identity = [self.groups], [new_groups]
        if self.row_times and self.kind == "child":
            stored_identity.append(self.row_times.to_column())
            new_identity.append(replace(self.row_times, columns=new_frame.columns)[:])
        if self.kind == "child":
            # One user's new rows for an item must not replace the other users' rows for it.
            stored_identity += [self.columns[name] for name in self.other_keys]
            new_identity += map(new_frame.values, self.other_keys)
        kept_rows = new_rows.find_kept_rows(stored_identity, self.row_count, new_identity)
        columns = {
            name: new_rows.append_values(column, kept_rows, new_frame.columns[name])
            for name, column in self.columns.items()
        }
        groups = replace(self.groups, data=new_groups, size=vocabulary.size)
        return replace(
            self,
            columns=columns,
            row_count=len(kept_rows) + len(new_frame),
            groups=new_rows.append_values(self.groups, kept_rows, groups),
            index=replace(index, group_keys=Column.from_numbers(vocabulary.keys)),
            row_times=self.row_times and replace(self.row_times, columns=columns),
            expects_new_keys=False,
        )

    def _reject_unmatched_rows(self, parent_frame: Frame) -> None:
        names = self.parser.spec.parent_keys
        if len(names) == 1 and names[0] in self.parent_level_counts:
            # A stored key is known to have no rows.
            is_new = parent_frame.values(names[0]) >= self.parent_level_counts[names[0]]
            parent_frame = parent_frame.take(np.flatnonzero(is_new))
        keys = parent_frame.select(names).to_polars().drop_nulls().unique(maintain_order=True)
        if self.is_shared and len(keys) < _MIN_UNMATCHED_SHARED_KEY_COUNT:
            return
        if (1 - self.coverage) ** len(keys) < _MAX_NO_MATCH_PROBABILITY:
            examples = format_names(format_keys(parent_frame.select(names)), 3)
            raise FoldwiseError(
                f"the table {self.name!r} has no row for any new {format_names(names)}, such as {examples}, although "
                f"it has rows for {self.coverage:.0%} of the stored ones. Pass its new rows: --table {self.name}=FILE."
            )

    @cached_property
    def _rows_by_group(self) -> np.ndarray:
        """The row of each group, followed by -1 for the group -1."""
        rows = np.full(self.group_count + 1, NO_MATCH, np.int32)
        rows[self.groups.read(slice(None))] = np.arange(self.row_count)
        return rows


def add_lookup_keys(main_frame: Frame, key_lookups: dict[str, LookupColumn]) -> Frame:
    """Return `main_frame` with the columns `key_lookups`."""
    if not key_lookups:
        return main_frame
    frame = main_frame.in_memory()
    return Frame(frame.columns | {name: lookup.read_column(frame) for name, lookup in key_lookups.items()}, frame.rows)


def keep_first_rows(groups: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """Return `groups` with 0, which nothing matches, in all rows but `first_rows`."""
    kept_groups = np.zeros_like(groups)
    kept_groups[first_rows] = groups[first_rows]
    return kept_groups


def format_keys(frame: Frame) -> list[str]:
    """Return the distinct keys among the first rows of `frame`, for a message."""
    rows = frame.take(range(1000)).to_polars().rows()
    cells = ([f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in row] for row in dict.fromkeys(rows))
    return list(map(", ".join, cells))


def _require_unique_groups(groups: np.ndarray, key_frame: Frame, source: str, remedy: str) -> None:
    repeated_rows = np.flatnonzero((np.bincount(groups)[groups] > 1) & (groups > 0))
    if len(repeated_rows):
        examples = format_names(format_keys(key_frame.take(repeated_rows)), 3)
        raise FoldwiseError(f"{source} has several rows for the keys {examples}. {remedy}")
