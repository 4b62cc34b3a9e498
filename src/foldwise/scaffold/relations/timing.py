"""Inferring a child table's time column, and the main table's column that cuts it off."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.competition.relations.builder import MAX_EVENT_COVERAGE
from foldwise.config import Settings
from foldwise.readers.column_types import tokenize_column_name
from foldwise.scaffold.relations.matches import Matches, match_rows
from foldwise.scaffold.relations.names import normalize_name
from foldwise.scaffold.relations.numeric_times import (
    CLOCK_WORDS,
    UNIT_WORDS,
    is_numeric_date,
    is_same_clock,
    list_period_columns,
    read_calendar_times,
    read_periods,
)
from foldwise.scaffold.relations.samples import FileSample, MainSample
from foldwise.scaffold.relations.tree import Node
from foldwise.utils.time_units import SECONDS_PER_DAY

_AGE_WORDS = {"before", "ago"}
_PLANNED_WORDS = {"expire", "expires", "expiry", "expiration", "due", "until", "deadline", "scheduled", "birth"}
_CREATION_WORDS = {"created", "creation", "recorded", "reserve", "booked", "booking", "purchase", "transaction"}
_MIN_FILLED_FRACTION = 0.9
# With fewer earlier rows than this, the main table's time is a start, such as a date of birth or of signing up.
_MIN_EARLIER_FRACTION = 0.02


def infer_time_settings(main: MainSample, node: Node, matches: Matches) -> Settings:
    """Return the settings `time`, `cutoff` and `reverse` of `node`, whose rows `matches` pairs with those of `main`."""
    sample = node.source.sample
    dated_names = [name for name in node.value_names if sample.get_role(name) == "time"]
    if any(pair.is_time or pair.parent_name in main.time_names for pair in node.edge.pairs):
        return {"time": False} if dated_names else {}
    name = _choose_dated_column(main, sample, dated_names)
    if node.edge.is_lookup and not node.source.slots:
        is_sparse = node.edge.pairs[0].coverage < MAX_EVENT_COVERAGE
        if name and is_sparse and (cutoff := _choose_cutoff(main, sample, name, matches)):
            return {"time": name, "cutoff": cutoff}
        return {"time": False} if dated_names and is_sparse else {}
    number_names = [name for name in node.value_names if sample.get_role(name) == "number"]
    if len(main.time_names) > 1 and set(main.time_names) <= set(node.value_names):
        # The defaults compare all parts of the time, such as the year and the week.
        return {}
    if shared_names := _find_shared_period(main, node, matches):
        return {"time": shared_names[0], "cutoff": shared_names[1]}
    if name:
        return {"time": name, "cutoff": _choose_cutoff(main, sample, name, matches) or False}
    if dated_names:
        return {"time": False}
    return _find_numeric_date(main, node, matches) or _infer_relative_time(sample, number_names)


def is_keyed_on_time(main: MainSample, node: Node) -> bool:
    """Return whether the key of `node` is the time of the validation and at least one other column."""
    is_direct = node.parent is None and len(main.time_names) == 1
    return is_direct and main.time_names[0] in node.edge.parent_on and len(node.edge.pairs) > 1


def convert_to_history(main: MainSample, node: Node) -> None:
    """Make `node`, for which `is_keyed_on_time` is true, a child on its other keys, whose earlier rows count."""
    [time_pair] = [pair for pair in node.edge.pairs if pair.parent_name in main.time_names]
    node.edge = replace(node.edge, pairs=tuple(pair for pair in node.edge.pairs if pair != time_pair), is_lookup=False)
    node.settings |= {"time": time_pair.name, "cutoff": time_pair.parent_name}


def add_lookup_times(main: MainSample, node: Node) -> None:
    """Offer the dates of `node` as cut-offs, if it is a lookup that dates the test rows after the training rows."""
    sample, is_direct = node.source.sample, node.parent is None and set(node.edge.parent_on) <= set(main.column_names)
    names = [name for name in node.value_names if sample.get_role(name) == "time"]
    if not (names and is_direct and node.is_lookup and main.is_test.any()) or main.time_names:
        return
    matches = match_rows(main, node)
    rows = pl.repeat(None, len(main), dtype=pl.UInt32, eager=True).scatter(matches.main_rows, matches.rows)
    for name in names:
        keys = sample.get_keys(name).gather(rows)
        times = keys.cast(pl.Float64, strict=False)
        train_limit, test_limit = times.filter(~main.is_test).quantile(0.75), times.filter(main.is_test).quantile(0.25)
        # A date of opening or of signing up is similar in train and test.
        if train_limit is not None and test_limit is not None and test_limit > train_limit:
            main.add_lookup_time(f"{node.name}.{name}", keys)


def read_comparable_times(main: MainSample, node: Node) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of `node`, whose `cutoff` is a column, and those of `main`, on one scale."""
    sample, name, cutoff = node.source.sample, node.settings["time"], node.settings["cutoff"]
    if "time" in (sample.get_role(name), main.get_role(cutoff)):
        times, cutoffs = read_calendar_times(sample, name, is_end=True), read_calendar_times(main, cutoff)
        assert times is not None and cutoffs is not None
        is_daily = not np.any(np.nan_to_num(times) % SECONDS_PER_DAY)
        return times + is_daily * (SECONDS_PER_DAY - 1), cutoffs
    return read_periods(sample, name), read_periods(main, cutoff)


def _list_words(name: str) -> set[str]:
    words = tokenize_column_name(name)
    return {*words, *(word.removesuffix("s") for word in words)}


def _choose_dated_column(main: MainSample, sample: FileSample, names: list[str]) -> str | None:
    """Return the one of the time columns `names` that tells when a row became known."""
    names = [name for name in names if np.mean(~np.isnan(read_periods(sample, name))) >= _MIN_FILLED_FRACTION]
    main_names = set(map(normalize_name, main.column_names))

    def rank_column(name: str) -> tuple[float, ...]:
        words, median = _list_words(name), float(np.nanmedian(read_periods(sample, name)))
        # Of two other times, the row's values may depend on the later.
        return not words & _PLANNED_WORDS, bool(words & _CREATION_WORDS), normalize_name(name) in main_names, median

    return max(names, key=rank_column, default=None)


def _choose_cutoff(main: MainSample, sample: FileSample, name: str, matches: Matches) -> str | None:
    """Return the main table's time column that the calendar times `name` must precede, if any."""
    times, candidates = read_calendar_times(sample, name, is_end=True), _read_main_times(main)
    assert times is not None
    if main.time_names and main.time_names[0] in candidates:
        return main.time_names[0]
    ranks = {
        main_name: (
            main.get_role(main_name) != "time",
            normalize_name(main_name) != normalize_name(name),
            np.nanmedian(cutoffs),
        )
        for main_name, cutoffs in candidates.items()
        if _is_plausible_cutoff(main, main_name, cutoffs, times, matches)
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _read_main_times(main: MainSample) -> Mapping[str, np.ndarray]:
    """Return the columns of `main` that are calendar times, as Unix times."""
    features = main.competition.table.features
    names = [*main.time_names[:1], *(name for name in features if features[name].role == "time")]
    names += [*list_period_columns(main), *main.lookup_time_names]
    return {name: times for name in names if (times := read_calendar_times(main, name)) is not None}


def _is_plausible_cutoff(
    main: MainSample, main_name: str, main_times: np.ndarray, side_times: np.ndarray, matches: Matches
) -> bool:
    """Return whether `main_times`, the column `main_name`, may be when the main rows are predicted."""
    if (
        np.mean(~np.isnan(main_times[matches.tried_rows])) < _MIN_FILLED_FRACTION
        or _list_words(main_name) & _PLANNED_WORDS
    ):
        return False
    times, cutoffs = side_times[matches.rows], main_times[matches.main_rows]
    # Later rows that the test rows have as well are known at prediction time.
    is_later = (times > cutoffs)[main.is_test[matches.main_rows] if main.is_test.any() else slice(None)]
    return not (np.sum(times < cutoffs) < _MIN_EARLIER_FRACTION * len(times) and is_later.sum() > 0.5 * len(is_later))


def _find_numeric_date(main: MainSample, node: Node, matches: Matches) -> Settings:
    """Return the settings for a column of numbers or labels that are dates like those of `main`, if there is one."""
    sample = node.source.sample
    main_times = [times for name, times in _read_main_times(main).items() if main.get_role(name) == "time"]
    if not main_times:
        return {}
    names = [name for name in node.value_names if is_numeric_date(sample, name, np.concatenate(main_times))]
    if name := _choose_dated_column(main, sample, names):
        cutoff = _choose_cutoff(main, sample, name, matches)
        return {"time": name, "cutoff": cutoff if cutoff and main.get_role(cutoff) == "time" else False}
    return {}


def _find_shared_period(main: MainSample, node: Node, matches: Matches) -> tuple[str, str] | None:
    """Return a column of `node` that counts periods as a column of `main` does, and that column."""
    sample, has_main_dates = node.source.sample, bool(main.competition.table.labeled_frame.names("time"))
    has_dates = has_main_dates and any(sample.get_role(name) == "time" for name in node.value_names)
    # Dates in both tables are more precise than a year that both have.
    if len(main.time_names) > 1 or (has_dates and not main.time_names):
        return None
    for main_name in list_period_columns(main):
        names = [name for name in node.value_names if is_same_clock(main, main_name, sample, name)]
        same_names = [name for name in names if normalize_name(name) == normalize_name(main_name)]
        if name := _choose_dated_column(main, sample, same_names or names):
            main_times, times = read_periods(main, main_name), read_periods(sample, name)
            if main.time_names or _is_plausible_cutoff(main, main_name, main_times, times, matches):
                return name, main_name
    return None


def _infer_relative_time(sample: FileSample, names: list[str]) -> Settings:
    """Return the settings for the first of `names` that counts time from the main row's own, or that orders rows."""
    candidates: list[tuple[float, Settings]] = []
    for name in (name for name in names if _list_words(name) & (UNIT_WORDS | CLOCK_WORDS)):
        values = sample.get_numbers(name)
        if np.mean(~np.isnan(values)) < _MIN_FILLED_FRACTION:
            continue
        if np.mean(values < 0) > 0.5:
            candidates.append((float(np.mean(values <= 0)), {"time": name, "cutoff": 0}))
        elif _list_words(name) & _AGE_WORDS and np.mean(values > 0) > 0.5:
            candidates.append((float(np.mean(values >= 0)), {"time": name, "cutoff": 0, "reverse": True}))
        elif _list_words(name) <= CLOCK_WORDS:
            candidates.append((0, {"time": name, "cutoff": False}))
    return max(candidates, key=lambda candidate: candidate[0], default=(0, {}))[1]
