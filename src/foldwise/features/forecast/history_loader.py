"""Building the history of a forecast step. It holds no target and no past-only value after the split's origins."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.forecast.forecast import Forecast
from foldwise.competition.split import SplitId
from foldwise.errors import FoldwiseError
from foldwise.features.forecast.history import ColumnHistory, History
from foldwise.features.forecast.rows import TableRows
from foldwise.storage.columns import Column, Frame, to_index_array, to_numpy_index
from foldwise.utils.lazy_imports import pl

T = TypeVar("T")

# What the steps of a competition share, for as long as it lives.
_shared_values: WeakKeyDictionary[Competition, dict[tuple[str, ...], Any]] = WeakKeyDictionary()


class HistoryLoader:
    """Reads what the split `split_id` of `competition` may see."""

    def __init__(self, competition: Competition, split_id: SplitId) -> None:
        self._competition, self._split_id, self._forecast = competition, split_id, require_forecast(competition)

    def load_table_rows(self) -> TableRows:
        """Return the series, period and origin of the table's rows."""
        forecast = self._forecast
        return self._share(lambda: TableRows(forecast.get_layout(self._split_id), forecast.series, forecast.periods))

    def load_history(self, past_names: list[str], known: dict[str, Column], static: dict[str, Column]) -> History:
        """Return the history of the targets, the past-only `past_names`, and the `known` and `static` columns."""
        target_names = self._competition.target.names
        columns = {name: self._load_past_column(name) for name in [*target_names, *past_names]}
        columns |= {name: self._load_known_column(name, column) for name, column in known.items()}
        function = np.log1p if self._competition.metric.uses_log_scale else None
        static_values = {name: self._load_series_values(name, column) for name, column in static.items()}
        return History(self.load_table_rows().layout, columns, target_names, function, static_values)

    def _share(self, create_value: Callable[[], T], *key: str) -> T:
        values, key = _shared_values.setdefault(self._competition, {}), (self._split_id.name, *key)
        if key not in values:
            values.setdefault(key, create_value())
        value: T = values[key]
        return value

    def _load_past_column(self, name: str) -> ColumnHistory:
        def create_history() -> ColumnHistory:
            panel, target = self._forecast.build_panel(self._split_id, name), self._competition.target
            if name not in target.names:
                return ColumnHistory(panel, labels=_get_labels(self._competition.table.columns[name]))
            if target.problem_type.has_class_outputs:
                return ColumnHistory(panel, labels=pl.Series([None, *target.classes]), code_offset=1)
            return ColumnHistory(panel)

        return self._share(create_history, "past", name)

    def _load_known_column(self, name: str, column: Column) -> ColumnHistory:
        def create_history() -> ColumnHistory:
            if column == self._competition.table.features.get(name):
                panel = self._forecast.build_panel(self._split_id, name)
            else:
                panel = self._forecast.build_column_panel(self._split_id, column, is_known=True)
            return ColumnHistory(panel, is_known=True, labels=_get_labels(column))

        return self._share(create_history, "known", column.key)

    def _load_series_values(self, name: str, column: Column) -> "pl.Series":
        def read_values() -> "pl.Series":
            frame = Frame({name: column}, self._competition.folds.get_visible_rows(self._split_id))
            series, values = self._forecast.series.read(to_numpy_index(frame.rows)), frame.values(name)
            positions = np.full(len(self._forecast.layout.index), -1, np.int32)
            positions[series] = to_index_array(range(len(frame)))
            if not np.array_equal(values[positions][series], values, equal_nan=True):
                raise FoldwiseError(f"{name!r} varies within a series. Name a key of the series or a static column.")
            return frame.take(np.maximum(positions, 0)).series(name).scatter(np.flatnonzero(positions < 0), None)

        return self._share(read_values, "static", column.key)


def require_forecast(competition: Competition) -> Forecast:
    """Return the forecast of `competition`, or raise if it has none."""
    if competition.forecast is None:
        raise FoldwiseError("this needs a [forecast] table in competition.toml, with `time` and `series`.")
    return competition.forecast


def _get_labels(column: Column) -> "pl.Series | None":
    return column.labels() if column.role == "category" else None
