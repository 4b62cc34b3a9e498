"""The predictor that applies a forecasting method to a frame's rows."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from foldwise.competition.forecast.panel import Panel
from foldwise.competition.forecast.series_index import UNSEEN_SERIES
from foldwise.competition.target_scaling import TargetScaler
from foldwise.features.new_data import NewData
from foldwise.models.forecasting.arrays import take_last_periods
from foldwise.models.forecasting.context import ForecastContext
from foldwise.models.forecasting.history import Cells, Forecaster, History, Timeline
from foldwise.models.forecasting.new_series import impute_forecasts
from foldwise.models.forecasting.panel_encoder import (
    PanelEncoder,
    PanelInput,
    build_training_panel,
    create_timeline,
)
from foldwise.models.forecasting.quantiles import BacktestErrors, compute_error_units
from foldwise.models.forecasting.scales import Statistic
from foldwise.models.forecasting.seasons import detect_season
from foldwise.models.learner import Examples
from foldwise.storage.columns import Frame

_MIN_TARGET_STD = 1e-6
_MAX_GROUPING_COUNT = 5


class ForecastMethod(Protocol):
    """The part of a learner that `PanelPredictor` uses."""

    @property
    def uses_covariates(self) -> bool: ...

    @property
    def max_growth(self) -> float: ...

    @property
    def has_native_quantiles(self) -> bool: ...

    def prepare(self) -> None: ...

    def count_history_periods(self, timeline: Timeline, series_count: int) -> int: ...

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster: ...


@dataclass
class _Cohort:
    """The `series` that got their first values together, in training or from newer history, and their forecaster."""

    series: np.ndarray
    forecaster: Forecaster
    error_units: np.ndarray


class PanelPredictor:
    """Fits `method` to the rows of `train`, and forecasts any later rows.

    Args:
        method: The learner.
        train: The training rows, whose `x` is a `PanelInput`.
        context: The competition's series and calendar.
        has_quantiles: Whether `predict_quantile` will be called. A method without its own quantiles is then backtested.
    """

    def __init__(self, method: ForecastMethod, train: Examples, context: ForecastContext, has_quantiles: bool) -> None:
        self._method, self._context = method, context
        self._encoder = PanelEncoder(train.x.frame, context.layout, method.uses_covariates)
        is_scalable = context.statistic != "log_mean"
        self._scaler = TargetScaler.fit(train.y, is_scalable, is_scalable, _MIN_TARGET_STD)
        self._lower_bound = 0.0 if train.y.min() >= 0 else -np.inf
        self._omits_zeros = context.ignores_zeros and bool(train.y.all())
        y = self._scaler.transform_targets(train.y)
        data = build_training_panel(train.x.frame, y, train.weights, context.layout, self._encoder)
        self._layout, self._group_codes = data.panel.layout, data.group_codes
        self._timeline = create_timeline(context.layout.calendar)
        if not self._timeline.seasons:
            self._timeline = replace(self._timeline, seasons=detect_season(data.panel.values))
        self._period_count = method.count_history_periods(self._timeline, len(data.panel.values))
        needs_backtest = has_quantiles and not method.has_native_quantiles
        if needs_backtest:
            self._period_count = max(self._period_count, 100) + 3 * context.layout.max_horizon
        self._store_window(data.panel.values, data.covariates)
        self._cohorts: list[_Cohort] = []
        history = self._add_cohort(None if data.weights is None else data.weights[:, self._first_period :])
        if needs_backtest:
            self._errors = BacktestErrors(history, self._create_forecaster, context.layout.max_horizon)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Only new series and newer history need the libraries, but a bundle requires only what loading it imports.
        self._method.prepare()

    def predict(self, x: PanelInput) -> np.ndarray:
        return self.predict_quantile(x, None)

    def predict_quantile(self, x: PanelInput, quantile: float | None) -> np.ndarray:
        """Return the `quantile` of each row of `x`, or its point forecast for None."""
        frame = x.frame
        series, periods = self._layout.index.locate(frame), self._layout.calendar.compute_periods(frame)
        cells = Cells(series, periods.astype(np.int64), self._encoder.encode_covariates(frame))
        forecasts = self._forecast_cells(cells, quantile)
        if (is_new := np.isnan(forecasts)).any():
            forecasts[is_new] = self._forecast_new_series(
                frame.take(np.flatnonzero(is_new)), cells.periods[is_new], quantile
            )
        return np.maximum(self._scaler.restore_predictions(forecasts), self._lower_bound)

    def validate_new_rows(self, frame: Frame) -> None:
        """Raise if a row of `frame` lies within the history of its series."""
        layout = self._layout
        series, periods = layout.index.locate(frame), layout.calendar.compute_periods(frame)
        has_history = (series != UNSEEN_SERIES) & (layout.starts[series] <= layout.origins[series])
        layout.require_later_periods(periods[has_history], layout.origins[series[has_history]])

    def update_history(self, new_data: NewData, output_index: int) -> None:
        """Forecast from the end of `new_data.history`, whose target at `output_index` this predicts."""
        if (file := new_data.history) is None:
            return
        padding = ((0, 0), (self._first_period, 0))
        values = self._scaler.restore_predictions(np.pad(self._values, padding, constant_values=np.nan))
        panel = Panel(self._layout, values, self._context.target_readers[output_index]).with_history(file)
        if self._omits_zeros:
            # The fit saw no zero, so it has no effect that would explain one, such as that of a closed day.
            panel.values[panel.values == 0] = np.nan
        covariates = np.pad(self._covariates, ((0, 0), *padding))
        covariates = self._encoder.extend_covariates(covariates, panel, file, self._context.column_readers)
        self._layout = panel.layout
        self._group_codes = np.pad(self._group_codes, ((0, 0), (0, len(panel.values) - len(values))))
        self._store_window(self._scaler.transform_targets(panel.values), covariates)
        for cohort in self._cohorts:
            cohort.forecaster.update_state(self._get_history(cohort.series))
        if len(self._list_series_without_cohort()):
            self._add_cohort(None)

    def _create_forecaster(self, history: History) -> Forecaster:
        return self._method.create_forecaster(history, self._context.statistic)

    def _store_window(self, values: np.ndarray, covariates: np.ndarray) -> None:
        """Keep the periods that the method reads. A series that ended before them keeps its last value."""
        has_values = np.isfinite(values).any(axis=1)
        self._first_period = max(int(self._layout.origins[has_values].min()) + 1 - self._period_count, 0)
        self._values = values[:, self._first_period :].astype(np.float32)
        self._covariates = covariates[:, :, self._first_period :].copy()
        is_stale = has_values & ~np.isfinite(self._values).any(axis=1)
        self._values[is_stale, :1] = take_last_periods(values[is_stale], 1)
        sizes = np.fmax.reduce(np.abs(self._values), axis=1).astype(np.float64)
        self._upper_bounds = np.where(sizes > 0, sizes, np.inf) * self._method.max_growth

    def _list_series_without_cohort(self) -> np.ndarray:
        is_pending = np.isfinite(self._values).sum(axis=1) > 0
        for cohort in self._cohorts:
            is_pending[cohort.series] = False
        return np.flatnonzero(is_pending)

    def _add_cohort(self, weights: np.ndarray | None) -> History:
        series = self._list_series_without_cohort()
        history = replace(self._get_history(series), weights=None if weights is None else weights[series])
        self._cohorts.append(_Cohort(series, self._create_forecaster(history), compute_error_units(history.values)))
        return history

    def _get_history(self, series: np.ndarray) -> History:
        groupings = _select_groupings(self._group_codes[:, series])
        values, covariates = self._values[series], self._covariates[:, series]
        return History(
            values, self._first_period, self._timeline, groupings, covariates, self._layout.has_shared_origin
        )

    def _forecast_cells(self, cells: Cells, quantile: float | None) -> np.ndarray:
        """Return the forecasts of `cells`, whose series are the layout's, with NaN for those without history."""
        forecasts = np.full(len(cells.series), np.nan)
        for cohort in self._cohorts:
            positions = np.searchsorted(cohort.series, cells.series).clip(0, len(cohort.series) - 1)
            is_member = (cohort.series[positions] == cells.series) & (cells.series != UNSEEN_SERIES)
            if not is_member.any():
                continue
            members = replace(cells, series=positions, quantile=quantile).select_cells(is_member)
            values = np.minimum(cohort.forecaster.forecast_cells(members), self._upper_bounds[cells.series[is_member]])
            if quantile is not None and not self._method.has_native_quantiles:
                steps = members.periods - self._layout.origins[cells.series[is_member]]
                values = values + self._errors.compute_offsets(quantile, steps) * cohort.error_units[members.series]
            forecasts[is_member] = values
        return forecasts

    def _forecast_new_series(self, frame: Frame, periods: np.ndarray, quantile: float | None) -> np.ndarray:
        series = self._cohorts[0].series
        distinct_periods, columns = np.unique(periods, return_inverse=True)
        no_covariates = np.zeros((len(self._covariates), len(series) * len(distinct_periods)), np.uint8)
        cells = Cells(series.repeat(len(distinct_periods)), np.tile(distinct_periods, len(series)), no_covariates)
        known = self._forecast_cells(cells, quantile).reshape(len(series), -1)
        if self._lower_bound == 0 and self._scaler.offset == 0:
            known = np.maximum(known, 0)
        return impute_forecasts(known, self._group_codes[:, series], self._encoder.encode_groups(frame), columns)


@dataclass(frozen=True)
class QuantilePredictor:
    """Predicts one `quantile`. The heads of a model share their `predictor`."""

    predictor: PanelPredictor
    quantile: float

    def predict(self, x: PanelInput) -> np.ndarray:
        return self.predictor.predict_quantile(x, self.quantile)

    def validate_new_rows(self, frame: Frame) -> None:
        """Raise if a row of `frame` lies within the history of its series."""
        self.predictor.validate_new_rows(frame)

    def update_history(self, new_data: NewData, output_index: int) -> None:
        """Pass `new_data` to the shared predictor, unless an earlier head than `output_index` has."""
        if output_index == 0:
            self.predictor.update_history(new_data, 0)


def _select_groupings(group_codes: np.ndarray) -> list[np.ndarray]:
    """Return the distinct rows of `group_codes` that put series together, renumbered from 0, coarsest first."""
    groupings: list[np.ndarray] = []
    for codes in group_codes:
        groups = np.unique(codes, return_inverse=True)[1]
        count = groups.max() + 1
        is_repeated = any(other.max() + 1 == count == len(np.unique(other * count + groups)) for other in groupings)
        if 1 < count <= len(groups) / 2 and not is_repeated:
            groupings.append(groups)
    return sorted(groupings[:_MAX_GROUPING_COUNT], key=np.max)
