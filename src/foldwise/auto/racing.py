"""Dropping a model after its first fold if it adds nothing to the finished models there (Maron and Moore, 1993)."""

import time
from dataclasses import dataclass

import numpy as np

from foldwise.auto.quadratic_blend import compute_residuals, convert_to_scores, factor_residuals, fit_blend_weights
from foldwise.competition.competition import Competition
from foldwise.ensembles.cross_fit_plans import is_prone_to_bias, is_small_table
from foldwise.models.runs import Run
from foldwise.storage.columns import to_index_array

MIN_FIRST_FOLD_WEIGHT = 0.02
_MAX_CELL_COUNT = 100_000


@dataclass
class ModelDroppedError(Exception):
    """A model's first fold shows that it adds nothing or, if `projected_seconds` is set, that it cannot finish.

    `weight` is its weight in the blend on that fold.
    """

    projected_seconds: float = 0.0
    weight: float = 0.0


def can_race_models(competition: Competition) -> bool:
    """Return whether one fold of `competition` can judge a model, and has too many rows for that to bias the score."""
    has_plain_loss = competition.metric.loss in ("auc", "logloss", "rmse") and not competition.metric.problem_name
    is_unweighted = not competition.spec.score_weight and not competition.spec.weight
    is_plain = has_plain_loss and is_unweighted and len(competition.target.names) == 1
    return is_plain and competition.folds.is_cross_validated and not is_small_table(competition)


def check_first_fold(
    competition: Competition, rival_keys: list[str], deadline: float, predictions: np.ndarray, seconds: float
) -> None:
    """Raise `ModelDroppedError` if a model gets no weight beside other runs on its first fold, or is too slow.

    Args:
        competition: The folds and the target.
        rival_keys: The keys of the other runs. Those that have not finished are ignored.
        deadline: The `time.time()` by which the other folds must finish.
        predictions: The model's predictions for the held-out rows of the first fold.
        seconds: The duration of that fold.
    """
    split, metric = competition.folds.splits[0], competition.metric
    stride = 1 + predictions.size // _MAX_CELL_COUNT
    rows, members = to_index_array(split.valid_rows)[::stride], [predictions[::stride]]
    is_signal_weak = True
    for key in rival_keys:
        if rival := Run.find_by_key(competition.store, key):
            oof = rival.read_oof(competition)
            members.append(oof[split.repeat, rows])
            is_signal_weak = is_signal_weak and is_prone_to_bias(competition, [metric.to_additive_scale(oof.values[0])])
    is_regression = not competition.target.problem_type.predicts_probabilities
    scores = convert_to_scores(metric.to_additive_scale(np.array(members, np.float64)), is_regression)
    residuals = compute_residuals(metric.to_additive_scale(competition.target.values[rows]), scores, is_regression)
    weight = float(fit_blend_weights(factor_residuals(residuals))[0])
    # Under a weak signal, the survivors would be those that were lucky on this fold.
    if weight < MIN_FIRST_FOLD_WEIGHT and not is_signal_weak:
        raise ModelDroppedError
    split_count = len(competition.folds.splits)
    if time.time() + (split_count - 1) * seconds > deadline:
        raise ModelDroppedError(split_count * seconds, weight)
