"""Forecast steps that read only a row's period and origin."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.competition.forecast.calendar import Calendar
from foldwise.errors import FoldwiseError
from foldwise.features.forecast.durations import Duration, measure_periods
from foldwise.features.forecast.feature import Feature
from foldwise.features.forecast.history import History
from foldwise.features.forecast.rows import ForecastRows
from foldwise.features.forecast.step import ForecastStep
from foldwise.features.steps.times import TimePart, extract_time_part, get_part_labels
from foldwise.storage.columns import convert_to_series
from foldwise.utils.lazy_imports import pl
from foldwise.utils.time_units import SECONDS_PER_DAY

CalendarPart = Literal[TimePart, "days_to_month_end", "season_position"]

# Each default part, with the longest period in days for which it is informative.
_DEFAULT_PARTS: dict[CalendarPart, float] = {
    "minute_of_hour": 1 / 48,
    "hour_of_day": 0.5,
    "day_of_week": 2,
    "day_of_month": 14,
    "day_of_year": 14,
    "month": 200,
    "year": np.inf,
}


class PeriodStep(ForecastStep):
    """A forecast step that reads no column."""

    @model_validator(mode="after")
    def _validate_no_columns(self) -> Self:
        if self.columns:
            raise ValueError("columns: this step reads only the forecast's time. Remove this key.")
        return self

    def _expand_patterns(self, columns: object) -> list[str]:
        return []


class PeriodFeature(Feature):
    """A function of the period, which is computed once for each period."""

    def compute_period_values(self, calendar: Calendar, periods: np.ndarray) -> np.ndarray:
        """Return the value in each of the consecutive `periods` of `calendar`."""
        raise NotImplementedError

    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        first, last = (int(rows.periods.min()), int(rows.periods.max())) if len(rows) else (0, 0)
        values = self.compute_period_values(history.calendar, np.arange(first, last + 1))
        return values.astype(np.float32).take(rows.periods - first)


class _HorizonFeature(Feature):
    def compute_values(self, history: History, rows: ForecastRows) -> np.ndarray:
        return rows.horizons


@dataclass(frozen=True)
class _CalendarFeature(PeriodFeature):
    part: str
    is_category: bool

    def compute_period_values(self, calendar: Calendar, periods: np.ndarray) -> np.ndarray:
        if self.part == "season_position":
            return periods % calendar.season + self.is_category
        times = convert_to_series(calendar.get_times(periods), "time")
        if self.part == "days_to_month_end":
            values = times.dt.month_end().dt.day() - times.dt.day()
        else:
            values = extract_time_part(times, self.part)
        return values.to_numpy() + self.is_category

    def get_labels(self, history: History) -> "pl.Series | None":
        level_count = history.calendar.season if self.part == "season_position" else None
        return get_part_labels(self.part, level_count) if self.is_category else None


@dataclass(frozen=True)
class _FourierTerm(PeriodFeature):
    cycles_per_period: float
    function: np.ufunc

    def compute_period_values(self, calendar: Calendar, periods: np.ndarray) -> np.ndarray:
        # Rounding gives equal phases equal values, which trees would otherwise tell apart.
        values: np.ndarray = np.round(self.function(2 * np.pi * self.cycles_per_period * periods), 6)
        return values


class Horizon(PeriodStep):
    """Add the number of periods from each row's origin to its date, as `horizon`."""

    def define_features(self, history: History) -> dict[str, Feature]:
        return {"horizon": _HorizonFeature()}


class CalendarParts(PeriodStep):
    """Add calendar features of each row's period, as `calendar_PART`. `day_of_week` is 1 on Monday."""

    parts: list[CalendarPart] | None = None
    """By default, those that vary at the forecast's frequency. `season_position` counts the periods of the main cycle,
    and is the only part of a time that is not a date."""
    role: Literal["number", "category"] = "number"
    """The role of the outputs. Linear models need categories to fit a cycle, and trees work well with numbers."""

    def define_features(self, history: History) -> dict[str, Feature]:
        calendar, parts = history.calendar, self.parts
        if parts is None:
            period_days = calendar.frequency.length / SECONDS_PER_DAY
            date_parts = [part for part, max_days in _DEFAULT_PARTS.items() if period_days <= max_days]
            parts = date_parts if calendar.has_dates else ["season_position"]
        elif not calendar.has_dates and (date_parts := [part for part in parts if part != "season_position"]):
            raise FoldwiseError(f"parts: {date_parts[0]!r} needs dates, but the time is a plain number.")
        return {f"calendar_{part}": _CalendarFeature(part, self.role == "category") for part in parts}


class Fourier(PeriodStep):
    """Add the sines and cosines of seasonal cycles, as `sin_SEASON_N` and `cos_SEASON_N`."""

    seasons: list[Duration] | None = None
    """Periods, or durations such as "1w" and "1y". By default, every cycle of the forecast's frequency."""
    order: int = Field(3, ge=1, le=100)
    """The number of harmonics of each cycle. Those that are too fast for the frequency are left out."""

    def define_features(self, history: History) -> dict[str, Feature]:
        calendar, features = history.calendar, dict[str, Feature]()
        year = calendar.count_year_periods(1)
        for season in self.seasons or ["1y" if season == year else season for season in calendar.seasons]:
            length = measure_periods(season, calendar)
            for harmonic in range(1, min(self.order, int(length / 2 + 1e-9)) + 1):
                features[f"cos_{season}_{harmonic}"] = _FourierTerm(harmonic / length, np.cos)
                if not np.isclose(2 * harmonic, length):
                    features[f"sin_{season}_{harmonic}"] = _FourierTerm(harmonic / length, np.sin)
        return features
