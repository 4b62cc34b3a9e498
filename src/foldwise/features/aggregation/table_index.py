"""Finding the rows of a side table by their key."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from foldwise.competition.relations.keys import CachingDataclass
from foldwise.competition.relations.table import RelatedTable
from foldwise.features.aggregation.kernels import scatter_rows
from foldwise.features.aggregation.ranges import Ranges, compute_offsets
from foldwise.features.aggregation.values import ColumnDecoder, Values
from foldwise.storage.columns import Column, Frame


@dataclass(frozen=True)
class _GroupOrder:
    """A table's `rows` sorted by group, and the index in them at which each group starts."""

    offsets: np.ndarray
    rows: np.ndarray


# The steps that read the same table share its order.
_orders_by_source: WeakValueDictionary[Path | int, _GroupOrder] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class TableIndex(CachingDataclass):
    """The rows of `table` in each key group. It holds 4 bytes per row, and reads everything else on request."""

    table: RelatedTable

    @property
    def has_dates(self) -> bool:
        """Whether the table's time is a calendar time, and not a number."""
        return self.table.times is not None and self.table.times.role == "time"

    @cached_property
    def latest_time(self) -> float:
        """The latest time of any row, or NaN if no row has one."""
        assert self.table.times is not None
        maxima = [np.fmax.reduce(chunk.values("")) for chunk in self._split_column(self.table.times)]
        return float(np.fmax.reduce(maxima, initial=np.nan))

    def get_ranges(self, groups: np.ndarray) -> Ranges:
        """Return the rows of each of `groups`, as ranges for `list_rows`. A group of 0 or -1 has none."""
        offsets, groups = self._order.offsets, np.maximum(groups, 0)
        return Ranges(offsets[groups], offsets[groups + 1])

    def list_rows(self, ranges: Ranges) -> np.ndarray:
        """Return the row indices in `ranges`, which come from `get_ranges`. A group's rows are in file order."""
        # NumPy would convert narrower indices for each column that it reads.
        return self._order.rows[ranges.list_rows()].astype(np.intp)

    def read_values(self, name: str, rows: np.ndarray) -> Values:
        """Return the column `name` at `rows`. A row of -1 gives a missing value."""
        return self._decoders[name].read_values(rows)

    def read_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the times of `rows`, with NaN for missing."""
        assert self.table.times is not None
        return self.table.times.read(rows).astype(np.float64) if len(rows) else np.empty(0)

    def _split_column(self, column: Column) -> list[Frame]:
        return list(Frame({"": column}, range(self.table.row_count)).chunks())

    @cached_property
    def _decoders(self) -> dict[str, ColumnDecoder]:
        return {name: ColumnDecoder(column) for name, column in self.table.columns.items()}

    @cached_property
    def _order(self) -> _GroupOrder:
        data = self.table.groups.data
        # An id is unique for as long as the order exists, since only indexes of that table hold the order.
        source = data if isinstance(data, Path) else id(data)
        return _orders_by_source.get(source) or _orders_by_source.setdefault(source, self._sort_rows())

    def _sort_rows(self) -> _GroupOrder:
        """Sort the rows by counting."""
        chunks, counts = self._split_column(self.table.groups), np.zeros(max(self.table.group_count, 1), np.int64)
        for chunk in chunks:
            counts += np.bincount(chunk.values(""), minlength=len(counts))
        counts[0] = 0
        offsets = compute_offsets(counts)
        next_indices, rows = offsets.copy(), np.empty(offsets[-1], np.int32)
        for chunk in chunks:
            scatter_rows(chunk.values("").astype(np.int32), int(chunk.rows[0]), next_indices, rows)
        return _GroupOrder(offsets, rows)
