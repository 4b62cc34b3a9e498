"""Unsupervised steps that drop columns based on their values."""

import math
from collections.abc import Iterator
from itertools import chain, compress
from typing import Any

import numpy as np
from pydantic import Field

from foldwise.features.step import DENSE_ROLES, NUMERIC_ROLES, FittedStep
from foldwise.features.steps.numbers import Standardizer
from foldwise.storage.columns import CODED_ROLES, Frame

_GRAM_BLOCK_ROW_COUNT = 256


class _ColumnFilterStep(FittedStep):
    """A step whose state is the list of column names to drop."""

    default_columns = list(DENSE_ROLES)

    def removes(self, available: list[str], state: Any) -> list[str]:
        return state


class DropConstant(_ColumnFilterStep):
    """Drop constant or nearly constant columns."""

    share: float = Field(1.0, gt=0, le=1)
    """Drop a column if its most frequent value covers at least this fraction of the rows."""

    def fit(self, frame: Frame) -> list[str]:
        run_length = max(math.ceil(self.share * len(frame)), 1)

        def find_constant_columns(_: slice, block: np.ndarray) -> list[bool]:
            ordered = np.sort(block, axis=1)
            # A value that is frequent enough fills a run of the sorted values. NaN is sorted last.
            firsts, lasts = ordered[:, : len(frame) - run_length + 1], ordered[:, run_length - 1 :]
            return ((firsts == lasts) | np.isnan(firsts)).any(axis=1).tolist()

        return list(compress(self.columns, chain.from_iterable(frame.map_blocks(find_constant_columns, self.columns))))


class DropDuplicate(_ColumnFilterStep):
    """Drop each column that duplicates an earlier one. Categories that differ only in their labels are duplicates."""

    def fit(self, frame: Frame) -> list[str]:
        import xxhash

        from foldwise.storage.vocabulary import Vocabulary, compute_number_keys

        names_by_digest: dict[bytes, str] = {}
        for name in self.columns:
            keys = compute_number_keys(frame.values(name))
            if frame.columns[name].role in CODED_ROLES:
                keys, _ = Vocabulary().encode_keys(keys)
            names_by_digest.setdefault(xxhash.xxh3_128_digest(keys.data), name)
        unique_names = set(names_by_digest.values())
        return [name for name in self.columns if name not in unique_names]


class DropCorrelated(_ColumnFilterStep):
    """Drop each numeric column that is highly correlated with an earlier column that is kept."""

    above: float = Field(0.95, gt=0, lt=1)
    """The threshold on the absolute Pearson correlation. Missing values are imputed with the mean."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    def fit(self, frame: Frame) -> list[str]:
        standardizer = Standardizer(frame, self.columns)
        is_retained, norms = np.zeros(len(self.columns), bool), np.empty(len(self.columns))
        for start, products in self._iter_gram_rows(frame, standardizer):
            stop = start + len(products)
            norms[start:stop] = np.sqrt(products.diagonal(start))
            is_correlated = np.abs(products) > self.above * np.outer(norms[start:stop], norms[:stop])
            for index, row in enumerate(is_correlated, start):
                is_retained[index] = not (row & is_retained[:stop]).any()
        return [self.columns[index] for index in np.flatnonzero(~is_retained)]

    def _iter_gram_rows(self, frame: Frame, standardizer: Standardizer) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index of a row of the z-scores' Gram matrix, and the rows from it, up to the last's diagonal."""
        column_count = len(self.columns)
        if len(frame) < column_count:
            # The whole matrix would be larger than the table.
            z_scores = standardizer.compute_z_scores(frame)
            for start in range(0, column_count, _GRAM_BLOCK_ROW_COUNT):
                stop = start + _GRAM_BLOCK_ROW_COUNT
                yield start, z_scores[:, start:stop].T @ z_scores[:, :stop]
            return
        gram_matrix = np.zeros((column_count, column_count))
        for chunk in frame.chunks(1 << 16):
            z_scores = standardizer.compute_z_scores(chunk)
            gram_matrix += z_scores.T @ z_scores
        yield 0, gram_matrix
