"""Exponential smoothing (Hyndman et al., 2002) and the Theta method (Assimakopoulos and Nikolopoulos, 2000)."""

import itertools

import numpy as np

from foldwise.models.forecasting.arrays import (
    average_observed,
    compute_moving_average,
    divide_or_zero,
    fill_holes,
    take_last_periods,
)
from foldwise.models.forecasting.history import Cells, History
from foldwise.models.forecasting.scales import LinearScale, Statistic

_LEVEL_GAINS = (0.01, 0.04, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
# The slope's gain as a fraction of the level's, and the damping factor.
_TRENDS = ((0.01, 0.98), (0.1, 0.95), (0.35, 0.85))
_NO_TREND = (0.0, 0.0)
# The season's gain as a fraction of what the level leaves.
_SEASON_GAINS = (0.0, 0.1, 0.35)
_MIN_WINDOW, _MIN_WINDOW_CYCLES = 400, 5
_INITIAL_LEVEL_COUNT = 5
_BIAS_WINDOW = 24
_THETA_CYCLE_DECAY = 0.75
# The slope of a series with this many values is halved.
_SLOPE_PRIOR_COUNT = 6


def count_smoothed_periods(season: int) -> int:
    """Return the number of latest periods that are smoothed under `season`. Earlier ones hardly matter."""
    return max(_MIN_WINDOW, _MIN_WINDOW_CYCLES * season)


class _Smoother:
    """What both methods share. Each series is aligned so that its last value is in the last column."""

    def __init__(self, history: History, scale: LinearScale, season: int, statistic: Statistic) -> None:
        self._scale, self._season = scale, season
        self._window = count_smoothed_periods(season)
        values = self._align_values(history)
        self._biases = scale.estimate_bias(self._estimate_noise(values), statistic)

    def _align_values(self, history: History) -> np.ndarray:
        self._last_periods = history.last_periods
        values = self._scale.transform_values(take_last_periods(history.values, self._window))
        self._column_count = values.shape[1]
        return values

    def _estimate_noise(self, values: np.ndarray) -> np.ndarray:
        adjusted = values - _tile_season(estimate_season(values, self._season), values.shape[1])
        return adjusted - compute_moving_average(adjusted, _BIAS_WINDOW)

    def _locate_cells(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Return the horizon of each of `cells`, and its position in the season."""
        steps = cells.periods - self._last_periods[cells.series]
        return np.maximum(steps, 0), (self._column_count - 1 + steps) % self._season


class EtsForecaster(_Smoother):
    """Additive models on `scale`, with and without a damped trend, combined by Akaike weights (Kolassa, 2011).

    For each kind of trend, each series takes its best gains from a grid.

    Args:
        history: The training values.
        scale: The scale on which the components add up.
        season: The length of the season, or 1.
        statistic: What the forecasts estimate.
        has_trend: Whether to try the models with a trend.
    """

    def __init__(
        self, history: History, scale: LinearScale, season: int, statistic: Statistic, has_trend: bool
    ) -> None:
        super().__init__(history, scale, season, statistic)
        values = self._align_values(history)
        counts, starts = np.isfinite(values).sum(axis=1), _estimate_start(values, season)
        self._parameters, criteria = [], []
        for slope_gain, damping in (_NO_TREND, *_TRENDS) if has_trend else (_NO_TREND,):
            gains = itertools.product(_LEVEL_GAINS, _SEASON_GAINS[: 1 if season == 1 else None])
            grid = np.array([(alpha, slope_gain * alpha, gamma * (1 - alpha), damping) for alpha, gamma in gains])
            parameters, losses = _search_grid(values, starts, grid)
            self._parameters.append(parameters)
            criteria.append(counts * np.log(losses + 1e-12) + (4 if damping else 0))
        weights = np.exp(-(np.array(criteria) - np.min(criteria, axis=0)) / 2)
        self._weights = weights / weights.sum(axis=0)
        self.update_state(history)

    def update_state(self, history: History) -> None:
        from foldwise.models.kernels.forecasts import smooth_exponentially

        values = self._align_values(history)
        starts = _estimate_start(values, self._season)
        self._states = [smooth_exponentially(values, starts, parameters) for parameters in self._parameters]

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        series, (steps, phases) = cells.series, self._locate_cells(cells)
        forecasts = self._biases[series]
        for weights, parameters, states in zip(self._weights, self._parameters, self._states, strict=True):
            damping = parameters[0, 3]
            trends = states[series, 1] * damping * (1 - damping**steps) / (1 - damping)
            forecasts += weights[series] * (states[series, 0] + trends + states[series, 2 + phases])
        return self._scale.restore_values(forecasts, series)


class ThetaForecaster(_Smoother):
    """Simple exponential smoothing with half the linear trend as its drift (Hyndman and Billah, 2003).

    The series are seasonally adjusted first. The arguments are as for `EtsForecaster`.
    """

    def __init__(self, history: History, scale: LinearScale, season: int, statistic: Statistic) -> None:
        super().__init__(history, scale, season, statistic)
        values = self._adjust_values(history)
        grid = np.array([(alpha, 0, 0, 1) for alpha in _LEVEL_GAINS], np.float64)
        self._parameters = _search_grid(values, self._create_start(values), grid)[0]
        self.update_state(history)

    def update_state(self, history: History) -> None:
        from foldwise.models.kernels.forecasts import smooth_exponentially

        values = self._adjust_values(history)
        self._spans = np.isfinite(values).sum(axis=1)
        self._states = smooth_exponentially(values, self._create_start(values), self._parameters)

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        series, (steps, phases) = cells.series, self._locate_cells(cells)
        # A trend is not extrapolated much further than it was observed.
        trends = -np.expm1(-steps / self._spans[series]) * self._spans[series] * self._states[series, 1]
        forecasts = self._states[series, 0] + trends + self._effects[series, phases]
        return self._scale.restore_values(forecasts + self._biases[series], series)

    def _adjust_values(self, history: History) -> np.ndarray:
        values = self._align_values(history)
        self._effects = estimate_season(values, self._season, _THETA_CYCLE_DECAY)
        return values - _tile_season(self._effects, values.shape[1])

    def _create_start(self, values: np.ndarray) -> np.ndarray:
        starts = _estimate_start(values, 1)
        starts[:, 1] = estimate_slopes(values) / 2
        return starts


def estimate_slopes(values: np.ndarray) -> np.ndarray:
    """Return the least-squares slope of each row of `values` per period, shrunk if the row has few values."""
    times = np.where(np.isnan(values), values, np.arange(values.shape[1], dtype=np.float32))
    times -= average_observed(times).astype(np.float32)[:, None]
    counts, time_variances = np.isfinite(values).sum(axis=1), average_observed(np.square(times))
    slopes = divide_or_zero(average_observed(times * values), time_variances)
    return slopes * counts**2 / (counts**2 + _SLOPE_PRIOR_COUNT**2)


def estimate_season(values: np.ndarray, season: int, decay: float = 1.0) -> np.ndarray:
    """Return each row's effect for each column modulo `season`, by classical decomposition.

    The effects are shrunk by their estimated reliability, so a series without a season gets almost none. Each cycle
    counts `decay` times as much as the next.
    """
    if season == 1:
        return np.zeros((len(values), 1), np.float32)
    detrended = values - estimate_slopes(values).astype(np.float32)[:, None] * np.arange(
        values.shape[1], dtype=np.float32
    )
    residuals = detrended - compute_moving_average(detrended, season)
    padded = np.pad(residuals, ((0, 0), (0, -values.shape[1] % season)), constant_values=np.nan)
    cycles = padded.reshape(len(values), -1, season)
    weights = np.isfinite(cycles) * (decay ** np.arange(cycles.shape[1], dtype=np.float32))[::-1, None]
    totals = weights.sum(axis=1)
    means = divide_or_zero((fill_holes(cycles) * weights).sum(axis=1), totals)
    counts = divide_or_zero(np.square(totals), np.square(weights).sum(axis=1))
    squares = (fill_holes(np.square(cycles - means[:, None])) * weights).sum(axis=1)
    noise = divide_or_zero(squares.sum(axis=1), (totals - divide_or_zero(totals, counts)).sum(axis=1))[:, None]
    errors = divide_or_zero(noise, counts)
    signal = np.maximum((np.square(means) - errors).mean(axis=1, keepdims=True), 0)
    return (means * divide_or_zero(signal, signal + errors) * (noise > 0)).astype(np.float32)


def _tile_season(effects: np.ndarray, column_count: int) -> np.ndarray:
    return effects.take(np.arange(column_count) % effects.shape[1], axis=1)


def _estimate_start(values: np.ndarray, season: int) -> np.ndarray:
    """Return the `starts` of `smooth_exponentially`."""
    effects = estimate_season(values, season)
    adjusted = values - _tile_season(effects, values.shape[1])
    is_early = np.isfinite(values).cumsum(axis=1, dtype=np.int32) <= _INITIAL_LEVEL_COUNT
    levels = average_observed(np.where(is_early, adjusted, np.float32(np.nan)))
    return np.column_stack([levels, estimate_slopes(adjusted), effects])


def _search_grid(values: np.ndarray, starts: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' best row of `grid`, and its sum of squared errors."""
    from foldwise.models.kernels.forecasts import smooth_exponentially

    losses = np.array([smooth_exponentially(values, starts, np.tile(row, (len(values), 1)))[:, -1] for row in grid])
    return grid[losses.argmin(axis=0)], losses.min(axis=0)
