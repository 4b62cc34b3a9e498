"""Windows of target values that hold the most rows. The median absolute error is half the width of such a window."""

from collections.abc import Callable

import numpy as np

from foldwise.competition.losses import average_rows

_BISECTION_STEPS = 24
_MAX_BIN_COUNT = 16
_MAX_SUPPORT_SIZE = 256
# Slightly under a half, because a decision rule can widen a window that proves too narrow, but cannot narrow one.
_MIN_PREDICTED_MASS = 0.47
# Decimal values that are exactly one width apart may differ by slightly more as floats.
_WIDTH_TOLERANCE = 1 + 1e-9


class DensestWindows:
    """The distribution of a target within each interval of a prediction.

    Args:
        y_true: The targets.
        predictions: The predictions for the same rows.
        interval_count: The maximum number of intervals, which have about equal row counts.
        weights: The rows' weights, if any.

    Attributes:
        cuts: The ascending bounds between the intervals.
    """

    def __init__(
        self, y_true: np.ndarray, predictions: np.ndarray, interval_count: int, weights: np.ndarray | None
    ) -> None:
        distinct = np.unique(predictions)
        quantiles = np.quantile(predictions, np.linspace(0, 1, interval_count + 1)[1:-1], method="inverted_cdf")
        # A value that many rows share gets an interval of its own, and no interval is empty.
        indices = np.searchsorted(distinct, quantiles)
        is_shared = np.bincount(np.searchsorted(distinct, predictions))[indices] > 1
        indices = np.intersect1d(np.concatenate([indices, indices[is_shared] - 1]), np.arange(len(distinct) - 1))
        self.cuts = distinct[indices] / 2 + distinct[indices + 1] / 2
        intervals = np.searchsorted(self.cuts, predictions)
        order = np.lexsort((y_true, intervals))
        bounds = np.searchsorted(intervals[order], np.arange(1, len(self.cuts) + 1))
        self._values = np.split(y_true[order], bounds)
        row_weights = np.ones(len(order)) if weights is None else weights[order]
        self._cumulative_weights = [np.concatenate([[0], np.cumsum(part)]) for part in np.split(row_weights, bounds)]

    def find_centers(self) -> np.ndarray:
        """Return each interval's best window center, for the smallest width at which they hold half of the rows."""
        half_weight = sum(weights[-1] for weights in self._cumulative_weights) / 2
        max_width = max(float(np.ptp(values)) for values in self._values if len(values))
        width = _find_smallest_width(lambda width: self._locate_windows(width)[0] > half_weight, max_width)
        return self._locate_windows(width)[1]

    def _locate_windows(self, width: float) -> tuple[float, np.ndarray]:
        """Return the total weight in each interval's densest window of `width`, and the windows' centers."""
        total_weight, centers = 0.0, np.zeros(len(self._values))
        for index, (values, weights) in enumerate(zip(self._values, self._cumulative_weights, strict=True)):
            if len(values):
                stops = np.searchsorted(values, values + width * _WIDTH_TOLERANCE, "right")
                start = int(np.argmax(weights[stops] - weights[:-1]))
                total_weight += weights[stops[start]] - weights[start]
                centers[index] = (values[start] + values[stops[start] - 1]) / 2
        return total_weight, centers


class BinnedDistribution:
    """Quantile bins of the 1-D training targets `y_true`, which turn bin probabilities into a distribution of values.

    Attributes:
        bin_count: The number of bins, none of which is empty.
    """

    def __init__(self, y_true: np.ndarray) -> None:
        self._edges = _compute_bin_edges(y_true)
        self.bin_count = len(self._edges) + 1
        support = _compute_distinct_quantiles(y_true, _MAX_SUPPORT_SIZE)
        self._support = np.union1d(support, [*self._edges, y_true.max()])
        cells = self.assign_bins(y_true).astype(np.intp) * len(self._support) + np.searchsorted(self._support, y_true)
        counts = np.bincount(cells, minlength=self.bin_count * len(self._support)).reshape(self.bin_count, -1)
        cumulative_counts = np.column_stack([np.zeros(self.bin_count), np.cumsum(counts, axis=1)])
        self._cumulative_masses = cumulative_counts / cumulative_counts[:, -1:]
        self._width = 0.0

    def assign_bins(self, values: np.ndarray) -> np.ndarray:
        """Return the bin index of each of `values`."""
        return np.searchsorted(self._edges, values).astype(np.int16)

    def select_window_width(self, probabilities: np.ndarray, weights: np.ndarray | None) -> None:
        """Use the smallest width whose windows hold about half of the mass of `probabilities`, with row `weights`."""

        def is_wide_enough(width: float) -> bool:
            masses = (probabilities @ self._define_windows(width)[0]).max(axis=1)
            return bool(average_rows(masses, weights) >= _MIN_PREDICTED_MASS)

        self._width = _find_smallest_width(is_wide_enough, float(np.ptp(self._support)))

    def find_centers(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the center of the densest window for each row of `probabilities`, which has a column for each bin."""
        masses, centers = self._define_windows(self._width)
        # Chunks bound the memory of the (rows, windows) product.
        chunks = np.array_split(probabilities, len(probabilities) // 16_384 + 1)
        return centers[np.concatenate([(chunk @ masses).argmax(axis=1) for chunk in chunks])]

    def _define_windows(self, width: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each bin's mass in the window of `width` that starts at each value, and the windows' centers."""
        stops = np.searchsorted(self._support, self._support + width * _WIDTH_TOLERANCE, "right")
        masses = self._cumulative_masses[:, stops] - self._cumulative_masses[:, :-1]
        return masses, (self._support + self._support[stops - 1]) / 2


def has_spikes(y_true: np.ndarray) -> bool:
    """Return whether a few values hold most of the 1-D `y_true`, and there are enough for a multiclass problem."""
    counts = np.sort(np.unique(y_true, return_counts=True)[1])[-_MAX_BIN_COUNT:]
    return 2 * counts[counts > 2].sum() > len(y_true) and len(_compute_bin_edges(y_true)) >= 2


def _compute_bin_edges(y_true: np.ndarray) -> np.ndarray:
    edges = _compute_distinct_quantiles(y_true, _MAX_BIN_COUNT)
    return edges[edges < y_true.max()]


def _compute_distinct_quantiles(values: np.ndarray, part_count: int) -> np.ndarray:
    return np.unique(np.quantile(values, np.linspace(0, 1, part_count + 1)[1:-1], method="inverted_cdf"))


def _find_smallest_width(is_wide_enough: Callable[[float], bool], max_width: float) -> float:
    """Return the smallest width up to `max_width` for which the monotonic `is_wide_enough` holds, by bisection."""
    if is_wide_enough(0.0):
        return 0.0
    lower, upper = 0.0, max_width
    for _ in range(_BISECTION_STEPS):
        width = (lower + upper) / 2
        lower, upper = (lower, width) if is_wide_enough(width) else (width, upper)
    return upper
