"""Detecting entities, such as patients, whose rows belong to one side of the split."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from foldwise.competition.duplicates import hash_rows, list_compared_columns
from foldwise.scaffold import screens
from foldwise.scaffold.entity_fingerprints import measure_fingerprints
from foldwise.scaffold.split_candidates import Candidate
from foldwise.scaffold.split_evidence import (
    SplitEvidence,
    ValidationChoice,
    compute_chance_correlation,
    compute_intraclass_correlation,
)
from foldwise.scaffold.time_candidates import TIME_WORDS
from foldwise.storage.columns import Frame, RowIndices

MIN_GROUPS = 10
_MIN_NEW_GROUPS = 3
_MIN_UNOBSERVED_GROUPS = 5
_MIN_GROUPS_WITHOUT_TEST = 20
_MIN_REPEATED_FRACTION = 0.2
_MIN_UNSEEN_SHARE = 0.15
_FULL_UNSEEN_SHARE = 0.9
# A fraction of the median distance between a column's values.
_FLOAT_TOLERANCE = 0.01
_RANGE_COUNT = 5
_MAX_CONFIRMED_CANDIDATES = 8
_MAX_FINGERPRINTED_CANDIDATES = 12


@dataclass(frozen=True)
class GroupSplit:
    """Entities by which to validate.

    Attributes:
        candidate: The column of entities.
        group_count: The number of entities in train.
        reason: The evidence.
        unseen_share: The share of the test rows that are of new entities, beyond what a random split gives.
    """

    candidate: Candidate
    group_count: int
    reason: str
    unseen_share: float = 1.0

    @property
    def is_partial(self) -> bool:
        return self.unseen_share < _FULL_UNSEEN_SHARE

    def to_choice(self) -> ValidationChoice:
        settings = {"scheme": "group"} | self.candidate.settings | {"folds": min(5, self.group_count)}
        if self.is_partial:
            settings["unseen_share"] = round(self.unseen_share, 2)
        return ValidationChoice(settings, self.reason)


@dataclass(frozen=True)
class _Grouping:
    """The group `codes` that `candidate` gives to `rows`, and the target's intraclass `correlation` within them."""

    candidate: Candidate
    rows: np.ndarray
    codes: np.ndarray
    correlation: float


def detect_new_entities(evidence: SplitEvidence, candidates: list[Candidate]) -> list[GroupSplit]:
    """Return the `candidates` whose values repeat in train but are new in test, the coarsest wholly new one first."""
    if not evidence.has_test:
        return []
    train_rows = _drop_copies(evidence, evidence.train_rows)
    candidates = screens.screen_candidates(
        candidates, lambda _: False, _may_have_new_levels, train_rows, evidence.test_rows
    )
    compared = (_compare_levels(candidate, train_rows, evidence.test_rows) for candidate in candidates)
    splits = sorted(filter(None, compared), key=_rank_split)[:_MAX_CONFIRMED_CANDIDATES]
    if splits and len(evidence.train_rows) < evidence.table.train_row_count:
        # An entity that the sample lacks may be elsewhere in train.
        all_rows = evidence.all_train_rows, evidence.all_test_rows
        splits = sorted(
            filter(None, (_compare_levels(split.candidate, *all_rows) for split in splits)), key=_rank_split
        )
    return splits


def detect_unobserved_entities(evidence: SplitEvidence, candidates: list[Candidate]) -> GroupSplit | None:
    """Return the coarsest of `candidates` that has no test values, and whose entities a shuffle would give away."""
    if evidence.table.has_ratings:
        return None
    if evidence.has_test:
        candidates = [
            candidate
            for candidate in candidates
            if not candidate.is_feature and np.isnan(candidate.read_values(evidence.test_rows)).all()
        ]
    if not candidates:
        return None
    rows = _drop_copies(evidence, evidence.train_rows)
    targets = evidence.read_targets(rows)
    may_pass = partial(_may_group_targets, targets)
    candidates = screens.screen_candidates(candidates, lambda candidate: candidate.has_entity_name, may_pass, rows)
    shortlist: list[_Grouping] = []
    for candidate in candidates:
        if TIME_WORDS.intersection(candidate.words):
            continue
        values = candidate.read_values(rows)
        is_known = np.isfinite(values)
        levels, codes, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
        is_named = candidate.has_entity_name
        min_group_count = _MIN_UNOBSERVED_GROUPS if is_named or evidence.has_test else _MIN_GROUPS_WITHOUT_TEST
        if len(levels) < min_group_count or counts.max() > 0.25 * len(rows) or counts[counts > 1].sum() < len(rows) / 4:
            continue
        if correlation := compute_intraclass_correlation(codes, targets[is_known]):
            shortlist.append(_Grouping(candidate, rows[is_known], codes, correlation))
    shortlist.sort(key=lambda grouping: (not grouping.candidate.has_entity_name, -grouping.correlation))
    splits = []
    for grouping in shortlist[:_MAX_FINGERPRINTED_CANDIDATES]:
        if _is_unobserved_entity(evidence, grouping):
            reason = f"rows with the same value of {grouping.candidate.description} have similar targets"
            splits.append(GroupSplit(grouping.candidate, int(grouping.codes.max()) + 1, reason))
    return min(splits, key=_rank_split, default=None)


def _rank_split(split: GroupSplit) -> tuple[float, bool, int, bool, bool]:
    candidate = split.candidate
    # Many columns are constant within an entity, so among equally coarse ones the likeliest name for it comes first.
    is_named = candidate.has_entity_name
    share = split.unseen_share if split.is_partial else 1.0
    return (
        -round(share, 1),
        not (is_named or candidate.is_discrete),
        split.group_count,
        not is_named,
        not candidate.is_coded,
    )


def _drop_copies(evidence: SplitEvidence, rows: np.ndarray) -> np.ndarray:
    """Return the distinct `rows`. In a table of copies every column repeats, but the folds keep copies together."""
    names = list_compared_columns(evidence.table, evidence.competition.spec.single_id_column)
    hashes = hash_rows(Frame(evidence.table.features, rows).select(names))
    return rows[np.sort(np.unique(hashes, return_index=True)[1])] if names else rows


def _may_have_new_levels(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of the blocks `train` and `test` that `_compare_levels` could accept."""
    train = np.sort(train, axis=1)
    repeated_fractions = screens.count_repeated_values(train) / screens.count_known_values(train)
    is_kept = repeated_fractions >= _MIN_REPEATED_FRACTION
    train, test = train[is_kept], np.sort(test[is_kept], axis=1)
    is_seen = np.take_along_axis(train, screens.rank_values(train, test).clip(max=train.shape[1] - 1), 1) == test
    unseen_shares = 1 - is_seen.sum(axis=1) / screens.count_known_values(test) / repeated_fractions[is_kept]
    is_kept[is_kept] = unseen_shares >= _MIN_UNSEEN_SHARE - screens.TOLERANCE
    return is_kept


def _may_group_targets(targets: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `block` with many repeated values, within which `targets` may be correlated."""
    block, row_count = screens.mask_infinities(block), block.shape[1]
    ordered = np.sort(block, axis=1)
    group_counts = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    is_kept = (group_counts >= _MIN_GROUPS_WITHOUT_TEST) & (screens.count_repeated_values(ordered) >= row_count / 4)
    if not is_kept.any():
        return is_kept
    ordered, group_counts = ordered[is_kept], group_counts[is_kept]
    known_counts = screens.count_known_values(ordered)
    outputs = targets[np.argsort(block[is_kept], axis=1)] * ~np.isnan(ordered)[:, :, None]
    starts = np.flatnonzero(np.diff(ordered, axis=1, prepend=np.nan) != 0)
    group_sums = np.add.reduceat(outputs.reshape(ordered.size, -1), starts)
    between = np.bincount(starts // row_count, np.square(group_sums).sum(axis=1) / np.diff(starts, append=ordered.size))
    squares, freedoms = np.square(outputs).sum(axis=(1, 2)), known_counts - group_counts
    total_variances = (squares - np.square(outputs.sum(axis=1)).sum(axis=1) / known_counts) / known_counts
    correlations = 1 - (squares - between) / freedoms / total_variances
    min_correlations = compute_chance_correlation(group_counts, known_counts)
    is_kept[is_kept] = correlations > min_correlations - screens.TOLERANCE
    return is_kept


def _compare_levels(candidate: Candidate, train_rows: RowIndices, test_rows: RowIndices) -> GroupSplit | None:
    train = candidate.read_values(train_rows)
    train = train[~np.isnan(train)]
    if not len(train) or len(train) < 0.5 * len(train_rows):
        return None
    levels, sizes = np.unique(train, return_counts=True)
    # After a random split, test rows have a value of train as often as train rows share one with another.
    repeated_fraction = sizes[sizes > 1].sum() / len(train)
    if repeated_fraction < _MIN_REPEATED_FRACTION or sizes.max() > 0.6 * len(train):
        return None
    test = candidate.read_values(test_rows)
    test_levels, test_sizes = np.unique(test[~np.isnan(test)], return_counts=True)
    test_count = int(test_sizes.sum())
    if test_count < 0.5 * len(test_rows):
        return None
    # The two files may write a float with different precisions.
    tolerance = 0 if candidate.is_discrete else _FLOAT_TOLERANCE * np.median(np.diff(levels))
    is_new = np.searchsorted(levels, test_levels - tolerance) == np.searchsorted(
        levels, test_levels + tolerance, "right"
    )
    new_sizes = test_sizes[is_new]
    seen_fraction = 1 - new_sizes.sum() / test_count
    unseen_share = 1 - seen_fraction / repeated_fraction
    standard_error = np.sqrt(max(repeated_fraction * (1 - repeated_fraction), 0.01) * (1 / test_count + 2 / len(train)))
    if unseen_share < _MIN_UNSEEN_SHARE or repeated_fraction - seen_fraction < 4 * standard_error:
        return None
    is_partial, is_discrete = unseen_share < _FULL_UNSEEN_SHARE, candidate.is_discrete
    if np.count_nonzero(sizes > 1) < (_MIN_NEW_GROUPS if is_discrete and not is_partial else MIN_GROUPS):
        return None
    if not candidate.is_coded:
        # A measurement that drifts, or is rounded in train only, is new in test too. But it does not repeat there.
        repeats_in_test = new_sizes[new_sizes > 1].sum() >= 0.5 * repeated_fraction * new_sizes.sum()
        if (is_partial or not is_discrete) and not repeats_in_test:
            return None
        if is_partial and _has_smooth_histogram(sizes):
            return None
    subject = f"{unseen_share:.0%} of the test rows" if is_partial else "the test rows"
    return GroupSplit(candidate, len(levels), f"{subject} have new values of {candidate.description}", unseen_share)


def _has_smooth_histogram(sizes: np.ndarray) -> bool:
    """Return whether neighbouring values have similar `sizes`, as a measurement's do and entities' do not."""
    return bool(sizes.std() > 0.3 * sizes.mean() and np.square(np.diff(sizes.astype(np.float64))).mean() < sizes.var())


def _is_unobserved_entity(evidence: SplitEvidence, grouping: _Grouping) -> bool:
    candidate, codes, correlation = grouping.candidate, grouping.codes, grouping.correlation
    fingerprints = measure_fingerprints(evidence, candidate.name, grouping.rows, codes)
    if evidence.has_test:
        if fingerprints and fingerprints.match_rate >= 0.5:
            return fingerprints.unseen_share >= 0.3
        return candidate.has_entity_name
    if candidate.has_entity_name:
        return correlation >= 0.05
    if not candidate.is_discrete:
        return False
    # The target varies smoothly with a measurement, but not with the number of an entity.
    if not candidate.is_coded and evidence.compute_serial_correlation(candidate.read_values(evidence.train_rows)):
        return False
    if fingerprints and fingerprints.match_rate >= 0.8 and fingerprints.feature_count > 1 and correlation >= 0.15:
        return True
    if not (candidate.is_feature and correlation >= 0.5 and codes.max() >= 50):
        return False
    # On a small table a measurement's effect is too noisy for the test above, but still shows in ranges of values.
    ranges = codes * _RANGE_COUNT // (codes.max() + 1)
    range_correlation = compute_intraclass_correlation(ranges, evidence.read_targets(grouping.rows))
    return candidate.is_coded or range_correlation < 0.4 * correlation
