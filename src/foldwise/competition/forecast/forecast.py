"""A forecasting competition's rows as series over periods, with the origins and the panels of each split."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.history import HistoryReader
from foldwise.competition.forecast.panel import Panel, PanelLayout, PanelRows
from foldwise.competition.forecast.series_index import is_constant_by_group
from foldwise.competition.forecast.spec import ForecastSpec
from foldwise.competition.forecast.table_layout import fit_layout
from foldwise.competition.forecast.windows import Window, WindowPlanner
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.split import SplitId
from foldwise.competition.table import CompetitionTable
from foldwise.competition.target import Target
from foldwise.competition.target_scaling import has_large_offset
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.readers.schema import Schema
from foldwise.storage.columns import CHUNK_ROWS, Column, Frame, RowIndices, to_numpy_index
from foldwise.storage.keys import compute_key
from foldwise.storage.pickles import dump_object, load_object
from foldwise.storage.store import Store

# Increment this when the same table and settings would give other series, periods or origins.
REVISION = 1
# The most folds by default, for a table of fewer than so many rows.
_FOLD_COUNTS = {20_000: 5, 2_000_000: 3, 20_000_000: 2}
_MIN_SCORED_ROW_COUNT = 200
_MAX_DEFAULT_FOLD_COUNT = 10


class ForecastInput(Protocol):
    """The competition's data, which is loaded on first use."""

    @property
    def store(self) -> Store: ...

    @property
    def spec(self) -> CompetitionSpec: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def table_key(self) -> str: ...

    @property
    def table(self) -> CompetitionTable: ...

    @property
    def target(self) -> Target: ...


class Forecast:
    """The forecast of a competition. It reads nothing until a property is used.

    Args:
        spec: The settings under [forecast].
        data: The table and the target.
        fold_count: The value of `validation.folds`.
        is_quick: Whether only the last fold is held out.
    """

    def __init__(self, spec: ForecastSpec, data: ForecastInput, fold_count: int | None, is_quick: bool) -> None:
        self.spec = spec
        self._data, self._requested_fold_count, self._is_quick = data, fold_count, is_quick

    @cached_property
    def key(self) -> str:
        """The key of `layout`, `series` and `periods`."""
        return compute_key(REVISION, self._data.table_key, self.spec.dump_key_settings())

    @cached_property
    def layout(self) -> PanelLayout:
        """The layout of the refit, from whose origins the test rows are forecast."""
        layout: PanelLayout = load_object(self._directory / "layout.pickle")
        return layout

    @property
    def calendar(self) -> Calendar:
        return self.layout.calendar

    @property
    def horizon(self) -> int:
        """The number of periods to forecast, after `gap`."""
        return int(self.layout.horizons.max())

    @property
    def gap(self) -> int:
        return self.layout.gap

    @cached_property
    def series(self) -> Column:
        """The int32 series of every row of the table."""
        return Column("number", f"{self.key}/series", self._directory / "series.data", "int32")

    @cached_property
    def periods(self) -> Column:
        """The int32 period of every row of the table."""
        return Column("number", f"{self.key}/periods", self._directory / "periods.data", "int32")

    @property
    def key_columns(self) -> dict[str, Column]:
        """The table's columns that `PanelLayout.locate_rows` reads."""
        return {name: self._data.table.columns[name] for name in self.layout.column_names}

    @property
    def past_columns(self) -> list[str]:
        """The columns of the table that are known only up to an origin, other than the targets."""
        return self._data.table.past_columns

    @cached_property
    def static_columns(self) -> list[str]:
        """The features, other than the keys, that are constant within each series."""
        return [name for name in self._covariates if name in self.spec.static or self._is_static(name)]

    @property
    def known_columns(self) -> list[str]:
        """The features, other than the time, that vary within a series and are known in advance."""
        return [name for name in self._covariates if name not in self.static_columns]

    @property
    def fold_count(self) -> int:
        return len(self._fold_windows)

    def get_layout(self, split_id: SplitId) -> PanelLayout:
        """Return the layout with the origins of `split_id`."""
        return replace(self.layout, origins=self.layout.origins - self._get_windows(split_id)[0])

    def get_scored_periods(self, split_id: SplitId) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last period that `split_id` forecasts, for each series."""
        offsets, gaps, horizons = self._get_windows(split_id)
        first_periods = self.layout.origins - offsets + gaps + 1
        return first_periods, first_periods + horizons - 1

    def get_scored_horizon(self) -> int:
        """Return the greatest horizon that a fold scores. A short history makes it less than `layout.max_horizon`."""
        return max(window.gap + window.horizon for window in self._fold_windows[-1])

    def get_rows(self, split_id: SplitId, row_indices: RowIndices, horizon: int | None = None) -> PanelRows:
        """Return the position of the table rows `row_indices` under `split_id`. See `PanelLayout.assign_origins`."""
        index = to_numpy_index(row_indices)
        return self.get_layout(split_id).assign_origins(self.series.read(index), self.periods.read(index), horizon)

    def build_panel(self, split_id: SplitId, name: str | None = None) -> Panel:
        """Return the values of the table's column `name`, by default the first target, that `split_id` may see.

        A target or a past-only column ends at the split's origins. A feature runs to the last period that the split
        forecasts. Classes and categories are given as their codes.
        """
        table, target = self._data.table, self._data.target
        name = name or target.names[0]
        if name in target.names:
            values = target.values[:, target.names.index(name)]
            if not target.labeled_mask.all():
                values = np.where(target.labeled_mask, values, np.nan)
            column = Column.from_numbers(values)
        elif name in table.features or name in table.past_columns:
            column = table.columns[name]
        else:
            names = [*target.names, *table.features, *table.past_columns]
            raise FoldwiseError(f"there is no column {name!r}. {suggest_name(name, names)}")
        panel = self.build_column_panel(split_id, column, is_known=name in table.features)
        return replace(panel, history_reader=self.create_history_reader(name))

    def create_history_reader(self, name: str) -> HistoryReader:
        """Return the reader of the target or table column `name` in newer history."""
        data, columns = self._data, self._data.table.columns
        names = [key for key in [*self.spec.series, name] if key in columns and columns[key].role == "category"]
        labels = {key: columns[key].labels() for key in names}
        return HistoryReader(name, data.spec, data.schema, data.target.classes, labels)

    def build_column_panel(self, split_id: SplitId, column: Column, is_known: bool) -> Panel:
        """Return a panel of any `column` of table rows up to the origins of `split_id`, or beyond if it `is_known`.

        The values are float32, unless that would lose their variation to a large offset.
        """
        table, layout = self._data.table, self.get_layout(split_id)
        ends = self.get_scored_periods(split_id)[1] if is_known else layout.origins
        sample = column.read(slice(min(table.labeled_row_count, CHUNK_ROWS))).astype(np.float64)
        sample = sample[np.isfinite(sample)]
        dtype = np.float64 if len(sample) and has_large_offset(sample[:, None]) else np.float32
        values = np.full((len(layout.index), max(int(ends.max()), 0) + 1), np.nan, dtype)
        row_count = table.row_count if is_known else table.labeled_row_count
        for start in range(0, row_count, CHUNK_ROWS):
            chunk = slice(start, min(start + CHUNK_ROWS, row_count))
            series, periods = self.series.read(chunk), self.periods.read(chunk)
            is_visible = periods <= ends[series]
            cells = series[is_visible].astype(np.int64) * values.shape[1] + periods[is_visible]
            values.ravel()[cells] = column.read(chunk)[is_visible]
        return Panel(layout, values)

    def mask_rows_until(self, ends: np.ndarray, row_indices: RowIndices) -> np.ndarray:
        """Return whether each of `row_indices` is no later than its series' period in `ends`."""
        index = to_numpy_index(row_indices)
        periods = self.periods.read(index)
        return periods <= (ends[0] if (ends == ends[0]).all() else ends[self.series.read(index)])

    @cached_property
    def _directory(self) -> Path:
        return self._data.store.get_or_create_cache_entry("tables", self.key, self._write_layout)

    def _write_layout(self, output_directory: Path) -> None:
        table = self._data.table
        frame = Frame(table.columns, range(table.row_count))
        layout, series, periods = fit_layout(frame, self.spec, self._data.target.labeled_mask)
        for name in self.spec.static:
            if name in table.columns and not is_constant_by_group(frame.values(name), series, len(layout.index)):
                raise FoldwiseError(f"forecast.static: {name!r} varies within a series. List it as `known` or `past`.")
        series.tofile(output_directory / "series.data")
        periods.tofile(output_directory / "periods.data")
        with (output_directory / "layout.pickle").open("wb") as file:
            dump_object(layout, file)

    @property
    def _covariates(self) -> list[str]:
        return [name for name in self._data.table.features if name not in self.spec.key_columns]

    def _is_static(self, name: str) -> bool:
        values = self._data.table.columns[name].read(slice(None))
        return is_constant_by_group(values, self.series.read(slice(None)), len(self.layout.index))

    def _get_windows(self, split_id: SplitId) -> np.ndarray:
        """Return the offset, gap and horizon of each series, with shape (3, series)."""
        group_ids, planners = self._series_groups
        # The inner split of the refit is numbered after the last fold.
        if split_id.kind == "refit" or split_id.fold == self.fold_count:
            windows = [Window(0, planner.gap, planner.horizon) for planner in planners]
        else:
            windows = self._fold_windows[split_id.fold]
        if split_id.kind == "inner":
            windows = list(map(_plan_inner_window, planners, windows))
        return np.array([[window.offset, window.gap, window.horizon] for window in windows], np.int32)[group_ids].T

    @cached_property
    def _series_groups(self) -> tuple[np.ndarray, list[WindowPlanner]]:
        """The group of each series, where groups differ in their horizon, and the planner of each group."""
        layout = self.layout
        horizons, group_ids = np.unique(layout.horizons, return_inverse=True)
        histories, planners = np.maximum(layout.origins - layout.starts + 1, 0), []
        for group, horizon in enumerate(horizons.tolist()):
            lengths = np.sort(histories[group_ids == group])
            # The history of the median row's series, so that many short series do not shorten the validation.
            history = int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])
            planners.append(WindowPlanner(layout.calendar, history, layout.gap, horizon))
        return group_ids, planners

    @cached_property
    def _fold_windows(self) -> list[list[Window]]:
        """The window of each group of series, for each fold."""
        group_ids, planners = self._series_groups
        count = self._requested_fold_count
        if not count:
            main_planner = planners[int(np.bincount(group_ids, self.layout.horizons).argmax())]
            count = len(main_planner.plan_windows(self._get_max_fold_count()))
        windows = [
            list(fold) for fold in zip(*(planner.plan_exact_windows(count) for planner in planners), strict=True)
        ]
        return windows[-1:] if self._is_quick else windows

    def _get_max_fold_count(self) -> int:
        row_count = self._data.table.labeled_row_count
        count = next((count for limit, count in _FOLD_COUNTS.items() if row_count < limit), 1)
        return max(count, min(_MIN_SCORED_ROW_COUNT // int(self.layout.horizons.sum()), _MAX_DEFAULT_FOLD_COUNT))


def _plan_inner_window(planner: WindowPlanner, outer_window: Window) -> Window:
    window = replace(planner, history=planner.history - outer_window.offset).plan_last_window()
    return replace(window, offset=outer_window.offset + window.offset)
