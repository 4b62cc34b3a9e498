"""The scale of each series for MASE and RMSSE: the error of a naive forecast within the history before an origin."""

import numpy as np

from foldwise.competition.forecast.forecast import Forecast
from foldwise.competition.metrics.base import ScaleType
from foldwise.competition.split import SplitId
from foldwise.storage.columns import CHUNK_ROWS


def compute_series_scales(
    forecast: Forecast, split_id: SplitId, targets: list[str], scale_type: ScaleType
) -> np.ndarray:
    """Return the scales of `targets` at the origins of `split_id`, with shape (series, targets). 0 is undefined."""
    scales = np.zeros((len(forecast.layout.index), len(targets)))
    for column, name in enumerate(targets):
        values = forecast.build_panel(split_id, name).values
        step = CHUNK_ROWS // values.shape[1] + 1
        for start in range(0, len(values), step):
            chunk = values[start : start + step].astype(np.float64)
            scales[start : start + step, column] = _compute_scales(chunk, scale_type, forecast.calendar.season)
    return scales


def compute_row_scales(forecast: Forecast, row_count: int, targets: list[str], scale_type: ScaleType) -> np.ndarray:
    """Return the scales of the first `row_count` rows, with shape (rows, targets).

    A row has those of the latest fold whose origin precedes it, or else of the first fold. So no fold trains or is
    scored with a scale from after its origin.
    """
    series, rows = forecast.series.read(slice(row_count)), range(row_count)
    scales = np.empty((row_count, len(targets)))
    for fold in range(forecast.fold_count):
        split_id = SplitId("fold", 0, fold)
        index = ~forecast.mask_rows_until(forecast.get_layout(split_id).origins, rows) if fold else slice(None)
        scales[index] = compute_series_scales(forecast, split_id, targets, scale_type)[series[index]]
    return scales


def compute_test_columns(
    forecast: Forecast, row_indices: np.ndarray, targets: list[str], scale_type: ScaleType
) -> dict[str, np.ndarray]:
    """Return the `series` and `scales` of `RowMetadata` for the test rows at the table's `row_indices`."""
    series = forecast.series.read(row_indices)
    return {"series": series, "scales": compute_series_scales(forecast, SplitId("refit"), targets, scale_type)[series]}


def _compute_scales(values: np.ndarray, scale_type: ScaleType, season: int) -> np.ndarray:
    if scale_type == "squared":
        has_started = np.maximum.accumulate(np.abs(values) > 0, axis=1)
        return np.sqrt(_average_changes(np.where(has_started, values, np.nan), 1, 2))
    seasonal_scales = _average_changes(values, season, 1)
    # A series that is shorter than a season has no seasonal change.
    return np.where(seasonal_scales > 0, seasonal_scales, _average_changes(values, 1, 1))


def _average_changes(values: np.ndarray, lag: int, power: int) -> np.ndarray:
    changes = np.abs(values[:, lag:] - values[:, :-lag]) ** power
    return np.asarray(np.nansum(changes, axis=1) / np.maximum(np.isfinite(changes).sum(axis=1), 1))
