"""Views for learners that need a finite numeric matrix: imputed, scaled and one-hot encoded."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.features.bins import compute_column_edges, read_codes
from foldwise.features.levels import count_levels, map_codes, select_frequent_levels
from foldwise.features.views import precision
from foldwise.features.views.base import View
from foldwise.features.views.numeric_encoder import NumericEncoder
from foldwise.features.views.precision import SKLEARN_TREE_RESOLUTION, RankEncoder
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse

MAX_DENSE_LEVELS = 32
_COUNT_VIEW_BIN_COUNT = 8


class MatrixView(View):
    """Produces a float32 matrix: numbers, then level frequencies, then one-hot levels, then sparse blocks.

    Args:
        takes_sparse: If True, every level has a column, and the matrix is CSR unless it is mostly nonzero. If False, it
            is dense: a category's most frequent levels have columns, and if it has others, so does its log frequency.
        scale: Whether to standardize the numbers. If False, a column whose values float32 would merge becomes ranks.
    """

    is_cacheable = True

    # The default for views that were pickled without this attribute.
    _rank_encoders: Mapping[str, RankEncoder] = MappingProxyType({})

    def __init__(self, takes_sparse: bool, scale: bool = True) -> None:
        self.takes_sparse = takes_sparse
        self._should_scale = scale

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Earlier versions pickled an encoder for each column.
        if (encoders := vars(self).pop("_numeric_encoders", None)) is not None:
            self._numeric_names, self._encoder = list(encoders), NumericEncoder.concatenate_encoders(encoders.values())

    def fit(self, frame: Frame) -> None:
        self._numeric_names = numeric_names = frame.names("number", "time")
        encoders = frame.map_blocks(lambda _, block: NumericEncoder.fit_block(block), numeric_names)
        self._encoder = NumericEncoder.concatenate_encoders(encoders)
        unscaled_names = [] if self._should_scale else numeric_names
        self._rank_encoders = {
            name: RankEncoder.fit(frame.values(name))
            for name in precision.list_imprecise_candidates(frame, unscaled_names, SKLEARN_TREE_RESOLUTION)
            if precision.loses_precision(frame.values(name), resolution=SKLEARN_TREE_RESOLUTION)
        }
        self._sparse_column_names = frame.names("sparse")
        self._one_hot_indices: dict[str, np.ndarray] = {}
        self._frequencies: dict[str, np.ndarray] = {}
        self._level_count = 0
        for name in frame.names("category"):
            counts = count_levels(frame, name)
            levels = select_frequent_levels(counts, 1, None if self.takes_sparse else MAX_DENSE_LEVELS)
            self._one_hot_indices[name] = np.full(len(counts), -1, np.int32)
            self._one_hot_indices[name][levels] = self._level_count + np.arange(len(levels))
            self._level_count += len(levels)
            if len(levels) < np.count_nonzero(counts):
                self._frequencies[name] = np.log(np.maximum(counts, 1)) / np.log(len(frame))
        has_few_levels = self._level_count <= 3 * (len(numeric_names) + len(self._one_hot_indices))
        self._is_dense = not self.takes_sparse or (has_few_levels and not self._sparse_column_names)

    def apply(self, frame: Frame) -> Any:
        number_width = len(self._numeric_names) + int(self._encoder.has_missing_indicator.sum())
        numeric_width = number_width + len(self._frequencies)
        dense_width = numeric_width + self._level_count if self._is_dense else numeric_width
        matrix = np.zeros((len(frame), dense_width), np.float32, order="F")
        self._fill_numbers(matrix.T, frame)
        for index, (name, table) in enumerate(self._frequencies.items(), number_width):
            matrix[:, index] = map_codes(table, frame.values(name))
        indices = _map_levels(frame, self._one_hot_indices, {})
        if self._is_dense:
            has_column = indices >= 0
            matrix[np.nonzero(has_column)[0], numeric_width + indices[has_column]] = 1
            return np.ascontiguousarray(matrix)
        blocks = [sparse.csr_matrix(matrix)] if numeric_width else []
        blocks += _build_one_hot_blocks(indices, self._level_count)
        return _hstack_blocks(*blocks, *map(frame.values, self._sparse_column_names))

    def list_features(self, frame: Frame) -> list[tuple[str, str]]:
        features = []
        for name, [has_indicator] in zip(self._numeric_names, self._encoder.has_missing_indicator, strict=True):
            features += [(name, name), (name, f"{name} is missing")][: 1 + has_indicator]
        features += [(name, f"{name} frequency") for name in self._frequencies]
        for name, indices in self._one_hot_indices.items():
            codes = np.argsort(indices)[np.count_nonzero(indices < 0) :]
            labels = frame.columns[name].labels().gather(codes).fill_null("missing")
            features += [(name, f"{name}={label}") for label in labels]
        for name in self._sparse_column_names:
            features += [(name, f"{name}_{index}") for index in range(frame.columns[name].size)]
        return features

    def _fill_numbers(self, features: np.ndarray, frame: Frame) -> None:
        """Write each number, followed by any missing indicator, into the first rows of `features`."""
        has_indicator = self._encoder.has_missing_indicator[:, 0]
        feature_indices = np.arange(len(has_indicator)) + np.cumsum(has_indicator) - has_indicator

        def fill_block(columns: slice, block: np.ndarray) -> None:
            indices, is_flagged = feature_indices[columns], has_indicator[columns]
            features[indices[is_flagged] + 1] = np.isnan(block[is_flagged])
            encoded = self._encoder.select_columns(columns).encode_values(block, self._should_scale)
            for index, name in enumerate(self._numeric_names[columns] if self._rank_encoders else ()):
                if name in self._rank_encoders:
                    encoded[index] = self._rank_encoders[name].encode_values(encoded[index])
            features[indices] = encoded

        frame.map_blocks(fill_block, self._numeric_names)


class CountView(View):
    """Produces a non-negative CSR matrix: one-hot levels and numeric bins, then sparse blocks."""

    is_cacheable = True

    def fit(self, frame: Frame) -> None:
        self._bin_edges = compute_column_edges(frame, _COUNT_VIEW_BIN_COUNT)
        self._sparse_column_names = frame.names("sparse")
        self._one_hot_indices, self._level_count = {}, 0
        for name in frame.names("category", "number", "time"):
            counts = np.ones(len(self._bin_edges[name]) + 2) if name in self._bin_edges else count_levels(frame, name)
            self._one_hot_indices[name] = np.where(counts > 0, self._level_count + np.cumsum(counts > 0) - 1, -1)
            self._level_count += int(np.count_nonzero(counts))

    def apply(self, frame: Frame) -> Any:
        blocks = _build_one_hot_blocks(_map_levels(frame, self._one_hot_indices, self._bin_edges), self._level_count)
        matrix = _hstack_blocks(*blocks, *map(frame.values, self._sparse_column_names))
        if (minimum := matrix.data.min(initial=0)) < 0:
            raise FoldwiseError(f"the learner requires non-negative counts, but a sparse block has {minimum=:g}.")
        return matrix


def _map_levels(frame: Frame, tables: dict[str, np.ndarray], bin_edges: dict[str, np.ndarray]) -> np.ndarray:
    """Return the one-hot column index of each row's level in each of `tables`, or -1 if the level has no column."""
    indices = np.empty((len(frame), len(tables)), np.int32)
    for index, (name, table) in enumerate(tables.items()):
        indices[:, index] = map_codes(table, read_codes(frame, name, bin_edges))
    return indices


def _build_one_hot_blocks(indices: np.ndarray, column_count: int) -> list[Any]:
    """Return one CSR block with a 1 at each of `indices` that is not -1, or no block if `column_count` is 0."""
    if not column_count:
        return []
    has_column = indices >= 0
    indptr = np.concatenate([[0], np.cumsum(has_column.sum(1))])
    ones = np.ones(indptr[-1], np.float32)
    return [sparse.csr_matrix((ones, indices[has_column], indptr), (len(indices), column_count))]


def _hstack_blocks(*blocks: Any) -> Any:
    return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, "csr")
