"""Lengths of time in a step's settings: a number of periods, or a text such as "7d", "4w", "3mo" or "1y"."""

import re
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.validation_spec import parse_duration
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import convert_to_series
from foldwise.utils.time_units import SECONDS_PER_DAY

_MONTH_SECONDS = 365.25 * SECONDS_PER_DAY / 12
_MONTH_COUNTS = {"mo": 1, "y": 12}


def _count_months(duration: int | str) -> int | None:
    match = re.fullmatch(r"([1-9]\d{0,2})(mo|y)", str(duration))
    return int(match[1]) * _MONTH_COUNTS[match[2]] if match else None


def _validate_duration(duration: int | str) -> int | str:
    try:
        if not _count_months(duration):
            parse_duration(duration)
    except ValueError:
        raise ValueError(
            f"{duration!r} is not a duration. Write a positive number of periods, or a number and one of s, m "
            "(minutes), h, d, w, mo (months) or y, such as '4w'."
        ) from None
    return duration


Duration = Annotated[int | str, AfterValidator(_validate_duration)]

# No panel is this long, and sums of such lengths stay within int32.
MAX_PERIOD_COUNT = 1 << 26


def measure_periods(duration: int | str, calendar: Calendar) -> float:
    """Return the mean number of periods of `calendar` in `duration`, which need not be whole."""
    if isinstance(duration, int):
        return min(duration, MAX_PERIOD_COUNT)
    if calendar.periods_per_year is None:
        raise FoldwiseError(
            f"{duration!r} has a unit, but the time is a plain number. Write a number of periods, or name the unit "
            "in forecast.frequency."
        )
    month_count = _count_months(duration)
    seconds = month_count * _MONTH_SECONDS if month_count else parse_duration(duration)
    return min(seconds / calendar.frequency.length, MAX_PERIOD_COUNT)


def count_periods(duration: int | str, calendar: Calendar) -> int:
    """Return the nearest whole number of periods of `calendar` to `duration`, or raise if that is 0."""
    if not (count := round(measure_periods(duration, calendar))):
        raise FoldwiseError(f"{duration!r} is shorter than one period of frequency={calendar.frequency.setting!r}.")
    return count


def shift_periods(periods: np.ndarray, duration: int | str, sign: int, calendar: Calendar) -> np.ndarray:
    """Return `periods` moved by `duration`, back if `sign` is -1. Months and years keep the day of the month."""
    month_count = _count_months(duration)
    if (
        not month_count
        or not calendar.has_dates
        or calendar.frequency.length >= 2 * SECONDS_PER_DAY
        or not len(periods)
    ):
        return periods + np.int32(sign * count_periods(duration, calendar))
    first_period = int(periods.min())
    dates = convert_to_series(calendar.get_times(np.arange(first_period, int(periods.max()) + 1)), "time")
    seconds = dates.dt.offset_by(f"{sign * month_count}mo").dt.epoch("us").to_numpy() / 1e6
    return calendar.convert_times(seconds)[periods - first_period]
