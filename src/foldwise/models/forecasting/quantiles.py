"""Quantile forecasts from the errors of a method's own backtest, pooled over series and nearby horizons."""

from collections.abc import Callable

import numpy as np

from foldwise.models.forecasting.arrays import average_observed, take_last_periods
from foldwise.models.forecasting.history import Cells, Forecaster, History

_MAX_ORIGIN_COUNT = 8
_ENOUGH_ERROR_COUNT = 2_000
_MIN_ERRORS_PER_BUCKET = 150
_MAX_BUCKET_COUNT = 8
_UNIT_PERIOD_COUNT = 100


class BacktestErrors:
    """Refits a method at earlier origins of `history`, and records its errors in each series' own unit.

    Args:
        history: The training values.
        create_forecaster: Fits the method.
        horizon: The number of periods to forecast.
    """

    def __init__(self, history: History, create_forecaster: Callable[[History], Forecaster], horizon: int) -> None:
        self._errors, self._steps = np.zeros(0), np.zeros(0)
        ends = np.where(history.is_aligned, history.periods[-1], history.last_periods)
        span = int(np.median(np.isfinite(history.values).sum(axis=1)))
        length = max(min(horizon, span // 3), 1)
        for offset in range(length, min(span // 2, _MAX_ORIGIN_COUNT * length) + 1, length):
            self._record_errors(history, create_forecaster, ends - offset, length)
            if len(self._errors) >= _ENOUGH_ERROR_COUNT:
                break

    def compute_offsets(self, quantile: float, steps: np.ndarray) -> np.ndarray:
        """Return the `quantile` of the errors at each of the horizons `steps`, in multiples of a series' unit."""
        if not len(self._errors):
            return np.zeros(len(steps))
        bucket_count = int(np.clip(len(self._errors) // _MIN_ERRORS_PER_BUCKET, 1, _MAX_BUCKET_COUNT))
        edges = np.quantile(self._steps, np.linspace(0, 1, bucket_count + 1)[1:-1] ** 1.5)
        buckets = np.searchsorted(edges, self._steps)
        masks = [buckets == bucket for bucket in np.unique(buckets)]
        offsets = [np.quantile(self._errors[mask], quantile) for mask in masks]
        return np.interp(steps, [self._steps[mask].mean() for mask in masks], offsets)

    def _record_errors(
        self, history: History, create_forecaster: Callable[[History], Forecaster], origins: np.ndarray, length: int
    ) -> None:
        steps = history.periods - origins[:, None]
        is_known = np.isfinite(history.values) & (steps <= 0)
        members = np.flatnonzero(is_known.any(axis=1))
        is_scored = np.isfinite(history.values) & (steps > 0) & (steps <= length)
        series, columns = np.nonzero(is_scored[members])
        if not len(series):
            return
        earlier = history.replace_values(np.where(is_known, history.values, np.float32(np.nan)))
        earlier = earlier.select_series(members).truncate_periods(int(origins.max()))
        cells = Cells(series, history.first_period + columns, history.covariates[:, members[series], columns])
        errors = history.values[members[series], columns] - create_forecaster(earlier).forecast_cells(cells)
        self._errors = np.append(self._errors, errors / compute_error_units(earlier.values)[series])
        self._steps = np.append(self._steps, steps[members[series], columns])


def compute_error_units(values: np.ndarray) -> np.ndarray:
    """Return each series' recent mean absolute change. A series without changes gets a typical fraction of its size."""
    recent = take_last_periods(values, _UNIT_PERIOD_COUNT)
    changes, sizes = average_observed(np.abs(np.diff(recent, axis=1))), average_observed(np.abs(recent))
    if not changes.any():
        return np.where(sizes > 0, sizes, 1.0)
    has_changes = changes > 0
    fraction = np.median(changes[has_changes] / sizes[has_changes])
    return np.where(has_changes, changes, np.maximum(fraction * sizes, changes[has_changes].min()))
