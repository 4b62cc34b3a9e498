"""How much better the average of the fold models predicts than one of them, which is what cross-validation scores.

By the ambiguity decomposition (Krogh and Vedelsby, 1995), the gain in squared error is the variance between the
models' predictions. It needs no labels, so it is measured on the test rows.
"""

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.competition.losses import compute_log_losses, encode_one_hot
from foldwise.storage.columns import RowIndices, sample_evenly, take_rows, to_numpy_index

_SAMPLE_CELL_COUNT = 2_000
_MIN_SAMPLE_ROWS = 200
_MAX_LOSS_ROWS = 100_000
_MIN_PROBABILITY = 1e-6
# A larger variance means that the test rows lie outside the training data, where averaging promises nothing.
_MAX_GAIN = 0.5


def select_sample_positions(test_predictions: np.ndarray) -> RowIndices:
    """Return the rows of `test_predictions` for which each fold model's predictions are stored."""
    row_count, output_count = test_predictions.shape
    return sample_evenly(row_count, max(_SAMPLE_CELL_COUNT // output_count, _MIN_SAMPLE_ROWS))


def sample_fold_predictions(test_predictions: list[np.ndarray]) -> np.ndarray | None:
    """Return a sample of the rows of each of `test_predictions`, or None if there is nothing to average."""
    if len(test_predictions) < 2 or not len(test_predictions[0]):
        return None
    positions = to_numpy_index(select_sample_positions(test_predictions[0]))
    return np.stack([values[positions] for values in test_predictions])


def estimate_averaging_gain(
    competition: Competition, oof: OutOfFoldPredictions, test_predictions: np.ndarray, fold_samples: np.ndarray
) -> float | None:
    """Return the gain as a fraction of `compute_smooth_loss`, or None if that is undefined.

    Args:
        competition: The target and metric.
        oof: The out-of-fold predictions.
        test_predictions: The average of the fold models.
        fold_samples: The result of `sample_fold_predictions`.
    """
    if not (loss := compute_smooth_loss(competition, oof)):
        return None
    metric = competition.metric
    average = test_predictions[to_numpy_index(select_sample_positions(test_predictions))].astype(np.float64)
    if not _uses_log_loss(competition):
        gain = np.square(metric.to_additive_scale(fold_samples) - metric.to_additive_scale(average)).mean()
    elif competition.target.problem_type.has_class_outputs:
        gain = _compute_divergence_terms(average, fold_samples).sum(axis=2).mean()
    else:
        negative_terms = _compute_divergence_terms(1 - average, 1 - fold_samples)
        gain = (_compute_divergence_terms(average, fold_samples) + negative_terms).mean()
    return float(np.clip(gain / loss, 0, _MAX_GAIN)) if np.isfinite(gain / loss) else None


def compute_smooth_loss(competition: Competition, oof: OutOfFoldPredictions) -> float | None:
    """Return the log loss of `oof` if `competition` scores that, and otherwise its mean squared error.

    The result is None if the predictions are not estimates of the target, as quantiles, modes and risks are not.
    """
    metric, target = competition.metric, competition.target
    if metric.problem_name or metric.averages_by_median:
        return None
    positions = sample_evenly(len(oof.row_indices[0]), _MAX_LOSS_ROWS)
    y_true = target.values[to_numpy_index(take_rows(oof.row_indices[0], positions))]
    y_pred = oof.values[0][to_numpy_index(positions)].astype(np.float64)
    if _uses_log_loss(competition):
        return float(compute_log_losses(y_true, y_pred).mean())
    if target.problem_type.has_class_outputs:
        y_true = encode_one_hot(y_true, y_pred.shape[1])
    return float(np.square(metric.to_additive_scale(y_true) - metric.to_additive_scale(y_pred)).mean())


def _uses_log_loss(competition: Competition) -> bool:
    return competition.metric.loss == "logloss" and not competition.metric.scores_labels


def _compute_divergence_terms(reference: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the terms of the Kullback-Leibler divergence, which is the gain in log loss if `reference` is right."""
    return reference * np.log(np.maximum(reference, _MIN_PROBABILITY) / np.maximum(probabilities, _MIN_PROBABILITY))
