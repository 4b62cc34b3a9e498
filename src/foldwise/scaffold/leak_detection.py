"""Univariate checks for target leakage, and for drift between the training and test rows."""

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.errors import format_names
from foldwise.features.association import compute_adversarial_auc, compute_explained_variance
from foldwise.features.block_association import measure_columns
from foldwise.storage.columns import Column, Frame, mask_to_indices, to_index_array, to_numpy_index

# The adversarial AUC from which drift is reported to the user.
DRIFT_AUC_THRESHOLD = 0.7

_SAMPLE_ROW_COUNT = 20_000
_LEAK_VARIANCE_FRACTION = 0.9
_MIN_ROW_COUNT = 50
_MAX_OUTPUTS = 20


def describe_target_leaks(competition: Competition) -> str:
    """Return a warning on the columns of `competition` that alone explain nearly all of an output's variance, or ""."""
    target = competition.target
    frame = Frame(_get_checked_features(competition), mask_to_indices(target.labeled_mask)).spread(_SAMPLE_ROW_COUNT)
    if len(frame) < _MIN_ROW_COUNT:
        return ""
    y_true = encode_one_hot(target.values[to_numpy_index(frame.rows)], len(target.output_names))[:, :_MAX_OUTPUTS]
    y_true = competition.metric.to_additive_scale(y_true.astype(np.float64))
    # A forecast's keys and static columns explain the level of each series, and are always available.
    forecast = competition.forecast
    safe_names = {*forecast.spec.key_columns, *forecast.static_columns} if forecast else set()
    fractions = measure_columns(
        frame.select(name for name in frame.columns if name not in safe_names),
        _choose_bin_count(frame),
        lambda codes: max(compute_explained_variance(codes, output[:, None]) for output in y_true.T),
        lambda block: np.max([block.compute_explained_variances(output[:, None]) for output in y_true.T], axis=0),
    )
    leaks = {name: fraction for name, fraction in fractions.items() if fraction >= _LEAK_VARIANCE_FRACTION}
    if not leaks:
        return ""
    evidence = f"{format_names(leaks)}: one column alone explains {min(leaks.values()):.0%} of the target's variance."
    return f"{evidence} If it is not available at prediction time, list it under `exclude`."


def detect_drift(competition: Competition, min_auc: float) -> dict[str, float]:
    """Return the univariate adversarial AUC of each column of `competition` for which it is at least `min_auc`."""
    frame, is_test = sample_train_and_test(competition)
    if min(is_test.sum(), (~is_test).sum()) < _MIN_ROW_COUNT:
        return {}
    aucs = measure_columns(
        frame,
        _choose_bin_count(frame),
        lambda codes: compute_adversarial_auc(codes, is_test),
        lambda block: block.compute_adversarial_aucs(is_test),
    )
    return {name: auc for name, auc in aucs.items() if auc >= min_auc}


def sample_train_and_test(competition: Competition) -> tuple[Frame, np.ndarray]:
    """Return the features of evenly spaced training and test rows of `competition`, and a mask of the test rows."""
    table = competition.table
    train_rows = to_index_array(table.labeled_frame.spread(_SAMPLE_ROW_COUNT // 2).rows)
    test_rows = to_index_array(table.test_frame.spread(_SAMPLE_ROW_COUNT // 2).rows)
    frame = Frame(_get_checked_features(competition), np.concatenate([train_rows, test_rows]))
    return frame, np.arange(len(frame)) >= len(train_rows)


def _get_checked_features(competition: Competition) -> dict[str, Column]:
    """Return the features without the query, which learners do not see as one and which is always new in test."""
    return {name: column for name, column in competition.table.features.items() if name != competition.spec.query}


def _choose_bin_count(frame: Frame) -> int:
    return int(np.clip(len(frame) // 20, 4, 100))
