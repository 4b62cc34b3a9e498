"""Detecting that the test rows are later than train, or that the rows form a time series."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from foldwise.competition.time_axis import compute_series_ends, compute_series_ids
from foldwise.scaffold.row_order import is_renumbered_sample, is_sorted_by_feature
from foldwise.scaffold.split_candidates import Candidate
from foldwise.scaffold.split_evidence import (
    MIN_SERIES_LENGTH,
    SplitEvidence,
    compute_intraclass_correlation,
    is_monotone,
    is_row_counter,
)
from foldwise.scaffold.time_candidates import TIME_WORDS, TimeCandidate
from foldwise.storage.columns import Frame, RowIndices, to_index_array

MIN_LATER_FRACTION = 0.9
MIN_SERIES_SHIFT = 0.55
MIN_NEW_RANGE_FRACTION = 0.25
_MIN_OVERLAPPING_LATER_FRACTION = 0.25
_MAX_SERIES_TIME_CANDIDATES = 6
_MAX_SERIES_KEY_CANDIDATES = 12
_MAX_SERIES_KEYS = 3
_SERIES_SAMPLE_ROW_COUNT = 20_000
_MIN_COUNTER_CORRELATION_WITHOUT_TEST = 0.5
_CYCLE_WORDS = {"hour", "month", "quarter", "season", "of", "weekofyear", "dayofmonth"}
_BIRTH_WORDS = {"birth", "dob", "born", "birthday", "birthdate"}


@dataclass(frozen=True)
class TimeSplit:
    """A time by which to validate.

    Attributes:
        time: The ordering of the rows.
        reason: The evidence.
        series: The columns that identify a series, if each has its own cut-off.
        is_ambiguous: Whether the values could equally be groups.
    """

    time: TimeCandidate
    reason: str
    series: list[str] = field(default_factory=list)
    is_ambiguous: bool = False


@dataclass(frozen=True)
class _Comparison:
    """Where the test rows lie in `time`, relative to the train rows."""

    time: TimeCandidate
    later_fraction: float
    level_count: int
    has_late_start: bool
    shift: float

    @property
    def is_later(self) -> bool:
        return self.later_fraction >= MIN_LATER_FRACTION

    @property
    def overlaps(self) -> bool:
        return self.later_fraction >= (0.05 if self.has_late_start else _MIN_OVERLAPPING_LATER_FRACTION)


def detect_time_split(
    evidence: SplitEvidence, times: list[TimeCandidate], candidates: list[Candidate]
) -> TimeSplit | None:
    """Return the best of `times` that sets the test rows apart, other than row counters.

    Args:
        evidence: The rows.
        times: The possible orderings.
        candidates: The columns that could identify a series.
    """
    if not evidence.has_test:
        return _detect_time_series(evidence, times)
    forward = list(filter(None, (_compare_times(evidence, time) for time in times)))
    # A real date comes before a number that may be one, and then the finest ordering comes first.
    forward.sort(
        key=lambda item: (not item.time.is_in_seconds, not item.time.is_date, not item.time.is_known, -item.level_count)
    )
    known = [item for item in forward if item.time.is_known]
    if later := next((item for item in known if item.is_later and item.level_count > 1), None):
        return TimeSplit(later.time, f"the test rows come later in {later.time.description}")
    shifted = (item for item in forward if item.time.is_known or _could_be_series_time(evidence, item))
    for item in islice(shifted, _MAX_SERIES_TIME_CANDIDATES):
        if not item.is_later and (series := _find_series_columns(evidence, item.time, candidates)):
            keys = ", ".join(map(repr, series))
            return TimeSplit(item.time, f"for each {keys}, the test rows come later in {item.time.description}", series)
    backward = list(filter(None, (_compare_times(evidence, item.time.reverse_time()) for item in known)))
    for item in sorted([*known, *backward], key=lambda item: not item.is_later):
        # A cyclic or drifting number can extend past its training range too, but then it is not a time.
        is_credible = (
            item.time.is_date or (item.is_later and not _has_new_dates(known)) or _is_ordered(evidence, item.time)
        )
        if item.overlaps and item.level_count > 1 and is_credible:
            return TimeSplit(item.time, _describe_position(item))
    unnamed = [item for item in forward if not item.time.is_known]
    earlier = (_compare_times(evidence, item.time.reverse_time()) for item in unnamed if item.shift < 0.1)
    return next(filter(None, (_classify_unnamed_time(evidence, item) for item in [*unnamed, *earlier] if item)), None)


def detect_counter_time_split(evidence: SplitEvidence, times: list[TimeCandidate]) -> TimeSplit | None:
    """Return a row counter among `times` if the test rows continue it and the target is autocorrelated along it."""
    for time in times:
        values = time.read_times(evidence.train_rows)
        is_counter = time.parts[0].is_id or is_row_counter(values, evidence.table.row_count)
        if not is_counter or evidence.is_target_sorted_by(values):
            continue
        correlation = evidence.compute_serial_correlation(values)
        dependence = f"the target is autocorrelated along {time.description} ({correlation:.2f})"
        if not evidence.has_test:
            if correlation >= _MIN_COUNTER_CORRELATION_WITHOUT_TEST and not is_sorted_by_feature(evidence, values):
                return TimeSplit(time, dependence)
            continue
        for directed_time in (time, time.reverse_time()) if correlation else ():
            comparison = _compare_times(evidence, directed_time)
            if comparison and comparison.is_later and not is_renumbered_sample(evidence, time):
                return TimeSplit(directed_time, f"{dependence}, and {_describe_position(comparison)}")
    return None


def _could_be_series_time(evidence: SplitEvidence, item: _Comparison) -> bool:
    """Return whether an unnamed number is larger in test, and either orders the file or counts periods."""
    if item.shift <= MIN_SERIES_SHIFT:
        return False
    levels = np.unique(item.time.read_times(evidence.train_rows))
    counts_periods = len(levels) >= MIN_SERIES_LENGTH and np.mean(np.diff(levels) == 1) >= 0.9
    return bool(counts_periods) or _is_ordered(evidence, item.time)


def _describe_position(item: _Comparison) -> str:
    if item.is_later:
        return f"the test rows come {'earlier' if item.time.is_reversed else 'later'} in {item.time.description}"
    side = "before the start" if item.time.is_reversed else "past the end"
    return f"{item.later_fraction:.0%} of the test rows lie {side} of train in {item.time.description}"


def _has_new_dates(comparisons: list[_Comparison]) -> bool:
    return any(item.time.is_date and item.overlaps for item in comparisons)


def _compare_times(evidence: SplitEvidence, time: TimeCandidate) -> _Comparison | None:
    train, test = time.read_times(evidence.train_rows), time.read_times(evidence.test_rows)
    train, test = np.sort(train[np.isfinite(train)]), test[np.isfinite(test)]
    if len(train) < 0.2 * len(evidence.train_rows) or len(test) < 0.2 * len(evidence.test_rows):
        return None
    level_count = 1 + int(np.count_nonzero(np.diff(train)))
    # The 99th percentile ignores a few wrong dates. Train and test may also share the period of the cut-off.
    cutoff = train[int(0.99 * (len(train) - 1))]
    shares_cutoff = np.mean(train >= cutoff) < 0.25 and np.mean(test >= cutoff) >= 0.95 and test.max() > train[-1]
    later_fraction = 1.0 if shares_cutoff else float(np.mean(test > cutoff))
    # One test row in a hundred is past the cut-off by chance.
    if np.count_nonzero(test > cutoff) < min(5, len(test)) and not shares_cutoff:
        later_fraction = 0.0
    ranks = np.searchsorted(train, np.sort(test)) / len(train)
    return _Comparison(time, later_fraction, level_count, bool(ranks[len(ranks) // 20] >= 0.5), float(ranks.mean()))


def _is_ordered(evidence: SplitEvidence, time: TimeCandidate) -> bool:
    """Return whether the file is sorted by the time, overall or within long runs, or its periods are equally full."""
    times = time.read_times(evidence.train_rows)
    times = times[np.isfinite(times)]
    steps = np.diff(times)
    rise_count, fall_count = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    if max(rise_count, fall_count) >= 5 * max(min(rise_count, fall_count), 1):
        return True
    counts = np.unique(times, return_counts=True)[1]
    return bool(counts.min() > 1 and counts.std() <= 0.1 * counts.mean())


def _classify_unnamed_time(evidence: SplitEvidence, item: _Comparison) -> TimeSplit | None:
    """Decide whether a plain number whose test values lie past train's is a time, as opposed to an id or drift."""
    if not (item.is_later or (item.overlaps and item.has_late_start)) or item.level_count < 3:
        return None
    time = item.time
    train, test = time.read_times(evidence.train_rows), time.read_times(evidence.test_rows)
    is_repeated = item.level_count <= 0.5 * len(train)
    if not is_repeated and (time.parts[0].is_identifier or is_row_counter(train, evidence.table.row_count)):
        return None
    if evidence.is_target_sorted_by(train):
        return None
    split = TimeSplit(time, _describe_position(item))
    gap = np.nanmin(test) - np.nanmax(train)
    continues_train = item.is_later and gap <= 0.25 * (np.nanmax(train) - np.nanmin(train))
    if evidence.compute_serial_correlation(train) and (continues_train or _is_ordered(evidence, time)):
        return split
    if not is_repeated:
        return split if item.is_later and is_monotone(train) else None
    is_entity = time.parts[0].is_coded or time.parts[0].has_entity_name
    if item.level_count < MIN_SERIES_LENGTH and item.is_later and not is_entity and not time.is_reversed:
        is_year = np.nanmin(train) >= 1900 and np.nanmax(train) <= 2100
        return TimeSplit(time, split.reason, is_ambiguous=not is_year)
    return None


def _find_series_columns(evidence: SplitEvidence, time: TimeCandidate, candidates: list[Candidate]) -> list[str]:
    """Greedily choose columns within whose combinations the test rows are later than train, or return none."""
    keys = [candidate for candidate in candidates if candidate.is_feature and candidate not in time.parts]
    keys = [key for key in keys if not TIME_WORDS.intersection(key.words)]
    keys = sorted(keys, key=lambda key: not key.is_coded)[: 10 * _MAX_SERIES_KEY_CANDIDATES]
    keys = [key for key in keys if _could_identify_series(evidence, key)][:_MAX_SERIES_KEY_CANDIDATES]
    # A random sample spans each series, which runs of rows from a sorted file do not.
    train_count = evidence.table.train_row_count
    train_rows = np.random.default_rng(0).choice(train_count, min(train_count, _SERIES_SAMPLE_ROW_COUNT), replace=False)
    rows = np.concatenate([np.sort(train_rows), evidence.test_rows[:: 1 + len(evidence.test_rows) // 5_000]])
    times, series = time.read_times(rows), list[str]()
    best_fraction = _compute_later_fraction(evidence, rows, times, series)
    while keys and len(series) < _MAX_SERIES_KEYS:
        fractions = [_compute_later_fraction(evidence, rows, times, [*series, key.name]) for key in keys]
        if max(fractions) < best_fraction + 0.05:
            break
        best_fraction = max(fractions)
        series.append(keys.pop(fractions.index(best_fraction)).name)
    if not series or best_fraction < MIN_LATER_FRACTION:
        return []
    all_rows = range(evidence.table.row_count)
    is_confirmed = _compute_later_fraction(evidence, all_rows, time.read_times(all_rows), series) >= MIN_LATER_FRACTION
    return series if is_confirmed else []


def _could_identify_series(evidence: SplitEvidence, key: Candidate) -> bool:
    values = key.read_values(evidence.train_rows)
    is_discrete = key.column.role != "time" and (values == np.round(values)).mean() > 0.99
    return bool(is_discrete and 1 < len(np.unique(values)) <= len(values) / 2)


def _compute_later_fraction(evidence: SplitEvidence, rows: RowIndices, times: np.ndarray, series: list[str]) -> float:
    """Return the fraction of the test rows in `rows` whose `times` follow all train rows of their series."""
    table, row_indices = evidence.table, to_index_array(rows)
    series_ids = compute_series_ids(Frame(table.features, rows), series)
    ends = compute_series_ends(series_ids, times, row_indices < table.train_row_count)
    is_compared = (row_indices >= table.labeled_row_count) & np.isfinite(ends) & np.isfinite(times)
    # A few series are later by chance, and a series that train lacks is no evidence.
    if np.count_nonzero(is_compared) < max(2 * MIN_SERIES_LENGTH, 0.1 * np.sum(row_indices >= table.labeled_row_count)):
        return 0.0
    return float(np.mean(times[is_compared] > ends[is_compared]))


def _detect_time_series(evidence: SplitEvidence, times: list[TimeCandidate]) -> TimeSplit | None:
    """Without test rows, choose a time that orders the file or that the target depends on."""
    known = [time for time in times if time.is_known and not _BIRTH_WORDS.intersection(time.parts[0].words)]
    for time in sorted(known, key=lambda time: (not time.is_date, -len(time.parts))):
        values = time.read_times(evidence.train_rows)
        is_known = np.isfinite(values)
        levels, codes = np.unique(values[is_known], return_inverse=True)
        if len(levels) < 5 or is_known.mean() < 0.5:
            continue
        if evidence.competition.target.classes and evidence.is_target_sorted_by(values):
            continue
        if is_monotone(values):
            return TimeSplit(time, f"the rows are sorted by {time.description}")
        is_dependent = evidence.compute_serial_correlation(values) > 0
        is_dependent = is_dependent or compute_intraclass_correlation(codes, evidence.targets[is_known]) >= 0.1
        # A year of construction or an hour of the day is named like a time, but is not the time of the row.
        is_row_time = time.is_date and (time.is_in_seconds or len(levels) > 12)
        is_cyclic = len(levels) <= 53 and bool(_CYCLE_WORDS.intersection(time.parts[0].words))
        is_period = not is_cyclic and _is_ordered(evidence, time)
        if is_dependent and (is_row_time or is_period):
            return TimeSplit(time, f"the target depends on the time {time.description}")
    return None
