"""Forecasts that repeat earlier values: the benchmarks of Hyndman and Athanasopoulos (2021), and a seasonal median."""

import numpy as np

from foldwise.models.forecasting.arrays import (
    average_observed,
    compute_observed_median,
    divide_or_zero,
    find_last_indices,
    take_last_periods,
)
from foldwise.models.forecasting.history import Cells, History
from foldwise.models.forecasting.scales import Statistic


class NaiveForecaster:
    """Repeats each series' last value in `history`, plus its mean change per period if `has_drift`."""

    def __init__(self, history: History, has_drift: bool = False) -> None:
        self._has_drift = has_drift
        self.update_state(history)

    def update_state(self, history: History) -> None:
        values, series = history.values, np.arange(len(history.values))
        first_indices, last_indices = np.isfinite(values).argmax(axis=1), find_last_indices(values)
        self._last_periods = history.first_period + last_indices
        self._last_values = values[series, last_indices].astype(np.float64)
        changes = self._last_values - values[series, first_indices]
        self._slopes = divide_or_zero(changes, last_indices - first_indices) * self._has_drift

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        steps = np.maximum(cells.periods - self._last_periods[cells.series], 0)
        return self._last_values[cells.series] + steps * self._slopes[cells.series]


class SeasonalNaiveForecaster:
    """Repeats each series' last value in `history` at the same position of `season`, or else its last value."""

    def __init__(self, history: History, season: int) -> None:
        self._season = season
        self.update_state(history)

    def update_state(self, history: History) -> None:
        values = history.values
        self._table = np.repeat(take_last_periods(values, 1), self._season, axis=1)
        for start in range(0, history.period_count, self._season):
            cycle = values[:, start : start + self._season]
            np.copyto(self._table[:, : cycle.shape[1]], cycle, where=np.isfinite(cycle))
        self._first_period = history.first_period

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        return self._table[cells.series, (cells.periods - self._first_period) % self._season].astype(np.float64)


class SeasonalMedianForecaster:
    """A statistic of each series' values near the same position of earlier cycles.

    Args:
        history: The training values.
        season: The length of a cycle. It need not be whole, as a year of weeks is not.
        cycle_count: The number of cycles to use, up to each series' last value.
        radius: The number of periods to include on each side of the position.
        statistic: The statistic to compute.
    """

    def __init__(self, history: History, season: float, cycle_count: int, radius: int, statistic: Statistic) -> None:
        self._season, self._cycle_count, self._radius, self._statistic = season, cycle_count, radius, statistic
        self.update_state(history)

    def update_state(self, history: History) -> None:
        values = take_last_periods(history.values, round(self._cycle_count * self._season))
        self._last_periods, length = history.last_periods, round(self._season)
        phases = self._compute_phases(np.arange(1 - values.shape[1], 1))
        self._table = np.repeat(self._summarize_rows(values)[:, None], length, axis=1)
        for phase in range(length):
            distances = (phases - phase) % length
            nearby = values[:, np.minimum(distances, length - distances) <= self._radius]
            has_values = np.isfinite(nearby).any(axis=1)
            if has_values.any():
                self._table[has_values, phase] = self._summarize_rows(nearby[has_values])

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        return self._table[cells.series, self._compute_phases(cells.periods - self._last_periods[cells.series])]

    def _compute_phases(self, steps: np.ndarray) -> np.ndarray:
        length = round(self._season)
        return np.round(steps * (length / self._season)).astype(np.int64) % length

    def _summarize_rows(self, values: np.ndarray) -> np.ndarray:
        if self._statistic == "median":
            return compute_observed_median(values).astype(np.float64)
        if self._statistic == "log_mean":
            return np.expm1(average_observed(np.log1p(np.maximum(values, 0))))
        return average_observed(values)
