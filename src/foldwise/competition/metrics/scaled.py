"""Forecast errors relative to each series' naive error before the origin (Hyndman and Koehler, 2006)."""

import numpy as np

from foldwise.competition.losses import Loss, average_defined_scores, average_rows, multiply_weights
from foldwise.competition.metrics.base import Metric, MetricContext
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata


class ScaledErrorMetric(Metric):
    """A series is not scored if its history is too short or too constant to give a scale."""

    prediction_type = "value"

    def apply_context(self, context: MetricContext) -> Metric:
        if not context.is_forecast:
            raise ValueError(
                "needs a workspace with a [forecast] table, since it scales errors by each series' history. "
                "For `init` without a test file, pass --set forecast.horizon=N"
            )
        return self

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        scales, series, weights = metadata.scales, metadata.series, metadata.score_weights
        assert scales is not None and series is not None
        weights = np.ones(len(series)) if weights is None else weights
        scores = []
        for errors, target_scales in zip((y_true - y_pred).T, scales.T, strict=True):
            rows = np.flatnonzero((target_scales > 0) & (weights > 0))
            ratios = errors[rows] / target_scales[rows]
            scores.append(self._average_ratios(ratios, series[rows], weights[rows]) if len(rows) else np.nan)
        return average_defined_scores(np.array(scores))

    def compute_loss_weights(self, y_true: np.ndarray, metadata: RowMetadata = NO_METADATA) -> np.ndarray | None:
        scales = metadata.scales
        return multiply_weights(metadata.score_weights, None if scales is None else self.compute_scale_factors(scales))

    def compute_scale_factors(self, scales: np.ndarray) -> np.ndarray:
        """Return the row weights under which `loss` approximates this metric, or 0 where `scales` are undefined."""
        power = 1 if self.loss == "mae" else 2
        return np.asarray((np.where(scales > 0, scales, np.inf) ** -power).mean(axis=1), np.float64)

    def _average_ratios(self, ratios: np.ndarray, series: np.ndarray, weights: np.ndarray) -> float:
        raise NotImplementedError


class Mase(ScaledErrorMetric):
    """The mean absolute scaled error, whose scale is the mean absolute change over `forecast.season` periods."""

    name = "mase"
    loss: Loss = "mae"
    scale_type = "seasonal_absolute"

    def _average_ratios(self, ratios: np.ndarray, series: np.ndarray, weights: np.ndarray) -> float:
        return float(average_rows(np.abs(ratios), weights))


class Rmsse(ScaledErrorMetric):
    """The root mean squared scaled error of each series, averaged over the series as in the M5 competition.

    The scale is the root mean squared change over one period, from the series' first value other than 0.
    """

    name = "rmsse"
    loss: Loss = "rmse"
    scale_type = "squared"

    def _average_ratios(self, ratios: np.ndarray, series: np.ndarray, weights: np.ndarray) -> float:
        row_counts = np.bincount(series)
        is_scored = row_counts > 0
        weight_sums = np.bincount(series, weights)[is_scored]
        errors = np.sqrt(np.bincount(series, weights * np.square(ratios))[is_scored] / weight_sums)
        return float(np.average(errors, weights=weight_sums / row_counts[is_scored]))
