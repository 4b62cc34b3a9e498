"""Quantile binning of numeric columns."""

import functools

import numpy as np

from foldwise.storage.columns import Frame


def compute_bin_edges(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the inclusive upper edges that divide the finite `values` into at most `bin_count` quantile bins."""
    ordered = np.sort(values[np.isfinite(values)])
    # An edge at the maximum would leave the last bin empty, so it moves to the next lower value.
    lower_count = int(ordered.searchsorted(ordered[-1])) if len(ordered) else 0
    if not lower_count:
        return np.empty(0)
    indices = ((len(ordered) - 1) * get_quantile_levels(bin_count)).astype(np.intp)
    return np.unique(ordered[np.minimum(indices, lower_count - 1)]).astype(np.float64)


@functools.lru_cache(16)
def get_quantile_levels(bin_count: int) -> np.ndarray:
    """Return the inner boundaries of `bin_count` equal parts of the range 0 to 1. The array is shared."""
    return np.linspace(0, 1, bin_count + 1)[1:-1]


def compute_bin_codes(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bin of each of `values` under the upper `edges`. Bins are numbered from 1, and NaN gets 0."""
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values)).astype(np.int32)


def compute_column_edges(frame: Frame, bin_count: int) -> dict[str, np.ndarray]:
    """Return the edges of `bin_count` quantile bins for each number and time column of `frame`."""
    return {name: compute_bin_edges(frame.values(name), bin_count) for name in frame.names("number", "time")}


def read_codes(frame: Frame, name: str, column_edges: dict[str, np.ndarray]) -> np.ndarray:
    """Return the column `name` of `frame` as codes: its bins if it is in `column_edges`, and otherwise as stored."""
    values = frame.values(name)
    return compute_bin_codes(values, column_edges[name]) if name in column_edges else values
