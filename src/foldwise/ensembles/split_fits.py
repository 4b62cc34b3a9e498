"""Fitting an ensemble to its members' predictions for the training rows of one split."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.ensembles.averages import Mean
from foldwise.ensembles.member_predictions import MemberPredictions
from foldwise.ensembles.method import EnsembleMethod
from foldwise.execution.executor import Executor
from foldwise.features.column_selection import select_columns
from foldwise.features.run_references import RunPredictor
from foldwise.storage.columns import Column, Frame, RowIndices, to_index_array, to_numpy_index

# With fewer rows, a stack's inner split could be empty. The members are then averaged.
_MIN_TRAIN_ROWS = 10


@dataclass(frozen=True)
class FittedBlend:
    """A `method` with its fitted `state`."""

    method: EnsembleMethod
    state: Any

    @classmethod
    def fit_rows(
        cls, method: EnsembleMethod, values: np.ndarray, rows: RowIndices, competition: Competition, executor: Executor
    ) -> "FittedBlend":
        """Fit `method` to those of the table `rows` that every member predicts.

        Args:
            method: The ensemble's settings.
            values: The members' predictions for all table rows, with shape (members, rows, outputs).
            rows: The training rows.
            competition: The metric and the labels.
            executor: Runs the fits of a stack.
        """
        rows = np.sort(select_predicted_rows(values, rows))
        if len(rows) < _MIN_TRAIN_ROWS:
            return cls(Mean.model_validate({}), None)
        members = MemberPredictions(competition.metric.to_additive_scale(values[:, rows]), rows)
        return cls(method, method.fit_isolated(members, competition, executor))

    def combine_rows(
        self, values: np.ndarray, rows: RowIndices, competition: Competition, columns: dict[str, Column] | None = None
    ) -> np.ndarray:
        """Return the blend of the members' `values` for `rows` of the raw `columns`, or else of `competition`."""
        if not len(rows):
            return values[0]
        members = MemberPredictions(competition.metric.to_additive_scale(values), rows, columns)
        return competition.metric.from_additive_scale(self.method.combine_predictions(self.state, members, competition))


@dataclass(frozen=True)
class EnsemblePredictor:
    """A `blend` of `members`, with the keys of the raw columns that it reads in `passthrough_keys`. It is pickled."""

    blend: FittedBlend
    members: list[RunPredictor]
    passthrough_keys: dict[str, str]

    def predict(self, frame: Frame, competition: Competition) -> np.ndarray:
        values = np.stack([member.predict(frame, competition) for member in self.members])
        columns = {name: frame.columns[key] for name, key in self.passthrough_keys.items()}
        predictions = self.blend.combine_rows(values, frame.rows, competition, columns)
        return predictions.astype(competition.target.prediction_dtype)

    def iter_models(self) -> Iterator[Any]:
        if self.blend.method.reads_forecast_keys:
            yield self.blend.state
        for member in self.members:
            yield from member.iter_models()


def get_passthrough_columns(method: EnsembleMethod, competition: Competition) -> dict[str, Column]:
    """Return the raw columns of `competition` that `method` reads, by name."""
    if method.reads_forecast_keys and competition.forecast:
        return competition.forecast.key_columns
    features = competition.table.features
    return {name: features[name] for name in select_columns(getattr(method, "passthrough", []), features)}


def select_predicted_rows(values: np.ndarray, rows: RowIndices) -> np.ndarray:
    """Return the `rows` that have a prediction from every member in `values`, with shape (members, rows, outputs)."""
    return to_index_array(rows)[~np.isnan(values[:, to_numpy_index(rows), 0]).any(axis=0)]
