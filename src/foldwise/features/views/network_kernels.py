"""The numba kernel of `NetworkView`."""

import numpy as np

from foldwise.utils.jit import compile_kernel


@compile_kernel
def fill_ramps(ramps: np.ndarray, values: np.ndarray, edges: np.ndarray, median: float) -> None:
    """Fill `ramps` with how far each of `values` is through each bin of `edges`, less 1 for bins up to `median`."""
    for row, value in enumerate(values):
        for index in range(len(edges) - 1):
            low, high = edges[index], edges[index + 1]
            ramps[row, index] = min(max((value - low) / (high - low), 0.0), 1.0) - (median >= high)
