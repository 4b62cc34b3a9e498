"""Samples of the rows and the target, and the statistics that reveal how the rows depend on each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.storage.columns import RowIndices, to_numpy_index

_SAMPLE_CELL_COUNT = 10_000_000
_MIN_SAMPLE_ROW_COUNT, _MAX_SAMPLE_ROW_COUNT = 2_000, 100_000
_SAMPLE_BLOCK_COUNT = 100
_MAX_OUTPUTS = 10
_MAX_CLASS_COUNT = 20
_MIN_SERIAL_CORRELATION = 0.1
_MIN_BLOCK_CORRELATION = 0.4
_MIN_BLOCK_VARIANCE_FRACTION = 0.02
MIN_SERIES_LENGTH = 10


@dataclass(frozen=True)
class ValidationChoice:
    """The `[validation]` settings that mirror the test rows, and the evidence for them."""

    settings: Settings
    reason: str


class SplitEvidence:
    """Samples of the labelled train rows and the test rows of `competition`, which are smaller for wider tables."""

    def __init__(self, competition: Competition) -> None:
        self.competition = competition
        self.table = table = competition.table
        self.has_test = table.row_count > table.labeled_row_count
        self.all_train_rows = range(table.train_row_count)
        self.all_test_rows = range(table.labeled_row_count, table.row_count)
        size = int(np.clip(_SAMPLE_CELL_COUNT // len(table.features), _MIN_SAMPLE_ROW_COUNT, _MAX_SAMPLE_ROW_COUNT))
        train_rows = _sample_blocks(self.all_train_rows, size)
        self.train_rows = train_rows[competition.target.labeled_mask[train_rows]]
        self.test_rows = _sample_blocks(self.all_test_rows, size)

    @cached_property
    def targets(self) -> np.ndarray:
        """The target of `train_rows` as centred columns: class indicators, or ranks, which resist outliers."""
        return self.read_targets(self.train_rows)

    def read_targets(self, row_indices: RowIndices) -> np.ndarray:
        """Return the target of `row_indices` in the form of `targets`."""
        target = self.competition.target
        values = target.values[to_numpy_index(row_indices), :_MAX_OUTPUTS]
        if target.classes and values.shape[1] == 1:
            classes, counts = np.unique(values, return_counts=True)
            outputs = (values == classes[np.argsort(-counts)[:_MAX_OUTPUTS]]).astype(np.float64)
        else:
            outputs = np.column_stack([np.searchsorted(np.sort(column), column) for column in values.T]) / len(values)
        return outputs - outputs.mean(axis=0)

    def is_target_sorted_by(self, values: np.ndarray) -> bool:
        """Return whether ordering `train_rows` by their `values` puts equal targets together, or sorts the target."""
        rows = self.train_rows[_order_rows(values)]
        target = self.competition.target
        labels = target.values[rows, 0].astype(np.float64)
        steps = np.diff(labels)
        change_count, level_count = np.count_nonzero(steps), len(np.unique(labels))
        if len(labels) < 2 * MIN_SERIES_LENGTH or not change_count:
            return False
        if not target.classes and ((steps >= 0).all() or (steps <= 0).all()):
            return True
        if not target.classes and level_count > _MAX_CLASS_COUNT:
            return False
        # A file that was sorted in a few batches has a few runs of each class. Shuffled labels change far more often.
        shuffled_change_count = np.count_nonzero(np.diff(np.random.default_rng(0).permutation(labels)))
        return bool(change_count < 3 * level_count and change_count < 0.3 * shuffled_change_count)

    def compute_serial_correlation(self, values: np.ndarray) -> float:
        """Return the target's lag-1 autocorrelation in the order of `values`, or 0 if it may be chance.

        Rows with equal `values` are averaged first. Slow drift shows only in the means of longer blocks.
        """
        is_known = np.isfinite(values)
        targets, codes = self.targets[is_known], np.unique(values[is_known], return_inverse=True)[1]
        level_count = int(codes.max(initial=0)) + 1
        if level_count < MIN_SERIES_LENGTH:
            return 0.0
        correlation = _compute_autocorrelation(_compute_means(codes, targets))
        # A short series cannot reach four standard errors.
        if correlation > max(_MIN_SERIAL_CORRELATION, min(4 / np.sqrt(level_count), 0.7)):
            return correlation
        if level_count >= 2 * _SAMPLE_BLOCK_COUNT:
            means = _compute_means(codes * _SAMPLE_BLOCK_COUNT // level_count, targets)
            correlation = _compute_autocorrelation(means)
            is_material = means.var(axis=0).sum() >= _MIN_BLOCK_VARIANCE_FRACTION * targets.var(axis=0).sum()
            if correlation > _MIN_BLOCK_CORRELATION and is_material:
                return correlation
        return 0.0


def compute_intraclass_correlation(codes: np.ndarray, values: np.ndarray) -> float:
    """Return the share of the variance of `values` that lies between the groups `codes`, or 0 if it may be chance.

    Args:
        codes: Consecutive group numbers from 0.
        values: A matrix with a row for each of `codes`.
    """
    group_count = int(codes.max(initial=0)) + 1
    within_freedom, total_variance = len(codes) - group_count, values.var(axis=0).sum()
    if within_freedom < MIN_SERIES_LENGTH or not total_variance > 0:
        return 0.0
    within_variance = np.square(values - _compute_means(codes, values)[codes]).sum() / within_freedom
    correlation = float(1 - within_variance / total_variance)
    return correlation if correlation > compute_chance_correlation(group_count, len(codes)) else 0.0


def compute_chance_correlation(group_count: Any, row_count: Any) -> Any:
    """Return four standard errors of the intraclass correlation of `row_count` random rows in `group_count` groups."""
    return 4 * np.sqrt(2 * group_count / ((row_count - group_count) * row_count))


def is_monotone(values: np.ndarray) -> bool:
    """Return whether the known `values` never decrease, or never increase."""
    steps = np.diff(values[np.isfinite(values)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def is_row_counter(values: np.ndarray, row_count: int) -> bool:
    """Return whether `values`, a sample of a column of `row_count` rows, number the rows, in any order."""
    if len(values) < MIN_SERIES_LENGTH or not (np.isfinite(values).all() and (values == np.round(values)).all()):
        return False
    # The other numbers may belong to test rows.
    return bool(np.ptp(values) <= 4 * row_count and len(np.unique(values)) == len(values))


def _order_rows(values: np.ndarray) -> np.ndarray:
    """Sort by `values`, with ties in random order, since the file's own order must not count as evidence."""
    return np.lexsort((np.random.default_rng(0).random(len(values)), values))


def _sample_blocks(rows: range, size: int) -> np.ndarray:
    """Return about `size` of `rows` in evenly spaced runs, which keep neighbouring rows together."""
    if len(rows) <= size:
        return np.arange(rows.start, rows.stop)
    block_length = size // _SAMPLE_BLOCK_COUNT
    starts = np.linspace(rows.start, rows.stop - block_length, _SAMPLE_BLOCK_COUNT).astype(np.int64)
    return (starts[:, None] + np.arange(block_length)).ravel()


def _compute_means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(codes, column) for column in values.T]) / np.bincount(codes)[:, None]


def _compute_autocorrelation(series: np.ndarray) -> float:
    earlier, later = series[:-1] - series[:-1].mean(axis=0), series[1:] - series[1:].mean(axis=0)
    scale = np.sqrt(np.square(earlier).sum() * np.square(later).sum())
    return float((earlier * later).sum() / scale) if scale > 1e-12 else 0.0
