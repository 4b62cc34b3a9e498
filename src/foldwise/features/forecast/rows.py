"""The series, period and origin of the rows that features are computed for."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.competition.forecast.panel import PanelLayout, PanelRows
from foldwise.storage.columns import Column

RowIndex = np.ndarray | slice


@dataclass(frozen=True)
class ForecastRows(PanelRows):
    """Rows whose series are all numbered. `cache` holds values that several of their features need."""

    cache: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.series)

    def take_rows(self, index: RowIndex) -> "ForecastRows":
        """Return the rows at `index`."""
        return ForecastRows(self.series[index], self.periods[index], self.origins[index])

    @cached_property
    def one_step_rows(self) -> "ForecastRows":
        """The same rows, each with its origin in the period before it."""
        return ForecastRows(self.series, self.periods, self.periods - 1)


class RowLocator:
    """Maps row indices to `ForecastRows`. A frame reads each column at one index, so the last result is kept."""

    def __init__(self) -> None:
        self._local = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def locate_rows(self, index: RowIndex) -> ForecastRows:
        """Return the rows at `index`."""
        last_index, rows = getattr(self._local, "last", (None, None))
        is_same_slice = isinstance(index, slice) and isinstance(last_index, slice) and index == last_index
        if rows is None or not (index is last_index or is_same_slice):
            rows = self._compute_rows(index)
            self._local.last = index, rows
        return rows

    def _compute_rows(self, index: RowIndex) -> ForecastRows:
        raise NotImplementedError


class TableRows(RowLocator):
    """The rows of the competition's table, whose `series` and `periods` get their origins from `layout`."""

    def __init__(self, layout: PanelLayout, series: Column, periods: Column) -> None:
        super().__init__()
        self.layout, self.series, self.periods = layout, series, periods

    def mask_future_rows(self, index: RowIndex) -> np.ndarray:
        """Return whether each of the rows at `index` is after the split's origin."""
        is_future: np.ndarray = self.periods.read(index) > self.layout.origins[self.series.read(index)]
        return is_future

    def _compute_rows(self, index: RowIndex) -> ForecastRows:
        # A read-only array would make numba compile each kernel again.
        series, periods = (
            np.require(column.read(index), requirements=("C", "W")) for column in (self.series, self.periods)
        )
        return ForecastRows(series, periods, self.layout.assign_origins(series, periods).origins)


class NewRows(RowLocator):
    """The `rows` of a batch to predict."""

    def __init__(self, rows: ForecastRows) -> None:
        super().__init__()
        self._rows = rows

    def _compute_rows(self, index: RowIndex) -> ForecastRows:
        return self._rows.take_rows(index)
