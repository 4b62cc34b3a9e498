"""Adding the rows that a file of sparse counts leaves out, so that models train on zeros and folds score them."""

import json
from pathlib import Path

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.series_index import is_constant_by_group
from foldwise.competition.forecast.spec import ForecastSpec
from foldwise.competition.forecast.table_layout import fit_layout
from foldwise.competition.forecast.time_readers import TimeReader
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import CODED_ROLES, Column, Frame, load_columns

_NO_ROW = -1


def add_absent_rows(table_directory: Path, spec: ForecastSpec, target_names: list[str]) -> None:
    """Append to the train rows a row for each period that a series lacks between its first row and its origin.

    Args:
        table_directory: The parsed table, which is rewritten.
        spec: The forecast's settings.
        target_names: The columns that are 0 in the new rows.
    """
    manifest_path, columns = table_directory / "table.json", load_columns(table_directory)
    manifest = json.loads(manifest_path.read_bytes())
    counts = manifest["rows"]
    if any(columns[name].role != "number" for name in target_names):
        raise FoldwiseError(f"{COMPETITION_FILE}: forecast.absent: 'zero' needs a numeric target and metric.")
    cells = _AbsentCells(Frame(columns, range(sum(counts.values()))), spec, counts["train"] + counts["extra"])
    for name, column in columns.items():
        values = np.fromfile(column.data, column.dtype)
        if name in target_names:
            added_values = np.zeros(len(cells.periods), column.dtype)
        elif name in cells.calendar.column_names:
            added_values = cells.fill_times(values)
        else:
            added_values = cells.fill_covariate(values, column, is_past=name in manifest["past"])
        with column.data.open("wb") as file:
            for part in (values[: counts["train"]], added_values, values[counts["train"] :]):
                part.tofile(file)
    counts["train"] += len(cells.periods)
    manifest_path.write_text(json.dumps(manifest), "utf-8")


class _AbsentCells:
    """The series and periods that the first `labeled_row_count` rows of `frame` lack, in the order of their periods."""

    def __init__(self, frame: Frame, spec: ForecastSpec, labeled_row_count: int) -> None:
        layout, series, periods = fit_layout(frame, spec, np.ones(labeled_row_count, bool))
        self.calendar: Calendar = layout.calendar
        self._row_series, self._row_periods = series[:labeled_row_count], periods[:labeled_row_count]
        self._series_count = len(layout.index)
        rows = np.full((int(layout.origins.max()) + 1, self._series_count), _NO_ROW, np.int32)
        is_inside = self._row_periods < len(rows)
        rows[self._row_periods[is_inside], self._row_series[is_inside]] = np.flatnonzero(is_inside)
        self._period_rows = rows.max(axis=1)
        is_absent = (rows == _NO_ROW) & (np.arange(len(rows))[:, None] <= layout.origins)
        # A period without any row gets none if its time cannot be written, as when it is a label.
        if type(self.calendar.reader) is not TimeReader or frame.columns[spec.time[0]].role in CODED_ROLES:
            is_absent[self._period_rows == _NO_ROW] = False
        for period in range(1, len(rows)):
            np.copyto(rows[period], rows[period - 1], where=rows[period] == _NO_ROW)
        is_absent &= rows != _NO_ROW
        self.periods = np.repeat(np.arange(len(rows), dtype=np.int32), is_absent.sum(axis=1))
        self._previous_rows = rows[is_absent]

    def fill_times(self, values: np.ndarray) -> np.ndarray:
        """Return the time column `values` for the absent cells."""
        computed_times = self.calendar.get_times(np.arange(len(self._period_rows)))
        period_values = np.where(self._period_rows == _NO_ROW, computed_times, values[self._period_rows])
        return period_values.astype(values.dtype)[self.periods]

    def fill_covariate(self, values: np.ndarray, column: Column, is_past: bool) -> np.ndarray:
        """Return the `values` of `column` for the absent cells. Missing ones would tell a model where the zeros are."""
        values = values[: len(self._row_series)]
        previous_values = values[self._previous_rows]
        if is_constant_by_group(values, self._row_series, self._series_count):
            return previous_values
        period_count = int(self._row_periods.max()) + 1
        if len(values) >= 2 * period_count and is_constant_by_group(values, self._row_periods, period_count):
            period_rows = self._period_rows[self.periods]
            return np.where(period_rows == _NO_ROW, previous_values, values[period_rows])
        if is_past:
            return np.full_like(previous_values, 0 if column.role in CODED_ROLES else np.nan)
        # A flag such as a promotion is usually off. Any other value, such as a price, stays as it last was.
        levels, level_counts = np.unique(values[:: 1 + len(values) // 100_000], return_counts=True)
        if 2 * level_counts.max() > level_counts.sum():
            return np.full_like(previous_values, levels[level_counts.argmax()])
        return previous_values
