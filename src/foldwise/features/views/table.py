"""The view for gradient boosting libraries: unscaled numbers, and categories as integer codes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from foldwise.features.levels import count_levels, map_codes, rank_levels
from foldwise.features.numeric_limits import compress_extreme_values
from foldwise.features.views.base import View
from foldwise.features.views.precision import RankEncoder, compute_offset, list_imprecise_candidates, loses_precision
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse


@dataclass(frozen=True)
class Table:
    """The output of `TableView`.

    Attributes:
        matrix: float32 categories, then numbers with NaN for missing. It is CSR if there are sparse blocks, which come
            last. With `keeps_order`, categories and numbers are in the recipe's order instead.
        sizes: The number of codes of each category.
        column_names: With `keeps_order`, the name of each column up to the first sparse block.
        category_indices: With `keeps_order`, the index of each category.
    """

    matrix: Any
    sizes: list[int]
    column_names: list[str] | None = None
    category_indices: list[int] | None = None

    @property
    def categorical(self) -> list[int]:
        """The indices of the categorical columns."""
        return self.category_indices or list(range(len(self.sizes)))


class TableView(View):
    """Encodes categories by frequency rank. Rare and unseen levels share code 0.

    A numeric column whose values float32 would merge is replaced by its ranks.

    Args:
        min_rows: The minimum number of training rows for a level to have its own code.
        takes_sparse: Whether the learner accepts sparse blocks.
        max_levels: The maximum number of levels with their own code, per column. By default there is no limit.
        keeps_order: Whether the columns stay in the recipe's order, for parameters that refer to their indices.
        stores_zeros: Whether a CSR matrix stores the zeros of categories and numbers, for a learner to which an absent
            entry means a missing value.
        category_names: Number columns to encode as categories, with a level for each value.
        missing_value: A number that means a missing value, besides NaN.
    """

    is_cacheable = True

    # Defaults for views that were pickled without these attributes.
    _stores_zeros = False
    _missing_value: float | None = None
    _level_values: Mapping[str, np.ndarray] = MappingProxyType({})
    _ordered_names: list[str] | None = None
    _rank_encoders: Mapping[str, RankEncoder] = MappingProxyType({})
    _block_widths: Mapping[str, int] = MappingProxyType({})

    def __init__(
        self,
        min_rows: int = 2,
        takes_sparse: bool = True,
        max_levels: int | None = None,
        keeps_order: bool = False,
        stores_zeros: bool = False,
        category_names: Collection[str] = (),
        missing_value: float | None = None,
    ) -> None:
        self._category_names, self._missing_value = category_names, missing_value
        self._min_rows, self._max_levels = min_rows, max_levels
        self._keeps_order, self._stores_zeros = keeps_order, stores_zeros
        self.takes_sparse = takes_sparse

    def fit(self, frame: Frame) -> None:
        self._level_codes, self._numeric_offsets, rank_encoders = {}, {}, {}
        for name in frame.names("category"):
            ranks = rank_levels(count_levels(frame, name), self._min_rows, self._max_levels)
            self._level_codes[name] = ranks.astype(np.float32)
        level_values, numeric_names = {}, frame.names("number", "time")
        examined_names = {*list_imprecise_candidates(frame, numeric_names), *self._category_names}
        for name in numeric_names:
            if name not in examined_names and self._missing_value is None:
                self._numeric_offsets[name] = 0.0
                continue
            values = self._mask_missing_values(frame.values(name))
            if name in self._category_names:
                level_values[name], counts = np.unique(values, return_counts=True)
                ranks = rank_levels(np.append(counts, 0), self._min_rows, self._max_levels)
                self._level_codes[name] = ranks.astype(np.float32)
                continue
            self._numeric_offsets[name] = compute_offset(values)
            if loses_precision(values, self._numeric_offsets[name]):
                rank_encoders[name] = RankEncoder.fit(values)
        self._rank_encoders, self._level_values = rank_encoders, level_values
        self._ordered_names = frame.names("category", "number", "time") if self._keeps_order else None
        self._sparse_column_names = frame.names("sparse")
        self._block_widths = {name: frame.columns[name].size for name in self._sparse_column_names}

    @property
    def names(self) -> list[str]:
        """The source column of each matrix column, up to the first sparse block."""
        return self._ordered_names or [*self._level_codes, *self._numeric_offsets]

    @property
    def feature_counts(self) -> dict[str, int]:
        return dict.fromkeys(self.names, 1) | dict(self._block_widths)

    def apply(self, frame: Frame) -> Table:
        names = self.names
        matrix = np.empty((len(frame), len(names)), np.float32, order="F")
        start = 0
        for group in frame.split_names(names):
            columns, start = matrix[:, start : start + len(group)], start + len(group)
            is_block = len(group) > 1 and self._missing_value is None
            if is_block:
                columns[:] = compress_extreme_values(frame.matrix(group))
            for index, name in enumerate(group):
                if not is_block or self._numeric_offsets.get(name) != 0 or name in self._rank_encoders:
                    columns[:, index] = self._encode_column(name, frame.values(name))
        if self._sparse_column_names:
            dense_block = _convert_with_zeros(matrix) if self._stores_zeros else sparse.csr_matrix(matrix)
            matrix = sparse.hstack([dense_block, *map(frame.values, self._sparse_column_names)], "csr")
        sizes = [int(table.max()) + 1 for table in self._level_codes.values()]
        if not self._ordered_names:
            return Table(matrix, sizes)
        return Table(matrix, sizes, names, [index for index, name in enumerate(names) if name in self._level_codes])

    def _encode_column(self, name: str, values: np.ndarray) -> np.ndarray:
        if name in self._level_values:
            return self._level_codes[name][_find_levels(self._level_values[name], self._mask_missing_values(values))]
        if name in self._level_codes:
            return map_codes(self._level_codes[name], values)
        values = self._mask_missing_values(values)
        if name in self._rank_encoders:
            return self._rank_encoders[name].encode_values(values)
        return compress_extreme_values(values - self._numeric_offsets[name])

    def _mask_missing_values(self, values: np.ndarray) -> np.ndarray:
        return values if self._missing_value is None else np.where(values == self._missing_value, np.nan, values)


def _find_levels(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` in the sorted `levels`, which may end in NaN, or `len(levels)` if absent."""
    indices = np.searchsorted(levels, values).clip(max=len(levels) - 1)
    is_found = (levels[indices] == values) | (np.isnan(levels[indices]) & np.isnan(values))
    return np.where(is_found, indices, len(levels))


def _convert_with_zeros(matrix: np.ndarray) -> Any:
    """Return a CSR matrix that stores every entry of `matrix` except NaN."""
    is_present = ~np.isnan(matrix)
    row_offsets = np.concatenate([[0], np.cumsum(is_present.sum(axis=1))])
    return sparse.csr_matrix((matrix[is_present], np.nonzero(is_present)[1], row_offsets), matrix.shape)
