"""Converting a frame's rows into the dense arrays that forecasting methods read."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.panel import Panel, PanelLayout
from foldwise.competition.forecast.series_index import is_constant_by_group
from foldwise.features.bins import compute_bin_codes, compute_bin_edges
from foldwise.features.views import View
from foldwise.models.forecasting.history import Timeline
from foldwise.storage.columns import CHUNK_ROWS, Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

if TYPE_CHECKING:
    from foldwise.competition.forecast.history import HistoryReader
    from foldwise.readers.table_file import TableFile

_SAMPLE_ROW_COUNT = 200_000
_BIN_COUNT = 6
_MAX_EXACT_LEVEL_COUNT = 12
_MAX_COVARIATE_CODE = 63
_MAX_COVARIATE_COUNT = 24


@dataclass(frozen=True)
class PanelInput:
    """The output of `PanelView`. In `shared_results`, the heads of one fit keep what they have in common."""

    frame: Frame
    shared_results: dict[str, Any] = field(default_factory=dict)


class PanelView(View):
    """Passes the rows on. The predictor locates them in its own panel, which newer history extends."""

    def check(self, frame: Frame) -> None:
        """Accept any columns. Those that are not numbers or categories are ignored."""

    def fit(self, frame: Frame) -> None:
        """Learn nothing."""

    def apply(self, frame: Frame) -> PanelInput:
        return PanelInput(frame)


class PanelEncoder:
    """Divides the columns of the training `frame` into groupings, which are constant in each series, and covariates.

    Args:
        frame: The training rows.
        layout: The series and the calendar.
        uses_covariates: Whether to keep the columns and the weights that vary within a series.

    Attributes:
        grouping_names: The keys, then the other columns that are constant in each series.
        covariate_names: The columns that vary within a series.
    """

    def __init__(self, frame: Frame, layout: PanelLayout, uses_covariates: bool) -> None:
        # Evenly spaced rows could all belong to a few series.
        positions = np.random.default_rng(0).integers(len(frame), size=min(len(frame), _SAMPLE_ROW_COUNT))
        sample = frame if len(frame) <= _SAMPLE_ROW_COUNT else frame.take(np.sort(positions))
        series, key_names = layout.index.locate(sample), layout.index.column_names
        names = [name for name in frame.names("number", "category") if name not in layout.column_names]
        static_names = [name for name in names if is_constant_by_group(sample.values(name), series, len(layout.index))]
        self.uses_covariates = uses_covariates
        self.grouping_names = [*key_names, *static_names]
        self.covariate_names = [name for name in names if name not in static_names and uses_covariates]
        del self.covariate_names[_MAX_COVARIATE_COUNT:]
        self._column_keys = {name: frame.columns[name].key for name in self.covariate_names}
        self._key_levels = {
            name: np.unique(layout.index.keys[name].to_numpy()) for name in key_names if name in frame.names("number")
        }
        numbers = set(frame.names("number")) & {*static_names, *self.covariate_names}
        self._bin_edges = {name: _compute_edges(sample.values(name)) for name in numbers}

    def encode_groups(self, frame: Frame) -> np.ndarray:
        """Return each row's code in each grouping, with shape (groupings, rows). 0 is missing or unknown."""
        codes = np.zeros((len(self.grouping_names), len(frame)), np.int64)
        for index, name in enumerate(self.grouping_names):
            codes[index] = self._encode_values(name, frame.values(name))
        return codes

    def encode_covariates(self, frame: Frame) -> np.ndarray:
        """Return the `Cells.covariates` of the rows of `frame`."""
        codes = np.zeros((len(self.covariate_names), len(frame)), np.uint8)
        for index, name in enumerate(self.covariate_names):
            codes[index] = self._encode_covariate(name, frame.values(name))
        return codes

    def extend_covariates(
        self, covariates: np.ndarray, panel: Panel, file: "TableFile", readers: "dict[str, HistoryReader]"
    ) -> np.ndarray:
        """Return `covariates` with the shape of `panel`, and with the values that `readers` find in `file`."""
        padding = [(0, 0), *((0, new - old) for old, new in zip(covariates.shape[1:], panel.values.shape, strict=True))]
        extended = np.pad(covariates, padding)
        for index, name in enumerate(self.covariate_names):
            if (reader := readers.get(self._column_keys[name])) and file.find_column(name):
                rows, values = reader.read_rows(file)
                series, periods = panel.layout.index.locate(rows), panel.layout.calendar.compute_periods(rows)
                is_stored = periods >= 0
                extended[index, series[is_stored], periods[is_stored]] = self._encode_covariate(name, values)[is_stored]
        return extended

    def _encode_covariate(self, name: str, values: np.ndarray) -> np.ndarray:
        codes = self._encode_values(name, values)
        return np.where(codes <= _MAX_COVARIATE_CODE, codes, 0)

    def _encode_values(self, name: str, values: np.ndarray) -> np.ndarray:
        if name in self._bin_edges:
            return compute_bin_codes(values, self._bin_edges[name])
        if name not in self._key_levels:
            return values
        levels = self._key_levels[name]
        indices = np.searchsorted(levels, values).clip(0, len(levels) - 1)
        return np.where(levels[indices] == values, indices + 1, 0)


@dataclass(frozen=True)
class TrainingPanel:
    """Training rows as dense arrays.

    Attributes:
        panel: The target. Its origins are those of the rows.
        group_codes: Each series' code in each grouping, with shape (groupings, series).
        covariates: As in `History`.
        weights: The weight of each cell, if the rows have weights and the encoder keeps them.
    """

    panel: Panel
    group_codes: np.ndarray
    covariates: np.ndarray
    weights: np.ndarray | None


def build_training_panel(
    frame: Frame, y: np.ndarray, weights: np.ndarray | None, layout: PanelLayout, encoder: PanelEncoder
) -> TrainingPanel:
    """Scatter the rows of `frame`, with their targets `y` and their `weights`, into the series of `layout`."""
    series, periods = layout.index.locate(frame), layout.calendar.compute_periods(frame)
    shape = len(layout.index), int(periods.max()) + 1
    values, last_rows = np.full(shape, np.nan, np.float32), np.full(shape[0], -1)
    covariates = np.zeros((len(encoder.covariate_names), *shape), np.uint8)
    cell_weights = None if weights is None or not encoder.uses_covariates else np.zeros(shape, np.float32)
    for start in range(0, len(frame), CHUNK_ROWS):
        rows = range(start, min(start + CHUNK_ROWS, len(frame)))
        chunk = slice(rows.start, rows.stop)
        cells = series[chunk].astype(np.int64) * shape[1] + periods[chunk]
        values.put(cells, y[chunk])
        for dense_codes, codes in zip(covariates, encoder.encode_covariates(frame.take(rows)), strict=True):
            dense_codes.put(cells, codes)
        last_rows[series[chunk]] = np.arange(rows.start, rows.stop)
        if cell_weights is not None and weights is not None:
            cell_weights.put(cells, weights[chunk])
    group_codes = np.where(last_rows >= 0, encoder.encode_groups(frame.take(np.maximum(last_rows, 0))), 0)
    origins = np.full(shape[0], shape[1] - 1, np.int32)
    if not layout.has_shared_origin:
        origins -= np.isfinite(values)[:, ::-1].argmax(axis=1).astype(np.int32)
    return TrainingPanel(Panel(replace(layout, origins=origins), values), group_codes, covariates, cell_weights)


def create_timeline(calendar: Calendar) -> Timeline:
    """Return the timeline of the periods of `calendar`."""
    if not calendar.has_dates:
        return Timeline(calendar.seasons)
    return Timeline(calendar.seasons, calendar.frequency.length / SECONDS_PER_DAY, partial(_get_times, calendar))


def _get_times(calendar: Calendar, periods: np.ndarray) -> np.ndarray:
    return calendar.get_times(periods).astype(np.int64).astype("datetime64[s]")


def _compute_edges(values: np.ndarray) -> np.ndarray:
    levels = np.unique(values[np.isfinite(values)])
    return levels[:-1] if len(levels) <= _MAX_EXACT_LEVEL_COUNT else compute_bin_edges(values, _BIN_COUNT)
