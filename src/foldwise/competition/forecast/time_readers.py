"""Reading each row's time from the columns of `forecast.time`. Readers hold no data, so fitted models may keep them."""

import re
from dataclasses import dataclass

import numpy as np

from foldwise.competition.forecast.frequencies import to_seconds
from foldwise.competition.periods import split_period
from foldwise.competition.time_axis import read_time_numbers
from foldwise.storage.columns import CODED_ROLES, Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

_MIN_YEAR, _MAX_YEAR = 1600, 2200
# A name is matched in this order, since "dayofyear" and "weekofyear" also contain other units.
_UNIT_PATTERNS = {
    "day_of_year": r"day.?of.?year|^doy$|yday",
    "week": r"week|^wk|^w$",
    "quarter": r"quarter|^qtr|^q$",
    "day": r"day|^dy$|^d$",
    "month": r"month|^mo|^mth|^mnth|^m$",
    "hour": r"hour|^hr$|^h$",
    "minute": r"^min",
}
_MONTH_COUNTS = {"month": 1, "quarter": 3, "half": 6}
_UNIT_SECONDS = {"day": SECONDS_PER_DAY, "day_of_year": SECONDS_PER_DAY, "hour": 3600, "minute": 60}


@dataclass(frozen=True)
class TimeReader:
    """Reads one column of times or numbers, or of labels such as "d_1913".

    Attributes:
        names: The columns that are read.
        has_dates: Whether the times are Unix seconds, as opposed to plain numbers.
    """

    names: tuple[str, ...]
    has_dates: bool

    def read_times(self, frame: Frame) -> np.ndarray:
        """Return the time of each row of `frame`, or NaN where it is missing."""
        return read_time_numbers(frame, self.names[0])


class PeriodLabelReader(TimeReader):
    """Reads labels such as "2020-03", "2020Q1" and "2020-W07" as the first day of their period."""

    def read_times(self, frame: Frame) -> np.ndarray:
        labels = frame.columns[self.names[0]].labels()
        times = np.array([*map(_convert_label, labels), np.nan])
        return times.take(frame.values(self.names[0]), mode="clip")


@dataclass(frozen=True)
class DatePartsReader(TimeReader):
    """Reads a year column, and a column for each of `units`."""

    units: tuple[str, ...] = ()

    def read_times(self, frame: Frame) -> np.ndarray:
        years, *parts = (read_time_numbers(frame, name) for name in self.names)
        return _combine_date_parts(years, dict(zip(self.units, parts, strict=True)))


@dataclass(frozen=True)
class MixedRadixReader(TimeReader):
    """Reads parts that make no date, such as a day number and an hour. `ranges` has each later part's extremes."""

    ranges: tuple[tuple[float, float], ...] = ()

    def read_times(self, frame: Frame) -> np.ndarray:
        times = read_time_numbers(frame, self.names[0])
        for name, (minimum, maximum) in zip(self.names[1:], self.ranges, strict=True):
            times = times * (maximum - minimum + 1) + read_time_numbers(frame, name) - minimum
        return times

    @property
    def cycle_length(self) -> int:
        """The number of values of the finest part."""
        return int(self.ranges[-1][1] - self.ranges[-1][0] + 1)


def create_time_reader(frame: Frame, names: list[str], is_yearly: bool = False) -> TimeReader:
    """Return the reader of the columns `names` of `frame`. `is_yearly` declares that a single number is a year."""
    first_column = frame.columns[names[0]]
    if len(names) == 1 and first_column.role == "time":
        return TimeReader(tuple(names), True)
    is_label = len(names) == 1 and first_column.role in CODED_ROLES
    if is_label and any(np.isfinite(_convert_label(label)) for label in first_column.labels().head(10)):
        return PeriodLabelReader(tuple(names), True)
    first_values, *parts = (read_time_numbers(frame, name) for name in names)
    is_year = np.fmin.reduce(first_values) >= _MIN_YEAR and np.fmax.reduce(first_values) <= _MAX_YEAR
    is_year = bool(is_year and not (first_values % 1 > 0).any())
    if len(names) == 1:
        # Years at longer intervals, such as those of a census, are the steps of a plain number.
        is_named_year = is_year and re.search("year|yr", names[0].lower())
        if (is_year and is_yearly) or (is_named_year and (np.diff(np.unique(first_values)) == 1).any()):
            return DatePartsReader(tuple(names), True)
        return TimeReader(tuple(names), False)
    units = tuple(filter(None, map(_find_unit, names[1:])))
    is_date = is_year and len(set(units)) == len(parts)
    if is_date and ("week" not in units or (units == ("week",) and _are_iso_weeks(first_values, parts[0]))):
        return DatePartsReader(tuple(names), True, units)
    ranges = tuple((float(np.fmin.reduce(part)), float(np.fmax.reduce(part))) for part in parts)
    return MixedRadixReader(tuple(names), False, ranges)


def _find_unit(name: str) -> str | None:
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if re.search(pattern, name.lower())), None)


def _convert_label(label: str | None) -> float:
    year, parts = split_period(label or "")
    if year is None or not parts:
        return np.nan
    return float(_combine_date_parts(np.array([year]), {unit: np.array([value]) for unit, value in parts.items()})[0])


def _combine_date_parts(years: np.ndarray, parts: dict[str, np.ndarray]) -> np.ndarray:
    """Return Unix seconds for `years` and `parts`, by unit. Hours and minutes count from 0, and the others from 1."""
    months = (years - 1970.0) * 12 + sum(
        (parts[unit] - 1) * _MONTH_COUNTS[unit] for unit in parts.keys() & _MONTH_COUNTS
    )
    times = to_seconds(np.nan_to_num(months).astype(np.int64).astype("M8[M]"))
    if "week" in parts:
        # ISO week 1 contains 4 January. Day 0, 1 January 1970, was a Thursday.
        fourth_days = times // SECONDS_PER_DAY + 3
        times = (fourth_days - (fourth_days + 3) % 7 + (parts["week"] - 1) * 7) * SECONDS_PER_DAY
    for unit in parts.keys() & _UNIT_SECONDS:
        times = times + (parts[unit] - unit.startswith("day")) * _UNIT_SECONDS[unit]
    return np.where(np.isnan(months), np.nan, times)


def _are_iso_weeks(years: np.ndarray, weeks: np.ndarray) -> bool:
    """Return whether `weeks` lie within their ISO `years`, and include week 53 of each such year that they cross."""
    next_starts = _combine_date_parts(years + 1, {"week": np.ones(1)})
    mondays = _combine_date_parts(years, {"week": weeks})
    if (weeks < 1).any() or (mondays >= next_starts).any():
        return False
    omits_last_week = (weeks == 52) & (mondays + 7 * SECONDS_PER_DAY < next_starts) & (years < np.fmax.reduce(years))
    return bool((weeks == 53).any() or not omits_last_week.any())
