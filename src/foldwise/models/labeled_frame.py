"""Rows together with their labels and metadata."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.storage.columns import Frame, RowIndices, mask_to_indices, to_numpy_index


@dataclass(frozen=True)
class LabeledFrame:
    """The input of a fit.

    Attributes:
        frame: The features.
        y_true: The labels, with shape (rows, targets).
        metadata: The weights, groups and times of the same rows.
        context_frame: The same columns on every row that an unsupervised step may read.
    """

    frame: Frame
    y_true: np.ndarray
    metadata: RowMetadata = NO_METADATA
    context_frame: Frame | None = None

    @classmethod
    def from_competition(
        cls, competition: Competition, frame: Frame, table_rows: RowIndices | None = None
    ) -> "LabeledFrame":
        """Attach the labels and metadata of `competition` to `frame`.

        Pass `table_rows` if `frame.rows` do not index the competition's table.
        """
        rows = frame.rows if table_rows is None else table_rows
        # Steps may group by the query, but its id says nothing about another query's rows.
        if competition.spec.query in frame.columns:
            frame = frame.select(name for name in frame.columns if name != competition.spec.query)
        return cls(frame, competition.target.values[to_numpy_index(rows)], competition.get_row_metadata(rows))

    def take_rows(self, positions: RowIndices) -> "LabeledFrame":
        """Return the rows at `positions` within this frame."""
        y_true = self.y_true[to_numpy_index(positions)]
        return LabeledFrame(self.frame.take(positions), y_true, self.metadata.take_rows(positions), self.context_frame)

    def drop_zero_weight_rows(self) -> "LabeledFrame":
        """Return the rows that have a positive weight, or all rows if there are no weights."""
        weights = self.metadata.training_weights
        return self if weights is None or weights.all() else self.take_rows(mask_to_indices(weights > 0))

    def load_into_memory(self) -> "LabeledFrame":
        """Return the same rows with their feature columns read from disk."""
        return replace(self, frame=self.frame.in_memory())


def normalize_weights(weights: np.ndarray | None) -> np.ndarray | None:
    """Return `weights` as float32 with a mean of 1, or None if there are none or they are all equal."""
    if weights is None or not len(weights) or weights.min() == weights.max():
        return None
    # Dividing by the maximum first keeps the sum from overflowing.
    relative_weights = weights.astype(np.float64) / weights.max()
    return (relative_weights / relative_weights.mean()).astype(np.float32)
