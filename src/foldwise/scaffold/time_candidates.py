"""The orderings of the rows that could be time, from one column or from a date's parts in several."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from foldwise.competition.periods import parse_periods
from foldwise.competition.time_axis import TimeAxis
from foldwise.config import Settings
from foldwise.scaffold.split_candidates import Candidate
from foldwise.scaffold.split_evidence import SplitEvidence, is_monotone
from foldwise.storage.columns import Frame, RowIndices

UNIT_WORDS = {
    "year": {"year", "yr", "yyyy"},
    "quarter": {"quarter", "qtr"},
    "month": {"month", "mon", "mo", "mnth", "mm"},
    "week": {"week", "wk", "weekofyear", "epiweek"},
    "day": {"day", "dd", "dayofmonth", "dayofyear", "doy"},
    "hour": {"hour", "hr"},
}
# The range of each unit within the next coarser one.
UNIT_RANGES = {"year": (1900, 2100), "quarter": (1, 4), "month": (1, 12), "week": (1, 53), "day": (1, 31)}
_MAX_UNIT_VALUES = {"quarter": 4, "month": 12, "week": 53, "day": np.inf, "hour": 24}
_UNIT_SEQUENCES = [
    ("year", "month", "day", "hour"),
    ("year", "week"),
    ("year", "day", "hour"),
    ("year", "quarter"),
    ("month", "day", "hour"),
    ("day", "hour"),
]
TIME_WORDS = {"time", "timestamp", "date", "datetime", "period", "step", "timestep", "ts", "dt", "epoch", "season"}
TIME_WORDS |= {"era", "yearmonth", "yyyymm"}.union(*UNIT_WORDS.values()) - {"mm", "mo", "mon", "hr", "dd"}
_DATED_LABEL_PATTERN = r"[A-Za-z]{3}|(19|20)\d\d\D|\D(19|20)\d\d$"
_EPOCH_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_LABEL_SAMPLE_SIZE = 200
# The smallest number that is read as a date: a month such as 190001.
MIN_DATE_NUMBER = 1900_00


@dataclass(frozen=True, eq=False)
class TimeCandidate:
    """An ordering of the rows.

    Attributes:
        parts: The column, followed by any columns that subdivide it.
        is_date: Whether the type or the form of the values shows that they are dates.
        is_named: Whether the name or the labels suggest a time.
        time_format: The format of integers that spell a date, such as 202003.
        is_reversed: Whether time runs backwards.
    """

    parts: list[Candidate]
    is_date: bool
    is_named: bool
    time_format: str | None = None
    is_reversed: bool = False

    @property
    def is_known(self) -> bool:
        return self.is_date or self.is_named

    @property
    def is_in_seconds(self) -> bool:
        return bool(self.time_format) or self.parts[0].column.role == "time"

    @property
    def description(self) -> str:
        return ", ".join(part.description for part in self.parts)

    @property
    def settings(self) -> Settings:
        subperiods = [part.name for part in self.parts[1:]]
        optional_settings = {"subperiods": subperiods, "format": self.time_format, "reverse": self.is_reversed}
        return self.parts[0].settings | {key: value for key, value in optional_settings.items() if value}

    def reverse_time(self) -> "TimeCandidate":
        return replace(self, is_reversed=True)

    def read_times(self, row_indices: RowIndices) -> np.ndarray:
        """Return the times of `row_indices`, as the splitter will compute them."""
        columns = {part.name: part.column for part in self.parts}
        times = TimeAxis(columns).compute_times(Frame(columns, row_indices))
        if self.time_format:
            times = _convert_date_numbers(times if self.time_format == "%Y%m%d" else times * 100 + 1)
        return -times if self.is_reversed else times


def list_time_candidates(evidence: SplitEvidence, candidates: list[Candidate]) -> list[TimeCandidate]:
    """Return the orderings of the rows of `evidence` that `candidates` offer."""
    singles = list(filter(None, (_classify_column(evidence, candidate) for candidate in candidates)))
    return [*singles, *_combine_date_parts(evidence, singles)]


def _classify_column(evidence: SplitEvidence, candidate: Candidate) -> TimeCandidate | None:
    is_named = bool(TIME_WORDS.intersection(candidate.words))
    if candidate.column.role == "time":
        return TimeCandidate([candidate], True, is_named)
    if candidate.is_coded:
        codes = np.unique(candidate.column.read(evidence.train_rows))
        labels = candidate.column.labels().gather(codes[:: 1 + len(codes) // _LABEL_SAMPLE_SIZE]).drop_nulls()
        if labels.is_empty() or np.isfinite(parse_periods(labels.str.head(40))).mean() < 0.9:
            return None
        return TimeCandidate([candidate], labels.str.contains(_DATED_LABEL_PATTERN).to_numpy().mean() >= 0.9, is_named)
    values = candidate.read_values(evidence.train_rows)
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    minimum, maximum = values.min(), values.max()
    # Consecutive numbers in the range of dates are serial numbers.
    is_sparse = maximum - minimum > 4 * evidence.table.row_count
    if is_sparse and any(minimum >= 6e8 * units and maximum <= 4e9 * units for units in _EPOCH_UNITS_PER_SECOND):
        # A file that is sorted by a long id is no evidence of time, but an id that is later in test is.
        return TimeCandidate([candidate], evidence.has_test or not candidate.is_identifier, is_named)
    for time_format, scale, padding in (("%Y%m", 100, 1), ("%Y%m%d", 1, 0)):
        if minimum * scale >= 1900_00_00 and maximum * scale < 2100_00_00 and (values % 1 == 0).all():
            all_values = candidate.read_values(range(evidence.table.row_count))
            numbers = np.unique(all_values[np.isfinite(all_values)]) * scale + padding
            if np.isfinite(_convert_date_numbers(numbers)).all():
                return TimeCandidate([candidate], True, is_named, time_format)
    return TimeCandidate([candidate], False, is_named)


def _convert_date_numbers(numbers: np.ndarray) -> np.ndarray:
    """Convert `numbers` such as 20200315 to seconds since 1970, or to NaN where they are not dates."""
    integers = np.nan_to_num(numbers).astype(np.int64)
    years, months, days = integers // 10_000, integers // 100 % 100, integers % 100
    month_starts = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    dates = month_starts.astype("datetime64[D]") + (days - 1)
    is_valid = (months >= 1) & (months <= 12) & (dates.astype("datetime64[M]") == month_starts)
    return np.where(is_valid, dates.astype("datetime64[s]").astype(np.int64), np.nan)


def _combine_date_parts(evidence: SplitEvidence, singles: list[TimeCandidate]) -> Iterator[TimeCandidate]:
    """Yield dates whose parts are columns of `singles`, recognized by their names or else by their ranges."""
    singles = [single for single in singles if single.parts[0].is_feature and not single.is_in_seconds]
    named_parts: dict[str, TimeCandidate] = {}
    ranged_parts: dict[str, TimeCandidate] = {}
    # The shortest name is the plain unit: "day" before "day_of_week".
    for single in sorted(singles, key=lambda single: len(single.parts[0].name)):
        words, times = single.parts[0].words, single.read_times(evidence.train_rows)
        minimum, maximum = np.fmin.reduce(times), np.fmax.reduce(times)
        if (times != np.round(times))[np.isfinite(times)].any():
            continue
        for unit, unit_words in UNIT_WORDS.items():
            if unit != "year" and not 0 <= minimum <= maximum <= _MAX_UNIT_VALUES[unit]:
                continue
            if unit_words.intersection(words[:1] if "of" in words else words) and words[-2:] != ["of", "week"]:
                named_parts.setdefault(unit, single)
        for unit, (low, high) in UNIT_RANGES.items():
            is_in_range = low <= minimum and maximum <= high
            if is_in_range and (unit == "year" or (minimum == low and maximum >= high - high // 30)):
                ranged_parts.setdefault(unit, single)
    for units in _UNIT_SEQUENCES:
        parts: list[Candidate] = []
        for unit in units:
            part = named_parts.get(unit) or ranged_parts.get(unit)
            if not part or part.parts[0] in parts:
                break
            combined = TimeCandidate([*parts, part.parts[0]], is_date=units[0] == "year", is_named=True)
            if parts and unit not in named_parts and not _confirms_subperiod(evidence, combined):
                break
            parts = combined.parts
        if len(parts) > 1:
            yield TimeCandidate(parts, is_date=units[0] == "year", is_named=True)


def _confirms_subperiod(evidence: SplitEvidence, combined: TimeCandidate) -> bool:
    """Return whether the last part of `combined` follows the file's order, or separates test from train better."""
    times = combined.read_times(evidence.train_rows)
    if is_monotone(times):
        return True
    coarser = replace(combined, parts=combined.parts[:-1])
    overlap_counts = [
        np.count_nonzero(time.read_times(evidence.test_rows) <= np.fmax.reduce(time.read_times(evidence.train_rows)))
        for time in (combined, coarser)
    ]
    return bool(overlap_counts[0] < 0.5 * overlap_counts[1])
