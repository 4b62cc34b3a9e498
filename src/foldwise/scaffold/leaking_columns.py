"""Columns that give the target away in train, and cannot do so for new rows."""

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.features.association import compute_explained_variance, discretize_values
from foldwise.scaffold import screens
from foldwise.scaffold.split_candidates import Candidate, list_feature_candidates
from foldwise.scaffold.split_evidence import SplitEvidence, is_monotone, is_row_counter
from foldwise.scaffold.time_candidates import TIME_WORDS

_MIN_COUNTER_CORRELATION = 0.9
DECISIVE_VARIANCE_FRACTION = 0.8
_INFORMATIVE_VARIANCE_FRACTION = 0.05
_CONSTANT_FRACTION = 0.98
_MIN_TEST_ROW_COUNT = 10
_MAX_CHANCE = 1e-4


def find_leaking_columns(competition: Competition) -> dict[str, str]:
    """Return the features of `competition` to exclude, each with the reason as a clause that follows its name."""
    evidence, spec = SplitEvidence(competition), competition.spec
    validation = spec.validation
    reserved = {validation.column, *validation.subperiods, *validation.series, *spec.id_columns, spec.query}
    is_temporal, leaks = competition.folds.is_temporal, {}
    candidates, row_sets = list_feature_candidates(competition), (evidence.train_rows, evidence.test_rows)
    for candidate in screens.screen_candidates(candidates, lambda _: False, _may_leak, *row_sets):
        if candidate.name in reserved or candidate.column.side:
            continue
        if not is_temporal and _encodes_row_order(evidence, candidate):
            leaks[candidate.name] = "follows the row order of a file that is sorted by the target"
        elif state := _describe_unavailability(evidence, candidate, is_temporal):
            leaks[candidate.name] = f"predicts the target in train, but is {state} in test"
    # A table needs a feature.
    return leaks if len(leaks) < len(competition.table.features) else {}


def describe_leaking_columns(leaks: dict[str, str]) -> str:
    """Return the summary line for `leaks`, the result of `find_leaking_columns`."""
    clauses = "; ".join(f"{name!r} {reason}" for name, reason in leaks.items())
    return f"{clauses}. Listed under `exclude`."


def _may_leak(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of the blocks `train` and `test` that either check could find to leak."""
    is_kept, test_row_count = screens.may_order_rows(screens.mask_infinities(train)), test.shape[1]
    if test_row_count < _MIN_TEST_ROW_COUNT:
        return is_kept
    test = np.nan_to_num(test, nan=np.inf, posinf=np.inf)
    values = np.sort(test, axis=1)[:, [test_row_count // 2]]
    train_shares = np.where(values == np.inf, np.isnan(train), train == values).mean(axis=1)
    is_constant = (test == values).mean(axis=1) >= _CONSTANT_FRACTION
    return is_kept | (is_constant & (train_shares**test_row_count <= _MAX_CHANCE + screens.TOLERANCE))


def _encodes_row_order(evidence: SplitEvidence, candidate: Candidate) -> bool:
    if candidate.is_coded:
        return False
    values = candidate.read_values(evidence.train_rows)
    if is_row_counter(values, evidence.table.row_count):
        is_decisive = evidence.compute_serial_correlation(values) >= _MIN_COUNTER_CORRELATION
        return evidence.is_target_sorted_by(values) or (is_decisive and bool(evidence.competition.target.classes))
    if not is_monotone(values) or len(np.unique(values)) < len(values) / 10 or not evidence.is_target_sorted_by(values):
        return False
    # A file may also be sorted by a real cause of the target, and then the test values lie among those of train.
    test = candidate.read_values(evidence.test_rows)
    return not evidence.has_test or np.mean((test >= np.nanmin(values)) & (test <= np.nanmax(values))) < 0.9


def _describe_unavailability(evidence: SplitEvidence, candidate: Candidate, is_temporal: bool) -> str:
    """Return "missing" or "constant" if `candidate` is so in test only, and predicts the target. Otherwise ""."""
    if len(evidence.test_rows) < _MIN_TEST_ROW_COUNT:
        return ""
    # Missing values become one more level.
    test = np.nan_to_num(candidate.read_values(evidence.test_rows), nan=np.inf, posinf=np.inf)
    value = np.sort(test)[len(test) // 2]
    if np.mean(test == value) < _CONSTANT_FRACTION:
        return ""
    values = candidate.read_values(evidence.train_rows)
    is_missing = value == np.inf
    train_share = float(np.mean(np.isnan(values) if is_missing else values == value))
    is_rare_in_test = np.mean(test != value) <= 0.1 * (1 - train_share)
    if train_share ** len(test) > _MAX_CHANCE or not is_rare_in_test:
        return ""
    # A short test period has one year, and one value of any slowly changing column.
    if not is_missing and (candidate.column.role == "time" or TIME_WORDS.intersection(candidate.words)):
        return ""
    bin_count = int(np.clip(len(values) // 20, 4, 100))
    codes = candidate.column.read(evidence.train_rows) if candidate.is_coded else discretize_values(values, bin_count)
    fraction = max(compute_explained_variance(codes, output[:, None]) for output in evidence.targets.T)
    # A value that is common in train may be real, such as the one city of all test rows.
    is_placeholder = is_missing or (train_share < 0.02 and not is_temporal)
    if fraction < (_INFORMATIVE_VARIANCE_FRACTION if is_placeholder else DECISIVE_VARIANCE_FRACTION):
        return ""
    return "missing" if is_missing else "constant"
