"""The base classes of forecast steps."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.config import NameList
from foldwise.errors import FoldwiseError
from foldwise.features.column_selection import require_column, select_columns
from foldwise.features.forecast.feature import Feature, create_feature_column, get_feature_values
from foldwise.features.forecast.history import History, Source
from foldwise.features.forecast.history_loader import HistoryLoader, require_forecast
from foldwise.features.forecast.rows import ForecastRows, NewRows, RowLocator
from foldwise.features.new_data import NewData
from foldwise.features.step import Outputs, Step, raw
from foldwise.storage.columns import Column, Frame, Role


class ForecastStep(Step):
    """A step of a competition with a [forecast]. It implements `define_features`.

    Its history holds no target and no past-only value after the split's origin. `columns` may name targets, past-only
    columns, and the recipe's columns, which are taken to be known in advance. "past" selects every past-only column.
    """

    roles: ClassVar[tuple[Role, ...]] = ("number",)
    requires_outputs: ClassVar[bool] = True
    """Whether it is an error if the step defines no feature."""
    transforms_new_rows_alone = True

    _key_names: list[str] = PrivateAttr([])
    _past_columns: dict[str, Column] = PrivateAttr({})
    _target_names: list[str] = PrivateAttr([])

    @property
    def row_by_row(self) -> bool:
        # New rows supply the values of a known column for each other.
        return not self._known_names

    @property
    def series_columns(self) -> list[str]:
        """The keys and static columns whose values `History.get_series_values` must have."""
        return []

    def define_features(self, history: History) -> dict[str, Feature]:
        """Return the output columns by name, with the same names for any `history` of the competition."""
        raise NotImplementedError

    def attach_forecast(self, competition: Competition) -> Self:
        """Return a copy that knows the forecast columns of `competition`. This is called before `bind`."""
        forecast, table, target = require_forecast(competition), competition.table, competition.target
        step = self.model_copy()
        step._key_names, step._target_names = forecast.layout.column_names, target.names
        target_role: Role = "category" if target.problem_type.has_class_outputs else "number"
        step._past_columns = {name: Column(target_role, "", None) for name in target.names}
        step._past_columns |= {name: Column(table.columns[name].role, "", None) for name in forecast.past_columns}
        return step

    def bind(self, available: dict[str, Column]) -> Self:
        columns = available | self._past_columns
        names = select_columns(self._expand_patterns(columns), columns)
        self.require_roles(names, columns, self.roles)
        if derived_names := [name for name in names if name in get_feature_values(columns)]:
            raise FoldwiseError(
                f"columns: {derived_names[0]!r} is a forecast feature, whose other rows have other origins. Name the "
                "column that it is computed from."
            )
        for name in self._static_names:
            require_column(name, available)
        return self.model_copy(update={"columns": names})

    def reads(self) -> list[str]:
        return [*self._known_names, *self._static_names]

    def reads_raw(self) -> list[str]:
        return self._key_names

    def load_history(self, loader: HistoryLoader, inputs: dict[str, Column]) -> History:
        """Return the step's state, from `loader` and the columns `inputs` that the step reads."""
        past_names = [name for name in self.columns if name in self._past_columns]
        known, static = ({name: inputs[name] for name in names} for names in (self._known_names, self._static_names))
        return loader.load_history(past_names, known, static)

    def create_columns(self, history: History, locator: RowLocator, inputs: dict[str, Column]) -> dict[str, Column]:
        """Return columns that compute the features from `history`, for the rows of `locator` and of `inputs`."""
        features = self.define_features(history)
        return {name: create_feature_column(feature, history, locator) for name, feature in features.items()}

    def transform(self, frame: Frame, state: History) -> Outputs:
        """Return the columns for the new rows in `frame`, which must follow the origins of the history `state`."""
        columns = {name: frame.columns[name] for name in self._static_names}
        keys = Frame(columns | {name: frame.columns[raw(name)] for name in self._key_names}, frame.rows)
        positions = state.layout.locate_new_rows(keys)
        history, series = state.with_new_series(keys)
        rows = ForecastRows(np.array(series, np.int32), positions.periods, positions.origins)
        if known_names := self._known_names:
            known = {
                name: history.columns[name].with_values(rows.series, rows.periods, frame.values(name))
                for name in known_names
            }
            history = replace(history, columns=history.columns | known)
        return self.create_columns(history, NewRows(rows), frame.columns)

    def update_state(self, state: History, new_data: NewData) -> History:
        return state.with_history(new_data.history) if new_data.history else state

    @property
    def _known_names(self) -> list[str]:
        return [name for name in self.columns if name not in self._past_columns]

    @property
    def _static_names(self) -> list[str]:
        return [name for name in self.series_columns if name not in self._key_names]

    def _expand_patterns(self, columns: dict[str, Column]) -> list[str]:
        past_names = [name for name in self._past_columns if name not in self._target_names]
        groups = {
            "target": self._target_names,
            "past": [name for name in past_names if columns[name].role in self.roles],
        }
        patterns = self.columns or self._target_names
        return [
            name
            for pattern in patterns
            for name in ([pattern] if pattern in columns else groups.get(pattern, [pattern]))
        ]


class SeriesStep(ForecastStep):
    """A forecast step on the history of `columns`, by default the target. It implements `define_source_features`."""

    by: NameList | None = None
    """Read the mean over the series that share these keys or static columns, or over all series if it is `[]`. By
    default each series reads its own values."""

    @property
    def series_columns(self) -> list[str]:
        return self.by or []

    def bind(self, available: dict[str, Column]) -> Self:
        step = super().bind(available)
        if self.by is not None:
            self.require_roles(step.columns, available | self._past_columns, ("number",))
        return step

    def define_source_features(self, source: Source, history: History) -> dict[str, Feature]:
        """Return the features of `source` in `history`, by the middle part of their names."""
        raise NotImplementedError

    def define_features(self, history: History) -> dict[str, Feature]:
        suffix = "" if self.by is None else "_by_" + "_".join(self.by or ["all"])
        return {
            f"{column}_{name}{suffix}": feature
            for column in self.columns
            for name, feature in self.define_source_features(history.create_source(column, self.by), history).items()
        }
