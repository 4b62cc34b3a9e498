"""Ways to assign periods to the positions of a cycle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldwise.models.forecasting.history import DAYS_PER_YEAR, Timeline

_DAYS_AROUND_EASTER = 10
_ONE_CYCLE = 0.97


@dataclass(frozen=True)
class CalendarTerm:
    """A categorical function of the period.

    Attributes:
        compute_codes: Returns the code of each of some periods of a timeline, given `length`.
        length: The number of codes.
        cycle: The number of periods after which the codes repeat.
        bandwidth: The standard deviation, in codes, of a Gaussian kernel that smooths the effects. 0 is no smoothing.
        has_base_code: Whether code 0 stands for all ordinary periods.
        marks_events: Whether its codes single out holidays, whose size differs from year to year.
        min_cycle_count: The number of cycles of history that it needs.
    """

    compute_codes: Callable[[Timeline, np.ndarray, int], np.ndarray]
    length: int
    cycle: int
    bandwidth: float = 0.0
    has_base_code: bool = False
    marks_events: bool = False
    min_cycle_count: float = 1.1

    def encode_periods(self, timeline: Timeline, periods: np.ndarray) -> np.ndarray:
        """Return the code of each of `periods` of `timeline`."""
        start = periods.min()
        return self.compute_codes(timeline, np.arange(start, periods.max() + 1), self.length)[periods - start]


def list_calendar_terms(timeline: Timeline, last_period: int) -> list[CalendarTerm]:
    """Return the terms for a history of `timeline` up to `last_period`. Of two that overlap, the coarser is first."""
    year = timeline.yearly_season
    if not year or timeline.period_days > 8:
        return [CalendarTerm(_compute_phases, season, season) for season in timeline.seasons]
    terms = [CalendarTerm(_compute_phases, season, season) for season in timeline.seasons if season < year]
    easter_length = 2 * _DAYS_AROUND_EASTER + 2
    if timeline.period_days > 1.5:
        return [
            *terms,
            CalendarTerm(_compute_year_phases, year, year, bandwidth=3, min_cycle_count=_ONE_CYCLE),
            CalendarTerm(partial(_compute_nearest_phases, anchor=last_period), year, year, min_cycle_count=_ONE_CYCLE),
            CalendarTerm(_compute_weeks_from_easter, 5, year, has_base_code=True),
            CalendarTerm(_compute_month_phases, 10, round(year / 12), bandwidth=0.7),
        ]
    return [
        *terms,
        CalendarTerm(_compute_year_phases, 73, year, bandwidth=5),
        CalendarTerm(_compute_months, 12, year),
        CalendarTerm(_compute_year_phases, 73, year, bandwidth=1, min_cycle_count=_ONE_CYCLE),
        CalendarTerm(_compute_days_of_month, 31, round(year / 12)),
        CalendarTerm(_compute_days_of_year, 12 * 31, year, marks_events=True, min_cycle_count=_ONE_CYCLE),
        CalendarTerm(_compute_nth_weekdays, 12 * 5 * 7, year, marks_events=True),
        CalendarTerm(_compute_days_from_easter, easter_length, year, has_base_code=True, marks_events=True),
        CalendarTerm(_compute_biennial_phases, 24, 2 * year, bandwidth=2, min_cycle_count=2),
    ]


def compute_easter_dates(dates: np.ndarray) -> np.ndarray:
    """Return the date of Western Easter in the year of each of `dates`."""
    from dateutil.easter import easter

    years, indices = np.unique(dates.astype("datetime64[Y]").astype(np.int64) + 1970, return_inverse=True)
    return np.array([easter(year) for year in years.clip(1583, 4099).tolist()], "datetime64[D]")[indices]


def find_earlier_periods(timeline: Timeline, periods: np.ndarray, season: int, cycles: np.ndarray) -> np.ndarray:
    """Return the period that corresponds to each of `periods`, its entry of `cycles` seasons of length `season` ago.

    In a year of days or weeks, that is the nearest same weekday, except around Easter and, for weeks, at the year's
    end. There it is the same distance from the holiday, which may lie between two periods.
    """
    if season != timeline.yearly_season or not (timeline.period_days < 1.5 or timeline.period_days == 7):
        return (periods - cycles * season).astype(np.float64)
    dates, week_count = timeline.get_dates(periods), np.round(cycles * DAYS_PER_YEAR / 7)
    months = dates.astype("datetime64[M]")
    same_dates = (months - 12 * cycles).astype("datetime64[D]") + (dates - months)
    easter_dates, earlier_easter_dates = compute_easter_dates(dates), compute_easter_dates(same_dates)
    easter_lags = (easter_dates - earlier_easter_dates).astype(np.int64)
    lags = 7 * week_count
    # The days that had Easter then take the days that have it now, which were ordinary.
    had_easter = np.abs((dates - earlier_easter_dates).astype(np.int64) - lags) <= _DAYS_AROUND_EASTER
    shifts = easter_lags - lags
    lags = np.where(had_easter, lags - np.sign(shifts) * np.minimum(np.abs(shifts), 21), lags)
    lags = np.where(np.abs((dates - easter_dates).astype(np.int64)) <= _DAYS_AROUND_EASTER, easter_lags, lags)
    if timeline.period_days > 1.5:
        is_year_end = (dates + 21).astype("datetime64[Y]") > (dates - 7).astype("datetime64[Y]")
        lags = np.where(is_year_end, (dates - same_dates).astype(np.int64), lags)
    return periods - np.round(lags / timeline.period_days, 6)


def _compute_phases(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return periods % length


def _compute_cycle_phases(timeline: Timeline, periods: np.ndarray, length: int, cycle_days: float) -> np.ndarray:
    return (timeline.get_dates(periods).astype(np.int64) * (length / cycle_days) // 1).astype(np.int64) % length


def _compute_year_phases(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return _compute_cycle_phases(timeline, periods, length, DAYS_PER_YEAR)


def _compute_biennial_phases(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return _compute_cycle_phases(timeline, periods, length, 2 * DAYS_PER_YEAR)


def _count_days_since(timeline: Timeline, periods: np.ndarray, unit: str) -> np.ndarray:
    dates = timeline.get_dates(periods)
    return (dates - dates.astype(f"datetime64[{unit}]")).astype(np.int64)


def _compute_nearest_phases(timeline: Timeline, periods: np.ndarray, length: int, anchor: int) -> np.ndarray:
    """Number the weeks of the year so that the 53rd weeks lie as far from the period `anchor` as they can."""
    return np.round((periods - anchor) * (length / timeline.periods_per_year)).astype(np.int64) % length


def _compute_month_phases(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return _count_days_since(timeline, periods, "M") * length // 31


def _compute_months(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return timeline.get_dates(periods).astype("datetime64[M]").astype(np.int64) % 12


def _compute_days_of_month(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return _count_days_since(timeline, periods, "M")


def _compute_days_of_year(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    return 31 * _compute_months(timeline, periods, 12) + _count_days_since(timeline, periods, "M")


def _compute_nth_weekdays(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    """Encode days such as the fourth Thursday of November."""
    weeks = 5 * _compute_months(timeline, periods, 12) + _count_days_since(timeline, periods, "M") // 7
    return 7 * weeks + timeline.get_dates(periods).astype(np.int64) % 7


def _compute_days_from_easter(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    dates = timeline.get_dates(periods)
    days = (dates - compute_easter_dates(dates)).astype(np.int64)
    return np.where(np.abs(days) <= _DAYS_AROUND_EASTER, days + _DAYS_AROUND_EASTER + 1, 0)


def _compute_weeks_from_easter(timeline: Timeline, periods: np.ndarray, length: int) -> np.ndarray:
    dates = timeline.get_dates(periods)
    codes = (dates - compute_easter_dates(dates)).astype(np.int64) // 7 + 3
    return np.where((codes > 0) & (codes < length), codes, 0)
