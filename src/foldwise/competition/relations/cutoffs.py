"""The time of a side table's rows, and the cut-off that they must precede to count for a row of the main table."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from foldwise.competition.time_axis import TimeAxis
from foldwise.storage.columns import CODED_ROLES, Column, Frame
from foldwise.utils.time_units import SECONDS_PER_DAY


class TimeSource(Protocol):
    """A column of a lookup, which gives a time to each row of the main table."""

    @property
    def main_columns(self) -> list[str]:
        """The columns of the main table that lead to the lookup."""

    def read_column(self, main_frame: Frame) -> Column:
        """Return the value for each row of `main_frame`, in memory."""


@dataclass(frozen=True)
class Cutoff:
    """The times that side rows must precede, which are those of the main rows.

    Attributes:
        axis: The main table's time columns. None if the side table's times are relative.
        value: The last relative time that counts.
        is_daily: Whether the side table has dates without hours, so that rows of the cut-off's own day may be later.
        lookup: The source of the column of `axis`, if that belongs to a lookup of the main table.
    """

    axis: TimeAxis | None = None
    value: float | None = None
    is_daily: bool = False
    lookup: TimeSource | None = None

    @property
    def column_names(self) -> list[str]:
        """The columns of the main table that `compute_times` reads."""
        if self.lookup:
            return self.lookup.main_columns
        return list(self.axis.columns) if self.axis else []

    def compute_times(self, main_frame: Frame) -> np.ndarray:
        """Return the cut-off of each row of `main_frame`. Only smaller times count, so none does under NaN."""
        if self.axis is None:
            # The successor of 0 is subnormal, which vectorized code may round to 0.
            return np.full(len(main_frame), math.nextafter(self.value, math.inf) if self.value else sys.float_info.min)
        if self.lookup:
            column = self.lookup.read_column(main_frame)
            main_frame = Frame(dict.fromkeys(self.axis.columns, column), range(len(main_frame)))
        times = self.axis.compute_times(main_frame)
        return np.floor(times / SECONDS_PER_DAY) * SECONDS_PER_DAY if self.is_daily else times


@dataclass(frozen=True)
class RowTimes:
    """The times of a side table's rows, which are computed when they are indexed.

    Attributes:
        columns: The table's columns.
        sources: Its times, each as the columns that correspond to those of `axis`. A row's time is their latest.
        axis: The scale to put them on.
        is_converted: Whether `axis` converts numbers or labels to calendar times.
    """

    columns: dict[str, Column]
    sources: list[list[str]]
    axis: TimeAxis
    is_converted: bool = False

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.fmax.reduce([self._compute_source_times(names, rows) for names in self.sources])

    def to_column(self) -> Column:
        """Return the times as a column of float64."""
        first = self.columns[self.sources[0][0]]
        if len(self.sources) == 1 and self.axis.is_stored and first.role not in CODED_ROLES:
            return first
        return Column("time" if first.role == "time" or self.is_converted else "number", "", self)

    def _compute_source_times(self, names: list[str], rows: np.ndarray | slice) -> np.ndarray:
        columns = [replace(self.columns[name], data=self.columns[name].read(rows)) for name in names]
        axis = self.axis
        # The side table has the time itself, and not an id that contains it.
        if len(names) == 1 and names[0] not in axis.columns:
            axis = replace(axis, pattern=None)
        return axis.compute_times(Frame(dict(zip(axis.columns, columns, strict=True)), range(len(columns[0].data))))
