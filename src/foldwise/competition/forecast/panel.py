"""The values of all series over time, as one dense array."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.history import HistoryReader
from foldwise.competition.forecast.repeated_rows import require_isolated_repeats
from foldwise.competition.forecast.series_index import UNSEEN_SERIES, SeriesIndex
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import CHUNK_ROWS, Frame

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile


@dataclass(frozen=True)
class PanelRows:
    """The position of some rows in a panel, as int32 arrays.

    Attributes:
        series: Each row's series, or UNSEEN_SERIES.
        periods: Each row's period.
        origins: The last period whose values each row may use. It is negative if there is none.
    """

    series: np.ndarray
    periods: np.ndarray
    origins: np.ndarray

    @property
    def horizons(self) -> np.ndarray:
        """The number of periods from each row's origin to its period."""
        return self.periods - self.origins


@dataclass(frozen=True)
class PanelLayout:
    """The axes of a panel, and the origins of one split.

    Attributes:
        index: The series.
        calendar: The periods.
        starts: The first period with a target in each series. It is after the origin if there is none.
        origins: For each series, the last period that the split trains on.
        horizons: For each series, the number of periods to forecast.
        gap: The number of periods between an origin and the first period to forecast.
        has_shared_origin: Whether all series have the same origin.
        absent_value: The target in a period without a row, once its series has started: NaN or 0.
    """

    index: SeriesIndex
    calendar: Calendar
    starts: np.ndarray
    origins: np.ndarray
    horizons: np.ndarray
    gap: int
    has_shared_origin: bool = True
    absent_value: float = np.nan

    @property
    def column_names(self) -> list[str]:
        """The raw columns that `locate_rows` reads."""
        return [*self.index.column_names, *self.calendar.column_names]

    @property
    def max_horizon(self) -> int:
        """The greatest number of periods from an origin to a period to forecast, including the gap."""
        return self.gap + int(self.horizons.max())

    def locate_rows(self, frame: Frame) -> PanelRows:
        """Return the position of each row of `frame`, which has `column_names`. See `assign_origins`."""
        return self.assign_origins(self.index.locate(frame), self.calendar.compute_periods(frame))

    def locate_new_rows(self, frame: Frame) -> PanelRows:
        """Return `locate_rows(frame)`, or raise if a row is not after its origin, or is beyond the horizon."""
        series, periods = self.index.locate(frame), self.calendar.compute_periods(frame)
        rows = PanelRows(series, periods, self._get_series_origins(series, periods))
        self.require_later_periods(periods, rows.origins)
        if (is_distant := rows.horizons > self.max_horizon).any():
            row = int(is_distant.argmax())
            time, origin = map(self.calendar.format_period, (int(periods[row]), int(rows.origins[row])))
            raise FoldwiseError(
                f"A row is for {time}, {rows.horizons[row]:,} periods after the history ends at {origin}, but the "
                f"model forecasts at most {self.max_horizon:,}. Pass newer rows with --history, or raise "
                "forecast.horizon and rebuild."
            )
        return rows

    def require_later_periods(self, periods: np.ndarray, origins: np.ndarray) -> None:
        """Raise unless each of the `periods` of some new rows is after its entry of `origins`."""
        if (is_early := periods <= origins).any():
            row = int(is_early.argmax())
            time, origin = map(self.calendar.format_period, (int(periods[row]), int(origins[row])))
            raise FoldwiseError(f"A row is for {time}, but the history runs to {origin}. Forecast later periods.")

    def assign_origins(self, series: np.ndarray, periods: np.ndarray, horizon: int | None = None) -> PanelRows:
        """Give each row its origin.

        A row after its series' origin gets that origin. Any other is a training row, whose horizon is a pseudo-random
        function of its series and period: uniform over the horizons to forecast that leave it some history.

        Args:
            series: The series of each row.
            periods: The period of each row.
            horizon: The horizon of every training row, instead of a random one.
        """
        origins = np.empty(len(series), np.int32)
        for start in range(0, len(series), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            split_origins = self._get_series_origins(series[chunk], periods[chunk])
            horizons = horizon or self._draw_horizons(series[chunk], periods[chunk])
            origins[chunk] = np.where(periods[chunk] > split_origins, split_origins, periods[chunk] - horizons)
        return PanelRows(series, periods, origins)

    def _get_series_origins(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        origins, is_unseen = self.origins[series], series == UNSEEN_SERIES
        if not self.has_shared_origin:
            origins[is_unseen] = np.minimum(self.origins.max(), periods[is_unseen] - self.gap - 1)
        return origins

    def _draw_horizons(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        choice_counts = np.clip(periods - self.starts[series] - self.gap, 1, self.horizons[series])
        # The finalizer of MurmurHash3 (Appleby, 2011).
        hashes = series.astype(np.uint32) * np.uint32(0x9E3779B1) + periods.astype(np.uint32)
        hashes += np.uint32(0x7FEB352D)
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            hashes ^= hashes >> shift
            hashes *= np.uint32(multiplier)
        return (hashes % choice_counts.astype(np.uint32)).astype(np.int32) + (self.gap + 1)


@dataclass(frozen=True)
class Panel:
    """One column's values by series and period. It refers to no file, so a fitted state may keep it.

    Attributes:
        layout: The series, the calendar and the origins.
        values: A C-contiguous array of shape (series, periods), with NaN where there is no value.
        history_reader: Reads the same column from newer rows, if it is a column of the training file.
    """

    layout: PanelLayout
    values: np.ndarray
    history_reader: HistoryReader | None = None

    def read_values(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """Return the values at `series` and `periods`, which broadcast, with NaN for any that lie outside."""
        is_inside = (series != UNSEEN_SERIES) & (periods >= 0) & (periods < self.values.shape[1])
        return np.where(is_inside, self.values[series, np.clip(periods, 0, self.values.shape[1] - 1)], np.nan)

    def with_history(self, file: "TableFile") -> "Panel":
        """Return a copy with the rows of `file` that have a target, and with its origins at the end of those rows.

        The rows may add series, and revise stored values. Panels with one layout get one layout again.
        """
        if self.history_reader is None:
            raise FoldwiseError("newer history cannot extend a column that a step computed. Use a column of the file.")
        history, values = self.history_reader.read_rows(file)
        index = self.layout.index.extend(history)
        series, periods = index.locate(history), self.layout.calendar.compute_periods(history)
        layout = _extend_layout(self.layout, index, series, periods)
        series_count, period_count = self.values.shape
        extended = np.full((len(index), max(period_count, int(layout.origins.max()) + 1)), np.nan, self.values.dtype)
        extended[:series_count, :period_count] = self.values
        if self.history_reader.is_target and not np.isnan(layout.absent_value):
            first_periods = np.maximum(layout.starts, periods.min())
            first_periods[:series_count] = np.maximum(first_periods[:series_count], self.layout.origins + 1)
            axis = np.arange(extended.shape[1])
            extended[(axis >= first_periods[:, None]) & (axis <= layout.origins[:, None])] = layout.absent_value
        is_stored = (periods >= 0) & ~np.isnan(values)
        extended[series[is_stored], periods[is_stored]] = values[is_stored]
        return replace(self, layout=layout, values=extended)


def require_dense_size(index: SeriesIndex, calendar: Calendar, period_count: int, value_count: int) -> None:
    """Raise if `period_count` periods of `calendar` for each series of `index` would be far more than `value_count`."""
    if len(index) * period_count > max(1 << 25, 25 * value_count):
        raise FoldwiseError(
            f"{len(index):,} series over {period_count:,} periods, up to {calendar.format_period(period_count - 1)} "
            f"at frequency={calendar.frequency.setting!r}, are too sparse for a forecast: they have only "
            f"{value_count:,} values. Correct any stray time, aggregate the rows to a coarser frequency, or replace "
            "[forecast] with the validation scheme 'time'."
        )


def _extend_layout(layout: PanelLayout, index: SeriesIndex, series: np.ndarray, periods: np.ndarray) -> PanelLayout:
    calendar = layout.calendar
    period_count = int(max(periods.max(initial=0), layout.origins.max())) + 1
    stored_row_count = int((layout.origins + 1).sum())
    require_dense_size(index, calendar, period_count, stored_row_count + len(series))
    require_isolated_repeats(index, calendar, series, periods, stored_row_count)
    padding = (0, len(index) - len(layout.index))
    starts = np.pad(layout.starts, padding, constant_values=period_count)
    origins = np.pad(layout.origins, padding, constant_values=-1)
    np.minimum.at(starts, series, np.maximum(periods, 0))
    np.maximum.at(origins, series, periods)
    if layout.has_shared_origin:
        origins[:] = origins.max()
    horizons = np.pad(layout.horizons, padding, constant_values=layout.horizons.max())
    return replace(layout, index=index, starts=starts, origins=origins, horizons=horizons)
