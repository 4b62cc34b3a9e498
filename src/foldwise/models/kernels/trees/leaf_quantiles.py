"""The weighted quantile of each leaf's residuals. No branch depends on a row, since half would be mispredicted."""

import numpy as np

from foldwise.utils.jit import compile_kernel, compile_subkernel


@compile_subkernel
def _select_quantile(values: np.ndarray, weights: np.ndarray, target_weight: float) -> float:
    """Return the least of `values` at which the cumulative `weights` reach `target_weight`. Both are overwritten.

    This is quickselect. It discards all values that equal the pivot, and so stays linear when most are equal.
    """
    count = len(values)
    while True:
        pivot, lower_weight, pivot_weight = values[count // 2], 0.0, 0.0
        for index in range(count):
            lower_weight += weights[index] * np.float32(values[index] < pivot)
            pivot_weight += weights[index] * np.float32(values[index] == pivot)
        if target_weight <= lower_weight:
            sign = np.float32(-1)
        elif target_weight > lower_weight + pivot_weight:
            sign, target_weight = np.float32(1), target_weight - lower_weight - pivot_weight
        else:
            return pivot
        kept_count = np.uintp(0)
        for index in range(count):
            value = values[index]
            values[kept_count], weights[kept_count] = value, weights[index]
            kept_count += np.uintp(sign * value > sign * pivot)
        if not kept_count:
            return pivot
        count = int(np.intp(kept_count))


@compile_kernel
def compute_leaf_quantiles(
    residuals: np.ndarray, weights: np.ndarray, leaves: np.ndarray, node_count: int, quantile: float, l2: float
) -> np.ndarray:
    """Return the weighted `quantile` of the `residuals` of each of `node_count` nodes, given each row's in `leaves`.

    A leaf of total weight W is shrunk by the factor W / (W + `l2`). Rows with no weight are ignored.
    """
    starts = np.zeros(node_count + 1, np.int64)
    for row in range(len(leaves)):
        starts[leaves[row]] += weights[row] > 0
    # Each leaf gets one spare cell, to which a row with no weight may be written.
    start = 0
    for node in range(node_count + 1):
        start, starts[node] = start + starts[node] + 1, start
    stops = starts.copy()
    leaf_residuals, leaf_weights = np.empty(start, np.float32), np.empty(start, np.float32)
    for row in range(len(leaves)):
        cell = np.uintp(stops[leaves[row]])
        leaf_residuals[cell], leaf_weights[cell] = residuals[row], weights[row]
        stops[leaves[row]] += weights[row] > 0

    quantiles = np.zeros(node_count)
    for node in range(node_count):
        node_weights, total_weight = leaf_weights[starts[node] : stops[node]], 0.0
        for weight in node_weights:
            total_weight += weight
        if total_weight > 0:
            value = _select_quantile(leaf_residuals[starts[node] : stops[node]], node_weights, quantile * total_weight)
            quantiles[node] = value * total_weight / (total_weight + l2)
    return quantiles
