"""Ruling out the number columns that no check of `time_detection.py` or `time_blocks.py` could take for a time."""

import numpy as np

from foldwise.scaffold import screens
from foldwise.scaffold.split_candidates import Candidate
from foldwise.scaffold.split_evidence import SplitEvidence
from foldwise.scaffold.time_candidates import MIN_DATE_NUMBER, TIME_WORDS, UNIT_RANGES, UNIT_WORDS
from foldwise.scaffold.time_detection import MIN_LATER_FRACTION, MIN_NEW_RANGE_FRACTION, MIN_SERIES_SHIFT

_EXEMPT_WORDS = TIME_WORDS.union(*UNIT_WORDS.values())


def screen_time_candidates(evidence: SplitEvidence, candidates: list[Candidate]) -> list[Candidate]:
    """Return those of `candidates` that could be a time or a part of one, on the rows of `evidence`."""
    return screens.screen_candidates(candidates, _is_exempt, _may_be_time, evidence.train_rows, evidence.test_rows)


def _is_exempt(candidate: Candidate) -> bool:
    return candidate.is_id or not _EXEMPT_WORDS.isdisjoint(candidate.words)


def _may_be_time(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    finite = screens.mask_infinities(train)
    minimums, maximums = np.fmin.reduce(finite, axis=1), np.fmax.reduce(finite, axis=1)
    is_kept = (minimums >= MIN_DATE_NUMBER) | screens.may_order_rows(finite)
    for unit, (low, high) in UNIT_RANGES.items():
        is_kept |= ((minimums >= low) if unit == "year" else (minimums == low)) & (maximums <= high)
    if test.size:
        is_outside = (test > maximums[:, None]) | (test < minimums[:, None])
        is_kept |= is_outside.mean(axis=1) >= MIN_NEW_RANGE_FRACTION
        is_kept |= _is_displaced(np.sort(finite, axis=1), np.sort(screens.mask_infinities(test), axis=1))
    return is_kept


def _is_displaced(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return whether the sorted `test` values are larger than `train`'s, or nearly all on one side of their median."""
    train_counts, test_counts = screens.count_known_values(train), screens.count_known_values(test)
    rank_sums = screens.rank_values(train, test).sum(axis=1, where=~np.isnan(test))
    is_larger = rank_sums / train_counts / test_counts > MIN_SERIES_SHIFT - screens.TOLERANCE
    lower, upper = (np.take_along_axis(train, (train_counts[:, None] - offset) // 2, 1) for offset in (1, 0))
    side_counts = np.maximum(np.count_nonzero(test > lower, axis=1), np.count_nonzero(test < upper, axis=1))
    return is_larger | (side_counts >= (MIN_LATER_FRACTION - screens.TOLERANCE) * np.maximum(test_counts, 1))
