"""Reading numbers and period labels as calendar times, so that they can be compared with another table's dates."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.competition.periods import split_period
from foldwise.competition.time_axis import TimeAxis, read_time_numbers
from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.time_parser import SPREADSHEET_EPOCH_OFFSET_DAYS
from foldwise.storage.columns import CODED_ROLES, Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

Notation = Literal["year", "yyyymm", "yyyymmdd", "spreadsheet", "s", "ms", "us", "ns", "half", "quarter", "month"]

# The values that each notation of numbers takes. No two ranges overlap.
_RANGES: dict[Notation, tuple[float, float]] = {
    "year": (1800, 2200),
    "spreadsheet": (20_000, 70_000),
    "yyyymm": (180_001, 220_012),
    "yyyymmdd": (18_000_101, 22_001_231),
    "s": (6e8, 4e9),
    "ms": (6e11, 4e12),
    "us": (6e14, 4e15),
    "ns": (6e17, 4e18),
}
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MONTHS_PER_PERIOD: dict[Notation, int] = {"half": 6, "quarter": 3, "month": 1}


@dataclass(frozen=True)
class CalendarAxis(TimeAxis):
    """A time axis in Unix seconds, whose first column is written in `notation`.

    Attributes:
        is_end: Whether a year, a month or the like stands for its last day, and not for its first.
    """

    notation: Notation = "s"
    is_end: bool = False

    @property
    def is_stored(self) -> bool:
        return False

    def compute_times(self, frame: Frame) -> np.ndarray:
        first_name, *other_names = self.columns
        numbers, notation = read_time_numbers(frame, first_name, self.pattern), self.notation
        parts = [set(tokenize_column_name(name)) for name in other_names]
        if notation == "year" and parts and "month" in parts[0]:
            numbers, notation = numbers * 100 + read_time_numbers(frame, other_names[0]), "yyyymm"
            if len(parts) > 1 and "day" in parts[1]:
                numbers, notation = numbers * 100 + read_time_numbers(frame, other_names[1]), "yyyymmdd"
        return convert_to_seconds(numbers, notation, self.is_end)


def create_calendar_axis(axis: TimeAxis, sample: Frame, is_end: bool = False) -> CalendarAxis | None:
    """Return `axis` in Unix seconds, or None if its values in `sample` are in no known notation."""
    name, column = next(iter(axis.columns.items()))
    notation = None
    if column.role in CODED_ROLES:
        labels = sample.series(name).str.extract(axis.pattern) if axis.pattern else sample.series(name)
        notation = detect_label_notation(labels.drop_nulls().unique().to_list())
    notation = notation or detect_number_notation(read_time_numbers(sample, name, axis.pattern))
    return notation and CalendarAxis(axis.columns, axis.pattern, notation=notation, is_end=is_end)


def detect_label_notation(labels: list[str]) -> Notation | None:
    """Return the unit of `labels`, if all are months, quarters or halves of a stated year."""
    periods = list(map(split_period, labels))
    is_unit = {unit: all(year and list(parts) == [unit] for year, parts in periods) for unit in _MONTHS_PER_PERIOD}
    return next((unit for unit in is_unit if periods and is_unit[unit]), None)


def detect_number_notation(numbers: np.ndarray) -> Notation | None:
    """Return the notation in which all of `numbers` are times, if any. NaN is a missing value."""
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return None
    notation = next(
        (name for name, (low, high) in _RANGES.items() if low <= numbers.min() <= numbers.max() <= high), None
    )
    if notation in ("year", "yyyymm", "yyyymmdd") and (numbers % 1).any():
        return None
    if notation in ("yyyymm", "yyyymmdd"):
        months, days = divmod(numbers if notation == "yyyymmdd" else numbers * 100 + 1, 100)
        return notation if np.all((months % 100 >= 1) & (months % 100 <= 12) & (days >= 1) & (days <= 31)) else None
    return notation


def convert_to_seconds(numbers: np.ndarray, notation: Notation, is_end: bool = False) -> np.ndarray:
    """Return `numbers`, which are in `notation`, as Unix times: the first day of a period or, if `is_end`, its last."""
    if notation in _TICKS_PER_SECOND:
        return numbers / _TICKS_PER_SECOND[notation]
    if notation == "spreadsheet":
        return np.round((numbers - SPREADSHEET_EPOCH_OFFSET_DAYS) * SECONDS_PER_DAY)
    if notation == "yyyymmdd":
        return convert_to_seconds(numbers // 100, "yyyymm") + (numbers % 100 - 1) * SECONDS_PER_DAY
    if notation == "year":
        months = (numbers + is_end) * 12
    elif notation == "yyyymm":
        months = numbers // 100 * 12 + numbers % 100 - 1 + is_end
    else:
        months = (numbers - 1 + is_end) * _MONTHS_PER_PERIOD[notation]
    starts = np.nan_to_num(months - 1970 * 12).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]")
    return np.where(np.isnan(numbers), np.nan, starts.astype(np.float64) - is_end * SECONDS_PER_DAY)
