"""The same period of earlier cycles, denoised across related series by a truncated SVD, times the recent growth."""

import numpy as np

from foldwise.models.forecasting.arrays import average_observed, divide_or_zero, fill_holes, sum_by_group
from foldwise.models.forecasting.calendar_terms import find_earlier_periods
from foldwise.models.forecasting.history import Cells, History
from foldwise.models.forecasting.scales import LinearScale
from foldwise.models.forecasting.structural import HierarchicalLevel, LevelOptions

_IMPUTATION_ROUNDS = 3
_MIN_SERIES_PER_GROUP = 4
_CYCLE_DECAY = 0.6
# Noise grows with about this power of a series' size.
_UNIT_EXPONENT = 0.6


class LowRankForecaster:
    """Forecasts from the end of `history`.

    Args:
        history: The training values.
        scale: The scale on which growth is a difference.
        season: The length of a cycle.
        cycle_count: The most cycles to average. Older ones count less.
        rank: The most singular vectors to keep in each group of series.
    """

    def __init__(self, history: History, scale: LinearScale, season: int, cycle_count: int, rank: int) -> None:
        self._scale, self._season, self._rank, self._timeline = scale, season, rank, history.timeline
        self._cycle_count = int(np.clip(history.period_count / season - 0.5, 1, cycle_count))
        self._groups = _select_groups(self._take_window(history), history.groupings)
        differences = self._smooth_history(history)
        self._growth = HierarchicalLevel(
            differences, history.groupings, history.is_aligned, LevelOptions(has_zero_mean=True)
        )

    def update_state(self, history: History) -> None:
        self._growth.update_state(self._smooth_history(history))

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        steps = cells.periods - self._last_period
        periods, positions = np.unique(cells.periods, return_inverse=True)
        baselines = self._average_earlier_cycles(periods)[cells.series, positions]
        return self._scale.restore_values(baselines + self._growth.forecast_levels(cells.series, steps), cells.series)

    def _take_window(self, history: History) -> np.ndarray:
        return history.values[:, -(self._cycle_count + 1) * self._season - 1 :]

    def _smooth_history(self, history: History) -> np.ndarray:
        """Store the denoised values, and return each recent value's difference from its earlier cycles."""
        values, self._last_period = self._take_window(history), int(history.periods[-1])
        self._smoothed = np.empty_like(values)
        means = average_observed(history.values)
        order = np.argsort(self._groups, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(self._groups[order])) + 1):
            self._smoothed[members] = _smooth_group(values[members], means[members], self._rank)
        first_index = min(self._cycle_count * self._season, values.shape[1] - 1)
        baselines = self._average_earlier_cycles(history.periods[first_index - values.shape[1] :])
        differences = self._scale.transform_values(values[:, first_index:]) - baselines
        # Without a whole cycle before it, a value says nothing about growth.
        return differences if values.shape[1] > self._season else np.full_like(differences, np.nan)

    def _average_earlier_cycles(self, periods: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the cycles before each of `periods`, for each series and on the scale."""
        last_index = self._smoothed.shape[1] - 1
        first_cycles = np.maximum(-((self._last_period - periods) // self._season), 1)
        weights = _CYCLE_DECAY ** np.arange(self._cycle_count)
        total = np.zeros((len(self._smoothed), len(periods)), np.float32)
        for cycle, weight in enumerate(weights / weights.sum()):
            earlier = find_earlier_periods(self._timeline, periods, self._season, first_cycles + cycle)
            indices = np.clip(earlier - self._last_period + last_index, 0, last_index)
            lower, upper = np.floor(indices).astype(np.int64), np.ceil(indices).astype(np.int64)
            fractions = (indices - lower).astype(np.float32)
            total += weight * (self._smoothed[:, lower] * (1 - fractions) + self._smoothed[:, upper] * fractions)
        return self._scale.transform_values(total)


def _select_groups(values: np.ndarray, groupings: list[np.ndarray]) -> np.ndarray:
    """Return the grouping in which the other series of a group best explain each series' relative deviations."""
    means = average_observed(values).astype(np.float32)[:, None]
    sizes = average_observed(np.abs(values)).astype(np.float32)[:, None]
    deviations = fill_holes(values - means)

    def compute_error(groups: np.ndarray) -> float:
        other_sizes = sum_by_group(sizes, groups)[groups] - sizes
        shapes = divide_or_zero(sum_by_group(deviations, groups)[groups] - deviations, other_sizes)
        return float(np.abs(deviations - shapes * sizes).sum())

    candidates = [groups for groups in groupings if len(groups) >= _MIN_SERIES_PER_GROUP * len(np.unique(groups))]
    return min([np.zeros(len(values), np.int64), *candidates], key=compute_error)


def _smooth_group(values: np.ndarray, means: np.ndarray, rank: int) -> np.ndarray:
    """Return a low-rank approximation of `values`, with holes imputed. A row without values gets its `means`."""
    is_hole = np.isnan(values)
    centers = np.where(is_hole.all(axis=1), means, average_observed(values))[:, None]
    units = np.maximum(np.abs(centers) + average_observed(np.abs(values - centers))[:, None], 1e-30) ** _UNIT_EXPONENT
    deviations = fill_holes(values - centers) / units
    for _ in range(_IMPUTATION_ROUNDS if is_hole.any() else 1):
        approximation = _shrink_spectrum(deviations, rank)
        deviations = np.where(is_hole, approximation, deviations)
    return approximation * units + centers


def _shrink_spectrum(values: np.ndarray, rank: int) -> np.ndarray:
    """Return `values` with its singular values shrunk by the first one beyond `rank`, which stands for the noise."""
    if values.shape[0] > values.shape[1]:
        return _shrink_spectrum(values.T, rank).T
    if len(values) <= rank:
        return values
    eigenvalues, vectors = np.linalg.eigh(values @ values.T)
    factors = 1 - divide_or_zero(eigenvalues[-rank - 1], eigenvalues[-rank:])
    vectors = vectors[:, -rank:]
    return (vectors * factors) @ (vectors.T @ values)
