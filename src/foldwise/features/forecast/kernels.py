"""Statistics of windows of a matrix with shape (groups, periods), in which NaN is a missing value.

Each row's window is read anew, so a result depends only on the values inside it, and not on the other rows.
"""

import numpy as np
from numba import njit

from foldwise.utils.jit import compile_inline, compile_kernel, prefetch_element

MEAN, SUM, STD, MIN, MAX, MEDIAN, NONZERO, SLOPE, INTERCEPT, MEAN_ABSOLUTE, EWM = range(11)

# Sums may be reordered, so that they vectorize. Full fastmath would also assume that there is no NaN.
_compile_reduction = njit(fastmath={"reassoc", "nsz"}, error_model="numpy", inline="never")
_PREFETCH_DISTANCE = 8

# The first index in the flattened matrix, the length and the stride. A slice would cost two atomic operations.
Window = tuple[int, int, int]


@compile_inline
def _read_cell(cells: np.ndarray, window: Window, index: int) -> float:
    return cells[np.uintp(window[0] + index * window[2])]


@_compile_reduction
def _compute_mean(cells: np.ndarray, window: Window, statistic: int) -> tuple[float, float]:
    """Return the mean of the values, their sizes or their being nonzero, and the number of values."""
    total, count = 0.0, 0
    for i in range(window[1]):
        value = _read_cell(cells, window, i)
        is_known = value == value
        value = abs(value) if statistic == MEAN_ABSOLUTE else value
        term = np.float64(value != 0) if statistic == NONZERO else np.float64(value)
        total += term if is_known else 0.0
        count += is_known
    return total / count, np.float64(count)


@_compile_reduction
def _compute_weighted_mean(cells: np.ndarray, window: Window, weights: np.ndarray) -> float:
    total = total_weight = 0.0
    for i in range(window[1]):
        value, weight = np.float64(_read_cell(cells, window, i)), weights[np.uintp(len(weights) - window[1] + i)]
        total += weight * value if value == value else 0.0
        total_weight += weight if value == value else 0.0
    return total / total_weight


@_compile_reduction
def _compute_std(cells: np.ndarray, window: Window, mean: float, count: float) -> float:
    total = 0.0
    for i in range(window[1]):
        deviation = _read_cell(cells, window, i) - mean
        total += deviation * deviation if deviation == deviation else 0.0
    return np.sqrt(total / (count - 1)) if count > 1 else np.nan


@_compile_reduction
def _fit_line(cells: np.ndarray, window: Window, mean: float, count: float) -> tuple[float, float]:
    """Return the least squares slope, which is 0 for one value, and the line's value at the end of `window`."""
    age_sum = square_sum = product_sum = 0.0
    for i in range(window[1]):
        deviation, age = _read_cell(cells, window, i) - mean, np.float64(np.int32(window[1] - 1 - i))
        age_sum += age if deviation == deviation else 0.0
        square_sum += age * age if deviation == deviation else 0.0
        product_sum += age * deviation if deviation == deviation else 0.0
    slope = -product_sum / (square_sum - age_sum * age_sum / count) if count > 1 else 0.0 * mean
    return slope, mean + slope * age_sum / count


@_compile_reduction
def _compute_extreme(cells: np.ndarray, window: Window, sign: float) -> float:
    extreme = -np.inf
    for i in range(window[1]):
        value = sign * _read_cell(cells, window, i)
        extreme = value if value > extreme else extreme
    return sign * extreme if extreme > -np.inf else np.nan


@_compile_reduction
def _compute_median(cells: np.ndarray, window: Window, buffer: np.ndarray) -> float:
    # An insertion sort is the fastest for the short windows that are usual.
    count = 0
    for i in range(window[1]):
        value, index = _read_cell(cells, window, i), count
        if value == value:
            while index > 0 and buffer[index - 1] > value:
                buffer[index], index = buffer[index - 1], index - 1
            buffer[index], count = value, count + 1
    return buffer[(count - 1) // 2] / 2 + buffer[count // 2] / 2 if count else np.nan


@compile_kernel
def compute_window_statistic(
    values: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    stride: int,
    statistic: int,
    weights: np.ndarray,
) -> np.ndarray:
    """Return each row's `statistic` of its window, which is NaN if the window holds no value.

    Args:
        values: The matrix. A window may extend beyond it.
        groups: Each row's index into `values`. One beyond its end has no values.
        starts: The first period of each row's window.
        ends: The last period of each row's window.
        stride: The distance between the periods of a window, counted back from its end.
        statistic: One of this module's constants.
        weights: For `EWM`, the weight of each period of the longest window, oldest first.
    """
    period_count = values.shape[1]
    results = np.full(len(groups), np.nan)
    cells, sort_buffer = values.reshape(-1), np.empty(period_count)
    for row in range(len(groups)):
        # Consecutive rows usually belong to different series, so each would wait for main memory.
        later_row = min(row + _PREFETCH_DISTANCE, len(groups) - 1)
        prefetch_element(cells, np.uintp(groups[later_row] * period_count + starts[later_row]))
        prefetch_element(cells, np.uintp(groups[later_row] * period_count + ends[later_row]))
        start, end, skipped_count = max(starts[row], 0), ends[row], 0
        if end >= period_count:
            skipped_count = (end - period_count) // stride + 1
            end -= skipped_count * stride
        if groups[row] >= len(values) or end < start:
            continue
        length = end - start + 1 if stride == 1 else (end - start) // stride + 1
        window = (groups[row] * period_count + end - (length - 1) * stride, length, stride)
        if statistic == EWM:
            results[row] = _compute_weighted_mean(cells, window, weights)
        elif statistic in (MIN, MAX):
            results[row] = _compute_extreme(cells, window, 1.0 if statistic == MAX else -1.0)
        elif statistic == MEDIAN:
            results[row] = _compute_median(cells, window, sort_buffer)
        else:
            mean, count = _compute_mean(cells, window, statistic)
            if statistic == STD:
                results[row] = _compute_std(cells, window, mean, count)
            elif statistic in (SLOPE, INTERCEPT):
                slope, intercept = _fit_line(cells, window, mean, count)
                results[row] = slope if statistic == SLOPE else intercept + slope * skipped_count
            else:
                results[row] = mean * count if statistic == SUM else mean
    return results


@compile_kernel
def read_cells(values: np.ndarray, groups: np.ndarray, periods: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return `values[groups, periods]`, with NaN for a cell outside the matrix or after the period in `limits`."""
    results = np.empty(len(groups), values.dtype)
    for row in range(len(groups)):
        period = periods[row]
        is_known = groups[row] < len(values) and 0 <= period <= min(limits[row], values.shape[1] - 1)
        results[row] = values[groups[row], period] if is_known else np.nan
    return results


@compile_kernel
def find_latest_periods(
    values: np.ndarray, groups: np.ndarray, ends: np.ndarray, stride: int, skips_zeros: bool
) -> np.ndarray:
    """Return each row's latest period that holds a value, among `ends` minus multiples of `stride`, or else -1."""
    periods = np.full(len(groups), -1, np.int32)
    for row in range(len(groups)):
        if groups[row] < len(values):
            group, period = groups[row], ends[row]
            if period >= values.shape[1]:
                period -= ((period - values.shape[1]) // stride + 1) * stride
            while period >= 0 and (np.isnan(values[group, period]) or (skips_zeros and values[group, period] == 0)):
                period -= stride
            periods[row] = max(period, -1)
    return periods


@compile_kernel
def compute_group_means(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return, for each period, the mean of the rows of `values` in each of `group_count` `groups`."""
    totals, counts = np.zeros((group_count, values.shape[1])), np.zeros((group_count, values.shape[1]), np.int32)
    for series in range(len(values)):
        group = groups[series]
        for period in range(values.shape[1]):
            value = values[series, period]
            totals[group, period] += 0.0 if np.isnan(value) else value
            counts[group, period] += not np.isnan(value)
    means = np.empty(totals.shape, values.dtype)
    for group in range(group_count):
        for period in range(values.shape[1]):
            means[group, period] = totals[group, period] / counts[group, period]
    return means
