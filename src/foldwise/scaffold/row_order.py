"""Telling a row counter that is time from one that numbers a random split of an ordered file."""

import numpy as np

from foldwise.scaffold.split_evidence import SplitEvidence, compute_intraclass_correlation, is_monotone
from foldwise.scaffold.time_candidates import TimeCandidate
from foldwise.storage.columns import Frame

_BLOCK_COUNT = 10
_MAX_FEATURES = 100
_PERMUTATION_COUNT = 200
_MAX_P_VALUE = 0.05


def is_renumbered_sample(evidence: SplitEvidence, counter: TimeCandidate) -> bool:
    """Return whether the test rows were drawn from all over an ordered file, although they continue `counter`."""
    train_counter, test_counter = counter.read_times(evidence.train_rows), counter.read_times(evidence.test_rows)
    return is_sorted_by_feature(evidence, train_counter) or _repeats_drift(evidence, train_counter, test_counter)


def is_sorted_by_feature(evidence: SplitEvidence, counter: np.ndarray) -> bool:
    """Return whether `counter` only reflects a file that is sorted by a feature, whose values the test rows share."""
    blocks, order = _assign_blocks(counter), np.argsort(counter)
    for name, column in evidence.table.features.items():
        train = np.nan_to_num(column.read(evidence.train_rows).astype(np.float64))
        if column.role == "text" or np.array_equal(train, counter):
            continue
        # A seasonal feature varies along the counter too, but returns to its earlier values.
        if not _is_sort_key(train[order]):
            continue
        sorted_train = np.sort(train)
        ranks = np.searchsorted(sorted_train, train).astype(np.float64)
        if compute_intraclass_correlation(blocks, ranks[:, None]) < 0.5:
            continue
        if not evidence.has_test:
            if column.role == "category":
                return True
            continue
        test = np.sort(np.nan_to_num(Frame(evidence.table.features, evidence.test_rows).values(name)))
        # The Kolmogorov-Smirnov distance, against its critical value at a level of 0.1%.
        test_shares = np.searchsorted(test, sorted_train, "right") / len(test)
        distance = np.abs(np.searchsorted(sorted_train, sorted_train, "right") / len(train) - test_shares).max()
        if distance < max(0.05, 1.95 * np.sqrt(1 / len(train) + 1 / len(test))):
            return True
    return False


def _repeats_drift(evidence: SplitEvidence, train_counter: np.ndarray, test_counter: np.ndarray) -> bool:
    """Return whether the features that drift along train take the same course along test, instead of continuing."""
    if len(test_counter) < 2 * _BLOCK_COUNT:
        return False
    train_blocks, test_blocks = _assign_blocks(train_counter), _assign_blocks(test_counter)
    columns, profiles = list(evidence.table.features.values()), []
    for column in columns[:: 1 + len(columns) // _MAX_FEATURES]:
        train, test = column.read(evidence.train_rows), column.read(evidence.test_rows)
        if column.role == "text" or np.array_equal(train, train_counter):
            continue
        sorted_train = np.sort(train)
        train_ranks, test_ranks = (np.searchsorted(sorted_train, values) / len(train) for values in (train, test))
        if compute_intraclass_correlation(train_blocks, train_ranks[:, None]):
            profiles.append([_compute_profile(train_blocks, train_ranks), _compute_profile(test_blocks, test_ranks)])
    if not profiles:
        return False
    train_profiles, test_profiles = np.array(profiles).transpose(1, 2, 0)
    distance = np.square(test_profiles - train_profiles).sum()
    if distance >= np.square(test_profiles - train_profiles[-1]).sum():
        return False
    rng = np.random.default_rng(0)
    shuffled = [np.square(rng.permutation(test_profiles) - train_profiles).sum() for _ in range(_PERMUTATION_COUNT)]
    return bool(np.mean(np.array(shuffled) <= distance) < _MAX_P_VALUE)


def _is_sort_key(values: np.ndarray) -> bool:
    """Return whether `values` are sorted, or repeat in about one run each."""
    run_count = 1 + np.count_nonzero(np.diff(values))
    return is_monotone(values) or bool(run_count <= min(1.5 * len(np.unique(values)), len(values) / 2))


def _assign_blocks(counter: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(counter)) * _BLOCK_COUNT // len(counter)


def _compute_profile(blocks: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(blocks, values) / np.bincount(blocks)
