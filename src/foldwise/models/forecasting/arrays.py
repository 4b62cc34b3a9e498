"""Operations on arrays of series by periods with NaN in their holes."""

import numpy as np


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def fill_holes(values: np.ndarray) -> np.ndarray:
    """Return `values` with 0 in the holes."""
    return np.where(np.isnan(values), values.dtype.type(0), values)


def average_observed(values: np.ndarray, axis: int = 1) -> np.ndarray:
    """Return the mean of the observed `values` along `axis`, or 0 where there are none."""
    return divide_or_zero(fill_holes(values).sum(axis, np.float64), np.isfinite(values).sum(axis))


def compute_observed_median(values: np.ndarray) -> np.ndarray:
    """Return the median of each row's observed `values`. It is NaN for a row without any."""
    ordered = np.sort(values, axis=1)
    positions = 0.5 * np.maximum(np.isfinite(values).sum(axis=1) - 1, 0)
    rows, lower = np.arange(len(values)), positions.astype(np.int64)
    low, high = ordered[rows, lower], ordered[rows, np.ceil(positions).astype(np.int64)]
    return low + (high - low) * (positions - lower)


def find_last_indices(values: np.ndarray) -> np.ndarray:
    """Return the column of each row's last observed value."""
    return values.shape[1] - 1 - np.isfinite(values)[:, ::-1].argmax(axis=1)


def sum_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the sums of the rows of `values` that have the same code in `groups`, with a row for each code."""
    from scipy import sparse

    indicator = sparse.csc_matrix((np.ones(len(groups), values.dtype), groups, np.arange(len(groups) + 1)))
    return np.asarray(indicator @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def average_by_group(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each group's mean in each period, with `weights` by series. It is NaN where the group has no value."""
    column = weights.astype(values.dtype)[:, None]
    totals = sum_by_group(np.isfinite(values) * column, groups)
    return sum_by_group(fill_holes(values) * column, groups) / np.where(totals > 0, totals, np.nan)


def compute_moving_average(values: np.ndarray, window: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the mean of the observed `values` in a centered `window`, with optional `weights` by cell.

    Near the ends of a series the window is shifted inwards, not shortened, so it still covers whole seasons.
    """
    from foldwise.models.kernels.forecasts import average_windows

    cell_weights = np.ones((1, 1), np.float32) if weights is None else weights
    return average_windows(values, np.ascontiguousarray(np.broadcast_to(cell_weights, values.shape)), window)


def take_last_periods(values: np.ndarray, period_count: int) -> np.ndarray:
    """Return the `period_count` columns that end at each row's last observed value."""
    columns = find_last_indices(values)[:, None] + np.arange(1 - min(period_count, values.shape[1]), 1)
    return np.where(columns >= 0, np.take_along_axis(values, np.maximum(columns, 0), 1), np.float32(np.nan))
