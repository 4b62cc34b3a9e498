"""Recognizing times that are written as numbers or period labels, in a child table and in the main table."""

import numpy as np

from foldwise.competition.periods import parse_periods
from foldwise.competition.relations.calendar_axis import (
    Notation,
    convert_to_seconds,
    detect_label_notation,
    detect_number_notation,
)
from foldwise.readers.column_types import tokenize_column_name
from foldwise.scaffold.relations.names import is_key_name, list_entity_words
from foldwise.scaffold.relations.samples import FileSample, MainSample, TableSample
from foldwise.utils.time_units import SECONDS_PER_DAY

UNIT_WORDS = {"second", "minute", "hour", "day", "week", "month", "quarter", "year", "season"}
CLOCK_WORDS = {"time", "timestamp", "date", "datetime", "ts", "dt", "period", "step"}
_DURATION_WORDS = {"since", "per", "of", "on", "to", "before", "ago", "spent", "elapsed", "total", "lag", "diff"}
# A unit that never exceeds its cycle repeats, and so does not order rows.
_CYCLE_LENGTHS = {"second": 60, "minute": 60, "hour": 24, "day": 31, "month": 12, "quarter": 4}
_YEARLY_CYCLE_LENGTHS = {"day": 366, "week": 53, "season": 4}
_SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY
_MIN_DISTINCTIVE_MAGNITUDE = 10_000
_MIN_PERIOD_COUNT = 5


def read_calendar_times(sample: TableSample, name: str, is_end: bool = False) -> np.ndarray | None:
    """Return the column `name` as Unix times, or None if it is not written as a calendar time."""
    if sample.get_role(name) == "time":
        return sample.get_numbers(name)
    is_number = sample.get_role(name) == "number"
    notation = detect_number_notation(sample.get_numbers(name)) if is_number else find_label_notation(sample, name)
    return convert_to_seconds(read_periods(sample, name), notation, is_end) if notation else None


def find_label_notation(sample: TableSample, name: str) -> Notation | None:
    """Return the notation of the column `name`, if it is a category of months, quarters or halves."""
    if sample.get_role(name) != "category":
        return None
    return detect_label_notation(sample.read_labels(name).drop_nulls().head(100).to_list())


def read_periods(sample: TableSample, name: str) -> np.ndarray:
    """Return the column `name` as numbers. A label counts its periods."""
    if sample.get_role(name) != "category":
        return sample.get_numbers(name)
    labels = sample.read_labels(name)
    distinct = labels.drop_nulls().unique()
    return labels.replace_strict(distinct, parse_periods(distinct), default=None).cast(float).to_numpy()


def is_numeric_date(sample: FileSample, name: str, main_times: np.ndarray) -> bool:
    """Return whether the column `name`, which is not read as a time, holds dates around the Unix times `main_times`."""
    if is_key_name(name) and not _list_time_words(name):
        return False
    times = read_calendar_times(sample, name)
    if times is None or len(sample.get_probe(name)) < _MIN_PERIOD_COUNT:
        return False
    # Other quantities have values like those of years.
    if detect_number_notation(sample.get_numbers(name)) == "year" and not _list_time_words(name):
        return False
    start, end = np.nanmin(main_times), np.nanmax(main_times)
    is_near = np.nanmin(times) > start - 30 * _SECONDS_PER_YEAR and np.nanmax(times) < end + 2 * _SECONDS_PER_YEAR
    return bool(is_near and np.nanmax(times) >= start)


def list_period_columns(main: MainSample) -> list[str]:
    """Return the columns of `main` that count its rows' time, but are not read as times."""
    if main.time_names:
        return [] if main.get_role(main.time_names[0]) == "time" else main.time_names[:1]
    features = main.competition.table.features
    names = [name for name in main.column_names if name in features and features[name].role in ("number", "category")]
    return [name for name in names if _is_running_period(main, name) or _is_timestamp(main, name)]


def is_same_clock(main: MainSample, main_name: str, sample: FileSample, name: str) -> bool:
    """Return whether the column `name` of `sample` counts time as `main_name`, one of `list_period_columns`, does."""
    if sample.get_role(name) not in ("number", "category") or len(sample.get_probe(name)) < 2:
        return False
    is_same_name = list_entity_words(name) == list_entity_words(main_name)
    is_named = is_same_name or bool(_list_time_words(name) & _list_time_words(main_name))
    if not is_named and (sample.get_role(name) != "number" or is_key_name(name)):
        return False
    values, main_values = read_periods(sample, name), read_periods(main, main_name)
    if np.isnan(values).all() or np.isnan(main_values).all():
        return False
    start, end = np.nanmin(main_values), np.nanmax(main_values)
    if is_named:
        return bool((is_same_name and main.time_names) or np.any((values >= start) & (values <= end)))
    # Under unrelated names, large values that end where train or test does are unlikely to be a coincidence.
    ends = np.array([np.nanmax(main_values[~main.is_test]), end])
    has_same_end = np.any(np.abs(np.nanquantile(values, 0.99) - ends) < 0.05 * (end - start))
    return bool(end >= _MIN_DISTINCTIVE_MAGNITUDE and has_same_end and np.mean(values > (start + ends[0]) / 2) > 0.1)


def _list_time_words(name: str) -> set[str]:
    """Return the words of `name` that name a point in time. A plural, as in `days_late`, names a duration."""
    words = set(tokenize_column_name(name))
    return set() if words & _DURATION_WORDS else words & (UNIT_WORDS | CLOCK_WORDS)


def _is_running_period(main: MainSample, name: str) -> bool:
    """Return whether `name` is only a unit of time, such as `week` or `yearID`, whose values do not repeat."""
    words = _list_time_words(name)
    if not words or len(list_entity_words(name)) > len(words) + bool(words & CLOCK_WORDS):
        return False
    if len(main.get_probe(name)) < _MIN_PERIOD_COUNT:
        return False
    has_year = any("year" in tokenize_column_name(other) for other in main.column_names if other != name)
    cycle_lengths = _CYCLE_LENGTHS | (_YEARLY_CYCLE_LENGTHS if has_year else {})
    maximum = np.fmax.reduce(read_periods(main, name))
    # A time of day may be written as 2359.
    is_clock = words == {"time"} and maximum <= 2400 and np.nanmax(read_periods(main, name) % 100) < 60
    return bool(maximum > max(cycle_lengths.get(word, 0) for word in words) and not is_clock)


def _is_timestamp(main: MainSample, name: str) -> bool:
    if main.get_role(name) != "number" or is_key_name(name):
        return False
    values = main.get_probe(name).cast(float, strict=False).to_numpy()
    notation = detect_number_notation(values)
    if notation not in ("s", "ms", "us", "ns"):
        return False
    return bool(np.ptp(convert_to_seconds(values, notation)) < 20 * _SECONDS_PER_YEAR)
