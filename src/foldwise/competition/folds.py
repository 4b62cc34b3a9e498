"""The folds of a competition: assigned once by its splitter, stored, and shared by every run."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from foldwise.competition.fold_assignment import NO_FOLD, assign_by_unit, assign_stratified_folds, assign_time_blocks
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.split import Split, SplitId
from foldwise.competition.splitters import Splitter, SplitterInput, get_default_scheme, get_splitter_class
from foldwise.competition.time_axis import TimeAxis
from foldwise.competition.validation_spec import ValidationSpec
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import RowIndices, mask_to_indices, select_rows, to_index_array, to_numpy_index
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store, read_record, write_record
from foldwise.utils.lazy_imports import pl

_INTERVAL_BLOCK_COUNT = 20
# Each use of randomness has its own stream of `validation.seed`.
_FOLD_STREAM, _CROSS_FIT_STREAM, _INNER_STREAM, _HALF_STREAM, _INTERVAL_STREAM = range(5)

TrainValidRows = tuple[RowIndices, RowIndices]


class Folds:
    """The stored fold assignment, and the splits derived from it.

    Args:
        store: Where the assignment is stored.
        key: The key of the assignment.
        spec: The validation settings.
        data: The table and target. They are not loaded until rows are requested.
        is_quick: Whether to hold out only the last fold.
    """

    def __init__(self, store: Store, key: str, spec: ValidationSpec, data: SplitterInput, is_quick: bool) -> None:
        self.key = key
        self._spec, self._data, self._is_quick = spec, data, is_quick
        self._directory = store.get_or_create_result("folds", key, self._write_assignment)
        record = read_record(self._directory / "folds.json")
        self.splitter = get_splitter_class(record["scheme"])(spec, data)
        self.fold_count: int = record["folds"]
        self.repeat_count: int = record["repeats"]
        self.window_length: float | None = record["window"]
        self.split_ids = [SplitId("fold", *index) for index in np.ndindex(self.repeat_count, self.fold_count)]
        # Without cross-validation, the fold models never see the held-out rows, so predictions need a refit.
        self.refit_id = SplitId("refit") if not is_quick and not self.is_cross_validated else None
        self._splits_by_name: dict[str, Split] = {}

    @property
    def is_temporal(self) -> bool:
        return self.splitter.is_temporal

    @property
    def time_axis(self) -> TimeAxis:
        """The mapping from rows to times, under the scheme `time`."""
        return self.splitter.time_axis

    @property
    def is_cross_validated(self) -> bool:
        """Whether the other folds can choose a fold's rounds and calibration. Otherwise an inner split does."""
        return self.fold_count > 1 and not self.is_temporal

    @property
    def all_split_ids(self) -> list[SplitId]:
        """The scored splits, and then the refit if there is one."""
        return [*self.split_ids, self.refit_id] if self.refit_id else self.split_ids

    @property
    def splits(self) -> list[Split]:
        """The scored splits, by repeat and then by fold."""
        return [self.get_split(split_id) for split_id in self.split_ids]

    @property
    def refit_split(self) -> Split | None:
        return self.get_split(self.refit_id) if self.refit_id else None

    @cached_property
    def fold_assignment(self) -> np.ndarray:
        """The fold of each labelled row, with shape (repeats, rows)."""
        return pl.read_parquet(self._directory / "folds.parquet", glob=False).to_numpy(order="fortran").T

    @cached_property
    def scored_mask(self) -> np.ndarray:
        """Whether each row may be scored: it has a label and is not extra data."""
        mask = self._data.target.labeled_mask.copy()
        mask[self._data.table.train_row_count :] = False
        return mask

    def get_split(self, split_id: SplitId) -> Split:
        """Return the rows of `split_id`, computing them on first use. A nested split has its own rows."""
        if isinstance(split_id, Split) and split_id.kind == "nested":
            return split_id
        if split_id.name not in self._splits_by_name:
            # Threads that race here must get the same object, since splits are compared by identity.
            self._splits_by_name.setdefault(split_id.name, self._compute_split(split_id))
        return self._splits_by_name[split_id.name]

    def create_inner_split(self, split: Split) -> Split:
        """Divide the training rows of any `split` by this validation scheme."""
        is_valid = self.splitter.split_inner(split.train_rows, self._create_rng(_INNER_STREAM))
        train_rows, valid_rows = select_rows(split.train_rows, ~is_valid), select_rows(split.train_rows, is_valid)
        train_rows = self.exclude_dependent_rows(train_rows, valid_rows)
        return Split("inner", split.repeat, split.fold, train_rows=train_rows, valid_rows=valid_rows)

    def exclude_dependent_rows(self, train_rows: RowIndices, valid_rows: RowIndices) -> RowIndices:
        """Return the `train_rows` that are neither a copy of one of `valid_rows` nor in the same query as one."""
        for ids in (self.splitter.copy_ids, self.splitter.query_ids):
            if ids is not None:
                is_held_out = np.zeros(len(ids), bool)
                is_held_out[ids[to_numpy_index(valid_rows)]] = True
                train_rows = select_rows(train_rows, ~is_held_out[ids[to_numpy_index(train_rows)]])
        return train_rows

    def mask_training_rows(self, row_folds: np.ndarray, fold: int) -> np.ndarray:
        """Return whether `fold` may train on each labelled row, given one repeat's `row_folds`."""
        return _mask_earlier_or_other_blocks(self.splitter, row_folds, fold)

    def compute_train_key(self, split_id: SplitId) -> str:
        """Return a key for the training rows of `split_id`."""
        return compute_key(self.key, split_id.name)

    def compute_visible_key(self, split_id: SplitId) -> str:
        """Return a key for `get_visible_rows(split_id)`, which is empty if that is every row."""
        return compute_key(self.key, split_id.fold) if self._hides_later_rows(split_id) else ""

    def get_visible_rows(self, split_id: SplitId) -> RowIndices:
        """Return the rows that unsupervised steps may read: all, or under a temporal scheme none after the fold."""
        if self._hides_later_rows(split_id):
            return mask_to_indices(self.fold_assignment[0] <= split_id.fold)
        return range(self._data.table.row_count)

    def get_oof_rows(self, repeat: int) -> RowIndices:
        """Return the rows that have an out-of-fold prediction in `repeat`."""
        row_folds = self.fold_assignment[repeat]
        return mask_to_indices((row_folds != NO_FOLD) & (row_folds < self.fold_count) & self.scored_mask)

    def get_times(self, row_indices: RowIndices) -> np.ndarray:
        """Return the times of `row_indices`, under a temporal scheme."""
        return self.splitter.metadata_columns["times"].read(to_numpy_index(row_indices))

    def sort_by_time(self, row_indices: RowIndices) -> RowIndices:
        """Return `row_indices` oldest first under a temporal scheme, and unchanged otherwise."""
        if self.is_temporal:
            times = self.get_times(row_indices)
            if (times[1:] < times[:-1]).any():
                return to_index_array(row_indices)[np.argsort(times, kind="stable")]
        return row_indices

    def iter_cross_fit_splits(self, row_indices: RowIndices) -> Iterator[TrainValidRows]:
        """Divide `row_indices` into blocks by this scheme, and yield each block after the rows it may learn from."""
        blocks = self.splitter.assign_cross_fit_blocks(row_indices, self._create_rng(_CROSS_FIT_STREAM))
        for block in np.flatnonzero(np.bincount(blocks)).tolist():
            is_train = _mask_earlier_or_other_blocks(self.splitter, blocks, block)
            block_rows = select_rows(row_indices, blocks == block)
            yield self.exclude_dependent_rows(select_rows(row_indices, is_train), block_rows), block_rows

    def create_oof_splits(self) -> list[Split]:
        """Return splits of each repeat's out-of-fold rows, for cross-fitting a blend or a threshold.

        Training rows are in table order. Under a temporal scheme, the first split has none.
        """
        splits = []
        for repeat in range(self.repeat_count):
            for fold, (train_rows, valid_rows) in enumerate(self._iter_oof_blocks(repeat)):
                splits.append(Split("fold", repeat, fold, train_rows=train_rows, valid_rows=valid_rows))
        return splits

    def iter_interval_blocks(self, is_stratified: bool) -> Iterator[list[RowIndices]]:
        """Yield, for each repeat, its scored rows in independent blocks, whose scores give a confidence interval.

        Blocks share no group and no time. Each lies within one fold of the first repeat, so that the variance between
        fits counts. A row is in the same block in every repeat, since scoring it again adds no information.

        Args:
            is_stratified: Whether to balance the classes, for a metric that is undefined on a single class.
        """
        oof_rows_by_repeat = map(self.get_oof_rows, range(self.repeat_count))
        if self.is_temporal:
            for rows in oof_rows_by_repeat:
                blocks = assign_time_blocks(
                    self.splitter.move_to_query_ends(self.get_times(rows), rows), _INTERVAL_BLOCK_COUNT
                )
                yield [select_rows(rows, blocks == block) for block in range(_INTERVAL_BLOCK_COUNT)]
            return
        blocks_per_fold = math.ceil(_INTERVAL_BLOCK_COUNT / self.fold_count)
        row_blocks = self._assign_interval_blocks(blocks_per_fold, is_stratified)
        for rows in oof_rows_by_repeat:
            blocks = row_blocks[to_numpy_index(rows)]
            yield [select_rows(rows, blocks == block) for block in range(self.fold_count * blocks_per_fold)]

    def sample_half_mask(self, row_indices: RowIndices) -> np.ndarray:
        """Return a mask of a random half of `row_indices` that separates no group."""
        return self.splitter.partition_rows(row_indices, 2, self._create_rng(_HALF_STREAM)) == 0

    def _iter_oof_blocks(self, repeat: int) -> Iterator[TrainValidRows]:
        oof_rows = self.get_oof_rows(repeat)
        if not self.is_cross_validated:
            yield from self.iter_cross_fit_splits(oof_rows)
            return
        row_folds = self.fold_assignment[repeat, to_numpy_index(oof_rows)]
        for fold in range(self.fold_count):
            valid_rows = select_rows(oof_rows, row_folds == fold)
            yield self.exclude_dependent_rows(select_rows(oof_rows, row_folds != fold), valid_rows), valid_rows

    def _hides_later_rows(self, split_id: SplitId) -> bool:
        # A division of the refit's rows is numbered after the last fold.
        return self.is_temporal and split_id.kind != "refit" and split_id.fold < self.fold_count

    def _compute_split(self, split_id: SplitId) -> Split:
        repeat, fold = split_id.repeat, split_id.fold
        if split_id.kind == "inner":
            return self.create_inner_split(self.get_split(SplitId("fold", repeat, fold)))
        is_labeled = self._data.target.labeled_mask
        if split_id.kind == "refit":
            return Split("refit", train_rows=self.sort_by_time(mask_to_indices(is_labeled)), valid_rows=range(0))
        row_folds = self.fold_assignment[repeat]
        train_rows = mask_to_indices(self.mask_training_rows(row_folds, fold) & is_labeled)
        valid_rows = mask_to_indices((row_folds == fold) & self.scored_mask)
        train_rows = self.exclude_dependent_rows(train_rows, valid_rows)
        return Split("fold", repeat, fold, train_rows=self.sort_by_time(train_rows), valid_rows=valid_rows)

    def _assign_interval_blocks(self, blocks_per_fold: int, is_stratified: bool) -> np.ndarray:
        y_true, rng = self._data.target.values, self._create_rng(_INTERVAL_STREAM)
        row_folds = np.maximum(self.fold_assignment[0], 0)
        groups, copy_ids = self.splitter.group_ids, self.splitter.copy_ids
        if groups is not None:
            offsets = rng.integers(blocks_per_fold, size=groups.max() + 1)[groups]
        elif copy_ids is not None:
            assign = partial(assign_stratified_folds, fold_count=blocks_per_fold, rng=rng)
            offsets = assign_by_unit(copy_ids, np.column_stack([y_true, row_folds]), assign)
        elif is_stratified:
            offsets = assign_stratified_folds(np.column_stack([y_true, row_folds]), blocks_per_fold, rng)
        else:
            offsets = rng.integers(blocks_per_fold, size=len(y_true), dtype=np.int8)
        return row_folds * blocks_per_fold + offsets

    def _create_rng(self, stream: int, repeat: int = 0) -> np.random.Generator:
        return np.random.default_rng([self._spec.seed, stream, repeat])

    def _write_assignment(self, output_directory: Path) -> None:
        scheme = self._spec.scheme or get_default_scheme(self._data)
        splitter = self.splitter = get_splitter_class(scheme)(self._spec, self._data)
        assignment = np.full((self._spec.repeats, len(self._data.target.values)), NO_FOLD, np.int16)
        for repeat in range(self._spec.repeats):
            row_folds = splitter.split(self._create_rng(_FOLD_STREAM, repeat))
            assignment[repeat, : len(row_folds)] = row_folds
        fold_count = splitter.count_folds(assignment)
        self._validate_assignment(assignment[0], fold_count)
        if self._is_quick:
            # The last fold becomes fold 0 and earlier folds become training rows. Later rows stay after it.
            assignment = np.maximum(assignment[:1] - (fold_count - 1), NO_FOLD).astype(np.int16)
            fold_count = 1
        table = pl.DataFrame({f"repeat_{repeat}": row_folds for repeat, row_folds in enumerate(assignment)})
        table.write_parquet(output_directory / "folds.parquet")
        record = {"scheme": scheme, "folds": fold_count, "repeats": len(assignment), "window": splitter.window_length}
        write_record(output_directory / "folds.json", record)

    def _validate_assignment(self, row_folds: np.ndarray, fold_count: int) -> None:
        for fold in range(fold_count):
            prefix = f"{COMPETITION_FILE}: validation: fold {fold + 1} has no rows to"
            if not ((row_folds == fold) & self.scored_mask).any():
                raise FoldwiseError(f"{prefix} score. {self.splitter.describe_empty_fold()}")
            if not (self.mask_training_rows(row_folds, fold) & self._data.target.labeled_mask).any():
                raise FoldwiseError(f"{prefix} train on. {self.splitter.describe_empty_fold()}")


def _mask_earlier_or_other_blocks(splitter: Splitter, blocks: np.ndarray, block: int) -> np.ndarray:
    return blocks < block if splitter.is_temporal else blocks != block
