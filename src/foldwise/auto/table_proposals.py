"""The aggregations that `auto` proposes for a side table, from its position in the relation graph and its columns.

No proposal depends on a label, or on the name of a column.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from foldwise.competition.relations.table import RelatedTable
from foldwise.competition.validation_spec import parse_duration
from foldwise.config import Settings
from foldwise.features.numeric_limits import select_finite_values
from foldwise.storage.columns import sample_evenly, to_numpy_index

AGGREGATION_STEP = "aggregate_table"

_SAMPLE_ROW_COUNT = 20_000
_COLUMNS_PER_STEP = 40
_MAX_PIVOT_LEVELS = 250
_MAX_PIVOTED_CATEGORIES = 12
_MAX_TOKENIZED_CATEGORIES = 3
_FILTER_LEVEL_COUNT = 5
_MAX_FILTERED_NUMBERS = 8
_MAX_FILTER_CATEGORIES = 4
_MAX_DIFFERENCE_COUNT = 6
_MAX_DIFFERENCED_TIMES = 4
_MIN_DIFFERENCE_CORRELATION = 0.7
_MIN_NUMBERED_LEVELS = 8
_WINDOWS = ("1m", "10m", "1h", "1d", "7d", "30d", "90d", "365d")
_WINDOW_COUNT = 4
# A label with one number, such as "feature 68" or "C-1622".
_NUMBERED_LABEL = r"^\D*(\d+)\D*$"


class Priority(IntEnum):
    """How often a kind of feature is useful. It decides what is kept without evidence from the labels."""

    CORE = 0
    COMMON = 1
    SPECULATIVE = 2


@dataclass(frozen=True, eq=False)
class Proposal:
    """A step on a side table, each of whose outputs is a candidate feature.

    Attributes:
        table_name: The table that the step reads.
        priority: The priority of its outputs.
        settings: Its `[[step]]` table.
        output_count: The approximate number of its outputs.
    """

    table_name: str
    priority: Priority
    settings: Settings
    output_count: int


def has_many_rows(table: RelatedTable) -> bool:
    """Return whether a main row may have several rows of `table`, so that it must be aggregated and not joined."""
    return any(member.kind == "child" for member in table.path)


class ProposalGenerator:
    """Proposes aggregations of `table`, for which `has_many_rows` is true."""

    def __init__(self, table: RelatedTable) -> None:
        self._table = table
        self._sample = table.frame.select(table.features).spread(_SAMPLE_ROW_COUNT)
        varying_names = [name for name in table.features if self._sample.series(name).n_unique() > 1]
        sample = self._sample.select(name for name in varying_names if name != table.time)
        self._numbers, self._times = sample.names("number"), sample.names("time")
        self._categories, self._texts = sample.names("category"), sample.names("text")
        identifiers = [name for name in self._numbers if _is_identifier(sample.values(name))]
        self._numbers = [name for name in self._numbers if name not in identifiers]
        self._identifiers = {f"{name}_level": name for name in identifiers}
        self._categories += self._identifiers
        self._timed_table = next((member for member in reversed(table.path) if member.times is not None), None)

    def generate_proposals(self) -> Iterator[Proposal]:
        """Yield the proposals whose outputs are screened, those that are more often useful first."""
        yield from self._generate_summaries()
        yield from self._generate_category_summaries()
        yield from self._generate_pivots()
        yield from self._generate_differences()
        if self._timed_table:
            yield from self._generate_time_summaries()
        yield from self._generate_filters()
        yield from self._generate_rollups()
        for columns in _split_columns(self._numbers):
            yield self._propose(Priority.SPECULATIVE, ["median", "q10", "q90", "distinct", "missing"], columns)

    def build_encoding_steps(self) -> list[Settings]:
        """Return the step, if any, that target-encodes the categories with too many levels for a pivot to cover."""
        columns = [name for name in self._categories if self._count_levels(name) > 4 * _FILTER_LEVEL_COUNT]
        stats = ["target_mean", "target_max"]
        return [self._propose(Priority.COMMON, stats, columns[:_MAX_FILTER_CATEGORIES]).settings] if columns else []

    def build_text_steps(self) -> list[Settings]:
        """Return the step, if any, that concatenates the texts of each main row's side rows.

        A category with more levels than a pivot takes becomes a text of its levels, for linear models of them all.
        """
        wide_names = [name for name in self._categories if self._count_levels(name) > _MAX_PIVOT_LEVELS]
        columns = self._texts + wide_names[-_MAX_TOKENIZED_CATEGORIES:]
        return [self._propose(Priority.CORE, ["text"], columns).settings] if columns else []

    def _generate_summaries(self) -> Iterator[Proposal]:
        if self._table.kind == "child":
            yield self._propose(Priority.CORE, ["count"])
        for columns in _split_columns(self._numbers):
            yield self._propose(Priority.COMMON, ["mean", "sum", "max", "min", "std"], columns)
        if self._times:
            yield self._propose(Priority.COMMON, ["max", "min", "range"], self._times)

    def _generate_category_summaries(self) -> Iterator[Proposal]:
        if not self._categories:
            return
        is_child = self._table.kind == "child"
        priority = Priority.CORE if is_child else Priority.COMMON
        yield self._propose(priority, ["distinct"], self._categories)
        # A set costs several encodings, and those of a lookup follow from the set of its keys.
        yield self._propose(Priority.CORE if is_child else Priority.SPECULATIVE, ["set"], self._categories)
        yield self._propose(Priority.SPECULATIVE, ["mode"], self._categories)
        if columns := [name for name in self._categories if self._count_levels(name) >= _MIN_NUMBERED_LEVELS]:
            yield self._propose(priority, ["frequency_min", "frequency_mean", "frequency_max"], columns)
        formulas = {
            f"{name}_number": f"pl.col({name!r}).str.extract(r'{_NUMBERED_LABEL}').cast(pl.Float64, strict=False)"
            for name in columns
            if name not in self._identifiers and self._has_numbered_labels(name)
        }
        if formulas:
            yield self._propose(priority, ["min", "max", "mean", "std"], list(formulas), add=formulas)
        if identifiers := list(self._identifiers.values()):
            yield self._propose(Priority.COMMON, ["min", "max", "mean"], identifiers)

    def _generate_pivots(self) -> Iterator[Proposal]:
        """Yield the count of each frequent level. A table's only number is taken as the amount of the level."""
        for name in self._list_pivot_columns()[:_MAX_PIVOTED_CATEGORIES]:
            pivot: dict[str, Any] = {"by": [name], "max_levels": _MAX_PIVOT_LEVELS}
            if len(self._numbers) == 1:
                yield self._propose(Priority.COMMON, ["sum"], self._numbers, **pivot)
            yield self._propose(Priority.COMMON, ["count"], **pivot)
            yield self._propose(Priority.SPECULATIVE, ["share"], by=[name], max_levels=4 * _FILTER_LEVEL_COUNT)

    def _generate_time_summaries(self) -> Iterator[Proposal]:
        is_child, windows = self._table.kind == "child", self._choose_windows()
        if is_child:
            yield self._propose(Priority.CORE, ["since_last", "since_first", "mean_gap"])
            if windows:
                yield self._propose(Priority.CORE, ["count"], windows=windows)
        for columns in _split_columns(self._numbers + self._categories):
            yield self._propose(Priority.COMMON, ["last"], columns)
        for columns in _split_columns(self._numbers):
            yield self._propose(Priority.SPECULATIVE, ["first", "trend"], columns)
            yield self._propose(Priority.SPECULATIVE, ["mean"], columns, last_rows=[3, 10])
            if windows:
                yield self._propose(Priority.SPECULATIVE, ["mean", "sum", "max"], columns, windows=windows)
        for name in self._list_pivot_columns()[:_MAX_FILTER_CATEGORIES]:
            pivot: dict[str, Any] = {"by": [name], "max_levels": 4 * _FILTER_LEVEL_COUNT}
            yield self._propose(Priority.SPECULATIVE, ["since_last"], **pivot)
            if windows:
                yield self._propose(Priority.SPECULATIVE, ["count"], windows=windows, **pivot)

    def _generate_filters(self) -> Iterator[Proposal]:
        """Yield statistics of the numbers among the rows at each of a category's most frequent levels."""
        if columns := self._numbers[:_MAX_FILTERED_NUMBERS]:
            level_count = _FILTER_LEVEL_COUNT * (_MAX_FILTERED_NUMBERS // len(columns))
            for name in self._list_pivot_columns()[:_MAX_FILTER_CATEGORIES]:
                values = [column for column in columns if column != name]
                if values:
                    yield self._propose(
                        Priority.SPECULATIVE, ["mean", "sum"], values, by=[name], max_levels=level_count
                    )

    def _generate_differences(self) -> Iterator[Proposal]:
        """Yield statistics of the differences between similar columns, such as an amount due and an amount paid."""
        names = self._numbers[:_COLUMNS_PER_STEP]
        similarities = {}
        for left, right in itertools.combinations(names, 2):
            similarities[left, right] = _measure_similarity(self._sample.values(left), self._sample.values(right))
        pairs = [pair for pair, similarity in similarities.items() if similarity > _MIN_DIFFERENCE_CORRELATION]
        pairs = sorted(pairs, key=lambda pair: -similarities[pair])[:_MAX_DIFFERENCE_COUNT]
        formulas = {f"{left}_minus_{right}": f"pl.col({left!r}) - pl.col({right!r})" for left, right in pairs}
        times = self._sample.names("time")[:_MAX_DIFFERENCED_TIMES]
        for left, right in itertools.combinations(times, 2):
            formulas[f"{left}_minus_{right}"] = f"(pl.col({left!r}) - pl.col({right!r})).dt.total_seconds()"
        if formulas:
            yield self._propose(Priority.COMMON, ["mean", "max", "min", "sum"], list(formulas), add=formulas)

    def _generate_rollups(self) -> Iterator[Proposal]:
        """Yield, for a grandchild, statistics over the parents of each parent's statistics."""
        if self._table.kind == "child" and self._table.parent and has_many_rows(self._table.parent):
            columns = self._numbers[:_MAX_FILTERED_NUMBERS]
            stats = ["count", "sum", "max"] if columns else ["count"]
            yield self._propose(Priority.SPECULATIVE, stats, columns, rollup=["mean", "max", "min"])

    def _propose(
        self, priority: Priority, stats: list[str], columns: list[str] | None = None, **options: Any
    ) -> Proposal:
        settings: Settings = {"use": AGGREGATION_STEP, "table": self._table.name, "stats": stats}
        settings |= ({"columns": columns} if columns else {}) | options
        used_names = [*(columns or []), *options.get("by", [])]
        for name in [name for name in used_names if name in self._identifiers]:
            formula = f"pl.col({self._identifiers[name]!r}).cast(pl.Int64, strict=False).cast(pl.String)"
            settings["add"] = settings.get("add", {}) | {name: formula}
        factors = [
            len(settings[key]) for key in ("stats", "columns", "windows", "last_rows", "rollup") if key in settings
        ]
        factors += [min(self._count_levels(name), options["max_levels"]) for name in options.get("by", [])]
        return Proposal(self._table.name, priority, settings, math.prod(factors))

    def _count_levels(self, name: str) -> int:
        return self._sample.series(self._identifiers.get(name, name)).drop_nulls().n_unique()

    def _list_pivot_columns(self) -> list[str]:
        """Return the categories, fewest levels first. Integer codes are read as numbers, so they count if few."""
        coded_numbers = [name for name in self._numbers if self._is_integer_code(name)]
        return [*sorted(self._categories, key=self._count_levels), *coded_numbers]

    def _is_integer_code(self, name: str) -> bool:
        values = np.unique(select_finite_values(self._sample.values(name)))
        return len(self._numbers) > 1 and 1 < len(values) <= 4 * _FILTER_LEVEL_COUNT and bool((values % 1 == 0).all())

    def _has_numbered_labels(self, name: str) -> bool:
        labels = self._sample.series(name).drop_nulls().unique()
        return labels.str.contains(_NUMBERED_LABEL).sum() >= 0.8 * len(labels)

    def _choose_windows(self) -> list[str] | list[float]:
        """Return window lengths that are shorter than the table's time span, and longer than its resolution."""
        table = self._timed_table
        assert table and table.times
        rows = to_numpy_index(sample_evenly(table.row_count, _SAMPLE_ROW_COUNT))
        times = np.unique(select_finite_values(table.times.read(rows)))
        if len(times) < 4:
            return []
        span, resolution = float(np.ptp(np.quantile(times, [0.01, 0.99]))), np.diff(times).min()
        if table.times.role == "time":
            return [name for name in _WINDOWS if resolution < parse_duration(name) < span / 2][-_WINDOW_COUNT:]
        lengths = [float(f"{span / 3**power:.1g}") for power in range(_WINDOW_COUNT, 0, -1)]
        return [length for length in lengths if length > resolution]


def _split_columns(names: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(names), _COLUMNS_PER_STEP):
        yield names[start : start + _COLUMNS_PER_STEP]


def _is_identifier(values: np.ndarray) -> bool:
    """Return whether `values` are integers that name things, such as products, and are not amounts.

    Close amounts are about equally frequent, apart from round ones. The frequencies of close identifiers are unrelated.
    """
    levels, counts = np.unique(select_finite_values(values), return_counts=True)
    if len(levels) <= 4 * _FILTER_LEVEL_COUNT or (levels % 1).any() or levels[0] < 0:
        return False
    is_round = levels % 5 == 0
    if counts[is_round].sum() > 0.35 * counts.sum() or counts.var() < 4 * counts.mean():
        return False
    log_counts = np.log(counts)
    return bool(np.square(np.diff(log_counts)).mean() > log_counts.var())


def _measure_similarity(left: np.ndarray, right: np.ndarray) -> float:
    """Return the concordance correlation (Lin, 1989), which is high only for columns on the same scale."""
    is_present = np.isfinite(left) & np.isfinite(right)
    left, right = left[is_present].astype(np.float64), right[is_present].astype(np.float64)
    if len(left) < 20 or np.array_equal(left, right):
        return 0.0
    total = left.var() + right.var() + (left.mean() - right.mean()) ** 2
    return float(1 - np.square(left - right).mean() / total)
