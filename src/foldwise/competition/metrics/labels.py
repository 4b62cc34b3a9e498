"""Metrics of predicted labels."""

from functools import lru_cache
from typing import Literal

import numpy as np

from foldwise.competition.losses import Loss, average_defined_scores, average_rows
from foldwise.competition.metrics.base import Metric, PredictionType, RuleType
from foldwise.competition.metrics.label_sets import mask_first_occurrences, mask_hits
from foldwise.competition.metrics.probabilities import ClassBalancedMetric
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata

Averaging = Literal["default", "macro", "weighted", "micro", "samples"]


class ConfusionMetric(Metric):
    """A metric of predicted labels that depends only on the confusion matrix. Thresholds are fitted for it."""

    higher_is_better = True
    prediction_type: PredictionType = "label"
    loss: Loss = "logloss"
    rule_type: RuleType | None = "thresholds"

    def score_confusion_matrix(self, confusion: np.ndarray) -> float:
        """Return the score of `confusion`, whose rows are true classes and whose columns are predicted classes."""
        raise NotImplementedError

    def is_separable(self, target_count: int) -> bool:
        """Return whether the score of `target_count` targets is the mean of `score_confusion_matrix` over them."""
        return True

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        class_count = len(self.classes) or max(int(y_true.max()), int(y_pred.max()), 1) + 1
        weights = metadata.score_weights
        if weights is not None and not weights.any():
            return np.nan
        scores = []
        for cell_indices in (y_true.astype(np.int64) * class_count + y_pred).T:
            confusion = np.bincount(cell_indices, weights, class_count**2).reshape(class_count, class_count)
            scores.append(self.score_confusion_matrix(confusion))
        return average_defined_scores(scores)


class Accuracy(ConfusionMetric):
    name = "accuracy"

    def score_confusion_matrix(self, confusion: np.ndarray) -> float:
        return float(confusion.trace() / confusion.sum())


class BalancedAccuracy(ClassBalancedMetric, ConfusionMetric):
    """The mean recall of the classes that occur."""

    name = "balanced_accuracy"

    def score_confusion_matrix(self, confusion: np.ndarray) -> float:
        true_counts = confusion.sum(1)
        return float(np.mean(confusion.diagonal()[true_counts > 0] / true_counts[true_counts > 0]))


class MatthewsCorrelation(ConfusionMetric):
    """The correlation of true and predicted labels (Matthews, 1975), for any number of classes (Gorodkin, 2004)."""

    name = "mcc"
    needs_all_classes = True

    def score_confusion_matrix(self, confusion: np.ndarray) -> float:
        fractions = confusion / confusion.sum()
        true_fractions, predicted_fractions = fractions.sum(1), fractions.sum(0)
        if np.count_nonzero(true_fractions) < 2:
            return np.nan
        variances = (1 - true_fractions @ true_fractions) * (1 - predicted_fractions @ predicted_fractions)
        if np.count_nonzero(predicted_fractions) < 2 or variances <= 0:
            return 0.0
        return float((fractions.trace() - true_fractions @ predicted_fractions) / np.sqrt(variances))


class FScore(ConfusionMetric):
    """The weighted harmonic mean of precision and recall (van Rijsbergen, 1979).

    Attributes:
        recall_weight: beta^2 / (1 + beta^2).
        averaging: As scikit-learn's `average`. The default is the positive class of two, and otherwise "macro".
    """

    name = "f1"
    recall_weight: float = 0.5
    averaging: Averaging = "default"

    def is_separable(self, target_count: int) -> bool:
        return target_count == 1 or self.averaging == "default"

    def score_confusion_matrix(self, confusion: np.ndarray) -> float:
        if self.averaging in ("micro", "samples"):
            # With one true and one predicted label in each row, both are the accuracy.
            return float(confusion.trace() / confusion.sum())
        true_counts, predicted_counts = confusion.sum(1), confusion.sum(0)
        scores = self._compute_f_scores(confusion.diagonal(), true_counts, predicted_counts)
        if self.averaging == "weighted":
            return float(average_rows(scores, true_counts))
        if self.averaging == "default" and len(scores) == 2:
            return float(scores[1])
        return float(scores[true_counts + predicted_counts > 0].mean())

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        if self.is_separable(y_true.shape[1]):
            return super().compute_score(y_true, y_pred, metadata)
        indicators = [y_true * y_pred, y_true, y_pred]
        if self.averaging in ("micro", "samples"):
            return self._score_row_counts([cells.sum(axis=1) for cells in indicators], metadata)
        hit_rates, true_rates, predicted_rates = (average_rows(cells, metadata.score_weights) for cells in indicators)
        scores = self._compute_f_scores(hit_rates, true_rates, predicted_rates)
        return float(average_rows(scores, true_rates if self.averaging == "weighted" else None))

    def score_label_sets(
        self, true_sets: np.ndarray, predicted_sets: np.ndarray, metadata: RowMetadata = NO_METADATA
    ) -> float:
        if self.averaging not in ("micro", "samples"):
            return super().score_label_sets(true_sets, predicted_sets, metadata)
        masks = [mask_hits(true_sets, predicted_sets), *map(mask_first_occurrences, (true_sets, predicted_sets))]
        return self._score_row_counts([mask.sum(axis=1) for mask in masks], metadata)

    def _score_row_counts(self, counts: list[np.ndarray], metadata: RowMetadata) -> float:
        """Return the score from `counts`: each row's numbers of hits, true labels and predicted labels."""
        if self.averaging == "samples":
            return float(average_rows(self._compute_f_scores(*counts), metadata.score_weights))
        return float(self._compute_f_scores(*(average_rows(values, metadata.score_weights) for values in counts)))

    def _compute_f_scores(self, hits: np.ndarray, true_counts: np.ndarray, predicted_counts: np.ndarray) -> np.ndarray:
        denominators = self.recall_weight * true_counts + (1 - self.recall_weight) * predicted_counts
        return hits / np.where(denominators > 0, denominators, 1)


class Precision(FScore):
    name = "precision"
    recall_weight = 0.0


class Recall(FScore):
    name = "recall"
    recall_weight = 1.0


# Fitting the cuts scores thousands of confusion matrices.
@lru_cache
def _parse_uneven_ratings(classes: tuple[str, ...]) -> np.ndarray | None:
    try:
        ratings = np.array([float(label) for label in classes])
    except ValueError:
        return None
    gaps = np.diff(ratings)
    is_ordered = np.isfinite(ratings).all() and ((gaps > 0).all() or (gaps < 0).all())
    return ratings if is_ordered and not np.allclose(gaps, gaps[:1], atol=0) else None


class QuadraticWeightedKappa(ConfusionMetric):
    """Weighted kappa (Cohen, 1968), with the squared distance between the ratings as the weight."""

    name = "qwk"
    prediction_type = "ordinal"
    loss = "rmse"

    def get_uneven_ratings(self) -> np.ndarray | None:
        """Return the classes as numbers if they are ordered but unevenly spaced. Otherwise their indices serve."""
        return _parse_uneven_ratings(tuple(self.classes))

    def score_confusion_matrix(self, confusion: np.ndarray) -> float:
        ratings = np.arange(len(confusion)) if (uneven := self.get_uneven_ratings()) is None else uneven
        penalties = np.square(ratings[:, None] - ratings)
        expected_penalty = (penalties * np.outer(confusion.sum(1), confusion.sum(0))).sum() / confusion.sum()
        return float(1 - (penalties * confusion).sum() / expected_penalty) if expected_penalty else np.nan
