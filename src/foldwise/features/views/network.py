"""The view for neural networks: robustly scaled dense inputs, and embedding bags."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from foldwise.features.levels import count_levels, map_codes, rank_levels
from foldwise.features.numeric_limits import compress_extreme_values, iter_finite_groups
from foldwise.features.views.base import View
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse
from foldwise.utils.threads import map_on_cores

_MAX_ONE_HOT_LEVELS = 32
_MIN_EMBEDDED_FREQUENCY = 2
_SOFT_CLIP_LIMIT = 3.0
_NO_EDGES = np.empty(0)


@dataclass(frozen=True)
class NetworkInput:
    """The output of `NetworkView`.

    Attributes:
        dense: A float32 matrix of encoded numbers and one-hot levels.
        bags: A CSR matrix with a column for each embedding vector.
        bag_of: For each column of `bags`, the index of the embedding bag that it is summed into.
    """

    dense: np.ndarray
    bags: Any
    bag_of: np.ndarray


class _PiecewiseLinearEncoder:
    """Encodes a number as a robustly scaled, softly clipped value and a piecewise linear encoding.

    The piecewise linear encoding over quantile bins follows Gorishniy et al. (2022).
    """

    def __init__(self, median: float, scale: float, edges: np.ndarray, has_missing_indicator: bool) -> None:
        self._median, self._scale, self._has_missing_indicator = median, scale, has_missing_indicator
        self._bin_edges = edges if len(edges) > 2 else _NO_EDGES
        self.column_count = 1 + max(len(self._bin_edges) - 1, 0) + has_missing_indicator

    @classmethod
    def fit_block(cls, block: np.ndarray, bin_count: int) -> list[Self]:
        """Return an encoder with `bin_count` bins for each column of `block`, which has shape (columns, rows)."""
        encoders, has_missing = {}, np.isnan(block).any(axis=1).tolist()
        for indices, values in iter_finite_groups(block):
            # Selecting several quantiles is much faster from sorted values.
            ordered = np.sort(compress_extreme_values(values), axis=1)
            lows, medians, highs = np.quantile(ordered, [0.1, 0.5, 0.9], axis=1).tolist()
            quantiles = np.quantile(ordered, np.linspace(0, 1, bin_count + 1), axis=1, method="nearest").T
            for row, (index, median) in enumerate(zip(indices.tolist(), medians, strict=True)):
                scale = (highs[row] - lows[row]) / 2.5 or _compute_rare_value_scale(ordered[row] - median)
                edges = np.unique(quantiles[row]) if bin_count else _NO_EDGES
                encoders[index] = cls(median, scale, edges, has_missing[index])
        return [encoders[index] for index in range(len(block))]

    @classmethod
    def fill_features(cls, encoders: list[Self], block: np.ndarray, dense: np.ndarray, starts: np.ndarray) -> None:
        """Write the encoding of each column of `block` by its encoder into `dense`, from its entry of `starts`."""
        medians, scales = np.array([(encoder._median, encoder._scale) for encoder in encoders]).T[:, :, None]
        is_missing = np.isnan(block)
        filled = np.where(is_missing, medians, compress_extreme_values(block))
        scaled = (filled - medians) / scales
        dense[:, starts] = (scaled / np.sqrt(1 + np.square(scaled / _SOFT_CLIP_LIMIT))).T
        for index, (encoder, start) in enumerate(zip(encoders, starts.tolist(), strict=True)):
            stop = start + encoder.column_count
            if len(encoder._bin_edges):
                from foldwise.features.views.network_kernels import fill_ramps

                fill_ramps(dense[:, start + 1 : stop], filled[index], encoder._bin_edges, encoder._median)
            if encoder._has_missing_indicator:
                dense[:, stop - 1] = is_missing[index]


def _compute_rare_value_scale(deviations: np.ndarray) -> float:
    """Return the scale of a nearly constant column from its `deviations` from the median, whatever their extremes."""
    distances = np.abs(deviations[deviations != 0])
    return np.median(distances) / 2 if len(distances) else np.inf


class NetworkView(View):
    """One-hot encodes low-cardinality categories. Each other category, and each sparse block, is an embedding bag.

    Args:
        piecewise_linear_bins: The number of bins in each number's piecewise linear encoding, or 0 for none.
    """

    is_cacheable = True

    def __init__(self, piecewise_linear_bins: int) -> None:
        self._piecewise_linear_bins = piecewise_linear_bins

    def fit(self, frame: Frame) -> None:
        names, bin_count = frame.names("number", "time"), self._piecewise_linear_bins
        encoders = frame.map_blocks(lambda _, block: _PiecewiseLinearEncoder.fit_block(block, bin_count), names)
        self._numeric_encoders = dict(zip(names, chain.from_iterable(encoders), strict=True))
        self._one_hot_indices, self._embedding_indices = {}, {}
        for name in frame.names("category"):
            counts = count_levels(frame, name)
            if np.count_nonzero(counts) <= _MAX_ONE_HOT_LEVELS:
                self._one_hot_indices[name] = rank_levels(counts, 1)
            else:
                # Rare and unseen levels share index 0, so the rare levels train the embedding of the unseen ones.
                self._embedding_indices[name] = rank_levels(counts, _MIN_EMBEDDED_FREQUENCY)
        self._sparse_column_names = frame.names("sparse")

    def apply(self, frame: Frame) -> NetworkInput:
        encoders = list(self._numeric_encoders.values())
        widths = [encoder.column_count for encoder in encoders]
        widths += [int(table.max()) for table in self._one_hot_indices.values()]
        dense, starts = np.zeros((len(frame), sum(widths)), np.float32), np.cumsum([0, *widths])

        def fill_numbers(columns: slice, block: np.ndarray) -> None:
            _PiecewiseLinearEncoder.fill_features(encoders[columns], block, dense, starts[: len(encoders)][columns])

        def fill_levels(item: tuple[int, str]) -> None:
            index, name = item
            levels = map_codes(self._one_hot_indices[name], frame.values(name))
            dense[:, starts[index] : starts[index + 1]] = levels[:, None] == 1 + np.arange(widths[index])

        frame.map_blocks(fill_numbers, list(self._numeric_encoders))
        list(map_on_cores(fill_levels, list(enumerate(self._one_hot_indices, len(encoders))), len(frame)))

        ones, indptr = np.ones(len(frame), np.float32), np.arange(len(frame) + 1)
        bags = [
            sparse.csr_matrix((ones, map_codes(table, frame.values(name)), indptr), (len(frame), table.max() + 1))
            for name, table in self._embedding_indices.items()
        ] + [frame.values(name) for name in self._sparse_column_names]
        bag_indices = np.repeat(np.arange(len(bags), dtype=np.int32), [bag.shape[1] for bag in bags])
        bag_matrix = sparse.hstack(bags, "csr") if bags else sparse.csr_matrix((len(frame), 0), dtype=np.float32)
        return NetworkInput(dense, bag_matrix, bag_indices)
