"""Whether models predict the target so weakly that choosing among them on the folds would bias a score."""

from collections.abc import Iterable

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.storage.columns import sample_evenly, take_rows, to_numpy_index

# On random labels, fitting and selecting many members on the other folds can raise AUC by two standard errors. That
# noise adds to a real signal in quadrature, so at this z-score it is a fifth of a standard error.
MIN_SIGNAL_Z_SCORE = 10.0
_MAX_SAMPLE_CELLS = 5_000_000


def has_weak_signal(competition: Competition, members: Iterable[np.ndarray]) -> bool:
    """Return whether none of `members` correlates with the target by `MIN_SIGNAL_Z_SCORE` standard errors.

    Args:
        competition: The target, metric and folds.
        members: Each model's out-of-fold predictions in the first repeat, on the metric's additive scale.
    """
    row_indices, output_count = competition.folds.get_oof_rows(0), len(competition.target.output_names)
    positions = sample_evenly(len(row_indices), _MAX_SAMPLE_CELLS // output_count)
    labels = competition.target.values[to_numpy_index(take_rows(row_indices, positions))]
    y_true = competition.metric.to_additive_scale(encode_one_hot(labels, output_count))
    return all(_compute_z_score(y_true, member[to_numpy_index(positions)]) < MIN_SIGNAL_Z_SCORE for member in members)


def _compute_z_score(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Return the absolute correlation of `y_pred` with `y_true`, pooled over their columns, in standard errors."""
    true_deviations = y_true - y_true.mean(axis=0, dtype=np.float64)
    predicted_deviations = y_pred - y_pred.mean(axis=0, dtype=np.float64)
    scale = np.linalg.norm(true_deviations) * np.linalg.norm(predicted_deviations)
    if not scale:
        return 0.0
    # A survival risk correlates negatively with the time.
    return float(abs(np.vdot(true_deviations, predicted_deviations)) / scale * np.sqrt(len(y_true)))
