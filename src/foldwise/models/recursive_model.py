"""Recursive forecasts: a model of the next period, whose forecasts become the history of the period after."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.features.forecast.baselines import OneStepFeature
from foldwise.features.forecast.feature import FeatureValues, get_feature_values
from foldwise.features.forecast.history import ExtendedHistory
from foldwise.features.forecast.rows import ForecastRows, NewRows, RowLocator, TableRows
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.storage.columns import Frame, mask_to_indices, to_numpy_index
from foldwise.utils.lazy_imports import sparse


def fit_model(
    plan: FitPlan, train: LabeledFrame, rounds: list[int] | None = None, eval_set: LabeledFrame | None = None
) -> FittedModel:
    """Return `FittedModel(plan, train, rounds, eval_set)`, which is recursive if it has one-step features."""
    model_class = RecursiveModel if _get_one_step_values(train.frame) else FittedModel
    return model_class(plan, train, rounds, eval_set)


class RecursiveModel(FittedModel):
    """Forecasts every period from the origin to a row's, including those without a row.

    Forecast features are computed anew for each such period. Other columns come from the period's row in the frame
    being predicted, or else from the rows that the split forecasts, or else from the series' next row.
    """

    def __init__(
        self, plan: FitPlan, train: LabeledFrame, rounds: list[int] | None = None, eval_set: LabeledFrame | None = None
    ) -> None:
        if eval_set is not None:
            # Early stopping measures the error one period ahead. Its rows are never those of a scored fold.
            rows = _locate_rows(eval_set.frame)
            histories = _extend_targets(eval_set.frame, rows)
            for history, values in zip(histories.values(), eval_set.y_true.T, strict=True):
                history.write_values(rows.series, rows.periods, values)
            eval_set = replace(eval_set, frame=_replace_histories(eval_set.frame, histories))
        super().__init__(plan, train, rounds, eval_set)
        quantiles = plan.metric.quantiles
        self._feedback_outputs = [int(np.abs(np.array(quantiles) - 0.5).argmin())] if quantiles else slice(None)
        self._future_cells, self._future_values = _read_future_rows(train)

    def predict(self, frame: Frame) -> np.ndarray:
        if not len(frame):
            return super().predict(frame)
        rows = _locate_rows(frame)
        histories = _extend_targets(frame, rows)
        frame = _replace_histories(frame, histories)
        cells = np.concatenate([_number_cells(rows), self._future_cells])
        order = np.argsort(cells, kind="stable")
        sorted_cells = cells[order]
        covariates = {name: _concatenate(frame.values(name), values) for name, values in self._future_values.items()}
        # A series that is unseen under per-series origins may have several.
        pairs, pair_ids = np.unique(np.column_stack([rows.series, rows.origins]), axis=0, return_inverse=True)
        horizons = np.zeros(len(pairs), np.int32)
        np.maximum.at(horizons, pair_ids.ravel(), rows.horizons)
        for horizon in range(1, horizons.max()):
            series, origins = np.ascontiguousarray(pairs[horizons > horizon].T)
            step_rows = ForecastRows(series, origins + np.int32(horizon), origins)
            source_indices = order[np.searchsorted(sorted_cells, _number_cells(step_rows))]
            step_covariates = {name: values[source_indices] for name, values in covariates.items()}
            predictions = super().predict(_create_step_frame(frame, step_rows, step_covariates))
            for history, values in zip(histories.values(), predictions[:, self._feedback_outputs].T, strict=True):
                history.write_values(series, step_rows.periods, values)
        return super().predict(frame)


def _get_one_step_values(frame: Frame) -> dict[str, FeatureValues]:
    values_by_name = get_feature_values(frame.columns)
    return {name: values for name, values in values_by_name.items() if isinstance(values.feature, OneStepFeature)}


def _get_any_values(frame: Frame) -> FeatureValues:
    return next(iter(_get_one_step_values(frame).values()))


def _locate_rows(frame: Frame) -> ForecastRows:
    return _get_any_values(frame).locator.locate_rows(to_numpy_index(frame.rows))


def _number_cells(rows: ForecastRows) -> np.ndarray:
    """Return a number for each of `rows` that sorts them by series and then by period."""
    return (rows.series.astype(np.int64) << 32) + rows.periods


def _concatenate(first: Any, second: Any) -> Any:
    return sparse.vstack([first, second], "csr") if sparse.issparse(first) else np.concatenate([first, second])


def _extend_targets(frame: Frame, rows: ForecastRows) -> dict[str, ExtendedHistory]:
    """Return a copy of each target's history with room for `rows`."""
    history, shape = _get_any_values(frame).history, (int(rows.series.max()) + 1, int(rows.periods.max()) + 1)
    return {name: ExtendedHistory(history.columns[name], *shape) for name in history.target_names}


def _replace_histories(frame: Frame, histories: dict[str, ExtendedHistory]) -> Frame:
    """Return `frame` with one-step features that read the targets from `histories`."""
    columns, locators = dict(frame.columns), dict[int, RowLocator]()
    for name, values in _get_one_step_values(frame).items():
        history = replace(values.history, columns=values.history.columns | histories)
        # A locator keeps baselines that were computed from the former history.
        locator = locators.setdefault(id(values.locator), copy.copy(values.locator))
        columns[name] = replace(columns[name], data=replace(values, history=history, locator=locator))
    return Frame(columns, frame.rows)


def _create_step_frame(frame: Frame, rows: ForecastRows, covariates: dict[str, Any]) -> Frame:
    locator = NewRows(rows)
    data = covariates | {
        name: replace(values, locator=locator) for name, values in get_feature_values(frame.columns).items()
    }
    return Frame({name: replace(column, data=data[name]) for name, column in frame.columns.items()}, range(len(rows)))


def _read_future_rows(train: LabeledFrame) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the cell of each row that the split of `train` forecasts, and its columns other than forecast features."""
    context, locator = train.context_frame or train.frame.take(range(0)), _get_any_values(train.frame).locator
    assert isinstance(locator, TableRows)
    future = context.take(mask_to_indices(locator.mask_future_rows(to_numpy_index(context.rows))))
    feature_names = get_feature_values(train.frame.columns)
    values = {name: future.values(name).copy() for name in train.frame.columns if name not in feature_names}
    return _number_cells(locator.locate_rows(to_numpy_index(future.rows))), values
