"""Rows that repeat a series and period. A few are normal, as when a local hour recurs; many show a missing key."""

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.series_index import SeriesIndex
from foldwise.errors import FoldwiseError

_MAX_REPEATED_FRACTION = 0.02


def are_repeats_isolated(repeated_series: np.ndarray, row_count: int, period_count: int) -> bool:
    """Return whether few rows repeat an earlier one, both overall and in each series.

    Args:
        repeated_series: The series of each row that repeats an earlier row.
        row_count: The number of all rows.
        period_count: The number of periods of all rows.
    """
    if len(repeated_series) > _MAX_REPEATED_FRACTION * row_count:
        return False
    counts = np.unique(repeated_series, return_counts=True)[1]
    return bool(counts.max(initial=0) <= max(_MAX_REPEATED_FRACTION * period_count, 1))


def find_repeated_rows(series: np.ndarray, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that a later row repeats in both `series` and `periods`, and those later rows."""
    no_rows = np.empty(0, np.intp)
    if not len(series):
        return no_rows, no_rows
    first_period = int(periods.min())
    is_filled = np.zeros((int(series.max()) + 1, int(periods.max()) - first_period + 1), bool)
    is_filled[series, periods - first_period] = True
    if np.count_nonzero(is_filled) == len(series):
        return no_rows, no_rows
    cells = series.astype(np.int64) * is_filled.shape[1] + (periods - first_period)
    order = np.argsort(cells, kind="stable")
    positions = np.flatnonzero(np.diff(cells[order]) == 0)
    return order[positions], order[positions + 1]


def require_isolated_repeats(
    index: SeriesIndex, calendar: Calendar, series: np.ndarray, periods: np.ndarray, stored_row_count: int = 0
) -> None:
    """Raise if more than a few rows repeat an earlier one.

    Args:
        index: Names the series in the error.
        calendar: Names the period in the error.
        series: The series of each row.
        periods: The period of each row.
        stored_row_count: The number of earlier rows that these continue.
    """
    earlier_rows, later_rows = find_repeated_rows(series, periods)
    if are_repeats_isolated(series[later_rows], stored_row_count + len(series), int(periods.max(initial=0)) + 1):
        return
    position = int((series[later_rows] == np.bincount(series[later_rows]).argmax()).argmax())
    first_row, second_row = int(earlier_rows[position]), int(later_rows[position])
    subject = f"{index.format_series(int(series[first_row]))} at {calendar.format_period(int(periods[first_row]))}"
    raise FoldwiseError(
        f"Data rows {first_row + 1:,} and {second_row + 1:,} are both for {subject}, and {len(later_rows):,} rows in "
        "all repeat another. A forecast needs one row for each series and period. Add the missing column to "
        "forecast.series, set a finer forecast.frequency, or aggregate the rows."
    )
