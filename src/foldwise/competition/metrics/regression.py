"""Metrics of the errors of predicted values. With several targets, each is the mean over them."""

import copy

import numpy as np

from foldwise.competition.losses import Loss, average_defined_scores, average_rows, compute_quantile, compute_rmse
from foldwise.competition.metrics.base import Metric, MetricContext
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.competition.target_encoders import LogEncoder
from foldwise.errors import FoldwiseError


class Rmse(Metric):
    name = "rmse"
    prediction_type = "value"
    loss = "rmse"

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return compute_rmse(y_true, y_pred, metadata.score_weights)


class Rmsle(Rmse):
    name = "rmsle"
    uses_log_scale = True

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        if (y_pred < 0).any():
            raise FoldwiseError(f"rmsle cannot score negative predictions, and the minimum is {y_pred.min():g}.")
        return compute_rmse(np.log1p(y_true), np.log1p(y_pred), metadata.score_weights)


class R2(Metric):
    name = "r2"
    higher_is_better = True
    prediction_type = "value"
    loss = "rmse"

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        weights = metadata.score_weights
        # Rounding in the mean would give a constant target a tiny variance, unless it is shifted to 0 first.
        shifted = y_true - y_true[0 if weights is None else weights.argmax()]
        variances = average_rows(np.square(shifted - average_rows(shifted, weights)), weights)
        squared_errors = average_rows(np.square(y_true - y_pred), weights)
        return float(np.mean(1 - squared_errors / variances)) if variances.all() else np.nan


class MeanErrorMetric(Metric):
    """The mean of an error that each cell has on its own."""

    prediction_type = "value"
    loss: Loss = "mae"

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Return the error of each cell of `y_pred` against `y_true`."""
        raise NotImplementedError

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return float(average_rows(self.compute_errors(y_true, y_pred), metadata.score_weights).mean())

    def _compute_unweighted_losses(
        self, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata
    ) -> np.ndarray:
        return self.compute_errors(y_true, predictions).mean(axis=1)


class Mse(MeanErrorMetric):
    name = "mse"
    loss = "rmse"

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.square(y_true - y_pred)


class Mae(MeanErrorMetric):
    name = "mae"

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.abs(y_true - y_pred)


class Pinball(MeanErrorMetric):
    """The quantile loss (Koenker and Bassett, 1978), averaged over the competition's `quantiles`."""

    name = "pinball"
    problem_name = "quantile"
    native_losses = ("quantile",)
    rule_type = "quantile_offsets"

    def apply_context(self, context: MetricContext) -> Metric:
        if not context.quantiles:
            raise ValueError("needs the setting `quantiles`, such as quantiles = [0.05, 0.95]")
        metric = copy.copy(self)
        metric.quantiles = context.quantiles
        return metric

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        residuals = y_true - y_pred
        return residuals * (np.array(self.quantiles) - (residuals < 0))


class RelativeErrorMetric(MeanErrorMetric):
    target_encoder = LogEncoder
    rule_type = "multiplier"


class Smape(RelativeErrorMetric):
    """The symmetric mean absolute percentage error, from 0 to 200. Predicting 0 for 0 has no error."""

    name = "smape"

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(y_true) + np.abs(y_pred)
        return 200 * np.abs(y_true - y_pred) / np.where(magnitudes > 0, magnitudes, 1)


class Mape(RelativeErrorMetric):
    """The mean absolute error as a fraction of the target. Cells whose target is 0 are not scored."""

    name = "mape"

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.abs((y_true - y_pred) / np.where(y_true != 0, y_true, np.inf))

    def compute_loss_factors(self, y_true: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        return None if y_true.all() else np.asarray(y_true.any(axis=1), np.float64)

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return average_defined_scores(self._compute_target_means(y_true, y_pred, metadata))

    def _compute_target_means(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        scored_fractions = average_rows(y_true != 0, metadata.score_weights)
        mean_errors = average_rows(self.compute_errors(y_true, y_pred), metadata.score_weights)
        return mean_errors / np.where(scored_fractions > 0, scored_fractions, np.nan)


class Rmspe(Mape):
    """The root mean squared error as a fraction of the target. Cells whose target is 0 are not scored."""

    name = "rmspe"
    loss = "rmse"

    def compute_errors(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.square(super().compute_errors(y_true, y_pred))

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return average_defined_scores(np.sqrt(self._compute_target_means(y_true, y_pred, metadata)))


class MedianAbsoluteError(Metric):
    name = "median_ae"
    prediction_type = "value"
    loss = "mae"
    rule_type = "densest_window"
    averages_by_median = True

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        weights = metadata.score_weights
        return float(np.mean([compute_quantile(errors, 0.5, weights) for errors in np.abs(y_true - y_pred).T]))
