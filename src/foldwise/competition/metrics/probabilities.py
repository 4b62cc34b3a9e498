"""Metrics of predicted probabilities."""

import numpy as np

from foldwise.competition import losses
from foldwise.competition.metrics.base import Metric
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata


class LogLoss(Metric):
    name = "logloss"
    prediction_type = "probability"
    loss = "logloss"

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return float(losses.average_rows(losses.compute_log_losses(y_true, y_pred), metadata.score_weights).mean())


class ClassBalancedMetric(Metric):
    """A metric in which every class counts equally. Models predict as if the classes were equally frequent."""

    needs_all_classes = True

    def compute_loss_factors(self, y_true: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        # One weight per row cannot balance several targets at once.
        return losses.compute_balancing_weights(y_true[:, 0], weights) if y_true.shape[1] == 1 else None


class BalancedLogLoss(ClassBalancedMetric):
    """The mean, over the classes that occur, of the log loss of their rows."""

    name = "balanced_logloss"
    prediction_type = "probability"
    loss = "logloss"
    rule_type = "class_priors"

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        columns = zip(y_true.T, losses.compute_log_losses(y_true, y_pred).T, strict=True)
        return losses.average_defined_scores(
            float(losses.average_rows(row_losses, self.compute_loss_weights(labels[:, None], metadata)))
            for labels, row_losses in columns
        )


class Brier(Metric):
    """The squared error of the probabilities: of the positive class, or summed over more than two classes."""

    name = "brier"
    prediction_type = "probability"
    loss = "logloss"

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        errors = losses.encode_one_hot(y_true, y_pred.shape[1]) - y_pred.astype(np.float64)
        scores = losses.average_rows(np.square(errors), metadata.score_weights)
        is_multiclass = y_true.shape[1] == 1 and y_pred.shape[1] > 2
        return float(scores.sum() if is_multiclass else scores.mean())


class RocAuc(Metric):
    name = "auc"
    higher_is_better = True
    prediction_type = "probability"
    loss = "auc"
    needs_all_classes = True

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        return losses.compute_auc(y_true, y_pred, metadata.score_weights)


class AveragePrecision(RocAuc):
    """The area under the stepwise precision-recall curve, averaged over the columns that have both labels."""

    name = "average_precision"

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        weights = np.ones(len(y_true)) if (score_weights := metadata.score_weights) is None else score_weights
        areas = []
        for labels, scores in zip(losses.encode_one_hot(y_true, y_pred.shape[1]).T, y_pred.T, strict=True):
            positives, negatives = losses.sum_by_distinct_score(-scores, weights * labels, weights * (1 - labels))
            if positives.any() and negatives.any():
                is_step = positives > 0
                precisions = np.cumsum(positives)[is_step] / np.cumsum(positives + negatives)[is_step]
                areas.append(positives[is_step] @ precisions / positives.sum())
        return losses.average_defined_scores(areas)
