"""Frequencies, which convert times to consecutive integer ordinals and back."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.validation_spec import parse_duration
from foldwise.utils.time_units import SECONDS_PER_DAY

_WEEK_SECONDS = 7 * SECONDS_PER_DAY
_YEAR_DAYS = 365.25
_DURATION_NAMES = {"hour": 3600, "day": SECONDS_PER_DAY, "week": _WEEK_SECONDS}
_MONTH_COUNTS = {"month": 1, "quarter": 3, "half_year": 6, "year": 12}
# A time may be this many periods off its grid, as when a reading is late or a holiday moves a weekly date.
_MAX_JITTER = 0.3


class Frequency:
    """The length of a period. Times are Unix seconds, except under `Steps`."""

    @property
    def setting(self) -> str | float:
        """The value of `forecast.frequency`."""
        raise NotImplementedError

    @property
    def length(self) -> float:
        """The mean length of a period, in the unit of the times."""
        raise NotImplementedError

    @property
    def periods_per_year(self) -> float | None:
        return _YEAR_DAYS * SECONDS_PER_DAY / self.length

    @property
    def cycles(self) -> tuple[int, ...]:
        """The number of periods in each cycle shorter than a year: a day and a week, where they apply."""
        return ()

    def count_periods(self, times: np.ndarray, start_time: float) -> np.ndarray:
        """Return the number of periods from `start_time` to each of the finite `times`, as int64."""
        raise NotImplementedError

    def add_periods(self, start_time: float, periods: np.ndarray) -> np.ndarray:
        """Return the time of each of `periods` after `start_time`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Steps(Frequency):
    """Periods of `step` units of a numeric time."""

    step: float

    @property
    def setting(self) -> str | float:
        return int(self.step) if self.step == int(self.step) else self.step

    @property
    def length(self) -> float:
        return self.step

    @property
    def periods_per_year(self) -> float | None:
        return None

    def count_periods(self, times: np.ndarray, start_time: float) -> np.ndarray:
        return np.floor((times - start_time) / self.step + 0.5).astype(np.int64)

    def add_periods(self, start_time: float, periods: np.ndarray) -> np.ndarray:
        return start_time + periods * float(self.step)


class FixedDuration(Steps):
    """Periods of `step` seconds."""

    @property
    def setting(self) -> str | float:
        names = {seconds: name for name, seconds in _DURATION_NAMES.items()}
        units = {"w": _WEEK_SECONDS, "d": SECONDS_PER_DAY, "h": 3600, "m": 60}
        unit = next((unit for unit, seconds in units.items() if self.step % seconds == 0), "s")
        return names.get(int(self.step)) or f"{self.step / units.get(unit, 1):g}{unit}"

    @property
    def periods_per_year(self) -> float | None:
        return _YEAR_DAYS * SECONDS_PER_DAY / self.step

    @property
    def cycles(self) -> tuple[int, ...]:
        lengths = [
            length for length in (SECONDS_PER_DAY, _WEEK_SECONDS) if length > self.step and length % self.step == 0
        ]
        return tuple(int(length / self.step) for length in lengths)


@dataclass(frozen=True)
class BusinessDays(Frequency):
    """Monday to Friday. A weekend day counts as the next Monday."""

    @property
    def setting(self) -> str | float:
        return "business_day"

    @property
    def length(self) -> float:
        return _WEEK_SECONDS / 5

    @property
    def cycles(self) -> tuple[int, ...]:
        return (5,)

    def count_periods(self, times: np.ndarray, start_time: float) -> np.ndarray:
        return np.busday_count(_to_dates(start_time), _to_dates(times))

    def add_periods(self, start_time: float, periods: np.ndarray) -> np.ndarray:
        return to_seconds(np.busday_offset(_to_dates(start_time), periods, "forward"))


@dataclass(frozen=True)
class WeeksOfYear(Frequency):
    """Weeks that restart on 1 January. A year has 52, of which the last is one or two days longer."""

    @property
    def setting(self) -> str | float:
        return "week_of_year"

    @property
    def length(self) -> float:
        return _YEAR_DAYS * SECONDS_PER_DAY / 52

    def count_periods(self, times: np.ndarray, start_time: float) -> np.ndarray:
        return self._compute_ordinals(times) - self._compute_ordinals(start_time)

    def add_periods(self, start_time: float, periods: np.ndarray) -> np.ndarray:
        years, weeks = np.divmod(self._compute_ordinals(start_time) + periods, 52)
        return to_seconds(years.astype("M8[Y]")) + weeks * _WEEK_SECONDS

    def _compute_ordinals(self, times: np.ndarray | float) -> np.ndarray:
        years = _to_dates(times).astype("M8[Y]").astype(np.int64)
        return years * 52 + np.minimum(_count_days_into(times, "Y") // 7, 51)


@dataclass(frozen=True)
class Months(Frequency):
    """Periods of `month_count` calendar months. A period's time is its first day."""

    month_count: int

    @property
    def setting(self) -> str | float:
        return next(name for name, count in _MONTH_COUNTS.items() if count == self.month_count)

    @property
    def length(self) -> float:
        return _YEAR_DAYS * SECONDS_PER_DAY * self.month_count / 12

    def count_periods(self, times: np.ndarray, start_time: float) -> np.ndarray:
        return _to_months(times) // self.month_count - _to_months(start_time) // self.month_count

    def add_periods(self, start_time: float, periods: np.ndarray) -> np.ndarray:
        ordinals = _to_months(start_time) // self.month_count + periods
        return to_seconds((ordinals * self.month_count).astype("M8[M]"))


def parse_frequency(setting: str | float) -> Frequency:
    """Return the frequency for the value `setting` of `forecast.frequency`, or raise ValueError."""
    if not isinstance(setting, str):
        return Steps(parse_duration(setting))
    frequencies = [BusinessDays(), WeeksOfYear(), *map(FixedDuration, _DURATION_NAMES.values())]
    by_name = {str(frequency.setting): frequency for frequency in [*frequencies, *map(Months, _MONTH_COUNTS.values())]}
    try:
        return by_name.get(setting) or FixedDuration(parse_duration(setting))
    except ValueError:
        raise ValueError(f"{setting!r} is not one of {', '.join(by_name)}, or a duration such as '15m'.") from None


def infer_frequency(times: np.ndarray, has_dates: bool) -> Frequency:
    """Return the coarsest frequency that separates the sorted, distinct `times`, which are seconds if `has_dates`."""
    if len(times) < 2:
        return FixedDuration(SECONDS_PER_DAY) if has_dates else Steps(1)
    if not has_dates:
        return Steps(_infer_step(times))
    intervals = np.diff(times)
    is_weekly_grid = not (intervals % _WEEK_SECONDS).any()
    is_four_weekly = is_weekly_grid and (intervals == intervals[0]).all() and len(times) > 2
    if intervals.min() >= 25 * SECONDS_PER_DAY and not is_four_weekly:
        month_intervals = np.diff(_to_months(times))
        if month_intervals.min() > 0:
            divisor = int(np.gcd.reduce(month_intervals))
            return Months(max(count for count in _MONTH_COUNTS.values() if divisor % count == 0))
    days_into_year = _count_days_into(times, "Y")
    is_weekly = np.median(intervals) == _WEEK_SECONDS
    if is_weekly and not is_weekly_grid and not (days_into_year % 7).any() and days_into_year.max() < 364:
        return WeeksOfYear()
    step = _infer_step(times)
    if step == SECONDS_PER_DAY and times[-1] - times[0] > _WEEK_SECONDS and np.is_busday(_to_dates(times)).all():
        return BusinessDays()
    return FixedDuration(step)


def to_seconds(dates: np.ndarray) -> np.ndarray:
    """Convert the numpy datetimes `dates` to Unix seconds."""
    return dates.astype("M8[s]").astype(np.int64).astype(np.float64)


def _infer_step(times: np.ndarray) -> float:
    """Return the commonest interval if it gives each of `times` its own period, and else the intervals' divisor."""
    intervals = np.round(np.diff(times), 6)
    lengths, counts = np.unique(intervals, return_counts=True)
    # An unrounded mean keeps a step such as 1/12 from drifting over a long series.
    mean_interval = (times[-1] - times[0]) / (len(times) - 1)
    for step in (lengths[counts.argmax()], mean_interval, lengths[0]):
        positions = (times - times[0]) / (step or 1)
        periods = np.round(positions)
        if np.abs(positions - periods).max() <= _MAX_JITTER and np.diff(periods).min() > 0:
            return float(step)
    return float(np.gcd.reduce(np.round(lengths * 1e6).astype(np.int64)) or 1) / 1e6


def _to_dates(times: np.ndarray | float) -> np.ndarray:
    return np.floor_divide(times, SECONDS_PER_DAY).astype(np.int64).astype("M8[D]")


def _to_months(times: np.ndarray | float) -> np.ndarray:
    return _to_dates(times).astype("M8[M]").astype(np.int64)


def _count_days_into(times: np.ndarray | float, unit: str) -> np.ndarray:
    dates = _to_dates(times)
    return (dates - dates.astype(f"M8[{unit}]")).astype(np.int64)
