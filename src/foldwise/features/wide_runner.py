"""Running a wide step on one split."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.features.step_runner import StepRunner
from foldwise.features.wide_step import CrossFitPlan, WideStep, WideSupervisedStep
from foldwise.storage.columns import Frame, RowIndices, to_index_array, to_numpy_index
from foldwise.storage.packed_writer import write_packed_columns


@dataclass(frozen=True)
class WideStepRunner(StepRunner):
    """Streams the columns of a step into one file. A supervised step gets the same inner folds as any other."""

    step: WideStep

    def _write_columns(self, state: Any, output_directory: Path) -> None:
        frame = Frame(self.inputs, range(self.competition.table.row_count)).in_memory()
        if isinstance(self.step, WideSupervisedStep):
            outputs = self.step.iter_cross_fitted_outputs(frame, state, self._create_cross_fit_plan())
        else:
            outputs = self.step.iter_outputs(frame, state)
        write_packed_columns(outputs, output_directory)

    def _create_cross_fit_plan(self) -> CrossFitPlan:
        fit_rows = to_index_array(self.filter_rows(self._train_rows))
        blocks = [
            (np.flatnonzero(self._mask_other_rows(included_rows)[fit_rows]), to_index_array(block_rows))
            for included_rows, block_rows in self.competition.folds.iter_cross_fit_splits(self._train_rows)
        ]
        blocks.append((np.arange(0), np.flatnonzero(self._mask_other_rows(self._train_rows))))
        blocks = [(positions.astype(np.int32), rows.astype(np.int32)) for positions, rows in blocks]
        return CrossFitPlan(fit_rows.astype(np.int32), blocks)

    def _mask_other_rows(self, row_indices: RowIndices) -> np.ndarray:
        is_other = np.ones(self.competition.table.row_count, bool)
        is_other[to_numpy_index(row_indices)] = False
        return is_other
