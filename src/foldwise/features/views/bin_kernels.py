"""The kernels of `BinnedView`. A code is 1 more than the number of thresholds below the value, or 0 if it is NaN."""

import numpy as np

from foldwise.utils.jit import compile_inline, compile_kernel

_CAPPING_PASS_COUNT = 4
_MAX_CELL_COUNT = 8_192


@compile_kernel
def compute_thresholds(sorted_values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return midpoints between the finite `sorted_values` that give at most `bin_count` bins of similar frequency."""
    distinct, counts = np.empty(len(sorted_values)), np.empty(len(sorted_values), np.int64)
    distinct_count = 0
    for value in sorted_values:
        if not np.isfinite(value):
            continue
        if distinct_count and value == distinct[distinct_count - 1]:
            counts[distinct_count - 1] += 1
        else:
            distinct[distinct_count], counts[distinct_count] = value, 1
            distinct_count += 1
    total = 0
    for index in range(distinct_count):
        total += counts[index]
    # Counts are capped at the size of one bin, so that a very frequent value does not consume several bins.
    for _ in range(_CAPPING_PASS_COUNT):
        max_count, total = -(-total // bin_count), 0
        for index in range(distinct_count):
            counts[index] = min(counts[index], max_count)
            total += counts[index]
    thresholds, threshold_count, cumulative_count, next_quantile = np.empty(bin_count), 0, 0, 1
    for index in range(distinct_count - 1):
        cumulative_count += counts[index]
        if distinct_count <= bin_count or cumulative_count * bin_count >= next_quantile * total:
            thresholds[threshold_count] = distinct[index] / 2 + distinct[index + 1] / 2
            threshold_count, next_quantile = threshold_count + 1, cumulative_count * bin_count // total + 1
    return thresholds[:threshold_count].copy()


@compile_inline
def _find_cell(value: float, origin: float, scale: float, last_cell: float) -> np.uintp:
    position = (value - origin) * scale
    return np.uintp(np.int64(min(position, last_cell) if position > 0 else 0.0))


@compile_kernel
def fill_bin_codes(values: np.ndarray, thresholds: np.ndarray, codes: np.ndarray) -> None:
    """Write the code of each of `values` to `codes`, for at most 254 `thresholds`.

    A uniform grid gives the first threshold that a value could exceed, so that its binary search needs few steps.
    """
    cell_count = min(len(values) // 8 + 1, _MAX_CELL_COUNT)
    origin, scale, last_cell = 0.0, 0.0, cell_count - 1.0
    if len(thresholds) > 1:
        origin, scale = thresholds[0], last_cell / (thresholds[-1] - thresholds[0])
    padded_thresholds, first_indices = np.full(512, np.inf), np.zeros(cell_count + 1, np.uint8)
    for index in range(len(thresholds)):
        padded_thresholds[index] = thresholds[index]
        first_indices[_find_cell(thresholds[index], origin, scale, last_cell) + np.uintp(1)] += 1
    first_step = np.uintp(1)
    for cell in range(cell_count):
        while 2 * first_step <= first_indices[cell + 1]:
            first_step *= np.uintp(2)
        first_indices[cell + 1] += first_indices[cell]
    for row in range(len(values)):
        value, step = values[row], first_step
        lower_count = np.uintp(first_indices[_find_cell(value, origin, scale, last_cell)])
        while step:
            lower_count += step * np.uintp(padded_thresholds[lower_count + step - np.uintp(1)] < value)
            step >>= np.uintp(1)
        codes[row] = 0 if np.isnan(value) else lower_count + np.uintp(1)


@compile_kernel
def compute_sparse_thresholds(
    sorted_values: np.ndarray, column_starts: np.ndarray, bin_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated thresholds of the columns of a CSC matrix, and each column's start among them."""
    thresholds, starts = np.empty(len(sorted_values)), np.zeros(len(column_starts), np.int64)
    for column in range(len(bin_counts)):
        values = sorted_values[column_starts[column] : column_starts[column + 1]]
        starts[column + 1] = starts[column]
        for threshold in compute_thresholds(values, bin_counts[column]):
            thresholds[starts[column + 1]] = threshold
            starts[column + 1] += 1
    return thresholds[: starts[-1]].copy(), starts


@compile_kernel
def compute_sparse_codes(
    values: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return the code of each of `values`, which is in the column of the same index in `columns`. A 0 has code 0."""
    codes = np.zeros(len(values), np.uint8)
    for entry, value in enumerate(values):
        if value != 0 and not np.isnan(value):
            codes[entry] = 1
            for index in range(starts[columns[entry]], starts[columns[entry] + 1]):
                codes[entry] += thresholds[index] < value
    return codes
