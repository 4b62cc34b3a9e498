"""Choosing time windows that match the test period and leave every fold enough rows."""

import numpy as np

from foldwise.competition.fold_assignment import NO_FOLD, assign_time_windows
from foldwise.competition.time_axis import compute_series_ends, compute_series_ids
from foldwise.config import Settings
from foldwise.scaffold.split_evidence import SplitEvidence
from foldwise.scaffold.time_detection import TimeSplit
from foldwise.storage.columns import Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

_SECONDS_PER_MONTH = 30.44 * SECONDS_PER_DAY
_MIN_FOLD_ROW_COUNT = 20
_MIN_TRAIN_FRACTION = 0.2
_SAMPLE_ROW_COUNT = 200_000
# The multiples of the test period to try, closest first.
_WINDOW_FACTORS = (1, 2, 0.5, 4, 0.25, 8, 0.125, 16, 32, 64, 128, 256)


def choose_time_settings(evidence: SplitEvidence, split: TimeSplit, fold_count: int | None) -> Settings | None:
    """Return the `[validation]` settings for `split`, with `fold_count` folds if set, or None if no window works."""
    ages, horizon, span = _measure_times(evidence, split)
    step = float(np.median(np.diff(np.unique(ages)))) if span > 0 else 0.0
    settings = {"scheme": "time"} | split.time.settings | ({"series": split.series} if split.series else {})
    for count in [fold_count] if fold_count else [2, 1]:
        default_length = min(horizon, span / (count + 2)) if horizon > 0 else span / 10
        for factor in _WINDOW_FACTORS if step else ():
            length = _round_window(max(default_length * factor, step), step, split.time.is_in_seconds)
            if not _has_enough_rows(ages, length, count):
                continue
            # The splitter derives the default itself, if it can read the test rows' times.
            is_default = length == default_length and (split.time.parts[0].is_feature or horizon <= 0)
            window = {} if is_default else {"window": format_window(length, split.time.is_in_seconds)}
            return settings | {"folds": count} | window
    return None


def _measure_times(evidence: SplitEvidence, split: TimeSplit) -> tuple[np.ndarray, float, float]:
    """Return how long before their cut-off some train rows lie, the test period's length, and train's."""
    table = evidence.table
    times = split.time.read_times(range(table.row_count))
    is_train = np.isfinite(times)
    is_train[table.train_row_count :] = False
    is_train[: table.labeled_row_count] &= evidence.competition.target.labeled_mask
    stride = 1 + table.train_row_count // _SAMPLE_ROW_COUNT
    if not split.series:
        end_time, start_time = times.max(where=is_train, initial=-np.inf), times.min(where=is_train, initial=np.inf)
        horizon = np.nanmax(times[table.labeled_row_count :], initial=-np.inf) - end_time
        return end_time - times[::stride][is_train[::stride]], float(horizon), float(end_time - start_time)
    series_ids = compute_series_ids(Frame(table.features, range(table.row_count)), split.series)
    offsets = times - compute_series_ends(series_ids, times, is_train)
    is_test = np.isfinite(offsets) & (np.arange(table.row_count) >= table.labeled_row_count)
    horizon = np.median(compute_series_ends(series_ids, offsets, is_test)[is_test])
    span = np.median(compute_series_ends(series_ids, -offsets, is_train)[is_train])
    return -offsets[is_train][::stride], float(horizon), float(span)


def _round_window(length: float, step: float, is_in_seconds: bool) -> float:
    if not is_in_seconds or step < 28 * SECONDS_PER_DAY:
        return length
    # Months differ in length, so a window that is three days short holds the same number of them wherever it starts.
    period = round(step / _SECONDS_PER_MONTH) * _SECONDS_PER_MONTH
    return (round(length / period) * period // SECONDS_PER_DAY - 3) * SECONDS_PER_DAY


def _has_enough_rows(ages: np.ndarray, length: float, fold_count: int) -> bool:
    row_folds = assign_time_windows(-ages, 0, length, fold_count)
    train_count, *fold_sizes = np.bincount(row_folds - NO_FOLD, minlength=fold_count + 1)
    min_fold_size = max(1, min(_MIN_FOLD_ROW_COUNT, len(ages) // (5 * fold_count)))
    return bool(min(fold_sizes) >= min_fold_size and train_count >= _MIN_TRAIN_FRACTION * len(ages))


def format_window(length: float, is_in_seconds: bool) -> str | float:
    """Return `length` as a value of `validation.window`, in days if it `is_in_seconds` and they are whole."""
    if is_in_seconds and length % SECONDS_PER_DAY == 0:
        return f"{length / SECONDS_PER_DAY:.0f}d"
    return int(length) if length % 1 == 0 else length
