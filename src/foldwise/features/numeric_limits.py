"""Handling of infinite values, and of values near or beyond the float32 range."""

from collections.abc import Iterator

import numpy as np

MAX_MAGNITUDE = 1e30


def ignore_overflow() -> np.errstate:
    """Return a context without overflow warnings. Steps may output infinities and NaN, which every view accepts."""
    return np.errstate(over="ignore", invalid="ignore")


def select_finite_values(values: np.ndarray) -> np.ndarray:
    """Return the elements of `values` to compute statistics on, as float64, or a single zero if there are none.

    Values beyond `MAX_MAGNITUDE` count as infinite, unless they are the majority of the finite values.
    """
    selected = values[np.abs(values) < MAX_MAGNITUDE]
    if 2 * len(selected) < len(values) and 2 * len(selected) < np.count_nonzero(is_finite := np.isfinite(values)):
        selected = values[is_finite]
    return selected.astype(np.float64) if len(selected) else np.zeros(1)


def iter_finite_groups(block: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of some rows of `block`, and a matrix of each one's `select_finite_values`, until all are done.

    Rows with equally many values are grouped, so a statistic along the matrix's rows is exactly that of each alone.
    """
    is_selected = np.abs(block) < MAX_MAGNITUDE
    if block.size and is_selected.all():
        yield np.arange(len(block)), np.ascontiguousarray(block, np.float64)
        return
    counts = np.count_nonzero(is_selected, axis=1)
    is_exceptional = (counts == 0) | (2 * counts < np.count_nonzero(np.isfinite(block), axis=1))
    for index in np.flatnonzero(is_exceptional):
        yield np.array([index]), select_finite_values(block[index])[None]
    for count in np.unique(counts[~is_exceptional]):
        indices = np.flatnonzero((counts == count) & ~is_exceptional)
        yield indices, block[indices][is_selected[indices]].astype(np.float64, copy=False).reshape(-1, count)


def compress_extreme_values(values: np.ndarray) -> np.ndarray:
    """Map `values` beyond `MAX_MAGNITUDE`, including infinities, into the float32 range by a monotonic logarithm."""
    if not (is_extreme := np.abs(values) > MAX_MAGNITUDE).any():
        return values
    values = values.astype(np.float64)
    log_ratios = np.log(np.abs(values[is_extreme]) / MAX_MAGNITUDE).clip(max=1_000)
    values[is_extreme] = np.sign(values[is_extreme]) * MAX_MAGNITUDE * (1 + log_ratios)
    return values
