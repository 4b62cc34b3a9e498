"""A multiplicative model of key, calendar, covariate and trend effects.

On a log scale it is an additive model, which is fitted by backfitting (Hastie and Tibshirani, 1990) with Huber weights.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.models.forecasting.arrays import (
    average_observed,
    compute_moving_average,
    compute_observed_median,
    fill_holes,
    take_last_periods,
)
from foldwise.models.forecasting.calendar_terms import CalendarTerm, list_calendar_terms
from foldwise.models.forecasting.effects import estimate_effects, estimate_unvalidated_effects
from foldwise.models.forecasting.history import Cells, Forecaster, History, Timeline
from foldwise.models.forecasting.scales import LinearScale, Statistic
from foldwise.models.forecasting.structural import compute_precisions

_MIN_PASS_COUNT, _MAX_PASS_COUNT = 2, 4
_MIN_ROBUST_CYCLE_COUNT = 2.5
_MAX_TRUSTED_COVARIATE_COUNT = 8
_ANOMALY_THRESHOLD = 4.0
_MAX_ANOMALY_WEIGHT = 0.3
_MAX_BLOCK_COUNT = 6
_MIN_CYCLE_COUNT = 1.1
_MIN_SHORT_WINDOW = 24
_HUBER_THRESHOLD = 2.5
_BIAS_PERIOD_COUNT = 400
_MIN_EVENT_EFFECT = 0.08


class _Term:
    """A categorical variable, with its effect on each series.

    Attributes:
        cycle: The number of periods that a block of the cross-validation must be a multiple of.
        effects: The effect of each code on each series, or None if it has none.
    """

    cycle = 1
    bandwidth = 0.0
    effects: np.ndarray | None = None

    def encode_cells(self, timeline: Timeline, cells: Cells) -> np.ndarray:
        """Return the code of each of `cells`."""
        raise NotImplementedError

    def expand_effects(self, history: History) -> np.ndarray:
        """Return the effect on each cell of `history`."""
        raise NotImplementedError

    def sum_by_code(self, history: History, blocks: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the sums of `values` with shape (series, blocks, codes), given each period's entry of `blocks`."""
        raise NotImplementedError


@dataclass
class _PeriodTerm(_Term):
    term: CalendarTerm

    def __post_init__(self) -> None:
        self.cycle, self.bandwidth = self.term.cycle, self.term.bandwidth

    def encode_cells(self, timeline: Timeline, cells: Cells) -> np.ndarray:
        return self.term.encode_periods(timeline, cells.periods)

    def expand_effects(self, history: History) -> np.ndarray:
        assert self.effects is not None
        return self.effects.take(self.term.encode_periods(history.timeline, history.periods), axis=1)

    def sum_by_code(self, history: History, blocks: np.ndarray, values: np.ndarray) -> np.ndarray:
        from foldwise.models.kernels.forecasts import sum_by_code

        codes = self.term.encode_periods(history.timeline, history.periods).astype(np.int32)[None]
        sums = sum_by_code(values, codes, blocks, self.term.length)
        if self.term.has_base_code:
            sums[:, :, 0] = 0
        return sums


@dataclass
class _CovariateTerm(_Term):
    index: int

    def encode_cells(self, timeline: Timeline, cells: Cells) -> np.ndarray:
        assert self.effects is not None
        codes = cells.covariates[self.index]
        return np.where(codes < self.effects.shape[1], codes, 0)

    def expand_effects(self, history: History) -> np.ndarray:
        assert self.effects is not None
        codes = history.covariates[self.index]
        return np.take_along_axis(self.effects, np.where(codes < self.effects.shape[1], codes, 0), axis=1)

    def sum_by_code(self, history: History, blocks: np.ndarray, values: np.ndarray) -> np.ndarray:
        from foldwise.models.kernels.forecasts import sum_by_code

        codes = history.covariates[self.index].astype(np.int32)
        sums = sum_by_code(values, codes, blocks, int(codes.max()) + 1)
        # A value is missing in training for other reasons than in a forecast, so that has no effect.
        sums[:, :, 0] = 0
        return sums


class MultiplicativeForecaster:
    """Fits the effects to `history` on `scale`, and forecasts what remains as the level.

    Args:
        history: The training values.
        scale: The scale on which the effects add up.
        statistic: What the forecasts estimate.
        level_methods: Each fits a forecaster to the values without the effects. Their forecasts are averaged.
        half_life: The age, in years or else in cycles, at which a value counts half for the effects.
    """

    def __init__(
        self,
        history: History,
        scale: LinearScale,
        statistic: Statistic,
        level_methods: list[Callable[[History], Forecaster]],
        half_life: float,
    ) -> None:
        self._scale, self._timeline = scale, history.timeline
        self._terms: list[_Term] = [
            _PeriodTerm(term)
            for term in list_calendar_terms(history.timeline, int(history.periods[-1]))
            if history.period_count >= term.min_cycle_count * term.cycle
        ]
        self._terms += [_CovariateTerm(index) for index in range(len(history.covariates))]
        adjusted = self._fit_effects(history, scale.transform_values(history.values), half_life)
        self._terms = [term for term in self._terms if term.effects is not None]
        level_history = history.replace_values(self._mask_events(history, adjusted))
        self._levels = [create_level(level_history) for create_level in level_methods]
        recent = take_last_periods(adjusted, _BIAS_PERIOD_COUNT)
        self._biases = scale.estimate_bias(recent - compute_moving_average(recent, _MIN_SHORT_WINDOW), statistic)

    def update_state(self, history: History) -> None:
        adjusted = self._scale.transform_values(history.values)
        for term in self._terms:
            adjusted -= term.expand_effects(history)
        for level in self._levels:
            level.update_state(history.replace_values(self._mask_events(history, adjusted)))

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        forecasts = np.mean([level.forecast_cells(cells) for level in self._levels], axis=0)
        for term in self._terms:
            assert term.effects is not None
            forecasts += term.effects[cells.series, term.encode_cells(self._timeline, cells)]
        return self._scale.restore_values(forecasts + self._biases[cells.series], cells.series)

    def _mask_events(self, history: History, adjusted: np.ndarray) -> np.ndarray:
        """Return `adjusted` with holes at large holidays and past anomalies, which would pass for changes of level."""
        is_anomalous = np.isin(history.periods, self._anomalous_periods)
        terms = [term for term in self._terms if isinstance(term, _PeriodTerm) and term.term.marks_events]
        if not terms and not is_anomalous.any():
            return adjusted
        effects = sum((term.expand_effects(history) for term in terms), np.zeros_like(adjusted))
        is_event = (np.abs(effects) > _MIN_EVENT_EFFECT) | is_anomalous
        is_event[(is_event & np.isfinite(adjusted)).sum(axis=1) > 0.3 * np.isfinite(adjusted).sum(axis=1)] = False
        return np.where(is_event, np.float32(np.nan), adjusted)

    def _fit_effects(self, history: History, values: np.ndarray, half_life: float) -> np.ndarray:
        """Fit the effects of all terms to `values`, and return `values` without them."""
        series_count, adjusted = len(values), values.copy()
        groupings = [np.zeros(series_count, np.int64)]
        if series_count > 1:
            groupings += [*history.groupings, np.arange(series_count)]
        longest = history.select_season(_MIN_CYCLE_COUNT)
        ages = (history.last_periods[:, None] - history.periods).clip(0).astype(np.float32)
        recency = np.exp2(-ages / np.float32(half_life * max(longest, history.timeline.yearly_season or 1)))
        fixed_weights = np.isfinite(values) * compute_precisions(values).astype(np.float32)[:, None]
        fixed_weights *= recency
        if history.weights is not None:
            # A weight for a whole series mostly undoes its size, which the scale has already removed.
            fixed_weights *= history.weights / history.weights.max(axis=1, keepdims=True).clip(1e-30)
        robust_weights = np.ones_like(values)
        period_weights, pass_count = np.ones(history.period_count, np.float32), _MIN_PASS_COUNT
        for pass_index in range(_MAX_PASS_COUNT):
            window, residuals, damped_weights = 0, adjusted, fixed_weights * robust_weights
            for term in sorted(self._terms, key=lambda term: _select_window(history, term.cycle)):
                if window != (term_window := _select_window(history, term.cycle)):
                    window = term_window
                    residuals = fill_holes(adjusted - _estimate_level(adjusted, window, robust_weights))
                # With fewer cycles, an outlier cannot be told from a seasonal peak.
                is_robust = history.period_count >= _MIN_ROBUST_CYCLE_COUNT * term.cycle
                _fit_term(term, history, groupings, damped_weights if is_robust else fixed_weights, adjusted, residuals)
            if pass_index + 1 == pass_count or not self._terms:
                break
            residuals = np.where(np.isnan(values), values, residuals)
            period_weights = _compute_period_weights(residuals, history)
            pass_count = _MAX_PASS_COUNT if period_weights.min() < _MAX_ANOMALY_WEIGHT else pass_index + 2
            robust_weights = _compute_huber_weights(residuals, history) * period_weights
        # An anomaly that has not clearly ended may be a shift of the level.
        is_past = history.periods < history.periods[-1] - longest // 4
        self._anomalous_periods = history.periods[(period_weights < _MAX_ANOMALY_WEIGHT) & is_past]
        return adjusted


def _fit_term(
    term: _Term,
    history: History,
    groupings: list[np.ndarray],
    weights: np.ndarray,
    adjusted: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Refit `term` to `residuals` with `weights`, pooled by `groupings`, and update `adjusted` and `residuals`."""
    _add_effects(term, history, 1, adjusted, residuals)
    blocks = _assign_blocks(history.period_count, term.cycle)
    sums, totals = (term.sum_by_code(history, blocks, array) for array in (residuals * weights, weights))
    is_speculative = isinstance(term, _CovariateTerm) and len(history.covariates) > _MAX_TRUSTED_COVARIATE_COUNT
    if history.period_count >= _MIN_CYCLE_COUNT * term.cycle:
        term.effects = estimate_effects(sums, totals, groupings, term.bandwidth, is_speculative)
    else:
        term.effects = estimate_unvalidated_effects(sums, totals, groupings, term.bandwidth)
    _add_effects(term, history, -1, adjusted, residuals)


def _add_effects(term: _Term, history: History, sign: int, *arrays: np.ndarray) -> None:
    """Add `sign` times the effects of `term` on the cells of `history` to each of `arrays`."""
    if term.effects is not None:
        effects = term.expand_effects(history)
        for array in arrays:
            (np.add if sign > 0 else np.subtract)(array, effects, out=array)


def _select_window(history: History, cycle: int) -> int:
    """Return the length of the moving average that is the level against which a term with `cycle` is measured."""
    seasons = history.timeline.seasons
    short = max((season for season in seasons if season != history.timeline.yearly_season), default=0)
    if short and cycle <= 4.5 * short:
        return short * max(4, -(-_MIN_SHORT_WINDOW // short))
    return max(cycle, *seasons, 0) if seasons else _MIN_SHORT_WINDOW


def _estimate_level(values: np.ndarray, window: int, weights: np.ndarray) -> np.ndarray:
    """Return a moving average of `values` that follows each series' linear trend to its ends."""
    level = compute_moving_average(values, window, weights)
    times = np.where(np.isnan(values), values, np.arange(values.shape[1], dtype=np.float32))
    lags = times - compute_moving_average(times, window, weights)
    slopes = average_observed(values[:, window:] - values[:, :-window]) / window
    return level + slopes.astype(np.float32)[:, None] * lags


def _assign_blocks(period_count: int, cycle: int) -> np.ndarray:
    """Return each period's block. Blocks are whole cycles, counted from the end, and take turns if there are many."""
    length = cycle * max(period_count // (cycle * 4 * _MAX_BLOCK_COUNT), 1)
    return np.arange(period_count)[::-1] // length % _MAX_BLOCK_COUNT


def _compute_huber_weights(residuals: np.ndarray, history: History) -> np.ndarray:
    """Return a weight for each cell. In an intermittent series, the large residuals are the signal, so all are 1."""
    magnitudes = np.abs(residuals)
    limits = _HUBER_THRESHOLD * compute_observed_median(magnitudes)
    is_intermittent = (history.values == 0).sum(axis=1) > 0.2 * np.isfinite(history.values).sum(axis=1)
    limits = np.where(is_intermittent | ~(limits > 0), np.inf, limits).astype(np.float32)[:, None]
    return 1 / np.maximum(fill_holes(magnitudes) / limits, 1)


def _compute_period_weights(residuals: np.ndarray, history: History) -> np.ndarray:
    """Return a weight for each period, which is near 0 in a slump or a boom that lasted weeks and hit all series."""
    year = history.timeline.yearly_season
    if (
        not year
        or history.period_count < _MIN_ROBUST_CYCLE_COUNT * year
        or not history.is_aligned
        or len(residuals) < 3
    ):
        return np.ones(history.period_count, np.float32)
    common = average_observed(residuals, axis=0).astype(np.float32)[None]
    magnitudes = np.abs(compute_moving_average(common, max(year // 12, 1))[0])
    limit = max(_ANOMALY_THRESHOLD * float(np.median(magnitudes)), _MIN_EVENT_EFFECT / 2)
    return 1 / (1 + (magnitudes / limit) ** 4)
