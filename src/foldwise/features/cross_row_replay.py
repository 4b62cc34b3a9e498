"""Predicting with a step that reads across rows, and so has no fitted state to replay.

The step receives the training rows followed by the new rows. Two corrections then remove the influence of the other
new rows from each output that does not depend on row order:

- A row with the inputs of one of the competition's rows gets that row's stored value.
- If the new rows shift a statistic that the training rows share, such as a mean, each is computed without the others.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.competition.duplicates import hash_rows
from foldwise.features.row_probes import RowProbe, are_close
from foldwise.features.step import Outputs
from foldwise.features.step_runner import StepRunner
from foldwise.storage.column_chunks import CategoryCodes, CategoryHashes, ColumnChunk
from foldwise.storage.columns import Column, Frame, to_index_array
from foldwise.utils.lazy_imports import pl, sparse

logger = logging.getLogger(__name__)

# Each isolated row costs one call on all training rows.
_MAX_ISOLATED_ROWS = 1_000
_MAX_ISOLATED_TRAIN_ROWS = 50_000_000

Recode = Callable[[Column, Any], Column]


class CrossRowReplay:
    """The step of `runner` with its stored `state`, for all batches. `recode` encodes values as a stored column."""

    def __init__(self, runner: StepRunner, state: Any, recode: Recode) -> None:
        self._runner, self._state, self._recode = runner, state, recode
        self._train = Frame(runner.inputs, runner.competition.table.labeled_frame.rows)
        self._visible = runner.visible_frame

    def run_batch(self, frame: Frame) -> Callable[[str, Column], Column]:
        """Run the step on `frame`, and return a function from an output's name and stored column to its new column."""
        outputs, stored_rows = self._transform_after_train(frame), self._find_stored_rows(frame)
        isolated_outputs: dict[int, tuple[Frame, Outputs]] = {}

        def get_column(name: str, stored_column: Column) -> Column:
            column = self._recode_output(name, stored_column, *outputs)
            values = column.data[len(self._train) :]
            if column.role == "sparse":
                return replace(column, data=values)
            is_known, values = stored_rows >= 0, values.copy()
            stored_values = stored_column.read(stored_rows[is_known])
            new_rows = np.flatnonzero(~is_known).tolist()
            train_values = stored_column.read(slice(len(self._train)))
            has_other_rows = len(frame) > 1 and len(new_rows) > 0
            shifts_train = has_other_rows and not are_close(train_values, column.data[: len(self._train)])
            needs_correction = shifts_train or not are_close(stored_values, values[is_known])
            if not needs_correction or name in self._order_dependent_names:
                return replace(column, data=values)
            values[is_known] = stored_values
            if shifts_train and self._can_isolate(name, len(new_rows)):
                for row in new_rows:
                    if row not in isolated_outputs:
                        isolated_outputs[row] = self._isolate_row(frame, row)
                    values[row] = self._recode_output(name, stored_column, *isolated_outputs[row]).data[-1]
            return replace(column, data=values)

        return get_column

    def _transform_after_train(self, frame: Frame) -> tuple[Frame, Outputs]:
        """Return the training rows followed by the rows of `frame`, and the step's outputs for them."""
        columns = {}
        for name, column in frame.columns.items():
            parts = [self._train.values(name), frame.values(name)]
            data = sparse.vstack(parts, "csr") if column.role == "sparse" else np.concatenate(parts)
            columns[name] = replace(column, data=data)
        combined = Frame(columns, range(len(self._train) + len(frame)))
        return combined, self._runner.transform(combined, self._state)

    def _isolate_row(self, frame: Frame, row: int) -> tuple[Frame, Outputs]:
        """Return one `row` of `frame`, and its outputs when it is the only new row."""
        single_row = frame.take(range(row, row + 1))
        _, outputs = self._transform_after_train(single_row)
        return single_row, {name: _take_last_row(values) for name, values in outputs.items()}

    def _recode_output(self, name: str, stored_column: Column, inputs: Frame, outputs: Outputs) -> Column:
        # A user's function outputs only the columns that it changes, and it may leave one unchanged for these rows.
        return self._recode(stored_column, outputs[name] if name in outputs else inputs.series(name))

    def _can_isolate(self, name: str, row_count: int) -> bool:
        limit = max(1, min(_MAX_ISOLATED_ROWS, _MAX_ISOLATED_TRAIN_ROWS // len(self._train)))
        if row_count > limit:
            logger.warning(
                f"{name!r} is a statistic over the training rows and all {row_count:,} new rows, since at most "
                f"{limit:,} are computed separately. Use `aggregate`, `within_group` or a `FittedStep` instead."
            )
        return row_count <= limit

    def _find_stored_rows(self, frame: Frame) -> np.ndarray:
        """Return a table row with the same inputs for each row of `frame`, or -1 if there is none."""
        if not frame.columns or frame.names("sparse"):
            return np.full(len(frame), -1)
        (stored_hashes, rows), hashes = self._stored_hashes, hash_rows(frame)
        positions = np.minimum(np.searchsorted(stored_hashes, hashes), len(rows) - 1)
        return np.where(stored_hashes[positions] == hashes, rows[positions], -1)

    @cached_property
    def _stored_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        hashes, positions = np.unique(hash_rows(self._visible), return_index=True)
        return hashes, to_index_array(self._visible.rows)[positions]

    @cached_property
    def _order_dependent_names(self) -> list[str]:
        probe = RowProbe(lambda frame: self._runner.transform(frame, self._state), self._visible)
        return probe.find_order_dependent_outputs()


def _take_last_row(output: Any) -> Any:
    """Return a copy of the last row of a step's `output`, which does not keep the other rows in memory."""
    if isinstance(output, CategoryHashes):
        return CategoryHashes(output.keys[[-1]], None if output.values is None else _take_last_row(output.values))
    if isinstance(output, CategoryCodes | ColumnChunk):
        return replace(output, values=_take_last_row(output.values))
    if sparse.issparse(output):
        return output.tocsr()[-1:]
    return output[[-1]] if isinstance(output, np.ndarray | pl.Series) else output.take([len(output) - 1])
