"""Metrics that no shift or rescaling of the predictions changes."""

import numpy as np

from foldwise.competition.losses import average_defined_scores, average_rows, compute_ranks
from foldwise.competition.metrics.base import Metric, MetricContext
from foldwise.competition.metrics.probabilities import RocAuc
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.competition.target_encoders import RankEncoder, SquareRootEncoder


class CorrelationMetric(Metric):
    """A score from -1 to 1 for each target. It is undefined for a constant target, and 0 for a constant prediction."""

    higher_is_better = True
    prediction_type = "value"
    loss = "rmse"

    def correlate_columns(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None) -> float:
        """Return the score of one target, where neither `y_true` nor `y_pred` is constant."""
        raise NotImplementedError

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        if (weights := metadata.score_weights) is not None:
            y_true, y_pred, weights = y_true[weights > 0], y_pred[weights > 0], weights[weights > 0]
        scores = []
        for targets, predictions in zip(y_true.T.astype(np.float64), y_pred.T.astype(np.float64), strict=True):
            if len(targets) and np.ptp(targets):
                scores.append(self.correlate_columns(targets, predictions, weights) if np.ptp(predictions) else 0.0)
        return average_defined_scores(scores)


class Pearson(CorrelationMetric):
    name = "pearson"

    def correlate_columns(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None) -> float:
        variances = _compute_covariance(y_true, y_true, weights) * _compute_covariance(y_pred, y_pred, weights)
        return float(_compute_covariance(y_true, y_pred, weights) / np.sqrt(variances))


class Spearman(Pearson):
    name = "spearman"
    target_encoder = RankEncoder

    def correlate_columns(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None) -> float:
        return super().correlate_columns(compute_ranks(y_true, weights), compute_ranks(y_pred, weights), weights)


class NormalizedGini(CorrelationMetric):
    """The area between the predicted order's Lorenz curve and the diagonal, as a fraction of the best order's.

    That area is proportional to the covariance of the target and the rank, in which tied rows share their ranks.
    """

    name = "gini"
    target_encoder = SquareRootEncoder

    def apply_context(self, context: MetricContext) -> Metric:
        return BinaryGini() if context.is_binary else self

    def correlate_columns(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None) -> float:
        best_area = _compute_covariance(y_true, compute_ranks(y_true, weights), weights)
        return _compute_covariance(y_true, compute_ranks(y_pred, weights), weights) / best_area


class BinaryGini(RocAuc):
    """The normalized Gini coefficient of two classes, for which classifiers are fitted."""

    def __init__(self) -> None:
        # A class attribute would replace `NormalizedGini` in the registry.
        self.name = NormalizedGini.name

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return 2 * super().compute_score(y_true, y_pred, metadata) - 1


def _compute_covariance(first: np.ndarray, second: np.ndarray, weights: np.ndarray | None) -> float:
    products = (first - average_rows(first, weights)) * (second - average_rows(second, weights))
    return float(average_rows(products, weights))
