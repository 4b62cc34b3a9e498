"""Running one step on one split. This module enforces which rows and labels each kind of step receives."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.competition.split import SplitId
from foldwise.errors import FoldwiseError
from foldwise.features import step_checks
from foldwise.features.history_cutoffs import HistoryCutoffs
from foldwise.features.numeric_limits import ignore_overflow
from foldwise.features.step import FittedStep, HistoryStep, Labels, Outputs, Step, SupervisedStep
from foldwise.storage import columns
from foldwise.storage.columns import (
    Column,
    Frame,
    RowIndices,
    load_columns,
    mask_to_indices,
    to_index_array,
    to_numpy_index,
)
from foldwise.storage.pickles import dump_object, load_object

STATE_FILE_NAME = "state.pickle"
REMOVED_FILE_NAME = "removed.json"
_CHUNK_CELL_COUNT = 1 << 25
_MIN_CHECKED_ROWS = 20_000


@dataclass(frozen=True)
class StepRunner:
    """A bound step with its inputs. No rows are read until a method is called.

    Attributes:
        competition: Provides the folds and the target.
        step: The result of `Step.bind`.
        inputs: The columns that `step` reads.
        split_id: The split to fit on.
        filter_rows: Applies the row filters of the preceding steps to training rows.
    """

    competition: Competition
    step: Step
    inputs: dict[str, Column]
    split_id: SplitId
    filter_rows: Callable[[RowIndices], RowIndices]

    @property
    def _train_rows(self) -> RowIndices:
        return self.competition.folds.get_split(self.split_id).train_rows

    @property
    def visible_frame(self) -> Frame:
        return Frame(self.inputs, self.competition.folds.get_visible_rows(self.split_id))

    def write_outputs(self, available_names: list[str], output_directory: Path) -> None:
        """Run the step, and write its columns, its state and the `available_names` it removes to `output_directory`."""
        state = self._fit_step()
        with ignore_overflow():
            self._write_columns(state, output_directory)
        self._validate_stored_outputs(load_columns(output_directory))
        removed_names = self.step.removes(available_names, state)
        (output_directory / REMOVED_FILE_NAME).write_text(json.dumps(removed_names), "utf-8")
        with (output_directory / STATE_FILE_NAME).open("wb") as file:
            dump_object(state, file)

    def load_outputs(self, output_directory: Path) -> dict[str, Column]:
        """Return the columns of the step, whose `write_outputs` wrote to `output_directory`."""
        return load_columns(output_directory)

    def load_state(self, output_directory: Path) -> Any:
        """Return the state of the step whose outputs are in `output_directory`."""
        return load_object(output_directory / STATE_FILE_NAME)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        """Return the step's validated outputs for `frame`, given its `state`."""
        return step_checks.normalize_outputs(self.step, self.step.transform(frame, state), len(frame))

    def look_back(self, frame: Frame, state: Any, times: np.ndarray) -> Outputs:
        """Return a history step's validated outputs for `frame`, whose rows have `times`, given its `state`."""
        assert isinstance(self.step, HistoryStep)
        outputs = self.step.look_back(frame, state, self.compute_history_lengths(times))
        return step_checks.normalize_outputs(self.step, outputs, len(frame))

    def compute_history_lengths(self, times: np.ndarray) -> np.ndarray:
        """Return the number of training rows up to the cutoff of each of `times`."""
        return self.history_cutoffs.compute_history_lengths(times)

    @cached_property
    def history_cutoffs(self) -> HistoryCutoffs:
        """The cutoffs of a history step."""
        folds = self.competition.folds
        assert folds.window_length
        return HistoryCutoffs(folds.get_times(self.filter_rows(self._train_rows)), folds.window_length)

    def _write_columns(self, state: Any, output_directory: Path) -> None:
        from foldwise.storage.writer import TableWriter

        writer, chunk_rows = TableWriter(output_directory), []
        for row_indices, outputs in self._iter_output_chunks(state):
            writer.append_chunks(outputs)
            chunk_rows.append(row_indices)
        writer.finalize_table(_compute_row_mapping(chunk_rows, self.competition.table.row_count))

    def _validate_stored_outputs(self, outputs: dict[str, Column]) -> None:
        # A lag or a sparse column may have no value yet in an early time fold, and a function nothing to change.
        if not self.competition.folds.compute_visible_key(self.split_id) or self._is_shared_by_splits:
            inputs = Frame(self.inputs, range(self.competition.table.row_count))
            step_checks.require_effect(self.step, outputs, inputs)
            step_checks.require_values(outputs, inputs)

    @property
    def _is_shared_by_splits(self) -> bool:
        return self.step.row_by_row and not isinstance(self.step, FittedStep | SupervisedStep | HistoryStep)

    def _fit_step(self) -> Any:
        step = self.step
        step.check_device()
        if isinstance(step, HistoryStep) and not self.competition.folds.is_temporal:
            raise FoldwiseError("the step reads earlier labels, so it needs the validation scheme 'time'.")
        if isinstance(step, SupervisedStep | HistoryStep):
            return self._fit_on_labels(step, self._train_rows)
        if isinstance(step, FittedStep):
            return step.fit(Frame(self.inputs, self._train_rows) if step.fit_on == "train" else self.visible_frame)
        return None

    def _fit_on_labels(self, step: SupervisedStep | HistoryStep, row_indices: RowIndices) -> Any:
        target, row_indices = self.competition.target, self.filter_rows(row_indices)
        y_true = encode_one_hot(target.values[to_numpy_index(row_indices)], len(target.output_names))
        values = self.competition.metric.to_additive_scale(y_true.astype(np.float64))
        return step.fit(Frame(self.inputs, row_indices), Labels(values, target.output_names, target.problem_type.task))

    def _iter_output_chunks(self, state: Any) -> Iterator[tuple[RowIndices, Outputs]]:
        checked_row_count = 0
        for chunk, chunk_state in self._iter_input_chunks(state):
            transform = partial(self._transform_table_rows, state=chunk_state)
            outputs = transform(chunk)
            if self.step.runs_user_code and checked_row_count < _MIN_CHECKED_ROWS:
                step_checks.require_aligned_rows(self.step, transform, chunk, outputs)
                checked_row_count += len(chunk)
            yield chunk.rows, outputs

    def _transform_table_rows(self, frame: Frame, state: Any) -> Outputs:
        if isinstance(self.step, HistoryStep):
            return self.look_back(frame, state, self.competition.folds.get_times(frame.rows))
        return self.transform(frame, state)

    def _iter_input_chunks(self, state: Any) -> Iterator[tuple[Frame, Any]]:
        """Yield each chunk of rows with the state that transforms it."""
        step, folds = self.step, self.competition.folds
        if isinstance(step, HistoryStep):
            for chunk in self.visible_frame.chunks():
                yield chunk, state
            return
        if not step.row_by_row:
            yield self.visible_frame, state
            return
        remaining_rows: RowIndices = range(self.competition.table.row_count)
        if isinstance(step, SupervisedStep) and step.cross_fitted:
            for fit_rows, block_rows in folds.iter_cross_fit_splits(self._train_rows):
                yield Frame(self.inputs, block_rows), self._fit_on_labels(step, fit_rows)
            is_remaining = np.ones(len(remaining_rows), bool)
            is_remaining[to_numpy_index(self._train_rows)] = False
            remaining_rows = mask_to_indices(is_remaining)
        chunk_size = min(columns.CHUNK_ROWS, _CHUNK_CELL_COUNT // max(len(self.inputs), step.width, 1))
        for chunk in Frame(self.inputs, remaining_rows).chunks(chunk_size):
            yield chunk, state


def _compute_row_mapping(chunk_rows: list[RowIndices], row_count: int) -> tuple[np.ndarray, int] | None:
    """Return the argument of `TableWriter.finalize_table`, which is None if the chunks cover all rows in order."""
    starts = [row_indices.start for row_indices in chunk_rows if isinstance(row_indices, range)]
    if len(starts) == len(chunk_rows) and starts == sorted(starts) and sum(map(len, chunk_rows)) == row_count:
        return None
    return np.concatenate([to_index_array(row_indices) for row_indices in chunk_rows]), row_count
