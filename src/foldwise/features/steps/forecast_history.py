"""Forecast steps that read a column's history, up to each row's origin."""

from typing import Annotated

from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.features.forecast.defaults import DefaultLengths
from foldwise.features.forecast.durations import Duration, count_periods, measure_periods
from foldwise.features.forecast.feature import Feature
from foldwise.features.forecast.history import History, Source
from foldwise.features.forecast.history_features import (
    CenteredStatistic,
    ExponentialMean,
    LatestValue,
    PeriodsSinceNonzero,
    RollingStatistic,
    SeasonalChange,
    ShiftedValue,
    Statistic,
)
from foldwise.features.forecast.step import SeriesStep

Count = Annotated[int, Field(ge=1, le=100_000)]


class SeriesLag(SeriesStep):
    """Add the value at a fixed time before each row's date, as `COLUMN_lag_N`. It is missing if it is after the origin.

    A column that is known in advance is never limited by the origin, and may also have leads.
    """

    lags: list[Duration] | None = None
    """Periods, or durations such as "7d", "52w" (the same weekday last year) and "1y" (the same date). By default, if
    there are no `leads`, the nearest and the seasonal lags."""
    leads: list[Duration] = []
    """The times after the row's date, as `COLUMN_lead_N`."""

    roles = ("number", "category")

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        if self.leads and not history.columns[source.column].is_known:
            raise FoldwiseError(f"leads: {source.column!r} is not known in advance, so it can only be lagged.")
        default_lags = [] if self.leads else DefaultLengths(history.layout).lags
        lags = default_lags if self.lags is None else self.lags
        features: dict[str, Feature] = {f"lag_{lag}": ShiftedValue(source, lag) for lag in lags}
        return features | {f"lead_{lead}": ShiftedValue(source, lead, 1) for lead in self.leads}


class SeasonalLag(SeriesStep):
    """Add the latest known values in the same season as the row, such as its weekday, as `COLUMN_seasonS_lag_N`."""

    season: Duration | None = None
    """The length of the cycle. By default, the forecast's."""
    count: int = Field(3, ge=1, le=100)
    """The number of values. Periods without a value are skipped."""

    roles = ("number", "category")

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        season = count_periods(self.season or history.calendar.season, history.calendar)
        return {f"season{season}_lag_{rank}": LatestValue(source, season, rank) for rank in range(1, self.count + 1)}


class LastValues(SeriesStep):
    """Add the latest values that the origin knew, as `COLUMN_last_N`. `COLUMN_last_1` is the naive forecast."""

    count: int = Field(2, ge=1, le=100)
    """The number of values. Periods without a value are skipped."""

    roles = ("number", "category")

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        return {f"last_{rank}": LatestValue(source, 1, rank) for rank in range(1, self.count + 1)}


class Rolling(SeriesStep):
    """Add statistics of windows that end at the origin, as `COLUMN_STAT_WINDOW`. Missing values are ignored.

    The windows of a column that is known in advance end at the row's own date.
    """

    windows: list[Duration] | None = None
    """Periods, or durations such as "4w". By default, from one cycle to a year."""
    stats: list[Statistic] = Field(["mean"], min_length=1)
    """`nonzero` is the fraction of values that are not 0, and `slope` is the least squares change per period."""

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        return {
            f"{stat}_{window}": RollingStatistic(source, stat, count_periods(window, history.calendar))
            for window in self.windows or DefaultLengths(history.layout).windows
            for stat in self.stats
        }


class SeasonalRolling(SeriesStep):
    """Add statistics of the latest periods in the row's position of the season, as `COLUMN_seasonS_STAT_COUNT`.

    For daily data these are same-weekday statistics.
    """

    season: Duration | None = None
    """The length of the cycle. By default, the forecast's."""
    counts: list[Count] | None = None
    """The numbers of cycles. By default 4 and 12, or 2 and 4 if the cycle is a year."""
    stats: list[Statistic] = Field(["mean"], min_length=1)
    """As for `rolling`. A `slope` is the change per cycle."""

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        season = count_periods(self.season or history.calendar.season, history.calendar)
        return {
            f"season{season}_{stat}_{count}": RollingStatistic(source, stat, count, season)
            for count in self.counts or DefaultLengths(history.layout).seasonal_counts
            for stat in self.stats
        }


class Ewm(SeriesStep):
    """Add exponentially weighted means up to the origin, over eight half-lives, as `COLUMN_ewm_HALFLIFE`."""

    halflives: list[Duration] | None = None
    """Periods, or durations such as "2w". By default, half a cycle and two cycles."""

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        return {
            f"ewm_{halflife}": ExponentialMean(source, "ewm", measure_periods(halflife, history.calendar))
            for halflife in self.halflives or DefaultLengths(history.layout).halflives
        }


class LagWindow(SeriesStep):
    """Add statistics of the known periods around a lag, such as last year's date, as `COLUMN_lag_N_STAT_RADIUS`."""

    lags: list[Duration] | None = None
    """The centers of the windows, before the row's date. By default, the longest cycle, such as 52 weeks."""
    radii: list[Duration] | None = None
    """How far each window extends on either side. By default, half a cycle and two cycles."""
    stats: list[Statistic] = Field(["mean"], min_length=1)
    """As for `rolling`."""
    change: bool = True
    """Also add the mean of the first radius over the level at the lagged origin, as `COLUMN_lag_N_change`: what
    happened last year between the origin and the row's date. On a log scale it is a difference."""

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        defaults, features = DefaultLengths(history.layout), dict[str, Feature]()
        radii = {radius: count_periods(radius, history.calendar) for radius in self.radii or defaults.radii}
        for lag in self.lags or [defaults.long_season]:
            for name, radius in radii.items():
                features |= {
                    f"lag_{lag}_{stat}_{name}": CenteredStatistic(source, stat, lag, radius) for stat in self.stats
                }
            if self.change:
                radius = next(iter(radii.values()))
                features[f"lag_{lag}_change"] = SeasonalChange(source, "mean", lag, radius, defaults.level_window)
        return features


class SinceNonzero(SeriesStep):
    """Add the number of periods from the last nonzero value to the origin, as `COLUMN_since_nonzero`."""

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        return {"since_nonzero": PeriodsSinceNonzero(source)}
