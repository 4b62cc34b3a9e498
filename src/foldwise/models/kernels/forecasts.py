"""Kernels that run along each series of a float32 array of series by periods, in which holes are NaN."""

import numpy as np

from foldwise.utils.jit import compile_kernel


@compile_kernel
def average_windows(values: np.ndarray, weights: np.ndarray, window: int) -> np.ndarray:
    """Return the mean of `values` with `weights` in a centered `window` that stays within each series' span."""
    series_count, period_count = values.shape
    result = np.empty((series_count, period_count), np.float32)
    sums, totals = np.zeros(period_count + 1), np.zeros(period_count + 1)
    for series in range(series_count):
        start, stop = period_count, 0
        for period in range(period_count):
            sums[period + 1], totals[period + 1] = sums[period], totals[period]
            if not np.isnan(values[series, period]):
                sums[period + 1] += weights[series, period] * values[series, period]
                totals[period + 1] += weights[series, period]
                start, stop = min(start, period), period + 1
        for period in range(period_count):
            low = max(min(period - window // 2, stop - window), start)
            high = min(low + window, stop)
            total = totals[high] - totals[low]
            result[series, period] = (sums[high] - sums[low]) / total if total > 1e-9 else 0.0
    return result


@compile_kernel
def filter_states(
    values: np.ndarray, decays: np.ndarray, shocks: np.ndarray, priors: np.ndarray, slope_count: int, noise: float
) -> np.ndarray:
    """Return each series' state after the last period, by the Kalman filter.

    State 0 is the level. The next `slope_count` states are added to it in each period. An observation is the level
    plus the remaining states plus noise.

    Args:
        values: The observations. A series starts at its first one.
        decays: The factor on each state in each period.
        shocks: The variance that each state gains in each period.
        priors: The variance of each state at the start. Its mean is 0.
        slope_count: The number of slopes.
        noise: The variance of the noise.
    """
    size = len(decays)
    states, covariance, gain = np.zeros((len(values), size)), np.zeros((size, size)), np.zeros(size)
    for series in range(len(values)):
        state, has_started = states[series], False
        for row in range(size):
            for column in range(size):
                covariance[row, column] = priors[row] if row == column else 0.0
        for value in values[series]:
            if has_started:
                for slope in range(1, slope_count + 1):
                    state[0] += state[slope]
                    for other in range(size):
                        covariance[0, other] += covariance[slope, other]
                    for other in range(size):
                        covariance[other, 0] += covariance[other, slope]
                for row in range(size):
                    state[row] *= decays[row]
                    for column in range(size):
                        covariance[row, column] *= decays[row] * decays[column]
                    covariance[row, row] += shocks[row]
            if np.isnan(value):
                continue
            has_started = True
            error, variance = value - state[0], noise
            for row in range(size):
                gain[row] = covariance[row, 0]
                for column in range(slope_count + 1, size):
                    gain[row] += covariance[row, column]
            variance += gain[0]
            for row in range(slope_count + 1, size):
                error -= state[row]
                variance += gain[row]
            for row in range(size):
                factor = gain[row] / variance
                state[row] += factor * error
                for column in range(size):
                    covariance[row, column] -= factor * gain[column]
    return states


@compile_kernel
def smooth_exponentially(values: np.ndarray, starts: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Run additive exponential smoothing with a damped trend, in its error correction form.

    Args:
        values: The observations. A series starts at its first one.
        starts: For each series, its initial level, its initial slope, and a seasonal effect for each column modulo the
            season's length.
        parameters: For each series, the gains of the level, the slope and the season, and the damping factor.

    Returns:
        `starts` after the last column, with one more column: the sum of the squared one-step errors.
    """
    season = starts.shape[1] - 2
    result = np.zeros((len(values), season + 3))
    for series in range(len(values)):
        state = result[series]
        for index in range(season + 2):
            state[index] = starts[series, index]
        alpha, beta = parameters[series, 0], parameters[series, 1]
        gamma, phi = parameters[series, 2], parameters[series, 3]
        level, slope, loss, phase, has_started = state[0], state[1], 0.0, 2, False
        for value in values[series]:
            if has_started:
                slope *= phi
                level += slope
            if not np.isnan(value):
                has_started = True
                error = value - level - state[phase]
                loss += error * error
                level += alpha * error
                slope += beta * error
                state[phase] += gamma * error
            phase = 2 if phase == season + 1 else phase + 1
        state[0], state[1], state[season + 2] = level, slope, loss
    return result


@compile_kernel
def sum_by_code(values: np.ndarray, codes: np.ndarray, blocks: np.ndarray, code_count: int) -> np.ndarray:
    """Return the sums of `values`, which has no holes, with shape (series, blocks, `code_count`).

    `codes` has a row for each series, or one row for all of them. `blocks` has an entry for each period.
    """
    block_count = 0
    for block in blocks:
        block_count = max(block_count, block + 1)
    sums = np.zeros((len(values), block_count, code_count), np.float32)
    for series in range(len(values)):
        row = codes[min(series, len(codes) - 1)]
        for period in range(values.shape[1]):
            sums[series, blocks[period], row[period]] += values[series, period]
    return sums
