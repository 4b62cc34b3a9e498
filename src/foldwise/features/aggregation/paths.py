"""Following the relations from main rows to the side rows that count for them, one bounded partition at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.relations.table import RelatedTable
from foldwise.features.aggregation import kernels
from foldwise.features.aggregation.cutoffs import Staleness, compute_cutoffs, detect_staleness
from foldwise.features.aggregation.features import Window
from foldwise.features.aggregation.ranges import NO_VALUES, Ranges, compute_offsets, iter_batches
from foldwise.features.aggregation.side_columns import FILTER_NAME, SideColumns
from foldwise.features.aggregation.table_index import TableIndex
from foldwise.readers.table_file import TableFile
from foldwise.storage.columns import Frame
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.threads import map_in_threads

PARTITION_ROWS = 1 << 19
"""The number of side rows that a thread holds at once, unless one parent has more."""
_PERIOD_SAMPLE_ROWS, _MIN_PERIOD_SAMPLE_ROWS = 1000, 10

Result = TypeVar("Result")


@dataclass(frozen=True)
class Partition:
    """The side rows of some parents, sorted by parent and then by time, and the queries on them.

    Attributes:
        query_indices: The index of each query among all the queries. A query is a parent and a cut-off.
        ranges: The rows that count for each query.
        reference_times: For each query, the time that windows end at.
        rows: The row indices in each table on the path.
        times: The time of each row, with -inf for missing. It is empty if no table on the path has a time.
        weights: How many times each row counts. If this is empty, each counts once.
    """

    query_indices: np.ndarray
    ranges: Ranges
    reference_times: np.ndarray
    rows: dict[str, np.ndarray]
    times: np.ndarray
    weights: np.ndarray

    @property
    def row_count(self) -> int:
        return len(next(iter(self.rows.values())))

    def get_ranges(self, window: Window) -> Ranges:
        """Return the rows of each query that are in `window`."""
        starts, stops = self.ranges.bounds
        if window.length is not None:
            limits = np.where(np.isnan(self.reference_times), np.inf, self.reference_times - window.length)
            starts = kernels.search_ranges(self.times, starts, stops, limits)
        if window.row_count is not None:
            starts = np.maximum(starts, stops - window.row_count)
        return Ranges(starts, stops)


@dataclass(frozen=True)
class _JoinedRows:
    """Rows of several tables side by side. The rows of the parent `i` are those from `offsets[i]`."""

    first_parent: int
    offsets: np.ndarray
    rows: dict[str, np.ndarray]

    def filter_rows(self, mask: np.ndarray) -> "_JoinedRows":
        if mask.all():
            return self
        kept = np.flatnonzero(mask)
        rows = {name: indices[kept] for name, indices in self.rows.items()}
        return _JoinedRows(self.first_parent, np.searchsorted(kept, self.offsets), rows)


@dataclass(frozen=True)
class TablePath:
    """The tables from the main table down to the aggregated one.

    Attributes:
        indexes: The tables, parents first.
        columns: The readable columns, with the row filter.
        uses_cutoffs: Whether the tables' cut-offs apply.
        gap: How much earlier than declared each cut-off is.
        is_weighted: Whether a slot counts as often as its quantity.
        staleness: The result of `detect_staleness` for each table, by name.
        ends_by_parent: Without a cut-off, whether windows end at each parent's latest row instead of the table's.
    """

    indexes: tuple[TableIndex, ...]
    columns: SideColumns
    uses_cutoffs: bool = True
    gap: float = 0.0
    is_weighted: bool = True
    staleness: Mapping[str, Staleness | None] = field(default_factory=dict)
    ends_by_parent: bool = False

    @classmethod
    def from_tables(cls, tables: list[RelatedTable], formulas: Mapping[str, str]) -> "TablePath":
        """Return the path to the first of `tables`. The others are readable, and `formulas` are derived columns."""
        indexes = {table.name: TableIndex(table) for table in (*tables[0].path, *tables[1:])}
        path_indexes = tuple(indexes[table.name] for table in tables[0].path)
        readable = {index.table.name: index for index in path_indexes[_count_leading_lookups(path_indexes) :]}
        for table in tables[1:]:
            # The values of a lookup with a cut-off would differ between the main rows that share a side row.
            if table.parent and table.parent.name in readable and table.kind == "lookup" and table.cutoff is None:
                readable[table.name] = indexes[table.name]
        return cls(path_indexes, SideColumns(tables[0].name, readable, formulas))

    def mirror_test_staleness(self, competition: Competition) -> "TablePath":
        """Return this path with the `Staleness` of each table that ends before the test rows of `competition`."""
        staleness = {index.table.name: detect_staleness(competition, index) for index in self.indexes}
        return replace(self, staleness=staleness)

    def align_periods(self, competition: Competition) -> "TablePath":
        """Return this path with `ends_by_parent` if train and test have side rows from different periods.

        Windows that end at one time would then be empty for one of them. This applies only without a cut-off.
        """
        index, table = self.time_index, competition.table
        if index is None or (self.uses_cutoffs and index.table.cutoff) or not len(table.test_frame):
            return self
        path, end_times = replace(self, ends_by_parent=True), []
        columns = {name: competition.get_raw_column(name) for name in index.table.main_columns}
        for rows in (range(table.train_row_count), table.test_frame.rows):
            frame = Frame(columns, rows).spread(_PERIOD_SAMPLE_ROWS)
            parts = path.map_partitions(
                lambda part: part.reference_times[part.ranges.lengths > 0],
                path.find_groups(frame),
                path.compute_cutoffs(frame),
            )
            times = np.concatenate(list(parts))
            end_times.append(times[~np.isnan(times)])
        train_times, test_times = end_times
        if min(len(train_times), len(test_times)) < _MIN_PERIOD_SAMPLE_ROWS:
            return self
        return path if np.median(test_times) > train_times.max() or np.median(train_times) > test_times.max() else self

    def add_rows(self, files: Mapping[str, TableFile]) -> "TablePath":
        """Return this path with the new rows of `files`, by table name."""
        others = [index for index in self.columns.indexes.values() if index not in self.indexes]
        tables = [index.table.add_rows(files) for index in (self.indexes[-1], *others)]
        updated = self.from_tables(tables, self.columns.formulas)
        return replace(self, indexes=updated.indexes, columns=updated.columns)

    @property
    def hops(self) -> tuple[TableIndex, ...]:
        """The tables from the first child on. The lookups before it are followed for each main row instead."""
        return self.indexes[_count_leading_lookups(self.indexes) :]

    @property
    def time_index(self) -> TableIndex | None:
        """The table whose time orders the rows."""
        timed = self._hops_with_row_cutoffs or [index for index in self.hops if index.table.times is not None]
        return timed[-1] if timed else None

    def split_last_hop(self) -> tuple["TablePath", "TablePath"]:
        """Return the unfiltered path to the aggregated table's parent, and the path from there."""
        outer = replace(self, indexes=self.indexes[:-1], columns=replace(self.columns, formulas={}))
        return outer, replace(self, indexes=self.indexes[-1:])

    def find_groups(self, frame: Frame) -> np.ndarray:
        """Return the key group in the first of `hops`, or -1, for each row of `frame`, the first table's parent."""
        main_frame, is_matched = frame, np.ones(len(frame), bool)
        for index in self.indexes[: -len(self.hops)]:
            rows = index.table.match_rows(frame)
            is_matched &= rows >= 0
            if not is_matched.any():
                return np.full(len(frame), -1)
            rows = np.maximum(rows, 0)
            if self._has_row_cutoff(index):
                is_matched &= index.read_times(rows) < self._compute_table_cutoffs(index, main_frame)
            frame = Frame(index.table.columns, rows)
        return np.where(is_matched, self.hops[0].table.match_groups(frame), -1)

    def compute_cutoffs(self, main_frame: Frame) -> np.ndarray:
        """Return the cut-off of each row of `main_frame`, which is infinite if none of `hops` takes one from it."""
        cutoffs = (self._compute_table_cutoffs(index, main_frame) for index in self._hops_with_row_cutoffs)
        return reduce(np.minimum, cutoffs, np.full(len(main_frame), np.inf))

    def map_partitions(
        self, function: Callable[[Partition], Result], groups: np.ndarray, cutoffs: np.ndarray, is_parallel: bool = True
    ) -> Iterator[Result]:
        """Yield `function` of each partition of the queries with `groups` and `cutoffs`. They must not be empty."""
        order = np.lexsort((cutoffs, groups))
        parent_groups, query_counts = np.unique(groups, return_counts=True)
        query_offsets, parent_ranges = compute_offsets(query_counts), self.hops[0].get_ranges(parent_groups)

        def process_batch(batch: slice) -> list[Result]:
            ranges, results = parent_ranges[batch], []
            rows = {self.hops[0].table.name: self.hops[0].list_rows(ranges)}
            for joined in self._join_hops(_JoinedRows(batch.start, compute_offsets(ranges.lengths), rows), 1):
                first, stop = joined.first_parent, joined.first_parent + len(joined.offsets) - 1
                query_indices = order[query_offsets[first] : query_offsets[stop]]
                parents = np.repeat(np.arange(stop - first), query_counts[first:stop])
                results.append(function(self._create_partition(joined, query_indices, parents, cutoffs[query_indices])))
            return results

        batches = list(iter_batches(compute_offsets(parent_ranges.lengths), PARTITION_ROWS))
        for results in map_in_threads(process_batch, batches, get_cpu_count() if is_parallel else 1):
            yield from results

    @property
    def _hops_with_row_cutoffs(self) -> list[TableIndex]:
        return list(filter(self._has_row_cutoff, self.hops))

    def _has_row_cutoff(self, index: TableIndex) -> bool:
        return self.uses_cutoffs and index.table.cutoff is not None and index.table.cutoff.value is None

    def _get_constant_cutoff(self, index: TableIndex) -> float | None:
        if not self.uses_cutoffs or index.table.cutoff is None or index.table.cutoff.value is None:
            return None
        return index.table.cutoff.value - (self.gap if index is self.time_index else 0)

    def _compute_table_cutoffs(self, index: TableIndex, main_frame: Frame) -> np.ndarray:
        return compute_cutoffs(index, main_frame, self.staleness.get(index.table.name), self.gap)

    def _join_hops(self, joined: _JoinedRows, hop: int) -> Iterator[_JoinedRows]:
        """Join `hops[hop:]` to `joined`, splitting it by parent wherever the result would exceed `PARTITION_ROWS`."""
        if hop == len(self.hops):
            yield joined
            return
        index, parent = self.hops[hop], self.hops[hop - 1].table
        parent_rows = joined.rows[parent.name]
        groups = index.table.match_groups(Frame(parent.columns, parent_rows)) if len(parent_rows) else parent_rows
        ranges = index.get_ranges(groups)
        offsets = compute_offsets(ranges.lengths)[joined.offsets]
        for batch in iter_batches(offsets, PARTITION_ROWS):
            selection = slice(joined.offsets[batch.start], joined.offsets[batch.stop])
            rows = {name: np.repeat(rows[selection], ranges[selection].lengths) for name, rows in joined.rows.items()}
            rows[index.table.name] = index.list_rows(ranges[selection])
            batch_offsets = offsets[batch.start : batch.stop + 1] - offsets[batch.start]
            yield from self._join_hops(_JoinedRows(joined.first_parent + batch.start, batch_offsets, rows), hop + 1)

    def _create_partition(
        self, joined: _JoinedRows, query_indices: np.ndarray, parents: np.ndarray, cutoffs: np.ndarray
    ) -> Partition:
        reference_times = cutoffs if self._hops_with_row_cutoffs else self._find_end_times(joined)[parents]
        joined = joined.filter_rows(self._mask_counted_rows(joined.rows))
        rows, times = joined.rows, NO_VALUES
        starts, stops = joined.offsets[parents], joined.offsets[parents + 1]
        if time_index := self.time_index:
            # A joined row is known once all of its parts are. One with a missing time is never known.
            timed = self._hops_with_row_cutoffs
            times = reduce(np.maximum, (index.read_times(rows[index.table.name]) for index in timed or [time_index]))
            times[np.isnan(times)] = np.inf if timed else -np.inf
            order = kernels.argsort_ranges(times, *Ranges.from_offsets(joined.offsets).bounds)
            rows, times = {name: indices[order] for name, indices in rows.items()}, times[order]
            if timed:
                stops = kernels.search_ranges(times, starts, stops, cutoffs)
        return Partition(query_indices, Ranges(starts, stops), reference_times, rows, times, self._read_weights(rows))

    def _find_end_times(self, joined: _JoinedRows) -> np.ndarray:
        """Return the time at which the windows of each parent in `joined` end, if the main rows have no cut-off."""
        index, parent_count = self.time_index, len(joined.offsets) - 1
        if index is None:
            return np.full(parent_count, np.nan)
        if self.ends_by_parent:
            times = index.read_times(joined.rows[index.table.name])
            return np.fmax.reduceat(np.append(times, np.nan), joined.offsets[:-1])
        constant = self._get_constant_cutoff(index)
        return np.full(parent_count, index.latest_time if constant is None else constant)

    def _mask_counted_rows(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        mask = np.ones(len(rows[self.hops[0].table.name]), bool)
        for index in self.hops:
            if (constant := self._get_constant_cutoff(index)) is not None:
                mask &= ~(index.read_times(rows[index.table.name]) > constant)
        if len(weights := self._read_weights(rows)):
            mask &= weights > 0
        if FILTER_NAME in self.columns.formulas:
            mask &= self.columns.read_values(FILTER_NAME, rows).numbers == 1
        return mask

    def _read_weights(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        factors = [
            np.nan_to_num(index.read_values(index.table.weight, rows[index.table.name]).numbers, nan=1.0)
            for index in self.hops
            if self.is_weighted and index.table.weight
        ]
        return reduce(np.multiply, factors) if factors else NO_VALUES


def _count_leading_lookups(indexes: tuple[TableIndex, ...]) -> int:
    """Return the number of lookups before the first child among `indexes`, or before the last table if it has none."""
    return next((position for position, index in enumerate(indexes) if index.table.kind != "lookup"), len(indexes) - 1)
