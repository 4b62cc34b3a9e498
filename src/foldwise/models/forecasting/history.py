"""The input of a forecasting method, and the interface of its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from foldwise.models.forecasting.arrays import find_last_indices

DAYS_PER_YEAR = 365.2425


@dataclass(frozen=True)
class Timeline:
    """The meaning of period numbers.

    Attributes:
        seasons: The lengths of the seasonal cycles in periods, shortest first, such as (7, 364) for days.
        period_days: The mean length of a period in days, or 0 if the time column has no dates.
        get_times: Returns the `datetime64[s]` of each of some periods. It is None if there are no dates.
    """

    seasons: tuple[int, ...] = ()
    period_days: float = 0.0
    get_times: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def yearly_season(self) -> int | None:
        """The number of periods in a year, if that is one of `seasons`."""
        return next((season for season in self.seasons if 360 < season * self.period_days < 370), None)

    @property
    def periods_per_year(self) -> float:
        return DAYS_PER_YEAR / self.period_days

    def get_dates(self, periods: np.ndarray) -> np.ndarray:
        """Return the `datetime64[D]` of each of `periods`."""
        assert self.get_times
        return self.get_times(periods).astype("datetime64[D]")


@dataclass(frozen=True)
class Cells:
    """Positions in a panel.

    Attributes:
        series: Each cell's row in `History.values`.
        periods: Each cell's period.
        covariates: uint8 codes of the columns that are known in advance, with shape (columns, cells). 0 is missing.
        quantile: The quantile to forecast in place of a point, for a method with `has_native_quantiles`.
    """

    series: np.ndarray
    periods: np.ndarray
    covariates: np.ndarray
    quantile: float | None = None

    def select_cells(self, index: np.ndarray) -> "Cells":
        """Return the cells that the mask or integer array `index` selects."""
        return Cells(self.series[index], self.periods[index], self.covariates[:, index], self.quantile)


@dataclass(frozen=True)
class History:
    """The observed values of a panel.

    Attributes:
        values: float32, with shape (series, periods). A hole is NaN. Every series has at least one value.
        first_period: The period of the first column.
        timeline: The calendar of the periods.
        groupings: For each key or static column that several series share, each series' code.
        covariates: As in `Cells`, with shape (columns, series, periods).
        is_aligned: Whether all series are forecast from the last column, so that they can share a level.
        weights: The weight of each cell, if they differ.
    """

    values: np.ndarray
    first_period: int
    timeline: Timeline
    groupings: list[np.ndarray]
    covariates: np.ndarray
    is_aligned: bool = True
    weights: np.ndarray | None = None

    @property
    def period_count(self) -> int:
        return int(self.values.shape[1])

    @property
    def periods(self) -> np.ndarray:
        return np.arange(self.first_period, self.first_period + self.period_count)

    @property
    def last_periods(self) -> np.ndarray:
        """The period of each series' last value."""
        return self.first_period + find_last_indices(self.values)

    def replace_values(self, values: np.ndarray) -> "History":
        """Return the same panel with other `values`."""
        return replace(self, values=values)

    def select_series(self, series: np.ndarray) -> "History":
        """Return the panel of the rows `series`."""
        groupings = [np.unique(groups[series], return_inverse=True)[1] for groups in self.groupings]
        weights = None if self.weights is None else self.weights[series]
        covariates = self.covariates[:, series]
        return replace(self, values=self.values[series], groupings=groupings, covariates=covariates, weights=weights)

    def truncate_periods(self, last_period: int) -> "History":
        """Return the panel up to `last_period`."""
        count = last_period + 1 - self.first_period
        weights = None if self.weights is None else self.weights[:, :count]
        values = np.ascontiguousarray(self.values[:, :count])
        return replace(self, values=values, covariates=self.covariates[:, :, :count], weights=weights)

    def select_season(self, min_cycle_count: float, max_length: float = np.inf) -> int:
        """Return the longest season of at most `max_length` periods that a typical series has `min_cycle_count` of.

        Return 1 if there is none.
        """
        spans = find_last_indices(self.values) + 1 - np.isfinite(self.values).argmax(axis=1)
        limit = min(np.median(spans) / min_cycle_count, max_length)
        return max((season for season in self.timeline.seasons if season <= limit), default=1)


class Forecaster(Protocol):
    """A fitted forecasting method. It is pickled."""

    def update_state(self, history: History) -> None:
        """Forecast from the end of `history` from now on, with the parameters that were fitted before.

        `history` has the series that the method was fitted to, in the same order.
        """

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        """Return the forecast of each of `cells`."""
