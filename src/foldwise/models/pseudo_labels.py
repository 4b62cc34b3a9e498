"""Pseudo-labels (Lee, 2013): another fit's predictions as the labels of further training rows."""

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split
from foldwise.errors import FoldwiseError
from foldwise.models.added_rows import AddedRows
from foldwise.models.training_options import PseudoLabelOptions
from foldwise.storage.columns import to_index_array

# A soft label repeats its row for each class, so improbable classes are left out.
_MIN_CLASS_PROBABILITY = 0.01


def validate_pseudo_labels(options: PseudoLabelOptions, competition: Competition) -> None:
    """Raise unless the predictions of `competition` can serve as labels under `options`."""
    problem_type = competition.target.problem_type
    if competition.metric.problem_name:
        raise FoldwiseError(
            f"pseudo_labels do not apply to a {problem_type.name} target, whose labels are not predicted."
        )
    if options.confidence is not None and not problem_type.predicts_probabilities:
        problem = f"pseudo_labels.confidence={options.confidence} needs probabilities"
        raise FoldwiseError(f"{problem}, but the target is {problem_type.name}. Remove it to use every row.")


def select_pseudo_labeled_rows(competition: Competition, split: Split) -> np.ndarray:
    """Return the held-out rows of `split`, and the test rows unless they lie after a time fold.

    A submitted model predicts rows that it has trained on with pseudo-labels, so a scored model must do the same.
    """
    has_test_rows = not competition.folds.compute_visible_key(split)
    test_rows = competition.table.test_frame.rows if has_test_rows else range(0)
    return np.concatenate([to_index_array(split.valid_rows), to_index_array(test_rows)])


def create_pseudo_labels(
    rows: np.ndarray, predictions: np.ndarray, options: PseudoLabelOptions, competition: Competition, seed: int | None
) -> AddedRows:
    """Return the training rows that `options` make of the table `rows` and their `predictions`.

    A soft class label repeats its row for each class, weighted by its probability. That is impossible for several
    targets, whose labels are drawn from their probabilities instead.

    Args:
        rows: Table rows.
        predictions: Their probabilities or values.
        options: The confidence threshold and the weight.
        competition: The target.
        seed: If given, soft labels are drawn with it even for one target, for a learner that takes no weights.
    """
    target, weights = competition.target, np.full(len(rows), options.weight)
    if not target.problem_type.predicts_probabilities:
        return AddedRows(rows, predictions, weights)
    # The shape is (rows, targets, classes).
    probabilities = np.stack([1 - predictions, predictions], axis=2)
    if target.problem_type.has_class_outputs:
        probabilities = predictions[:, None]
    dtype = target.values.dtype
    if options.confidence is not None:
        is_confident = (probabilities.max(axis=2) >= options.confidence).all(axis=1)
        return AddedRows(rows[is_confident], probabilities[is_confident].argmax(2).astype(dtype), weights[is_confident])
    if seed is not None or probabilities.shape[1] > 1:
        draws = np.random.default_rng(seed or 0).random((*probabilities.shape[:2], 1))
        return AddedRows(rows, (probabilities.cumsum(axis=2)[..., :-1] < draws).sum(axis=2).astype(dtype), weights)
    probabilities = probabilities[:, 0]
    # The threshold follows each class's frequency, so that a rare class keeps its share.
    thresholds = _MIN_CLASS_PROBABILITY * probabilities.sum(axis=0) / max(len(rows), 1)
    positions, classes = np.nonzero(probabilities > thresholds)
    return AddedRows(
        rows[positions], classes[:, None].astype(dtype), options.weight * probabilities[positions, classes]
    )
