"""Aggregating a side table for each row of the main table."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.competition.relations.loader import TableLoader
from foldwise.features.aggregation.features import expand_levels
from foldwise.features.aggregation.planning import AggregationPlan, AggregationPlanner
from foldwise.features.aggregation.settings import AggregationSettings
from foldwise.features.new_data import NewData
from foldwise.features.step import FileResolver, FittedStep, Labels, Outputs, Step, SupervisedStep
from foldwise.features.step_inputs import get_raw_frame
from foldwise.storage.columns import Column, Frame
from foldwise.storage.keys import compute_key

if TYPE_CHECKING:
    from foldwise.features.aggregation.level_encodings import Encodings
    from foldwise.features.aggregation.paths import TablePath


@dataclass(frozen=True)
class AggregationState:
    """The fitted `encodings`, the chosen `levels` of each pivot column, and the `path` with any new rows."""

    encodings: "Encodings | None" = None
    levels: dict[str, list[str]] = field(default_factory=dict)
    path: "TablePath | None" = None


class AggregateTable(AggregationSettings, Step):
    """Add statistics of a side table's rows, as `TABLE_COLUMN_STAT`. Only rows before the main row's time count."""

    _planner: AggregationPlanner | None = PrivateAttr(None)
    _plan: AggregationPlan = PrivateAttr()

    def with_files(self, find: FileResolver) -> Any:
        """Return the variant whose base class receives the rows and labels that the settings need, and no more."""
        if self.has_source("target"):
            return SupervisedAggregateTable.model_validate(self.model_dump())
        if self.has_source("frequency") or (self.by and not self.keep):
            return FittedAggregateTable.model_validate(self.model_dump())
        return self

    def attach_competition(self, competition: Competition) -> list[str]:
        self._planner = AggregationPlanner(self, competition, TableLoader(competition))
        return [compute_key(self._planner.list_key_parts())]

    def bind(self, available: dict[str, Column]) -> Self:
        assert self._planner is not None
        bound = self.model_copy()
        bound._plan, bound._planner = self._planner.plan, None
        return bound

    @property
    def width(self) -> int:
        level_count = self.max_levels if self.by and not self.keep else 1
        return len(self._plan.features) * level_count

    def reads(self) -> list[str]:
        return []

    def reads_raw(self) -> list[str]:
        return self._plan.path.indexes[-1].table.main_columns

    def transform(self, frame: Frame, state: AggregationState | None) -> Outputs:
        from foldwise.features.aggregation.aggregator import Aggregator
        from foldwise.features.aggregation.level_encodings import Encodings

        state, features = state or AggregationState(), self._plan.features
        aggregator = Aggregator(state.path or self._plan.path, state.encodings or Encodings())
        features = expand_levels(features, state.levels) if state.levels else features
        return aggregator.compute_outputs(features, get_raw_frame(frame))

    def update_state(self, state: AggregationState | None, new_data: NewData) -> AggregationState:
        state = state or AggregationState()
        return replace(state, path=(state.path or self._plan.path).add_rows(new_data.tables))


class FittedAggregateTable(AggregateTable, FittedStep):
    """An aggregation that chooses pivot levels or counts levels, among the side rows that count for the fitted rows."""

    def fit(self, frame: Frame) -> AggregationState:
        from foldwise.features.aggregation.level_encodings import Encodings, count_by_level, select_top_levels

        pivot_names, counted_names = [] if self.keep else self.by, self._plan.list_encoded_columns("frequency")
        counts = count_by_level(self._plan.path, get_raw_frame(frame), list({*pivot_names, *counted_names}))
        levels = {name: select_top_levels(counts[name], self.max_levels) for name in pivot_names}
        return AggregationState(Encodings({name: counts[name] for name in counted_names}), levels)


class SupervisedAggregateTable(AggregateTable, SupervisedStep):
    """An aggregation with target encodings of the side table's categories."""

    def fit(self, frame: Frame, labels: Labels) -> AggregationState:
        from foldwise.features.aggregation.level_encodings import Encodings, fit_target_deviations

        # Under time validation the first block has no earlier rows, so its encoding is missing.
        means = labels.values.mean(axis=0) if len(frame) else np.full(len(labels.names), np.nan)
        path, names = self._plan.path, self._plan.list_encoded_columns("target")
        deviations = fit_target_deviations(path, get_raw_frame(frame), names, labels.values - means, self.smoothing)
        target_means = dict(zip(self._plan.target_outputs, means.tolist(), strict=True))
        return AggregationState(Encodings({}, deviations, target_means, labels.naming().dtype))
