"""Numba kernels over category codes."""

import numpy as np

from foldwise.utils.jit import compile_kernel


@compile_kernel
def add_counts(counts: np.ndarray, codes: np.ndarray) -> None:
    """Increment `counts` at each of `codes`."""
    for code in codes:
        counts[code] += 1


@compile_kernel
def add_sums(sums: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    """Add each row of `values` to the row of `sums` given by `codes`. The last column of `sums` counts the rows."""
    output_count = values.shape[1]
    for row in range(len(codes)):
        level = np.uintp(codes[row])
        for output in range(output_count):
            sums[level, output] += values[row, output]
        sums[level, output_count] += 1


@compile_kernel
def map_codes(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `table[codes]`, using the last entry for codes that are out of range."""
    values = np.empty(len(codes), table.dtype)
    last_index = np.uintp(len(table) - 1)
    for row in range(len(codes)):
        values[row] = table[min(np.uintp(codes[row]), last_index)]
    return values


@compile_kernel
def compute_time_since_last(codes: np.ndarray, times: np.ndarray, order: np.ndarray, level_count: int) -> np.ndarray:
    """Return each row's time since the previous distinct time of its level, or NaN if there is none.

    Args:
        codes: The level of each row. Codes of 0, or not below `level_count`, get NaN.
        times: The time of each row.
        order: The row indices in time order.
        level_count: The number of levels.
    """
    gaps = np.full(len(codes), np.nan, np.float32)
    latest_times, previous_times = np.full(level_count, np.nan), np.full(level_count, np.nan)
    for row in order:
        level = codes[row]
        if 0 < level < level_count and not np.isnan(times[row]):
            if times[row] != latest_times[level]:
                previous_times[level], latest_times[level] = latest_times[level], times[row]
            gaps[row] = times[row] - previous_times[level]
    return gaps
