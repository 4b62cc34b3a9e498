"""A structural time series model (Harvey, 1989) whose variances many series share.

A series is the sum of noise, autoregressions on several time scales, a random walk and damped slopes. The variances are
fitted to the pooled variogram by non-negative least squares, so one model spans white noise, mean reversion, random
walks and trends. The Kalman filter then gives the forecasts, with holes in any pattern.
"""

from dataclasses import dataclass

import numpy as np

from foldwise.models.forecasting.arrays import average_by_group, average_observed, divide_or_zero, fill_holes
from foldwise.models.forecasting.history import Cells, History
from foldwise.storage.columns import sample_evenly, to_numpy_index

_MAX_VARIOGRAM_SERIES = 1_000
_LAG_COUNT = 18
_DIFFUSE_VARIANCE = 1e6
_MIN_NOISE_VARIANCE = 1e-7
_MIN_SERIES_PER_GROUP = 3
_MAX_LEVEL_GROUPINGS = 4
_LAG_WEIGHT_DECAY = 8


@dataclass(frozen=True)
class LevelOptions:
    """The form of a structural model.

    Attributes:
        has_trend: Whether it has slopes.
        has_zero_mean: Whether the series are stationary, around constants that are themselves drawn around 0.
        max_lag_fraction: The longest lag of the variogram, as a fraction of the history. Only long lags reveal that
            a slow swing reverts, so with a small fraction the model treats it as lasting.
    """

    has_trend: bool = True
    has_zero_mean: bool = False
    max_lag_fraction: float = 0.6


@dataclass(frozen=True)
class Dynamics:
    """The arguments of `filter_states`, with the same names."""

    decays: np.ndarray
    shocks: np.ndarray
    priors: np.ndarray
    slope_count: int
    noise: float

    def filter_states(self, values: np.ndarray) -> np.ndarray:
        """Return the state of each row of `values` after the last column."""
        from foldwise.models.kernels.forecasts import filter_states

        values = np.ascontiguousarray(values, np.float32)
        return filter_states(values, self.decays, self.shocks, self.priors, self.slope_count, self.noise)

    def forecast_states(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the expected value of each of `states` after its entry of `steps` periods."""
        forecasts = states[:, 0].copy()
        for index, decay in enumerate(self.decays[1:], 1):
            remaining = decay**steps
            forecasts += states[:, index] * ((1 - remaining) / (1 - decay) if index <= self.slope_count else remaining)
        return forecasts


def fit_dynamics(values: np.ndarray, options: LevelOptions) -> Dynamics:
    """Return the dynamics of the form `options` that match the variogram of the rows of `values`."""
    from scipy.optimize import nnls

    has_zero_mean = options.has_zero_mean
    values = values[to_numpy_index(sample_evenly(len(values), _MAX_VARIOGRAM_SERIES))]
    span = max(int(np.quantile(np.isfinite(values).sum(axis=1), 0.75)), 2)
    lags, variogram, mean_square = _compute_variogram(values, max(span * options.max_lag_fraction, min(span - 1, 4)))
    if not len(lags):
        prior = 1.0 if has_zero_mean else _DIFFUSE_VARIANCE
        return Dynamics(np.ones(1), np.ones(1), np.array([prior]), 0, 1.0)
    scales = np.geomspace(1.5, max(span / 8, 2), 4)
    slope_scales = np.array([max(span / 16, 2), span] if options.has_trend and not has_zero_mean else [])
    ar_decays, slope_decays = np.exp(-1 / scales), np.exp(-1 / slope_scales)
    walk = 1 - np.exp(-lags / span) if has_zero_mean else lags / 2
    columns = [np.ones(len(lags)), walk, *(_sum_slope_covariances(decay, lags) / 2 for decay in slope_decays)]
    basis = np.column_stack([*columns, *(1 - decay**lags for decay in ar_decays)])
    # A long lag has few independent differences.
    weights = np.sqrt(1 / (1 + _LAG_WEIGHT_DECAY * lags / span)) / variogram
    basis = basis * weights[:, None]
    norms = np.linalg.norm(basis, axis=0)
    noise, walk_variance, *others = nnls(basis / norms, variogram * weights, maxiter=1_000)[0] / norms
    variances, decays = np.array(others), np.concatenate([slope_decays, ar_decays])
    level_shock, level_prior = walk_variance, _DIFFUSE_VARIANCE
    if has_zero_mean:
        variances, decays = np.append(variances, walk_variance), np.append(decays, np.exp(-1 / span))
        level_shock, level_prior = 0.0, max(mean_square - noise - variances.sum(), 0)
    is_used = variances > 0
    variances, decays = variances[is_used], decays[is_used]
    return Dynamics(
        decays=np.append(1.0, decays),
        shocks=np.append(level_shock, variances * (1 - decays**2)),
        priors=np.append(level_prior, variances),
        slope_count=int(is_used[: len(slope_decays)].sum()),
        noise=max(float(noise), _MIN_NOISE_VARIANCE),
    )


def _sum_slope_covariances(decay: float, lags: np.ndarray) -> np.ndarray:
    """Return the variance of the sum of `lags` consecutive values of an autoregression with unit variance."""
    return lags * (1 + decay) / (1 - decay) - 2 * decay * (1 - decay**lags) / (1 - decay) ** 2


def _compute_variogram(values: np.ndarray, max_lag: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return lags, half the mean squared difference at each, and the mean square. Each series counts equally."""
    lags = np.unique(np.geomspace(1, max_lag, _LAG_COUNT).round().astype(np.int64))
    sums, counts = np.zeros((2, len(values), len(lags)))
    for index, lag in enumerate(lags):
        squares = np.square(values[:, lag:] - values[:, :-lag])
        sums[:, index], counts[:, index] = fill_holes(squares).sum(axis=1) / 2, np.isfinite(squares).sum(axis=1)
    units = divide_or_zero(sums.sum(axis=1), counts.sum(axis=1))
    factors = divide_or_zero(np.ones(len(values)), units)
    variogram = divide_or_zero(factors @ sums, (units > 0) @ counts)
    mean_squares = (average_observed(np.square(values)) * factors)[units > 0]
    is_positive = variogram > 0
    return lags[is_positive], variogram[is_positive], float(np.minimum(mean_squares, 10).mean()) if units.any() else 0.0


class HierarchicalLevel:
    """Forecasts series as the sum of a common part, a part for each of their groups, and a part of their own.

    Each kind of part has its own dynamics. A common trend is therefore followed even if each series is too noisy to
    reveal it, and a series that only fluctuates around its groups is averaged over its whole history.

    Args:
        values: The series, without seasonal effects.
        groupings: Each series' code in each grouping. With `is_aligned`, there is also one group of all series.
        is_aligned: Whether all series are forecast from the last column. Otherwise they share no part.
        options: The form of each part's dynamics.
    """

    def __init__(
        self, values: np.ndarray, groupings: list[np.ndarray], is_aligned: bool, options: LevelOptions
    ) -> None:
        series_count = len(values)
        shared = [np.zeros(series_count, np.int64), *groupings] if is_aligned else []
        shared = [groups for groups in shared if series_count >= _MIN_SERIES_PER_GROUP * len(np.unique(groups))]
        self._groupings = [*shared[: 1 + _MAX_LEVEL_GROUPINGS], np.arange(series_count)]
        self._weights = compute_precisions(values)
        self._has_zero_mean = options.has_zero_mean
        parts = self._decompose_values(values)
        self._dynamics = [fit_dynamics(part, options) for part in parts]
        self._states = [dynamics.filter_states(part) for dynamics, part in zip(self._dynamics, parts, strict=True)]

    def update_state(self, values: np.ndarray) -> None:
        """Forecast from the last column of `values`, with the fitted dynamics."""
        parts = self._decompose_values(values)
        self._states = [dynamics.filter_states(part) for dynamics, part in zip(self._dynamics, parts, strict=True)]

    def forecast_levels(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the forecast of each of `series`, for its entry of `steps` periods after the last column."""
        forecasts = np.zeros(len(series))
        for groups, dynamics, states in zip(self._groupings, self._dynamics, self._states, strict=True):
            forecasts += dynamics.forecast_states(states[groups[series]], np.maximum(steps, 0))
        return forecasts

    def _decompose_values(self, values: np.ndarray) -> list[np.ndarray]:
        """Return, for each grouping, an array with a row for each group. A series is the sum of its groups' rows."""
        parts, residuals = [], values
        for groups in self._groupings[:-1]:
            if self._has_zero_mean:
                part = average_by_group(residuals, groups, self._weights)
            else:
                part = self._average_deviations(residuals, groups)
            parts.append(part)
            residuals = residuals - part[groups]
        return [*parts, residuals]

    def _average_deviations(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return the group means of `values` without each series' own offset, so they do not jump at its holes."""
        part = np.zeros((groups.max() + 1, values.shape[1]), np.float32)
        for _ in range(2):
            offsets = average_observed(values - part[groups]).astype(np.float32)
            part = average_by_group(values - offsets[:, None], groups, self._weights)
        return part


class StructuralForecaster:
    """A `HierarchicalLevel` of the form `options`, fitted to the values of `history` as they are."""

    def __init__(self, history: History, options: LevelOptions) -> None:
        self._level = HierarchicalLevel(history.values, history.groupings, history.is_aligned, options)
        self._last_period = int(history.periods[-1])

    def update_state(self, history: History) -> None:
        self._level.update_state(history.values)
        self._last_period = int(history.periods[-1])

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        return self._level.forecast_levels(cells.series, cells.periods - self._last_period)


def compute_precisions(values: np.ndarray) -> np.ndarray:
    """Return a weight for each row of `values` that falls with its short-term noise. The largest is at most 1."""
    variances = average_observed(np.square(np.diff(values, axis=1)))
    typical = np.median(variances[variances > 0]) if variances.any() else 1.0
    return typical / (typical + 3 * np.where(variances > 0, variances, 100 * typical))
