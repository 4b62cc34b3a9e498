"""The offset and the scale of a target transform by series, and features expressed relative to them.

Each is a feature, so it is known at the row's origin.
"""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.features.forecast.durations import MAX_PERIOD_COUNT
from foldwise.features.forecast.feature import Feature, SourceFeature
from foldwise.features.forecast.history import History
from foldwise.features.forecast.history_features import LatestValue, RollingStatistic
from foldwise.features.forecast.rows import ForecastRows

# A scale is at least this fraction of the mean over this many windows, so that a run of zeros does not divide by 0.
_MIN_SCALE_FRACTION, _LONG_WINDOW_FACTOR = 0.05, 6
_TREND_WINDOW_FACTOR = 3


@dataclass(frozen=True)
class Baseline(SourceFeature):
    """A value that several features of the same rows need. `window` is the number of recent periods."""

    window: int

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        if self not in rows.cache:
            rows.cache[self] = self.compute_baseline(history, rows)
        return rows.cache[self]

    def compute_baseline(self, history: History, rows: ForecastRows) -> np.ndarray:
        """Return the float64 value for each of `rows`."""
        raise NotImplementedError

    def _list_levels(self, statistic: str, history: History) -> list[Feature]:
        """Return ever broader estimates of the level, ending with those of related series for one that is new."""
        source, key_names = self.source, history.layout.index.column_names
        groupings: list[tuple[str, ...]] = [(name,) for name in key_names if len(key_names) > 1 and source.by is None]
        groupings.sort(key=lambda by: -history.layout.index.keys[by[0]].n_unique())
        sources = [source, *(replace(source, by=by) for by in [*groupings, ()])]
        windows = (self.window, _LONG_WINDOW_FACTOR * self.window, MAX_PERIOD_COUNT)
        return [RollingStatistic(source, statistic, window) for source in sources for window in windows]


@dataclass(frozen=True)
class Scale(Baseline):
    """The recent mean of the absolute values. It is positive."""

    def compute_baseline(self, history: History, rows: ForecastRows) -> np.ndarray:
        levels = self._list_levels("mean_absolute", history)
        floors = _MIN_SCALE_FRACTION * _find_first_values(levels[1:], history, rows, is_positive=True)
        scales = np.fmax(_find_first_values(levels, history, rows), floors)
        return np.where(scales > 0, scales, 1.0)


@dataclass(frozen=True)
class Offset(Baseline):
    """An estimate of the row's value from the past, moved along a least squares slope if it `has_trend`."""

    has_trend: bool

    def create_anchor(self) -> Feature:
        """Return the estimate without the trend."""
        raise NotImplementedError

    def locate_anchor(self, history: History, rows: ForecastRows) -> np.ndarray:
        """Return the period that the anchor of each of `rows` describes."""
        return rows.origins

    def compute_baseline(self, history: History, rows: ForecastRows) -> np.ndarray:
        offsets = _find_first_values([self.create_anchor(), *self._list_levels("mean", history)], history, rows)
        if self.has_trend:
            slopes = RollingStatistic(self.source, "slope", self._trend_window).compute_values(history, rows)
            # A line is extended no further than the history that it was fitted to.
            history_lengths = rows.origins - _get_starts(history, rows) + 1
            distances = np.minimum(rows.periods - self.locate_anchor(history, rows), history_lengths.clip(0))
            offsets += np.nan_to_num(slopes) * distances
        return np.nan_to_num(offsets)

    @property
    def _trend_window(self) -> int:
        return _TREND_WINDOW_FACTOR * self.window


@dataclass(frozen=True)
class LevelOffset(Offset):
    """The recent mean."""

    def create_anchor(self) -> Feature:
        return RollingStatistic(self.source, "mean", self.window)

    def locate_anchor(self, history: History, rows: ForecastRows) -> np.ndarray:
        starts = np.maximum(rows.origins - self.window + 1, _get_starts(history, rows))
        centers: np.ndarray = (starts + rows.origins) / 2
        return centers


@dataclass(frozen=True)
class LineOffset(Offset):
    """The least squares line."""

    def create_anchor(self) -> Feature:
        return RollingStatistic(self.source, "intercept", self._trend_window)


@dataclass(frozen=True)
class DifferenceOffset(Offset):
    """The latest value that is a multiple of `season` before the row."""

    season: int = 1

    def create_anchor(self) -> LatestValue:
        return LatestValue(self.source, self.season)

    def locate_anchor(self, history: History, rows: ForecastRows) -> np.ndarray:
        periods = self.create_anchor().find_periods(history, rows)
        return np.where(periods >= 0, periods, rows.origins)


@dataclass(frozen=True)
class RelativeFeature(Feature):
    """`feature` minus `offset` and divided by `scale`, as far as its unit requires."""

    feature: SourceFeature
    offset: Offset | None
    scale: Scale | None

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        values, is_level = self.feature.compute_values(history, rows), self.feature.unit == "level"
        if self.offset and is_level:
            values = values - self.offset.compute_values(history, rows)
        if self.scale:
            values = values / self.scale.compute_values(history, rows)
        if is_level and self.feature.source.by is None:
            # Training has no series without history, so a new one is presented as if it stayed at its baseline.
            values[rows.origins < _get_starts(history, rows)] = 0 if self.offset else 1
        return values


@dataclass(frozen=True)
class OneStepFeature(Feature):
    """`feature` with each row's origin in the period before it. A recursive model supplies the values up to there."""

    feature: Feature

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        return self.feature.compute_values(history, rows.one_step_rows)


def _get_starts(history: History, rows: ForecastRows) -> np.ndarray:
    """Return the first period of the series of each of `rows`, which is after any origin for an unseen series."""
    starts: np.ndarray = np.append(history.layout.starts, np.int32(1 << 30)).take(rows.series, mode="clip")
    return starts


def _find_first_values(
    features: list[Feature], history: History, rows: ForecastRows, is_positive: bool = False
) -> np.ndarray:
    """Return, for each of `rows`, the first value of `features` that is not NaN and, if `is_positive`, not 0."""
    values = features[0].compute_values(history, rows).astype(np.float64, copy=False)
    pending = np.flatnonzero(~(values > 0) if is_positive else np.isnan(values))
    if len(pending) and len(features) > 1:
        values[pending] = _find_first_values(features[1:], history, rows.take_rows(pending), is_positive)
    return values
