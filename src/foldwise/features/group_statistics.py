"""Cross-fitted statistics of a target within the levels of many crosses."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foldwise.features.levels import compute_joint_keys
from foldwise.features.wide_step import CrossFitPlan


class CrossGroups:
    """The groups of rows that agree in each of `code_arrays`, whose int32 codes are below `sizes`.

    Attributes:
        plan: The rows to fit on and to compute.
        ids: The group of each row, which is below `count`.
        fit_ids: The group of each of `plan.fit_rows`.
    """

    def __init__(self, code_arrays: Sequence[np.ndarray], sizes: Sequence[int], plan: CrossFitPlan) -> None:
        from foldwise.storage.vocabulary import Vocabulary

        self.plan, self.ids, self.count = plan, code_arrays[0], sizes[0]
        for index in range(1, len(sizes)):
            # A table with more entries than there are rows costs more to clear than hashing does.
            if self.count * sizes[index] > 2 * len(self.ids):
                vocabulary, keys = Vocabulary(), compute_joint_keys([self.ids, *code_arrays[index:]], len(self.ids))
                self.ids, self.count = vocabulary.encode_keys(keys)[0], vocabulary.size
                break
            self.ids, self.count = self.ids * sizes[index] + code_arrays[index], self.count * sizes[index]
        self.fit_ids = self.ids.take(plan.fit_rows)

    def compute_frequencies(self) -> np.ndarray:
        """Return the fraction of the labelled rows that are in each row's group, or NaN if it may use none."""
        counts, frequencies = np.bincount(self.fit_ids, minlength=self.count), np.full(len(self.ids), np.nan)
        for excluded, rows in self.plan.blocks:
            if included_count := len(self.fit_ids) - len(excluded):
                included_counts = counts - np.bincount(self.fit_ids[excluded], minlength=self.count)
                frequencies[rows] = included_counts[self.ids[rows]] / included_count
        return frequencies


class GroupedTarget:
    """The `values` of one target on the `fit_rows` of `plan`. Means are smoothed with the weight `smoothing`."""

    def __init__(self, values: np.ndarray, plan: CrossFitPlan, smoothing: float) -> None:
        self._values, self._plan, self._smoothing = np.ascontiguousarray(values), plan, smoothing
        # Under time validation the first block has no earlier rows, so its encoding is missing.
        subsets = (np.delete(values, excluded) for excluded, _ in plan.blocks)
        self._priors = [float(subset.mean()) if len(subset) else np.nan for subset in subsets]

    def compute_means(self, groups: CrossGroups) -> np.ndarray:
        """Return the smoothed mean of each row's group in `groups`."""
        from foldwise.features.group_kernels import fill_group_means
        from foldwise.features.kernels import add_sums

        (sums, excluded_sums), means = np.zeros((2, groups.count, 2)), np.zeros(len(groups.ids))
        add_sums(sums, groups.fit_ids, self._values.reshape(-1, 1))
        arrays = (sums, excluded_sums, groups.ids, groups.fit_ids, self._values)
        for (excluded, rows), prior in zip(self._plan.blocks, self._priors, strict=True):
            fill_group_means(*arrays, excluded, rows, prior, self._smoothing, means)
        return means

    def compute_stds(self, groups: CrossGroups) -> np.ndarray:
        """Return the standard deviation of each row's group in `groups`, from its smoothed moments."""
        deviations, squares = self._moments
        return np.sqrt(np.maximum(squares.compute_means(groups) - np.square(deviations.compute_means(groups)), 0))

    def compute_quantiles(self, groups: CrossGroups, quantile: float) -> np.ndarray:
        """Return the lower `quantile` of each row's group in `groups`, or NaN if the group has no labelled row."""
        from foldwise.features.group_kernels import compute_group_quantiles

        quantiles = np.full(len(groups.ids), np.nan)
        for (_, rows), positions in zip(self._plan.blocks, self._sorted_positions, strict=True):
            table = compute_group_quantiles(groups.count, groups.fit_ids, self._values, positions, quantile)
            quantiles[rows] = table[groups.ids[rows]]
        return quantiles

    @cached_property
    def _moments(self) -> list["GroupedTarget"]:
        # Without centering, the variance of a target with a large offset would cancel to rounding error.
        deviations = self._values - self._priors[-1]
        return [GroupedTarget(deviations**power, self._plan, self._smoothing) for power in (1, 2)]

    @cached_property
    def _sorted_positions(self) -> list[np.ndarray]:
        order = np.argsort(self._values)
        return [order[~np.isin(order, excluded)] for excluded, _ in self._plan.blocks]
