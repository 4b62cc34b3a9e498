"""Numba kernels for cross-fitted statistics of a target within groups.

`groups` has the group of each row, `fit_groups` and `targets` those of each labelled row, and `excluded` the positions
among the labelled rows to leave out. A kernel writes to `output` at the indices `rows`.
"""

import numpy as np

from foldwise.utils.jit import compile_kernel


@compile_kernel
def fill_group_means(
    sums: np.ndarray,
    excluded_sums: np.ndarray,
    groups: np.ndarray,
    fit_groups: np.ndarray,
    targets: np.ndarray,
    excluded: np.ndarray,
    rows: np.ndarray,
    prior: float,
    smoothing: float,
    output: np.ndarray,
) -> None:
    """Write the mean target of each row's group, shrunk towards `prior` with the weight of `smoothing` rows.

    `sums` has each group's total target and row count over all labelled rows, from which those left out are subtracted.
    `excluded_sums` has the same shape, and is zero before and after the call.
    """
    for position in excluded:
        group = np.uintp(fit_groups[np.uintp(position)])
        excluded_sums[group, 0] += targets[np.uintp(position)]
        excluded_sums[group, 1] += 1
    for row in rows:
        group = np.uintp(groups[np.uintp(row)])
        total, count = sums[group, 0] - excluded_sums[group, 0], sums[group, 1] - excluded_sums[group, 1]
        output[np.uintp(row)] = (total + smoothing * prior) / (count + smoothing)
    if len(sums) < len(excluded):
        excluded_sums[:] = 0
    else:
        for position in excluded:
            group = np.uintp(fit_groups[np.uintp(position)])
            excluded_sums[group, 0] = excluded_sums[group, 1] = 0


@compile_kernel
def compute_group_quantiles(
    group_count: int, fit_groups: np.ndarray, targets: np.ndarray, positions: np.ndarray, quantile: float
) -> np.ndarray:
    """Return the lower `quantile` of each group among the `positions`, which are sorted by target, or NaN if empty."""
    ranks, quantiles = np.zeros(group_count, np.int32), np.full(group_count, np.nan)
    for position in positions:
        ranks[fit_groups[position]] += 1
    for group in range(group_count):
        ranks[group] = int(quantile * (ranks[group] - 1))
    for position in positions:
        group = fit_groups[position]
        if ranks[group] == 0:
            quantiles[group] = targets[position]
        ranks[group] -= 1
    return quantiles
