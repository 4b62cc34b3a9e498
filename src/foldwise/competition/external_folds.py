"""The folds of a splitter with scikit-learn's interface. Every split keeps exactly its training and validation rows."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from foldwise.competition.external_splits import RowMasks, compute_external_splits, create_split_error
from foldwise.competition.fold_assignment import NO_FOLD
from foldwise.competition.folds import Folds
from foldwise.competition.split import Split, SplitId
from foldwise.competition.splitters import GroupSplitter, KFoldSplitter, Splitter, SplitterInput, TimeSplitter
from foldwise.competition.time_axis import TimeAxis
from foldwise.competition.validation_spec import ValidationSpec
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import Column, RowIndices, mask_to_indices
from foldwise.storage.store import Store, read_record, write_record
from foldwise.utils.lazy_imports import pl

logger = logging.getLogger(__name__)


class _RowOrderSplitter(TimeSplitter):
    """Temporal validation in which the time is the row number."""

    @cached_property
    def time_axis(self) -> TimeAxis:
        problem = "the folds follow the row order, but extra rows and steps that look back need each row's time"
        raise FoldwiseError(f"{problem}. Set validation.column to a time that the folds follow.")

    @cached_property
    def _time_column(self) -> Column:
        return Column.from_numbers(np.arange(self.data.table.row_count, dtype=np.float64))


class ExternalFolds(Folds):
    """Inner splits, cross-fitting and intervals follow the built-in scheme that the splits resemble.

    The arguments are as for `Folds`.
    """

    def __init__(self, store: Store, key: str, spec: ValidationSpec, data: SplitterInput, is_quick: bool) -> None:
        super().__init__(store, key, spec, data, is_quick)
        if self.is_temporal:
            time_column = read_record(self._directory / "folds.json")["time_column"]
            self.splitter = self._create_time_splitter(time_column, self.window_length)
        self.splitter.name = str(spec.scheme)  # type: ignore[misc]

    def get_visible_rows(self, split_id: SplitId) -> RowIndices:
        if not self._hides_later_rows(split_id):
            return super().get_visible_rows(split_id)
        # Rows between two folds belong to neither, so the fold numbers do not show which are later.
        times, row_folds = self.get_times(range(len(self.scored_mask))), self.fold_assignment[0]
        return mask_to_indices((row_folds <= split_id.fold) & (times <= times[row_folds == split_id.fold].max()))

    def _compute_split(self, split_id: SplitId) -> Split:
        if split_id.kind != "fold":
            return super()._compute_split(split_id)
        is_valid = self.fold_assignment[split_id.repeat] == split_id.fold
        with np.load(self._directory / "unused_rows.npz") as arrays:
            is_unused = np.unpackbits(arrays[split_id.name], count=len(is_valid)).astype(bool)
        train_rows, valid_rows = self.sort_by_time(mask_to_indices(~is_valid & ~is_unused)), mask_to_indices(is_valid)
        return Split("fold", split_id.repeat, split_id.fold, train_rows=train_rows, valid_rows=valid_rows)

    def _write_assignment(self, output_directory: Path) -> None:
        splits = compute_external_splits(self._spec, self._data)
        if time_splitter := self._find_time_splitter(splits):
            splitter: Splitter = time_splitter
            repeats = [self._sort_windows(splits, _read_times(splitter))]
        else:
            splitter, repeats = self._select_splitter(splits), _group_repeats(splits)
        self._check_dependent_rows(splitter, splits)
        repeats = [repeats[0][-1:]] if self._is_quick else repeats
        assignment = np.full((len(repeats), len(self.scored_mask)), NO_FOLD, np.int16)
        unused_rows = {}
        for repeat, fold in np.ndindex(len(repeats), len(repeats[0])):
            split = repeats[repeat][fold]
            assignment[repeat, split.is_valid] = fold
            is_used = split.is_train | split.is_valid | self._mask_usable_extra_rows(splitter, split)
            unused_rows[SplitId("fold", repeat, fold).name] = np.packbits(~is_used)
        record = {"scheme": splitter.name, "folds": len(repeats[0]), "repeats": len(repeats), "window": None}
        if time_splitter:
            times = _read_times(splitter)
            spans = [times[split.is_valid].max() - times[split.is_train].max() for split in splits]
            record |= {"window": float(np.median(spans)), "time_column": splitter.spec.column}
        np.savez_compressed(output_directory / "unused_rows.npz", allow_pickle=False, **unused_rows)
        table = pl.DataFrame({f"repeat_{repeat}": row_folds for repeat, row_folds in enumerate(assignment)})
        table.write_parquet(output_directory / "folds.parquet")
        write_record(output_directory / "folds.json", record)

    def _create_time_splitter(self, column: str | None, window_length: float | None = None) -> TimeSplitter:
        spec = self._spec.model_copy(update={"column": column, "window": window_length})
        return (TimeSplitter if column else _RowOrderSplitter)(spec, self._data)

    def _find_time_splitter(self, splits: list[RowMasks]) -> TimeSplitter | None:
        """Return a splitter over the column, or else the row order, in which every split trains on earlier rows."""
        table = self._data.table
        names = [self._spec.column] if self._spec.column else []
        names += [name for name, column in table.features.items() if column.role == "time"]
        names = [name for name in names if table.columns[table.get_ordering_name(name)].role in ("number", "time")]
        for name in [*names, None]:
            splitter = self._create_time_splitter(name)
            if name and np.isnan(splitter.time_axis.compute_times(table.labeled_frame)[self.scored_mask]).any():
                continue
            times = _read_times(splitter)
            if all(_is_forward_split(times[split.is_train], times[split.is_valid]) for split in splits):
                return splitter
        return None

    def _sort_windows(self, splits: list[RowMasks], times: np.ndarray) -> list[RowMasks]:
        """Return `splits` oldest first. Blends are fitted on earlier folds, so the windows must not overlap."""
        splits = sorted(splits, key=lambda split: times[split.is_valid].min())
        if not _are_disjoint(splits):
            problem = "holds out windows in time that overlap. Make its step at least as long as a validation window."
            raise create_split_error(self._spec, problem)
        return splits

    def _select_splitter(self, splits: list[RowMasks]) -> Splitter:
        """Return the splitter for the inner splits of `splits`, which follow no known time."""
        first, last = splits[0], splits[-1]
        is_first_used, is_last_used = (last.is_train & first.is_valid).any(), (first.is_train & last.is_valid).any()
        if _are_disjoint(splits) and is_first_used != is_last_used:
            problem = "trains each fold on earlier ones, but in no known order. Set validation.column to the time."
            raise create_split_error(self._spec, problem)
        if self._spec.column:
            splitter = GroupSplitter(self._spec, self._data)
            if not any(_count_shared_units(splitter.group_ids, split) for split in splits):
                return splitter
        return KFoldSplitter(self._spec, self._data)

    def _check_dependent_rows(self, splitter: Splitter, splits: list[RowMasks]) -> None:
        if any(_count_shared_units(splitter.query_ids, split) for split in splits):
            problem = f"splits the rows of one {self._data.spec.query!r}. Use a splitter that takes groups."
            raise create_split_error(self._spec, problem)
        if copy_count := _count_shared_units(splitter.copy_ids, splits[0]):
            logger.warning(
                f"{copy_count:,} validation rows of the first split of {self._spec.scheme} have a copy among its "
                "training rows, so its scores are optimistic. The built-in schemes keep copies in one fold."
            )

    def _mask_usable_extra_rows(self, splitter: Splitter, split: RowMasks) -> np.ndarray:
        """Return the extra rows that `split` may train on, about which the splitter was not asked."""
        is_usable = self._data.target.labeled_mask & ~self.scored_mask
        if is_usable.any() and splitter.is_temporal:
            times = _read_times(splitter)
            return is_usable & (times <= times[split.is_train].max())
        if is_usable.any() and splitter.unit_ids is not None:
            return is_usable & ~np.isin(splitter.unit_ids, splitter.unit_ids[split.is_valid])
        return is_usable


def _read_times(splitter: Splitter) -> np.ndarray:
    return splitter.metadata_columns["times"].read(slice(splitter.data.table.labeled_row_count))


def _is_forward_split(train_times: np.ndarray, valid_times: np.ndarray) -> bool:
    return bool(train_times.max() <= valid_times.min() and train_times.max() < valid_times.max())


def _are_disjoint(splits: list[RowMasks]) -> bool:
    is_held_out = np.zeros_like(splits[0].is_valid)
    for split in splits:
        if (is_held_out & split.is_valid).any():
            return False
        is_held_out |= split.is_valid
    return True


def _count_shared_units(unit_ids: np.ndarray | None, split: RowMasks) -> int:
    """Return the number of validation rows of `split` whose unit also has a training row."""
    return 0 if unit_ids is None else int(np.isin(unit_ids[split.is_valid], unit_ids[split.is_train]).sum())


def _group_repeats(splits: list[RowMasks]) -> list[list[RowMasks]]:
    """Divide `splits` into the longest equal runs that hold out the same rows once each, or into single splits."""
    for fold_count in range(len(splits), 1, -1):
        if len(splits) % fold_count:
            continue
        repeats = [splits[start : start + fold_count] for start in range(0, len(splits), fold_count)]
        if all(map(_are_disjoint, repeats)):
            coverage = [np.any([split.is_valid for split in repeat], axis=0) for repeat in repeats]
            if all(np.array_equal(mask, coverage[0]) for mask in coverage):
                return repeats
    return [[split] for split in splits]
