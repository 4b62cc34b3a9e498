"""Choosing a validation scheme that matches the split between the training and test rows."""

import json
import shlex

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.splitters import KFoldSplitter, get_default_scheme
from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_names
from foldwise.scaffold.group_detection import (
    MIN_GROUPS,
    GroupSplit,
    detect_new_entities,
    detect_unobserved_entities,
)
from foldwise.scaffold.split_candidates import (
    list_feature_candidates,
    list_feature_part_candidates,
    read_excluded_candidates,
    read_id_candidates,
)
from foldwise.scaffold.split_evidence import SplitEvidence, ValidationChoice, is_monotone
from foldwise.scaffold.time_blocks import detect_day_blocks, detect_time_gaps
from foldwise.scaffold.time_candidates import TimeCandidate, list_time_candidates
from foldwise.scaffold.time_detection import (
    MIN_NEW_RANGE_FRACTION,
    TimeSplit,
    detect_counter_time_split,
    detect_time_split,
)
from foldwise.scaffold.time_screen import screen_time_candidates
from foldwise.scaffold.time_windows import choose_time_settings

_SMALL_RATING_COUNT = 50_000
_MAX_REPEATS = 3
_MAX_REPEATED_ROW_COUNT = 5_000
# Above this, the id is read only if the target's order shows that it may be a time.
_MAX_ID_ROW_COUNT = 200_000


def choose_validation(competition: Competition, overrides: Settings) -> tuple[Settings, str]:
    """Return the `[validation]` settings for `competition`, with `overrides` applied, and the reason for the scheme."""
    choice = _choose_scheme(SplitEvidence(competition), overrides)
    settings = dict(choice.settings)
    # On a small table, the score of a single shuffle has a high variance.
    repeat_count = min(_MAX_REPEATS, _MAX_REPEATED_ROW_COUNT // competition.table.train_row_count)
    if repeat_count > 1 and settings["scheme"] != "time" and not overrides:
        settings["repeats"] = repeat_count
    return settings | overrides, choice.reason


def _choose_scheme(evidence: SplitEvidence, overrides: Settings) -> ValidationChoice:
    competition, query = evidence.competition, evidence.competition.spec.query
    candidates = [*list_feature_candidates(competition), *read_excluded_candidates(competition)]
    is_small = evidence.table.train_row_count <= _MAX_ID_ROW_COUNT
    is_ordered = is_small or evidence.compute_serial_correlation(evidence.train_rows.astype(np.float64)) > 0
    candidates += read_id_candidates(competition, includes_whole_id=is_ordered)
    candidates += list_feature_part_candidates(competition) if is_small else []
    if "column" in overrides:
        candidates = [candidate for candidate in candidates if candidate.name == overrides["column"]]
    times = list_time_candidates(evidence, screen_time_candidates(evidence, candidates))
    times = [time for time in times if time.is_known or not query]

    entities = detect_new_entities(evidence, candidates)
    if time_split := detect_time_split(evidence, times, candidates):
        # A price that rises past its training range follows the time, but is not it.
        time = time_split.time
        if not (time.is_known or time.parts[0].is_discrete or is_monotone(time.read_times(evidence.train_rows))):
            time_split = detect_counter_time_split(evidence, times) or time_split
        return _choose_time(
            evidence, time_split, _find_rival_entities(evidence, time_split, entities, times), overrides
        )
    if day_blocks := detect_day_blocks(evidence, times):
        return day_blocks
    if entities and not (query and entities[0].is_partial):
        # A measurement that repeats, such as a daily rate, may name periods, and then the row order is the time.
        if not entities[0].candidate.is_discrete and (time_split := detect_counter_time_split(evidence, times)):
            return _choose_time(evidence, time_split, None, overrides)
        return entities[0].to_choice()
    if query:
        return ValidationChoice({"scheme": "group", "column": query, "folds": 5}, "each query is held out whole")
    if unobserved_entities := detect_unobserved_entities(evidence, candidates):
        return unobserved_entities.to_choice()
    if time_gaps := detect_time_gaps(evidence, times):
        return time_gaps
    if time_split := detect_counter_time_split(evidence, times):
        return _choose_time(evidence, time_split, None, overrides)
    # Most users and items have few ratings, so holding out 20% of them costs more than doubling the fits does.
    fold_count = 10 if evidence.table.has_ratings and evidence.table.train_row_count < _SMALL_RATING_COUNT else 5
    settings = {"scheme": get_default_scheme(competition), "folds": fold_count}
    return ValidationChoice(settings, _describe_random_split(evidence, times))


def _choose_time(
    evidence: SplitEvidence, split: TimeSplit, rival: GroupSplit | None, overrides: Settings
) -> ValidationChoice:
    fold_count = overrides.get("folds")
    settings = choose_time_settings(
        evidence, split, fold_count if isinstance(fold_count, int) and fold_count > 0 else None
    )
    default_settings = {"scheme": "time"} | split.time.settings
    if rival:
        group_settings = rival.to_choice().settings
        raise _create_question(f"{split.reason}, and {rival.reason}", [settings or default_settings, group_settings])
    if settings or "window" in overrides or fold_count:
        return ValidationChoice(settings or default_settings, split.reason)
    problem = f"{split.reason}, but no window leaves enough rows to score and to train on (is a date wrong?)"
    raise _create_question(problem, [default_settings | {"window": "LENGTH"}, {"scheme": "kfold"}])


def _find_rival_entities(
    evidence: SplitEvidence, split: TimeSplit, entities: list[GroupSplit], times: list[TimeCandidate]
) -> GroupSplit | None:
    """Return entities that are new in test but would straddle the cut-off of `split`, or that could be its values."""
    periods = [part for time in times if time.is_known for part in time.parts]
    row_times = split.time.read_times(evidence.train_rows)
    is_late = row_times >= np.nanquantile(row_times, 0.75)
    for entity in entities:
        candidate = entity.candidate
        if candidate in split.time.parts:
            if split.is_ambiguous:
                return entity
            continue
        if entity.is_partial or entity.group_count < MIN_GROUPS or candidate in periods:
            continue
        values = candidate.read_values(evidence.train_rows)
        is_query = candidate.name == evidence.competition.spec.query
        if not is_query and np.isin(values[is_late], values[~is_late]).mean() > 0.5:
            return entity
    return None


def _create_question(problem: str, choices: list[Settings]) -> FoldwiseError:
    lines = [f"Cannot choose the validation scheme: {problem}. Repeat the command with one of:"]
    for settings in choices:
        values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
        lines.append(
            "  " + " ".join(f"--set {shlex.quote(f'validation.{key}={value}')}" for key, value in values.items())
        )
    return FoldwiseError("\n".join(lines))


def _describe_random_split(evidence: SplitEvidence, times: list[TimeCandidate]) -> str:
    if not evidence.has_test:
        reason = "there is no test file to compare with"
    elif names := [time.parts[0].name for time in times if _has_new_range(evidence, time)]:
        reason = (
            f"test values of {format_names(dict.fromkeys(names))} lie outside train's range, but as no time or group"
        )
    else:
        reason = "no time or group split was found"
    has_copies = KFoldSplitter(evidence.competition.spec.validation, evidence.competition).copy_ids is not None
    return f"{reason}; duplicate rows share a fold" if has_copies else reason


def _has_new_range(evidence: SplitEvidence, time: TimeCandidate) -> bool:
    if not time.parts[0].is_feature:
        return False
    train, test = time.read_times(evidence.train_rows), time.read_times(evidence.test_rows)
    return bool(np.mean((test > np.fmax.reduce(train)) | (test < np.fmin.reduce(train))) >= MIN_NEW_RANGE_FRACTION)
