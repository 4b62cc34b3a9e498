"""The time of each row, from the columns that `[validation]` names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.competition.periods import parse_periods
from foldwise.storage.columns import CODED_ROLES, Column, Frame


@dataclass(frozen=True)
class TimeAxis:
    """Maps rows to numbers that increase in the direction of the forecast.

    Attributes:
        columns: The table's time column, followed by any columns that subdivide it, such as the month and the day.
        pattern: A regular expression whose first group is the time within the first column's labels.
        is_reversed: Whether time runs backwards.
    """

    columns: dict[str, Column]
    pattern: str | None = None
    is_reversed: bool = False

    @property
    def is_stored(self) -> bool:
        """Whether the times are the values of one column, unchanged."""
        first, *others = self.columns.values()
        return not others and not self.is_reversed and first.role not in CODED_ROLES

    def compute_times(self, frame: Frame) -> np.ndarray:
        """Return the time of each row of `frame`, which has `columns`, or NaN where it is missing."""
        first_name, *other_names = self.columns
        times = read_time_numbers(frame, first_name, self.pattern)
        for name in other_names:
            minimum, maximum = self._ranges[name]
            times = times * (maximum - minimum + 1) + read_time_numbers(frame, name) - minimum
        return -times if self.is_reversed else times

    @cached_property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        ranges = {}
        for name, column in list(self.columns.items())[1:]:
            values = _parse_labels(column, None) if column.role in CODED_ROLES else column.read(slice(None))
            ranges[name] = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        return ranges


def compute_series_ids(frame: Frame, names: list[str]) -> np.ndarray:
    """Return consecutive integer ids for the combinations of the columns `names` in the rows of `frame`."""
    series_ids = np.zeros(len(frame), np.int64)
    for name in names:
        levels, codes = np.unique(frame.values(name), return_inverse=True)
        series_ids = np.unique(series_ids * len(levels) + codes, return_inverse=True)[1]
    return series_ids


def compute_series_ends(series_ids: np.ndarray, times: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    """Return, for each row, the latest of `times` in its series among the rows `is_included`, or NaN if none is."""
    ends = np.full(int(series_ids.max()) + 1, np.nan)
    np.fmax.at(ends, series_ids[is_included], times[is_included])
    return ends[series_ids]


def read_time_numbers(frame: Frame, name: str, pattern: str | None = None) -> np.ndarray:
    """Return the column `name` of `frame` as floats. Labels, or their part that matches `pattern`, are periods."""
    column = frame.columns[name]
    if column.role in CODED_ROLES:
        # A code past the last label is a level that only new rows have.
        return np.append(_parse_labels(column, pattern), np.nan).take(frame.values(name), mode="clip")
    return frame.values(name).astype(np.float64, copy=False)


def _parse_labels(column: Column, pattern: str | None) -> np.ndarray:
    labels = column.labels().str.extract(pattern) if pattern else column.labels()
    distinct_labels = labels.drop_nulls().unique()
    periods = labels.replace_strict(distinct_labels, parse_periods(distinct_labels), default=np.nan)
    return periods.cast(float).to_numpy()
