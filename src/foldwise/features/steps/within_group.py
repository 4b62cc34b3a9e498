"""Ranks, z-scores and differences within a query or another group."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import Field

from foldwise.features.group_step import GroupStep, read_finite_values
from foldwise.features.step import NUMERIC_ROLES, Outputs
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

Statistic = Literal["rank", "zscore", "difference"]
_STATISTICS = get_args(Statistic)


class WithinGroup(GroupStep):
    """Add each number's rank, z-score or difference within its query or group, as `COLUMN_STAT_in_KEY`."""

    stats: list[Statistic] = Field(["rank", "zscore"], min_length=1)
    """`rank` is the fraction of the group's values that are smaller, with ties counted as half. `zscore` is 0 in a
    constant group. `difference` is from the group's mean."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    def fit(self, frame: Frame) -> "dict[str, _GroupedValues] | None":
        if self.is_by_query:
            return None
        group_keys, group_indices = np.unique(self.compute_group_keys(frame), return_inverse=True)

        def fit_column(name: str) -> _GroupedValues:
            return _GroupedValues.from_rows(group_keys, group_indices, read_finite_values(frame, name))

        return self._map_columns(fit_column, frame)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        keys = self.compute_group_keys(frame)
        if state:
            distinct_keys, key_indices = np.unique(keys, return_inverse=True)

        def compute_outputs(name: str) -> Outputs:
            values = read_finite_values(frame, name)
            if state:
                group_indices = state[name].find_groups(distinct_keys)[key_indices]
                stats, is_new = state[name].compute_stats(group_indices, values), group_indices < 0
                stats[:, is_new] = _compute_stats_among_rows(keys[is_new], values[is_new])
            else:
                stats = _compute_stats_among_rows(keys, values)
            return {
                self.name_output(f"{name}_{stat}"): stats[_STATISTICS.index(stat)].astype(np.float32)
                for stat in self.stats
            }

        return self._collect_outputs(compute_outputs, frame)


@dataclass(frozen=True)
class _GroupedValues:
    """The values of one column in each fitted group.

    Attributes:
        keys: The sorted keys of the groups.
        counts: The number of values in each group.
        distinct_values: The sorted distinct values of all groups.
        positions: The sorted `group index * (len(distinct_values) + 1) + value index` of every value.
        moments: Each group's mean and standard deviation, with shape (2, groups).
    """

    keys: np.ndarray
    counts: np.ndarray
    distinct_values: np.ndarray
    positions: np.ndarray
    moments: np.ndarray

    @classmethod
    def from_rows(cls, keys: np.ndarray, group_indices: np.ndarray, values: np.ndarray) -> Self:
        """Index the non-missing `values`, whose groups are at `group_indices` of the sorted `keys`."""
        group_indices, values = group_indices[~np.isnan(values)], values[~np.isnan(values)]
        distinct_values, value_indices = np.unique(values, return_inverse=True)
        positions = np.sort(group_indices * (len(distinct_values) + 1) + value_indices)
        counts = np.bincount(group_indices, minlength=len(keys))
        means = np.bincount(group_indices, values, len(keys)) / np.maximum(counts, 1)
        # A second pass removes the rounding error of the sums, which would give a constant group a deviation.
        means += np.bincount(group_indices, values - means[group_indices], len(keys)) / np.maximum(counts, 1)
        square_sums = np.bincount(group_indices, np.square(values - means[group_indices]), len(keys))
        moments = np.stack([means, np.sqrt(square_sums / np.maximum(counts, 1))])
        return cls(keys, counts, distinct_values, positions, moments)

    def find_groups(self, keys: np.ndarray) -> np.ndarray:
        """Return the group index of each of `keys`, or -1 if it has no values."""
        indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where((self.keys[indices] == keys) & (self.counts[indices] > 0), indices, -1)

    def compute_stats(self, group_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the statistics of `values`, with shape (3, rows). They are arbitrary where `group_indices` is -1."""
        # The second search finds the first value that is larger.
        value_indices = _search_in_order(self.distinct_values, np.stack([values, np.nextafter(values, np.inf)]))
        queries = group_indices * (len(self.distinct_values) + 1) + value_indices
        smaller, not_larger = _search_in_order(self.positions, queries)
        starts, counts = (np.cumsum(self.counts) - self.counts)[group_indices], self.counts[group_indices]
        ranks = np.where(np.isnan(values), np.nan, ((smaller + not_larger) / 2 - starts) / np.maximum(counts, 1))
        means, stds = self.moments[:, group_indices]
        return np.stack([ranks, _standardize_values(values, means, stds), values - means])


def _search_in_order(sorted_values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return `np.searchsorted` for two nearly equal rows of `queries`. In random order, most steps miss the cache."""
    order, indices = np.argsort(queries[0]), np.empty(queries.shape, np.int64)
    for row, row_queries in zip(indices, queries, strict=True):
        row[order] = np.searchsorted(sorted_values, row_queries[order])
    return indices


def _compute_stats_among_rows(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the statistics of `values` among the rows with equal `keys`, with shape (3, rows)."""
    table, value = pl.DataFrame({"key": keys, "value": values}, nan_to_null=True), pl.col("value")
    stats = {"rank": (value.rank() - 0.5) / value.count(), "mean": value.mean(), "std": value.std(0)}
    ranks, means, stds = table.select(**{name: stat.over("key") for name, stat in stats.items()}).to_numpy().T
    return np.stack([ranks, _standardize_values(values, means, stds), values - means])


def _standardize_values(values: np.ndarray, means: np.ndarray, stds: np.ndarray) -> np.ndarray:
    # Rounding leaves a constant group a tiny deviation.
    return (values - means) / np.where(stds > 1e-14 * np.abs(means), stds, np.inf)
