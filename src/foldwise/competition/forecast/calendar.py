"""The mapping between a forecast's time columns and its integer periods."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.forecast.frequencies import Frequency, Steps, infer_frequency, parse_frequency
from foldwise.competition.forecast.spec import ForecastSpec
from foldwise.competition.forecast.time_readers import MixedRadixReader, TimeReader, create_time_reader
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

_MAX_PERIOD = 1 << 30


@dataclass(frozen=True)
class Calendar:
    """Numbers the periods from 0, which is the earliest of the table.

    Times are read as local ones, whatever their UTC offset, since a daily cycle follows the local clock.

    Attributes:
        reader: Reads the time columns.
        frequency: The length of a period. A numeric time may have a named one, such as "day".
        start_time: The time of period 0.
        season: The number of periods in the main cycle, such as 7 for days or 12 for months. It is 1 if there is none.
        step: For times that are not dates, the difference between consecutive periods.
    """

    reader: TimeReader
    frequency: Frequency
    start_time: float
    season: int
    step: Frequency | None = None

    @classmethod
    def fit(cls, frame: Frame, spec: ForecastSpec) -> "Calendar":
        """Return the calendar of all rows of `frame`, with what `spec` leaves unset inferred from their times."""
        reader = create_time_reader(frame, spec.time, spec.frequency == "year")
        times = _read_distinct_times(reader, frame)
        step = frequency = infer_frequency(times, reader.has_dates)
        if spec.frequency is not None:
            frequency = parse_frequency(spec.frequency)
            if type(frequency) is Steps:
                if reader.has_dates:
                    raise FoldwiseError(
                        f"{COMPETITION_FILE}: forecast.frequency: {spec.frequency!r} has no unit, but "
                        f"{spec.time[0]!r} holds dates. Write a name such as 'day', or a duration such as '15m'."
                    )
                step = frequency
        season = spec.season or _get_default_season(frequency, reader)
        return cls(reader, frequency, float(times[0]), season, None if reader.has_dates else step)

    @property
    def column_names(self) -> list[str]:
        """The raw columns that `compute_periods` reads."""
        return list(self.reader.names)

    @property
    def has_dates(self) -> bool:
        """Whether `get_times` returns Unix seconds, as opposed to plain numbers."""
        return self.reader.has_dates

    @property
    def periods_per_year(self) -> float | None:
        return self.frequency.periods_per_year

    @property
    def seasons(self) -> tuple[int, ...]:
        """The whole number of periods in every cycle, shortest first: (7, 364) for days, and (12,) for months."""
        year = self.count_year_periods(1)
        return tuple(sorted({self.season, *self.frequency.cycles, year or 1} - {1}))

    def count_year_periods(self, year_count: int) -> int | None:
        """Return the periods in `year_count` years, rounded to whole weeks, or None if the frequency has no unit."""
        if self.periods_per_year is None:
            return None
        week = max(self.frequency.cycles, default=1)
        return week * round(year_count * self.periods_per_year / week)

    def count_periods(self, duration: float) -> int:
        """Return the nearest number of periods to `duration` seconds."""
        return round(duration / self.frequency.length)

    def compute_periods(self, frame: Frame) -> np.ndarray:
        """Return the int32 period of each row of `frame`, which has `column_names`. A missing time is an error."""
        periods, start = np.empty(len(frame), np.int32), 0
        for chunk in frame.chunks():
            times = self.reader.read_times(chunk)
            if not np.isfinite(times).all():
                row = start + int(np.isfinite(times).argmin()) + 1
                names = format_names(self.reader.names)
                raise FoldwiseError(f"The time {names} is missing or unreadable in data row {row:,}.")
            periods[start : start + len(chunk)] = self.convert_times(times)
            start += len(chunk)
        return periods

    def convert_times(self, times: np.ndarray) -> np.ndarray:
        """Return the int32 period of each of the finite `times`."""
        periods = (self.step or self.frequency).count_periods(times, self.start_time)
        return np.clip(periods, -_MAX_PERIOD, _MAX_PERIOD).astype(np.int32)

    def get_times(self, periods: np.ndarray) -> np.ndarray:
        """Return the time of each of `periods`, which may lie outside the table."""
        return (self.step or self.frequency).add_periods(self.start_time, np.asarray(periods, np.int64))

    def format_period(self, period: int) -> str:
        """Return the date, time or number of `period`, to show to users."""
        time = float(self.get_times(np.array([period]))[0])
        if isinstance(self.reader, MixedRadixReader):
            parts = []
            for minimum, maximum in reversed(self.reader.ranges):
                time, remainder = divmod(time, maximum - minimum + 1)
                parts.append(remainder + minimum)
            return "/".join(f"{part:.15g}" for part in [time, *reversed(parts)])
        if not self.has_dates:
            return f"{time:.15g}"
        return str(np.datetime64(int(time), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _read_distinct_times(reader: TimeReader, frame: Frame) -> np.ndarray:
    chunk_times = [pl.Series(reader.read_times(chunk)).unique().to_numpy() for chunk in frame.chunks()]
    times = np.unique(np.concatenate(chunk_times))
    if not np.isfinite(times).any():
        prefix = f"{COMPETITION_FILE}: forecast.time: {format_names(reader.names)}"
        raise FoldwiseError(f"{prefix} was not read as a time in any row. Set forecast.format.")
    return times[np.isfinite(times)]


def _get_default_season(frequency: Frequency, reader: TimeReader) -> int:
    if frequency.periods_per_year is None:
        return reader.cycle_length if isinstance(reader, MixedRadixReader) else 1
    return min(frequency.cycles, default=max(round(frequency.periods_per_year), 1))
