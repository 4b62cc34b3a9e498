"""Comparing each row with a bounded sample of the distinct texts in its group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldwise.features.text.similarity_kernels import GROUP_STATISTICS, compare_with_references
from foldwise.features.text.text_batches import count_bytes, split_by_size

Vectorize = Callable[[pl.Series], Any]
"""Maps texts or embeddings to a CSR matrix whose rows have unit length or are empty."""


@dataclass(frozen=True)
class GroupMembers:
    """Texts and their groups.

    Attributes:
        groups: The key of each member's group.
        keys: The hash of each member's text, or 0 if it is empty.
        relevances: A number for each member, or NaN.
        items: Each member's text or embedding.
    """

    groups: np.ndarray
    keys: np.ndarray
    relevances: np.ndarray
    items: pl.Series

    def take_members(self, indices: np.ndarray) -> "GroupMembers":
        """Return the members at `indices`."""
        return GroupMembers(self.groups[indices], self.keys[indices], self.relevances[indices], self.items[indices])

    def select_references(self, max_count: int) -> "GroupMembers":
        """Return up to `max_count` distinct, non-empty texts of each group, sorted by group, with mean relevances.

        Those with the smallest hashes are kept, which is a uniform sample that does not depend on the row order.
        """
        order = np.lexsort((self.keys, self.groups))
        order = order[self.keys[order] != 0]
        groups, keys, relevances = self.groups[order], self.keys[order], self.relevances[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (groups[1:] != groups[:-1]) | (keys[1:] != keys[:-1])
        text_indices, groups = np.cumsum(is_first) - 1, groups[is_first]
        counts = np.bincount(text_indices, ~np.isnan(relevances))
        means = np.bincount(text_indices, np.nan_to_num(relevances)) / np.where(counts, counts, np.nan)
        is_kept = np.arange(len(groups)) - np.searchsorted(groups, groups) < max_count
        kept = order[is_first][is_kept]
        return GroupMembers(self.groups[kept], self.keys[kept], means[is_kept], self.items[kept])

    def count_item_bytes(self) -> np.ndarray:
        """Return the size of each item."""
        dtype = self.items.dtype
        return np.full(len(self.items), dtype.size) if isinstance(dtype, pl.Array) else count_bytes(self.items)


def compare_within_groups(
    rows: GroupMembers, fitted: GroupMembers | None, max_count: int, vectorize: Vectorize
) -> dict[str, np.ndarray]:
    """Return each of `GROUP_STATISTICS` for `rows`, by name.

    Args:
        rows: The members to describe.
        fitted: The references of the fitted groups. Any other group gets its references from `rows`.
        max_count: The maximum number of references in a group.
        vectorize: Converts the items.
    """
    result = np.full((len(GROUP_STATISTICS), len(rows.groups)), np.nan, np.float32)
    order = np.argsort(rows.groups, kind="stable")
    is_fitted = np.zeros(len(order), bool)
    if fitted:
        starts, ends = _find_ranges(fitted.groups, rows.groups[order])
        is_fitted = ends > starts
        result[:, order[is_fitted]] = _compare_sorted_rows(rows.take_members(order[is_fitted]), fitted, vectorize)
    new_rows = rows.take_members(order[~is_fitted])
    result[:, order[~is_fitted]] = _compare_sorted_rows(new_rows, new_rows.select_references(max_count), vectorize)
    return dict(zip(GROUP_STATISTICS, result, strict=True))


def _compare_sorted_rows(rows: GroupMembers, references: GroupMembers, vectorize: Vectorize) -> np.ndarray:
    """Return the statistics of `rows`, with shape (statistics, rows). Both arguments are sorted by group."""
    result = np.empty((len(GROUP_STATISTICS), len(rows.groups)), np.float32)
    if not len(rows.groups):
        return result
    groups, first_rows = np.unique(rows.groups, return_index=True)
    starts, ends = _find_ranges(references.groups, groups)
    counts = ends - starts
    references = references.take_members(np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum()))
    # A batch holds the references of its groups as well as its rows.
    sizes = rows.count_item_bytes()
    np.add.at(sizes, np.repeat(first_rows, counts), references.count_item_bytes())
    starts, ends = _find_ranges(references.groups, rows.groups)
    for batch in split_by_size(sizes):
        start, end = int(starts[batch][0]), int(ends[batch][-1])
        keys = np.concatenate([rows.keys[batch], references.keys[start:end]])
        _, first_indices, indices = np.unique(keys, return_index=True, return_inverse=True)
        matrix = vectorize(pl.concat([rows.items[batch], references.items[start:end]])[first_indices])
        row_vectors, reference_vectors = np.split(indices, [batch.stop - batch.start])
        vectors, ranges = (matrix.data, matrix.indices, matrix.indptr), (starts[batch] - start, ends[batch] - start)
        relevances = references.relevances[start:end]
        result[:, batch] = compare_with_references(
            vectors, matrix.shape[1], row_vectors, ranges, reference_vectors, relevances
        )
    return result


def _find_ranges(sorted_groups: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.searchsorted(sorted_groups, groups), np.searchsorted(sorted_groups, groups, "right")
