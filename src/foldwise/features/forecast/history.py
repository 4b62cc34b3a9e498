"""What a forecast step may read: the values of some columns by series and period, up to one split's origins."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.panel import Panel, PanelLayout
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile

ValueFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Source:
    """The values that a feature reads.

    Attributes:
        column: The name of a column of the history.
        by: The columns that define groups of series, whose mean in each period is read. If None, each series is read.
        function: A transform of the values, such as log1p, which is applied before that mean.
    """

    column: str
    by: tuple[str, ...] | None = None
    function: ValueFunction | None = None


@dataclass(eq=False)
class ColumnHistory:
    """One column's panel, with the matrices derived from it. All steps of a split share it.

    Attributes:
        panel: The values that the split may see.
        is_known: Whether the column is known in advance, so that values after an origin may be read.
        labels: For a category, the label of each code.
        code_offset: What to add to a value of `panel` to get its code.
    """

    panel: Panel
    is_known: bool = False
    labels: "pl.Series | None" = None
    code_offset: int = 0
    _matrices: dict[tuple[Any, ...], np.ndarray] = field(default_factory=dict, init=False)
    _last_extension: "tuple[TableFile, ColumnHistory] | None" = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_matrices": {}, "_last_extension": None}

    def get_matrix(self, function: ValueFunction | None, group_ids: np.ndarray | None = None) -> np.ndarray:
        """Return `function` of the values, with a row for each series, or for each group of `group_ids`."""
        from foldwise.features.forecast.kernels import compute_group_means

        values = self.panel.values
        group_ids = None if group_ids is None else group_ids[: len(values)]
        key = (function, None if group_ids is None else group_ids.tobytes())
        if key not in self._matrices:
            if group_ids is not None:
                self._matrices[key] = compute_group_means(self.get_matrix(function), group_ids, group_ids.max() + 1)
            else:
                self._matrices[key] = function(values) if function else values
        return self._matrices[key]

    def with_history(self, file: "TableFile") -> "ColumnHistory":
        """Return a copy with the newer rows in `file`. A column that a step computed is not in such a file."""
        if self.panel.history_reader is None:
            return self
        if self._last_extension is None or self._last_extension[0] is not file:
            self._last_extension = file, replace(self, panel=self.panel.with_history(file))
        return self._last_extension[1]

    def with_values(self, series: np.ndarray, periods: np.ndarray, values: np.ndarray) -> "ColumnHistory":
        """Return a history that holds `values` at `series` and `periods`. It is a copy if any of them is new."""
        from foldwise.features.forecast.kernels import read_cells

        stored = self.panel.values
        if np.array_equal(read_cells(stored, series, periods, periods), values.astype(stored.dtype), equal_nan=True):
            return self
        matrix = pad_matrix(stored, int(series.max()) + 1, int(periods.max()) + 1)
        matrix[series, periods] = values
        return replace(self, panel=replace(self.panel, values=matrix))


class ExtendedHistory(ColumnHistory):
    """A copy of `original`, with room for `series_count` series and `period_count` periods, that takes forecasts.

    The means of groups stay those of `original`, so they do not depend on which series are being forecast.
    """

    def __init__(self, original: ColumnHistory, series_count: int, period_count: int) -> None:
        super().__init__(replace(original.panel, values=pad_matrix(original.panel.values, series_count, period_count)))
        self._original = original

    def get_matrix(self, function: ValueFunction | None, group_ids: np.ndarray | None = None) -> np.ndarray:
        return super().get_matrix(function) if group_ids is None else self._original.get_matrix(function, group_ids)

    def write_values(self, series: np.ndarray, periods: np.ndarray, values: np.ndarray) -> None:
        """Store `values` at `series` and `periods`."""
        self.panel.values[series, periods] = values
        for (function, _), matrix in self._matrices.items():
            if function:
                matrix[series, periods] = function(self.panel.values[series, periods])


@dataclass(eq=False)
class History:
    """The state of a forecast step.

    Attributes:
        layout: The series, the calendar and the origins.
        columns: The targets and the step's other columns, by name.
        target_names: The targets.
        target_function: The transform under which the metric averages a target, if any.
        static_values: For each series, the values of the static columns that the step groups by.
    """

    layout: PanelLayout
    columns: dict[str, ColumnHistory]
    target_names: list[str]
    target_function: ValueFunction | None = None
    static_values: "dict[str, pl.Series]" = field(default_factory=dict)
    _group_ids: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict, init=False)

    @property
    def calendar(self) -> Calendar:
        return self.layout.calendar

    def create_source(self, column: str, by: list[str] | None = None) -> Source:
        """Return the source of `column`, averaged over the series that agree on `by` if that is given."""
        function = self.target_function if column in self.target_names else None
        return Source(column, None if by is None else tuple(by), function)

    def get_series_values(self, name: str) -> "pl.Series":
        """Return the value of the key or static column `name` for each series."""
        if name not in self.static_values:
            return self.layout.index.keys[name]
        values = self.static_values[name]
        return values.extend_constant(None, len(self.layout.index) - len(values))

    def get_group_ids(self, by: tuple[str, ...]) -> np.ndarray:
        """Return each series' group among those that agree on `by`. Adding series renumbers no group."""
        if by not in self._group_ids:
            group_ids = np.zeros(len(self.layout.index), np.int32)
            if by:
                table = pl.DataFrame({str(index): self.get_series_values(name) for index, name in enumerate(by)})
                first_series = table.with_row_index().select(pl.col("index").first().over(table.columns)).to_series()
                group_ids = np.unique(first_series.to_numpy(), return_inverse=True)[1].astype(np.int32)
            self._group_ids[by] = group_ids
        return self._group_ids[by]

    def get_matrix(self, source: Source, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `source`, with shape (groups, periods), and the group of each of `series`.

        The group of a series without history may lie beyond the matrix.
        """
        column = self.columns[source.column]
        if source.by is None:
            return column.get_matrix(source.function), series
        group_ids = self.get_group_ids(source.by)
        return column.get_matrix(source.function, group_ids), group_ids[series]

    def with_history(self, file: "TableFile") -> "History":
        """Return a copy with the newer rows in `file`, whose origins are at the end of those rows."""
        columns = {name: column.with_history(file) for name, column in self.columns.items()}
        return replace(self, layout=columns[self.target_names[0]].panel.layout, columns=columns)

    def with_new_series(self, frame: Frame) -> tuple["History", np.ndarray]:
        """Return a history that numbers every series of `frame`, and the series of each of its rows."""
        layout, series = self.layout, self.layout.index.locate(frame)
        if (series < 0).any():
            index = layout.index.extend(frame)
            layout, series = replace(layout, index=index), index.locate(frame)
        static_values = dict(self.static_values)
        for name, values in self.static_values.items():
            if len(row_indices := np.flatnonzero(series >= len(values))):
                padded = values.extend_constant(None, len(layout.index) - len(values))
                new_series, positions = np.unique(series[row_indices], return_index=True)
                static_values[name] = padded.scatter(new_series, frame.take(row_indices[positions]).series(name))
        if layout is self.layout and all(static_values[name] is self.static_values[name] for name in static_values):
            return self, series
        return replace(self, layout=layout, static_values=static_values), series


def pad_matrix(values: np.ndarray, series_count: int, period_count: int) -> np.ndarray:
    """Return a copy of `values` that NaN extends to at least `series_count` by `period_count`."""
    matrix = np.full((max(len(values), series_count), max(values.shape[1], period_count)), np.nan, values.dtype)
    matrix[: len(values), : values.shape[1]] = values
    return matrix
