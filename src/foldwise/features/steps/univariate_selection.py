"""Selecting number columns by their correlation with the target, which is fast enough for the widest tables."""

from typing import Any

import numpy as np
from pydantic import Field

from foldwise.features.numeric_limits import MAX_MAGNITUDE
from foldwise.features.step import NUMERIC_ROLES, Labels, SupervisedStep
from foldwise.storage.columns import Frame, sample_evenly, to_numpy_index


class SelectCorrelated(SupervisedStep):
    """Keep the numeric columns that correlate most with the target: sure independence screening (Fan and Lv, 2008).

    Each fold selects from its own training rows. With several targets or classes, the largest correlation counts.
    """

    keep: int = Field(ge=1)
    """The number of `columns` to keep."""
    max_rows: int = Field(50_000, ge=100)
    """The correlations are computed on at most this many training rows, evenly spaced."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES
    # Selections from different fits would have different columns.
    cross_fitted = False

    def fit(self, frame: Frame, labels: Labels) -> list[str]:
        """Return the names to keep."""
        if len(self.columns) <= self.keep:
            return self.columns
        rows = sample_evenly(len(frame), self.max_rows)
        sample, targets = frame.take(rows), _normalize_rows(labels.values[to_numpy_index(rows)].T)

        def score_block(_: slice, block: np.ndarray) -> np.ndarray:
            # Unlike a BLAS product, `einsum` sums in the same order on any number of threads.
            return np.abs(np.einsum("cr,tr->ct", _normalize_rows(block), targets)).max(axis=1)

        scores = sample.map_blocks(score_block, self.columns)
        return [self.columns[index] for index in np.argsort(-np.concatenate(scores), kind="stable")[: self.keep]]

    def removes(self, available: list[str], state: Any) -> list[str]:
        kept_names = set(state)
        return [name for name in self.columns if name not in kept_names]


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Return each row of `matrix` centred and with norm 1, or as 0 if it is constant. A missing value becomes 0."""
    is_known = np.abs(matrix) < MAX_MAGNITUDE
    # Subtracting one of its values first makes a constant row exactly 0.
    centered = matrix - np.take_along_axis(matrix, is_known.argmax(axis=1)[:, None], 1)
    if is_known.all():
        centered -= centered.mean(axis=1, keepdims=True)
    else:
        centered[~is_known] = 0
        centered -= is_known * (centered.sum(axis=1) / np.maximum(is_known.sum(axis=1), 1))[:, None]
    norms = np.sqrt(np.einsum("cr,cr->c", centered, centered))
    centered /= np.where(norms > 0, norms, 1)[:, None]
    return centered
