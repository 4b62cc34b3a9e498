"""The view for histogram gradient boosting, which encodes each value in one byte."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np

from foldwise.features.levels import count_levels, map_codes, rank_levels
from foldwise.features.views.base import View
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse
from foldwise.utils.threads import map_on_cores

DEFAULT_SAMPLE_ROW_COUNT = 100_000
# A level with fewer training rows is small: its mean target may be mostly noise.
MIN_LARGE_LEVEL_FREQUENCY = 100
_MAX_SMALL_LEVEL_COUNT = 32
_MIN_LEVEL_FREQUENCY = 5
_MAX_LEVEL_COUNT = 255
_MAX_SPARSE_BIN_COUNT = 32


@dataclass(frozen=True)
class BinnedMatrix:
    """The output of `BinnedView`.

    Attributes:
        codes: uint8, with shape (dense columns, rows). Code 0 is a missing number, or a rare or unseen level.
        sizes: The exclusive upper bound of each column's codes: the dense columns, then the sparse ones.
        categories: The number of leading columns that are categorical.
        wide_levels: For each category that has too many levels for a byte, or many small ones, by index, each row's
            frequency rank. It is 0 for a level with fewer than two training rows.
        sparse_codes: A uint8 CSR matrix of the sparse columns, if there are any.
    """

    codes: np.ndarray
    sizes: np.ndarray
    categories: int
    wide_levels: Mapping[int, np.ndarray] = field(default_factory=dict)
    sparse_codes: Any = None

    def take_rows(self, row_indices: np.ndarray) -> "BinnedMatrix":
        """Return the matrix of the rows `row_indices`."""
        return replace(
            self,
            codes=self.codes.take(row_indices, axis=1),
            wide_levels={index: levels[row_indices] for index, levels in self.wide_levels.items()},
            sparse_codes=None if self.sparse_codes is None else self.sparse_codes[row_indices],
        )


@dataclass(frozen=True)
class _SparseBins:
    """The `thresholds` of the used `columns` of a sparse block. Each column's begin at its entry of `starts`."""

    columns: np.ndarray
    thresholds: np.ndarray
    starts: np.ndarray

    @classmethod
    def fit(cls, block: Any, bin_count: int, min_nonzero_count: int) -> "_SparseBins":
        """Return at most `bin_count` bins for each column of the CSR `block` that has `min_nonzero_count` nonzeros."""
        from foldwise.features.views.bin_kernels import compute_sparse_thresholds

        nonzero_counts = np.bincount(block.indices[block.data != 0], minlength=block.shape[1])
        columns = np.flatnonzero(nonzero_counts >= min_nonzero_count)
        matrix = block[:, columns].tocsc()
        matrix.eliminate_zeros()
        counts = np.diff(matrix.indptr)
        order = np.lexsort((matrix.data, np.repeat(np.arange(len(columns)), counts)))
        # Every bin is searched at every split, and a rare column supports few thresholds.
        bin_counts = np.sqrt(counts / min_nonzero_count).astype(np.int64).clip(2, min(bin_count, _MAX_SPARSE_BIN_COUNT))
        sorted_values, column_starts = matrix.data[order].astype(np.float64), matrix.indptr.astype(np.int64)
        return cls(columns, *compute_sparse_thresholds(sorted_values, column_starts, bin_counts))

    def encode_block(self, block: Any) -> Any:
        """Return the codes of the CSR `block`, as a CSR matrix."""
        from foldwise.features.views.bin_kernels import compute_sparse_codes

        matrix = block[:, self.columns]
        values, columns = matrix.data.astype(np.float64), matrix.indices.astype(np.int64)
        codes = compute_sparse_codes(values, columns, self.thresholds, self.starts)
        matrix = sparse.csr_matrix((codes, matrix.indices, matrix.indptr), matrix.shape)
        matrix.eliminate_zeros()
        return matrix


class BinnedView(View):
    """Encodes categories by frequency rank, and numbers by quantile.

    Args:
        bin_count: The maximum number of bins of a number.
        max_rows: The maximum number of rows from which a dense column's quantiles are computed.
        min_nonzero_count: The number of nonzero values that a sparse column needs to be used.
    """

    is_cacheable = True

    # Defaults for views that were pickled without these attributes.
    _wide_level_ranks: Mapping[str, np.ndarray] = MappingProxyType({})
    _sparse_bins: Mapping[str, _SparseBins] = MappingProxyType({})

    def __init__(self, bin_count: int, max_rows: int = DEFAULT_SAMPLE_ROW_COUNT, min_nonzero_count: int = 1) -> None:
        self._bin_count, self._max_rows, self._min_nonzero_count = bin_count, max_rows, min_nonzero_count

    def fit(self, frame: Frame) -> None:
        from foldwise.features.views.bin_kernels import compute_thresholds

        self._level_codes, wide_level_ranks = {}, {}
        # On a small table, every level is rare.
        min_count = min(max(len(frame) // 40, 2), _MIN_LEVEL_FREQUENCY)
        names = frame.names("category")
        for name, counts in zip(
            names, map_on_cores(lambda name: count_levels(frame, name), names, len(frame)), strict=True
        ):
            self._level_codes[name] = rank_levels(counts, min_count, _MAX_LEVEL_COUNT).astype(np.uint8)
            small_level_count = np.count_nonzero((counts >= 2) & (counts < MIN_LARGE_LEVEL_FREQUENCY))
            if np.count_nonzero(counts >= min_count) > _MAX_LEVEL_COUNT or small_level_count > _MAX_SMALL_LEVEL_COUNT:
                wide_level_ranks[name] = rank_levels(counts, 2)
        self._wide_level_ranks = wide_level_ranks
        sample, names = frame.spread(self._max_rows), frame.names("number", "time")

        def fit_numbers(_: slice, block: np.ndarray) -> list[np.ndarray]:
            return [compute_thresholds(values, self._bin_count) for values in np.sort(block)]

        self._bin_edges = dict(zip(names, chain.from_iterable(sample.map_blocks(fit_numbers, names)), strict=True))
        self._sparse_bins = {
            name: _SparseBins.fit(frame.values(name), self._bin_count, self._min_nonzero_count)
            for name in frame.names("sparse")
        }

    @property
    def names(self) -> list[str]:
        """The source column of each row of `BinnedMatrix.codes`."""
        return [*self._level_codes, *self._bin_edges]

    @property
    def feature_counts(self) -> dict[str, int]:
        return dict.fromkeys(self.names, 1) | {name: len(bins.columns) for name, bins in self._sparse_bins.items()}

    def list_features(self, frame: Frame) -> list[tuple[str, str]]:
        features = [(name, name) for name in self.names]
        for name, bins in self._sparse_bins.items():
            features += [(name, f"{name}_{index}") for index in bins.columns]
        return features

    def apply(self, frame: Frame) -> BinnedMatrix:
        from foldwise.features.views.bin_kernels import fill_bin_codes

        names = self.names
        codes, wide_levels = np.empty((len(names), len(frame)), np.uint8), {}

        category_count, thresholds = len(self._level_codes), list(self._bin_edges.values())

        def encode_category(index: int) -> None:
            name, values = names[index], frame.values(names[index])
            codes[index] = map_codes(self._level_codes[name], values)
            if name in self._wide_level_ranks:
                wide_levels[index] = map_codes(self._wide_level_ranks[name], values)

        def encode_numbers(part: slice, block: np.ndarray) -> None:
            for arguments in zip(block, thresholds[part], codes[category_count:][part], strict=True):
                fill_bin_codes(*arguments)

        list(map_on_cores(encode_category, range(category_count), len(frame)))
        frame.map_blocks(encode_numbers, names[category_count:])
        sizes = [int(table.max()) + 1 for table in self._level_codes.values()]
        sizes += [len(edges) + 2 for edges in self._bin_edges.values()]
        blocks = []
        for name, bins in self._sparse_bins.items():
            blocks.append(bins.encode_block(frame.values(name)))
            sizes += (np.diff(bins.starts) + 2).tolist()
        sparse_codes = sparse.hstack(blocks, "csr") if blocks else None
        return BinnedMatrix(codes, np.array(sizes, np.int64), category_count, wide_levels, sparse_codes)
