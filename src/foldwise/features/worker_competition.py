"""The part of a competition that a step needs on a cluster's worker: the target and one split, but no files."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.folds import Folds, TrainValidRows
from foldwise.competition.split import Split, SplitId
from foldwise.storage.columns import RowIndices, select_rows, to_numpy_index


class WorkerCompetition(Competition):
    """A copy of `competition` whose folds know only `split_id`, with its inner folds if `is_cross_fitted`."""

    def __init__(self, competition: Competition, split_id: SplitId, is_cross_fitted: bool) -> None:
        self.spec, self.metric, self.target = competition.spec, competition.metric, competition.target
        self.table = replace(competition.table, columns={}, features={})
        self.folds = _SingleSplitFolds(competition.folds, split_id, self.table.row_count, is_cross_fitted)


class _SingleSplitFolds(Folds):
    """What `folds` answers for `split_id`. The splitter is not sent, since it may read the workspace."""

    def __init__(self, folds: Folds, split_id: SplitId, row_count: int, is_cross_fitted: bool) -> None:
        self.window_length = folds.window_length
        self._split = folds.get_split(split_id)
        self._visible_key, self._visible_rows = folds.compute_visible_key(split_id), folds.get_visible_rows(split_id)
        self._times = folds.splitter.metadata_columns["times"] if folds.is_temporal else None
        self._cross_fit_masks = [
            [self._pack_mask(rows, row_count) for rows in pair]
            for pair in (folds.iter_cross_fit_splits(self._split.train_rows) if is_cross_fitted else ())
        ]

    @property
    def is_temporal(self) -> bool:
        return self._times is not None

    def get_split(self, split_id: SplitId) -> Split:
        return self._split

    def compute_visible_key(self, split_id: SplitId) -> str:
        return self._visible_key

    def get_visible_rows(self, split_id: SplitId) -> RowIndices:
        return self._visible_rows

    def get_times(self, row_indices: RowIndices) -> np.ndarray:
        assert self._times
        return self._times.read(to_numpy_index(row_indices))

    def iter_cross_fit_splits(self, row_indices: RowIndices) -> Iterator[TrainValidRows]:
        for masks in self._cross_fit_masks:
            is_train, is_block = (np.unpackbits(mask, count=len(row_indices)).view(bool) for mask in masks)
            yield select_rows(row_indices, is_train), select_rows(row_indices, is_block)

    def _pack_mask(self, row_indices: RowIndices, row_count: int) -> np.ndarray:
        """Return a bit for each training row, set if it is among `row_indices`. Indices would be 32 times as large."""
        mask = np.zeros(row_count, bool)
        mask[to_numpy_index(row_indices)] = True
        return np.packbits(mask[to_numpy_index(self._split.train_rows)])
