"""Zero-shot forecasts from a pretrained Chronos model (Ansari et al., 2024)."""

import functools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from foldwise.errors import FoldwiseError, format_cause
from foldwise.models.forecasting.arrays import take_last_periods
from foldwise.models.forecasting.closures import ClosureForecaster
from foldwise.models.forecasting.history import Cells, Forecaster, History, Timeline
from foldwise.models.forecasting.quantile_functions import compute_statistic, interpolate_quantiles
from foldwise.models.forecasting.scales import Statistic
from foldwise.pretrained.loading import load_exclusively
from foldwise.pretrained.weights import Weights
from foldwise.utils.gpu import Device
from foldwise.utils.lazy_imports import require_extra
from foldwise.utils.torch_device import select_prediction_device

# Chronos-Bolt forecasts this many periods in one pass, however few are requested.
PERIODS_PER_PASS = 64
# By device name, the periods of context in one batch.
_BATCH_PERIOD_COUNTS = {"cpu": 32_768, "cuda": 524_288}


@dataclass(frozen=True)
class ChronosMethod:
    """The `ForecastMethod` for the model `weights` on `device`, which reads the latest `period_count` periods."""

    weights: Weights
    device: Device
    period_count: int

    uses_covariates: ClassVar[bool] = True
    has_native_quantiles: ClassVar[bool] = True
    max_growth: ClassVar[float] = np.inf

    def prepare(self) -> None:
        require_extra("chronos", "chronos")

    def count_history_periods(self, timeline: Timeline, series_count: int) -> int:
        return self.period_count

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        return ClosureForecaster(history, functools.partial(ChronosForecaster, method=self, statistic=statistic))

    def load_pipeline(self) -> Any:
        """Return the library's pipeline. All fits of a process share it."""
        return _load_pipeline(
            self.weights.find_directory(), self.weights.version, select_prediction_device(self.device)
        )


class ChronosForecaster:
    """Forecasts the `statistic` or the quantiles of each series of `history` with `method`.

    A series is forecast when a cell first needs it, and only that far. The result is kept, so a stored fit loads the
    weights only for newer history or for rows that it has not forecast before.
    """

    def __init__(self, history: History, method: ChronosMethod, statistic: Statistic) -> None:
        self._method, self._statistic = method, statistic
        self.update_state(history)

    def update_state(self, history: History) -> None:
        series_count, period_count = len(history.values), self._method.period_count
        if history.is_aligned:
            self._origins, self._contexts = np.full(series_count, history.periods[-1]), history.values
        else:
            self._origins, self._contexts = history.last_periods, take_last_periods(history.values, period_count)
        self._levels: list[float] = []
        # With shape (series, steps, outputs), and NaN where a series has not been forecast.
        self._tables: dict[bool, np.ndarray] = {}

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        step_indices = np.maximum(cells.periods - self._origins[cells.series] - 1, 0)
        has_quantile = cells.quantile is not None
        outputs = self._fill_table(cells.series, step_indices, has_quantile)[cells.series, step_indices]
        if cells.quantile is not None:
            outputs = interpolate_quantiles(outputs, self._levels, np.array([cells.quantile]))
        return outputs[:, 0].astype(np.float64)

    def _fill_table(self, series: np.ndarray, step_indices: np.ndarray, has_quantiles: bool) -> np.ndarray:
        """Return the table of quantiles or of point forecasts, with at least the given `series` and `step_indices`."""
        table = self._tables.get(has_quantiles, np.zeros((len(self._contexts), 0, 1), np.float32))
        horizons = np.zeros(len(table), np.int64)
        np.maximum.at(horizons, series, (step_indices // PERIODS_PER_PASS + 1) * PERIODS_PER_PASS)
        horizons[horizons <= np.isfinite(table[:, :, 0]).sum(axis=1)] = 0
        if not horizons.any():
            return table
        pipeline = self._method.load_pipeline()
        self._levels = list(pipeline.quantiles)
        shape = len(table), max(table.shape[1], horizons.max()), len(self._levels) if has_quantiles else 1
        extended_table = np.full(shape, np.nan, np.float32)
        extended_table[:, : table.shape[1]] = table
        for horizon in np.unique(horizons[horizons > 0]).tolist():
            for batch, contexts in self._generate_batches(np.flatnonzero(horizons == horizon), pipeline):
                if has_quantiles:
                    extended_table[batch, :horizon] = _forecast_quantiles(pipeline, contexts, horizon)
                else:
                    extended_table[batch, :horizon, 0] = self._forecast_points(pipeline, contexts, horizon)
        self._tables[has_quantiles] = extended_table
        return extended_table

    def _generate_batches(self, series: np.ndarray, pipeline: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `series` in batches of similar length, each with its contexts without their shared leading holes."""
        lengths = self._contexts.shape[1] - np.isfinite(self._contexts).argmax(axis=1)
        series = series[np.argsort(-lengths[series], kind="stable")]
        while len(series):
            length = int(lengths[series[0]])
            batch_size = _BATCH_PERIOD_COUNTS[pipeline.inner_model.device.type] // max(length, PERIODS_PER_PASS)
            batch, series = np.split(series, [max(batch_size, 1)])
            yield batch, self._contexts[batch, -length:]

    def _forecast_points(self, pipeline: Any, contexts: np.ndarray, horizon: int) -> np.ndarray:
        """Return `horizon` point forecasts after each of `contexts`.

        Past the model's own horizon, they continue from the earlier ones. The library would continue from each
        quantile, at nine times the cost.
        """
        values, context_length = contexts, contexts.shape[1]
        lower_bounds = np.where((contexts < 0).any(axis=1), -np.inf, 0)[:, None, None]
        while (remaining_count := context_length + horizon - values.shape[1]) > 0:
            quantiles = _forecast_quantiles(pipeline, values, min(remaining_count, pipeline.model_prediction_length))
            points = compute_statistic(quantiles, self._levels, self._statistic, lower_bounds)
            values = np.hstack([values, points], dtype=np.float32)
        return values[:, context_length:]


def _forecast_quantiles(pipeline: Any, contexts: np.ndarray, horizon: int) -> np.ndarray:
    """Return the sorted quantiles of `pipeline` after `contexts`, with shape (series, `horizon`, quantile levels)."""
    import torch

    # Chronos-2's forecast of a period depends on how many are requested, so every request is for whole passes.
    length = math.ceil(horizon / pipeline.model_prediction_length) * pipeline.model_prediction_length
    with warnings.catch_warnings(), torch.inference_mode():
        warnings.filterwarnings("ignore", "We recommend keeping prediction length")
        quantiles, _ = pipeline.predict_quantiles(list(torch.tensor(contexts)), length, pipeline.quantiles)
    # Chronos-2 has a further axis, for multivariate series.
    return np.sort(torch.stack(list(quantiles)).numpy().reshape(len(contexts), length, -1)[:, :horizon])


@functools.lru_cache(1)
def _load_pipeline(directory: Path, version: str, device_name: str) -> Any:
    """Load the model in `directory`. `version` only invalidates the cache."""
    chronos = require_extra("chronos", "chronos")
    try:
        with load_exclusively():
            pipeline = chronos.BaseChronosPipeline.from_pretrained(directory)
    except ValueError as error:
        raise FoldwiseError(f"model: {directory} is not a Chronos model: {format_cause(error)}") from None
    if pipeline.forecast_type is not chronos.ForecastType.QUANTILES:
        raise FoldwiseError(
            f"model: {directory} forecasts by sampling. Use one that predicts quantiles, such as Chronos-Bolt."
        )
    pipeline.inner_model.to(device_name)
    return pipeline
