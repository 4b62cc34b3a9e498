"""Ranges of consecutive side rows, one for each main row, and summaries of the values in them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.features.aggregation import kernels

NO_VALUES = np.empty(0)


@dataclass(frozen=True)
class Ranges:
    """The rows from `starts[i]` up to `stops[i]`, for each `i`. Ranges may overlap. Kernels need them ascending."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def from_offsets(cls, offsets: np.ndarray) -> "Ranges":
        """Return the ranges between consecutive `offsets`."""
        return cls(offsets[:-1], offsets[1:])

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.starts, self.stops

    def __getitem__(self, selection: slice | np.ndarray) -> "Ranges":
        return Ranges(self.starts[selection], self.stops[selection])

    def restrict(self, kept_rows: np.ndarray | None) -> "Ranges":
        """Return these ascending ranges as indices into the ascending `kept_rows`. None keeps every row."""
        if kept_rows is None:
            return self
        return Ranges(kernels.count_smaller(kept_rows, self.starts), kernels.count_smaller(kept_rows, self.stops))

    def list_rows(self) -> np.ndarray:
        """Return the rows of every range, concatenated."""
        offsets = compute_offsets(self.lengths)
        return np.repeat(self.starts - offsets[:-1], self.lengths) + np.arange(offsets[-1])

    def find_first_occurrences(self, codes: np.ndarray) -> "Ranges":
        """Return, for each row, the indices of the ranges in which no earlier row has the same entry of `codes`."""
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
        previous_rows = np.full(len(codes), -1)
        previous_rows[order[1:]] = np.where(codes[order[1:]] == codes[order[:-1]], order[:-1], -1)
        # The entry at `row + 1` is the number of ranges that have started, or stopped, at that row or before it.
        started, stopped = (compute_offsets(np.bincount(bounds, minlength=len(codes) + 1)) for bounds in self.bounds)
        stops = started[1:-1]
        return Ranges(np.maximum(started[previous_rows + 1], stopped[1:-1]), stops)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return 0 followed by the cumulative sums of `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def iter_batches(offsets: np.ndarray, max_row_count: int) -> Iterator[slice]:
    """Yield consecutive slices of the groups between `offsets`, each one group or at most `max_row_count` rows."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(int(np.searchsorted(offsets, offsets[start] + max_row_count, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


@dataclass
class RangeSummary:
    """Statistics of `values` in each of `ranges`. Each kernel runs once, on first use.

    Attributes:
        ranges: The rows to summarize.
        values: float64, all finite.
        weights: How many times each row counts. If this is empty, each counts once.
        times: The finite time of each row, for a trend. If this is empty, it is the row's index.
        probabilities: The quantiles that will be requested.
    """

    ranges: Ranges
    values: np.ndarray
    weights: np.ndarray
    times: np.ndarray
    probabilities: tuple[float, ...] = ()
    # Before Python 3.12, a `cached_property` holds one lock for all instances, which would serialize the threads.
    _moments: dict[str, np.ndarray] | None = None
    _order_statistics: np.ndarray | None = None

    def get_moment(self, name: str) -> np.ndarray:
        """Return the entry `name` of `kernels.MOMENT_NAMES` for each range."""
        if self._moments is None:
            moments = kernels.compute_moments(self.values, self.weights, self.times, *self.ranges.bounds)
            self._moments = dict(zip(kernels.MOMENT_NAMES, moments.T, strict=True))
        return self._moments[name]

    def compute_count(self) -> np.ndarray:
        """Return the weighted number of rows."""
        return self.get_moment("weight") if len(self.weights) else self.ranges.lengths

    def compute_sum(self) -> np.ndarray:
        return self.get_moment("sum")

    def compute_mean(self) -> np.ndarray:
        return self.get_moment("sum") / self.get_moment("weight")

    def compute_min(self) -> np.ndarray:
        return np.where(self.ranges.lengths > 0, self.get_moment("min"), np.nan)

    def compute_max(self) -> np.ndarray:
        return np.where(self.ranges.lengths > 0, self.get_moment("max"), np.nan)

    def compute_range(self) -> np.ndarray:
        return self.compute_max() - self.compute_min()

    def compute_std(self) -> np.ndarray:
        """Return the sample standard deviation, which needs two rows."""
        count = self.get_moment("weight")
        return np.where(count > 1, np.sqrt(np.maximum(self._center_products("x", "x"), 0) / (count - 1)), np.nan)

    def compute_skew(self) -> np.ndarray:
        """Return the adjusted Fisher-Pearson coefficient, which needs three rows. It is 0 for a constant."""
        count, squares = self.get_moment("weight"), self._center_products("x", "x")
        mean = self.get_moment("x") / count
        cubes = self.get_moment("xxx") - 3 * mean * self.get_moment("xx") + 2 * count * mean**3
        skew = count * np.sqrt(count - 1) / (count - 2) * cubes / squares**1.5
        return np.where(count > 2, np.where(squares > 0, skew, 0), np.nan)

    def compute_trend(self) -> np.ndarray:
        """Return the least-squares slope of the values against the times, which needs two distinct times."""
        squares = self._center_products("t", "t")
        return np.where(squares > 0, self._center_products("t", "x") / squares, np.nan)

    def compute_first(self) -> np.ndarray:
        return self._take_values(self.ranges.starts)

    def compute_last(self) -> np.ndarray:
        return self._take_values(self.ranges.stops - 1)

    def compute_mean_gap(self) -> np.ndarray:
        """Return the mean difference between consecutive values."""
        return (self.compute_last() - self.compute_first()) / (self.ranges.lengths - 1)

    def compute_distinct(self) -> np.ndarray:
        return self._get_order_statistics()[:, 0]

    def compute_mode(self) -> np.ndarray:
        return self._get_order_statistics()[:, 1]

    def compute_quantile(self, probability: float) -> np.ndarray:
        """Return the quantile at `probability`, which is one of `probabilities`."""
        return self._get_order_statistics()[:, 2 + self.probabilities.index(probability)]

    def _take_values(self, rows: np.ndarray) -> np.ndarray:
        if not len(self.values):
            return np.full(len(rows), np.nan)
        return np.where(self.ranges.lengths > 0, self.values.take(rows, mode="clip"), np.nan)

    def _center_products(self, left: str, right: str) -> np.ndarray:
        return self.get_moment(left + right) - self.get_moment(left) * self.get_moment(right) / self.get_moment(
            "weight"
        )

    def _get_order_statistics(self) -> np.ndarray:
        if self._order_statistics is None:
            starts, stops = self.ranges.bounds
            run_offsets = np.flatnonzero(np.concatenate([[True], starts[1:] >= stops[:-1], [True]]))
            order = kernels.argsort_ranges(self.values, starts[run_offsets[:-1]], stops[run_offsets[1:] - 1])
            self._order_statistics = kernels.compute_order_statistics(
                self.values, self.weights, order, run_offsets, starts, stops, np.array(self.probabilities, np.float64)
            )
        return self._order_statistics
