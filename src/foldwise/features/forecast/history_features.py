"""Lags and window statistics of a column's history."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.features.forecast.durations import MAX_PERIOD_COUNT, shift_periods
from foldwise.features.forecast.feature import SourceFeature, Unit
from foldwise.features.forecast.history import History
from foldwise.features.forecast.rows import ForecastRows
from foldwise.utils.lazy_imports import pl

Statistic = Literal["mean", "sum", "std", "min", "max", "median", "nonzero", "slope"]

_STATISTIC_UNITS: dict[str, Unit] = {"sum": "spread", "std": "spread", "slope": "spread", "nonzero": "none"}
# Older values would have less than 0.4% of the weight.
_EWM_HALFLIFE_COUNT = 8
_NO_WEIGHTS = np.zeros(0)


@dataclass(frozen=True)
class CellFeature(SourceFeature):
    """The value in one period."""

    def find_periods(self, history: History, rows: ForecastRows) -> np.ndarray:
        """Return the period that each of `rows` reads from `history`."""
        raise NotImplementedError

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        from foldwise.features.forecast.kernels import read_cells

        matrix, groups = history.get_matrix(self.source, rows.series)
        values: np.ndarray = read_cells(
            matrix, groups, self.find_periods(history, rows), self.get_limits(history, rows)
        )
        code_offset = history.columns[self.source.column].code_offset
        return values + code_offset if code_offset else values

    def get_labels(self, history: History) -> "pl.Series | None":
        return history.columns[self.source.column].labels


@dataclass(frozen=True)
class ShiftedValue(CellFeature):
    """The value at `duration` before the row's period, or after it if `sign` is 1."""

    duration: int | str
    sign: int = -1

    def find_periods(self, history: History, rows: ForecastRows) -> np.ndarray:
        return shift_periods(rows.periods, self.duration, self.sign, history.calendar)


@dataclass(frozen=True)
class LatestValue(CellFeature):
    """The `rank`-th latest value, among the periods that are a multiple of `season` before the row's."""

    season: int = 1
    rank: int = 1

    def find_periods(self, history: History, rows: ForecastRows) -> np.ndarray:
        from foldwise.features.forecast.kernels import find_latest_periods

        matrix, groups = history.get_matrix(self.source, rows.series)
        ends = _align_to_season(self.get_origins(history, rows), rows, self.season)
        for _ in range(self.rank):
            periods: np.ndarray = find_latest_periods(matrix, groups, ends, self.season, False)
            ends = periods - np.int32(self.season)
        return periods


@dataclass(frozen=True)
class PeriodsSinceNonzero(SourceFeature):
    """The number of periods from the latest nonzero value to the origin."""

    @property
    def unit(self) -> Unit:
        return "none"

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        from foldwise.features.forecast.kernels import find_latest_periods

        origins = self.get_origins(history, rows)
        periods = find_latest_periods(*history.get_matrix(self.source, rows.series), origins, 1, True)
        return np.where(periods >= 0, (origins - periods).astype(np.float32), np.float32(np.nan))


@dataclass(frozen=True)
class WindowFeature(SourceFeature):
    """A `statistic` of some periods: one of `Statistic`, or the lowercase name of another constant of the kernels."""

    statistic: str

    @property
    def unit(self) -> Unit:
        return _STATISTIC_UNITS.get(self.statistic, "level")

    def _compute_statistic(
        self,
        history: History,
        rows: ForecastRows,
        bounds: tuple[np.ndarray, np.ndarray],
        stride: int = 1,
        weights: np.ndarray = _NO_WEIGHTS,
    ) -> np.ndarray:
        from foldwise.features.forecast import kernels

        matrix, groups = history.get_matrix(self.source, rows.series)
        statistic = getattr(kernels, self.statistic.upper())
        values: np.ndarray = kernels.compute_window_statistic(matrix, groups, *bounds, stride, statistic, weights)
        return values


@dataclass(frozen=True)
class RollingStatistic(WindowFeature):
    """A statistic of the latest `count` periods up to the origin that are a multiple of `season` before the row's."""

    count: int
    season: int = 1

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        ends = _align_to_season(self.get_origins(history, rows), rows, self.season)
        starts = ends - np.int32(min((self.count - 1) * self.season, MAX_PERIOD_COUNT))
        return self._compute_statistic(history, rows, (starts, ends), self.season)


@dataclass(frozen=True)
class ExponentialMean(WindowFeature):
    """The mean up to the origin, with weights that halve every `halflife` periods."""

    halflife: float

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        ends = self.get_origins(history, rows)
        length = min(math.ceil(_EWM_HALFLIFE_COUNT * self.halflife), max(int(ends.max(initial=0)), 0) + 1)
        weights = 0.5 ** (np.arange(length - 1, -1, -1) / self.halflife)
        return self._compute_statistic(history, rows, (ends - np.int32(length - 1), ends), weights=weights)


@dataclass(frozen=True)
class CenteredStatistic(WindowFeature):
    """A statistic of the known periods within `radius` of the one that is `lag` before the row's."""

    lag: int | str
    radius: int

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        centers, radius = shift_periods(rows.periods, self.lag, -1, history.calendar), np.int32(self.radius)
        ends = np.minimum(centers + radius, self.get_limits(history, rows))
        return self._compute_statistic(history, rows, (centers - radius, ends))


@dataclass(frozen=True)
class SeasonalChange(CenteredStatistic):
    """How the level changed, `lag` earlier, from the `count` periods up to the origin to those around the row's period.

    It is a ratio, or a difference if the source is already transformed.
    """

    count: int

    @property
    def unit(self) -> Unit:
        return "none"

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        origins = shift_periods(self.get_origins(history, rows), self.lag, -1, history.calendar)
        earlier_rows = ForecastRows(rows.series, origins, origins)
        before = RollingStatistic(self.source, self.statistic, self.count).compute_values(history, earlier_rows)
        after = super().compute_values(history, rows)
        return after - before if self.source.function else np.where(before > 0, after / before, np.nan)


def _align_to_season(ends: np.ndarray, rows: ForecastRows, season: int) -> np.ndarray:
    """Return the latest period up to each of `ends` that is a positive multiple of `season` before the row's."""
    if season == 1:
        return ends
    return rows.periods + np.minimum((ends - rows.periods) // np.int32(season), -1) * np.int32(season)
