"""The measures of `association.py` for many number columns at once. A block has a row for each column."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from foldwise.features.association import PRIOR_WEIGHT, SAMPLE_SIZE, assign_halves, compute_explained_variance
from foldwise.features.bins import get_quantile_levels
from foldwise.storage.columns import Frame


class BinnedBlock:
    """The groups that `discretize_values` makes of each column of `block` with `bin_count` bins, of at most 254."""

    def __init__(self, block: np.ndarray, bin_count: int) -> None:
        codes = np.ones(block.shape, np.uint8)
        for edges in _compute_bin_edges(block[:, :: 1 + block.shape[1] // SAMPLE_SIZE], bin_count).T:
            codes += (block > edges[:, None]).view(np.uint8)
        codes[np.isnan(block)] = 0
        # A cell is a bin within one half of the rows.
        self._shape = len(block), 2, bin_count + 1
        self._cells = np.arange(len(block))[:, None] * 2 * (bin_count + 1) + codes
        self._cells += (bin_count + 1) * assign_halves(block.shape[1])
        self._counts = self._sum_cells(None)

    def compute_explained_variances(self, values: np.ndarray, prior_weight: float = PRIOR_WEIGHT) -> np.ndarray:
        """Return each column's `compute_explained_variance` of `values`, with shape (rows, outputs)."""
        centered, gains = values - values.mean(axis=0), np.zeros(len(self._cells))
        for output in centered.T:
            sums = self._sum_cells(output)
            means = self._predict_means(sums, prior_weight)
            gains += (means * (2 * sums - self._counts * means)).sum(axis=(1, 2))
        return gains / (np.square(centered).sum() or np.inf)

    def compute_adversarial_aucs(self, is_test: np.ndarray) -> np.ndarray:
        """Return each column's `compute_adversarial_auc` for the mask `is_test`."""
        test_counts = self._sum_cells(is_test.astype(np.float64))
        scores = self._predict_means(test_counts - is_test.mean() * self._counts).reshape(len(self._cells), -1)
        order = np.argsort(scores, axis=1)
        scores, positives, negatives = (
            np.take_along_axis(array.reshape(order.shape), order, 1)
            for array in (scores, test_counts, self._counts - test_counts)
        )
        # The Mann-Whitney U statistic, in which the negatives of cells with equal scores count half.
        is_boundary = np.diff(scores, axis=1, prepend=-np.inf, append=np.inf) > 0
        totals = np.cumsum(negatives, axis=1)
        lower_counts = np.maximum.accumulate(np.where(is_boundary[:, :-1], totals - negatives, 0), axis=1)
        upper_counts = np.minimum.accumulate(np.where(is_boundary[:, 1:], totals, np.inf)[:, ::-1], axis=1)[:, ::-1]
        return (positives * (lower_counts + upper_counts)).sum(axis=1) / 2 / is_test.sum() / (~is_test).sum()

    def _sum_cells(self, values: np.ndarray | None) -> np.ndarray:
        weights = None if values is None else np.tile(values, len(self._cells))
        return np.bincount(self._cells.ravel(), weights, np.prod(self._shape)).reshape(self._shape)

    def _predict_means(self, sums: np.ndarray, prior_weight: float = PRIOR_WEIGHT) -> np.ndarray:
        """Return each cell's smoothed mean from the other half."""
        return (sums / (self._counts + prior_weight))[:, ::-1]


def measure_columns(
    frame: Frame,
    bin_count: int,
    measure_category: Callable[[np.ndarray], float],
    measure_block: Callable[[BinnedBlock], np.ndarray],
) -> dict[str, float]:
    """Return a measure of each category of `frame`, and of each number and time in `bin_count` bins, in its order."""
    names = frame.names("number", "time")
    parts = frame.map_blocks(lambda _, block: measure_block(BinnedBlock(block, bin_count)).tolist(), names)
    measures = dict(zip(names, chain.from_iterable(parts), strict=True))
    measures |= {name: measure_category(frame.values(name)) for name in frame.names("category")}
    return {name: measures[name] for name in frame.columns if name in measures}


def measure_explained_variances(
    frame: Frame, values: np.ndarray, bin_count: int, prior_weight: float = PRIOR_WEIGHT
) -> dict[str, float]:
    """Return `compute_explained_variance` of `values` for each column of `measure_columns`."""
    return measure_columns(
        frame,
        bin_count,
        lambda codes: compute_explained_variance(codes, values, prior_weight),
        lambda block: block.compute_explained_variances(values, prior_weight),
    )


def _compute_bin_edges(block: np.ndarray, bin_count: int) -> np.ndarray:
    """Return edges that group each column as those of `compute_bin_edges` do. An edge may repeat, or be infinite."""
    ordered = np.sort(np.where(np.isfinite(block), block, np.inf), axis=1)
    last_indices = np.maximum(np.count_nonzero(ordered < np.inf, axis=1, keepdims=True) - 1, 0)
    indices = (last_indices * get_quantile_levels(bin_count)).astype(np.intp)
    # An edge at the maximum moves to the next lower value, if there is one.
    lower_counts = np.count_nonzero(ordered < np.take_along_axis(ordered, last_indices, 1), axis=1, keepdims=True)
    return np.where(lower_counts > 0, np.take_along_axis(ordered, np.minimum(indices, lower_counts - 1), 1), np.inf)
