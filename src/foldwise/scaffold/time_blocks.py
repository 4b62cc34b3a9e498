"""Detecting test rows that are blocks of time between those of train."""

import numpy as np

from foldwise.scaffold.group_detection import MIN_GROUPS
from foldwise.scaffold.split_evidence import SplitEvidence, ValidationChoice, is_monotone
from foldwise.scaffold.time_candidates import TimeCandidate
from foldwise.scaffold.time_windows import format_window
from foldwise.utils.time_units import SECONDS_PER_DAY

_MAX_SHARED_FRACTION = 0.05
_MIN_RUN_LENGTH_RATIO = 2.5
_MIN_TEST_TIME_COUNT = 10


def detect_day_blocks(evidence: SplitEvidence, times: list[TimeCandidate]) -> ValidationChoice | None:
    """Return groups of consecutive days if the test rows are such blocks in one of `times`, between those of train."""
    for time in times:
        if not time.is_in_seconds or not time.parts[0].is_feature or not evidence.has_test:
            continue
        train, test = (
            time.read_times(rows) // SECONDS_PER_DAY for rows in (evidence.all_train_rows, evidence.all_test_rows)
        )
        train_days, test_days = np.unique(train[~np.isnan(train)]), np.unique(test[~np.isnan(test)])
        if (
            not len(test_days)
            or len(train) < 3 * len(train_days)
            or np.isin(test, train_days).mean() > _MAX_SHARED_FRACTION
        ):
            continue
        block_lengths = np.diff(np.flatnonzero(np.diff(test_days, prepend=-np.inf, append=np.inf) > 1))
        window_days = int(np.median(block_lengths))
        if len(np.unique(train_days // window_days)) >= MIN_GROUPS:
            settings = {"scheme": "group"} | time.settings | {"window": f"{window_days}d", "folds": 5}
            return ValidationChoice(
                settings, f"the test rows are blocks of about {window_days} days that are not in train"
            )
    return None


def detect_time_gaps(evidence: SplitEvidence, times: list[TimeCandidate]) -> ValidationChoice | None:
    """Return groups of consecutive times if the test rows fill gaps in one of `times`, as long as those gaps."""
    for time in times if evidence.has_test else ():
        if time.parts[0].is_coded and len(time.parts) == 1:
            continue
        train = time.read_times(evidence.train_rows)
        if not time.is_known and not _is_autocorrelated_counter(evidence, time, train):
            continue
        if np.isin(time.read_times(evidence.test_rows), train).mean() > _MAX_SHARED_FRACTION:
            continue
        train, test = (np.unique(time.read_times(rows)) for rows in (evidence.all_train_rows, evidence.all_test_rows))
        train, test = train[np.isfinite(train)], test[np.isfinite(test)]
        if min(len(train), len(test)) < _MIN_TEST_TIME_COUNT or np.isin(test, train).mean() > _MAX_SHARED_FRACTION:
            continue
        # This is the runs test (Wald and Wolfowitz, 1940): a run is the test times between two train times.
        gaps, run_lengths = np.unique(np.searchsorted(train, test), return_counts=True)
        is_inner = (gaps > 0) & (gaps < len(train))
        if not is_inner.any() or run_lengths.mean() < _MIN_RUN_LENGTH_RATIO * (1 + len(test) / len(train)):
            continue
        step = np.median(np.diff(train))
        gap_length = np.median(train[gaps[is_inner]] - train[gaps[is_inner] - 1]) - step
        length = step * max(1, min(gap_length, (train[-1] - train[0]) / MIN_GROUPS) // step)
        settings = {"scheme": "group"} | time.settings | {"window": format_window(float(length), time.is_in_seconds)}
        return ValidationChoice(settings | {"folds": 5}, f"the test rows fill gaps in {time.description}")
    return None


def _is_autocorrelated_counter(evidence: SplitEvidence, time: TimeCandidate, values: np.ndarray) -> bool:
    if not (time.parts[0].is_id or is_monotone(values)) or evidence.is_target_sorted_by(values):
        return False
    return evidence.compute_serial_correlation(values) > 0
