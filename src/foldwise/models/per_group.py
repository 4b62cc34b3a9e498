"""The `per` option: one model for each level of a column, fitted and released in turn so that memory stays bounded."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.storage.columns import Column, Frame, to_numpy_index

_MAX_BATCH_ROWS = 1 << 20


class _GroupIndex:
    """The positions within `frame` of the rows of each level of `per_column`, in their original order."""

    def __init__(self, frame: Frame, per_column: Column) -> None:
        codes = per_column.read(to_numpy_index(frame.rows))
        self._sorted_positions = np.argsort(codes, kind="stable").astype(np.int32)
        self.row_counts = np.bincount(codes, minlength=per_column.size)
        self._offsets = np.concatenate([[0], np.cumsum(self.row_counts)])

    def get_positions(self, *levels: int) -> np.ndarray:
        return np.concatenate([self._sorted_positions[self._offsets[i] : self._offsets[i + 1]] for i in levels])

    def compute_spans(self, levels: list[int]) -> Iterator[range]:
        """Yield the range that each of `levels` occupies in `get_positions(*levels)`."""
        return itertools.starmap(range, itertools.pairwise([0, *np.cumsum(self.row_counts[levels])]))


def fit_group_models(
    plan: FitPlan,
    train: LabeledFrame,
    per_column: Column,
    prediction_frames: list[Frame],
    predictions: list[np.ndarray],
    rounds: list[int] | None,
) -> Iterator[tuple[int, FittedModel]]:
    """Yield a (level, model) pair for each level that has at least `per_min_rows` training rows.

    Args:
        plan: The learner, options and seed.
        train: The training rows of all levels.
        per_column: The category codes, indexed like the frames' columns.
        prediction_frames: The rows to predict.
        predictions: The global model's predictions for each of those frames. Each level's are overwritten in place.
        rounds: The number of rounds for each head of a staged learner.
    """
    train = replace(train.drop_zero_weight_rows(), context_frame=None)
    plan = plan.share_adapter(train)
    train_index = _GroupIndex(train.frame, per_column)
    indexes = [_GroupIndex(frame, per_column) for frame in prediction_frames]
    for levels in _batch_levels(train_index.row_counts, plan.options.per_min_rows):
        # Reading many small groups together takes one pass over the files instead of one for each group.
        batch = train.take_rows(train_index.get_positions(*levels))
        frames = [x.take(index.get_positions(*levels)) for x, index in zip(prediction_frames, indexes, strict=True)]
        if len(batch.frame) <= 2 * _MAX_BATCH_ROWS:
            batch, frames = batch.load_into_memory(), [frame.in_memory() for frame in frames]
        all_spans = [index.compute_spans(levels) for index in (train_index, *indexes)]
        for level, train_span, *spans in zip(levels, *all_spans, strict=True):
            group = batch.take_rows(train_span)
            # A group with a single label would get a constant model, which is worse than the global one.
            if (group.y_true == group.y_true[0]).all():
                continue
            model = FittedModel(plan, group, rounds)
            for frame, span, index, values in zip(frames, spans, indexes, predictions, strict=True):
                values[index.get_positions(level)] = model.predict(frame.take(span))
            yield level, model


def _batch_levels(row_counts: np.ndarray, min_row_count: int) -> Iterator[list[int]]:
    """Yield the levels with at least `min_row_count` rows, in batches of one level or up to `_MAX_BATCH_ROWS` rows."""
    batch: list[int] = []
    batch_row_count = 0
    for level in np.flatnonzero(row_counts >= min_row_count).tolist():
        if batch and batch_row_count + row_counts[level] > _MAX_BATCH_ROWS:
            yield batch
            batch, batch_row_count = [], 0
        batch.append(level)
        batch_row_count += row_counts[level]
    if batch:
        yield batch
