"""Choosing which aggregations of side tables to keep, within budgets of time and of columns.

Labels affect the choice only through the tests of `stepwise_screen`. The rest of the budget is filled in an order that
does not depend on them.
"""

import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from foldwise.auto.stepwise_screen import ScreeningResult
from foldwise.auto.table_proposals import Priority, Proposal
from foldwise.auto.table_sample import Candidate, MainRowSample
from foldwise.competition.competition import Competition
from foldwise.competition.relations.table import RelatedTable
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.storage.columns import Column
from foldwise.utils.system_resources import get_usable_memory

logger = logging.getLogger(__name__)

_SCREENING_TIME_FRACTION = 0.1
_BUILD_TIME_FRACTION = 0.2
# The fraction of the time limit after which no more proposals of a priority are computed.
_DEADLINE_FRACTIONS = {Priority.CORE: math.inf, Priority.COMMON: 0.35, Priority.SPECULATIVE: 0.15}
# The costs of a step and of each of its features for one side row, and of screening a feature for one main row.
_STEP_SECONDS_PER_SIDE_ROW = 100e-9
_SECONDS_PER_SIDE_ROW = 15e-9
_SECONDS_PER_SCREENED_ROW = 70e-9
_MIN_SAMPLE_ROWS, _PREFERRED_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 500, 5_000, 50_000
_MAX_CANDIDATES = 8_000
_MIN_FEATURES, _MAX_FEATURES = 30, 500
# Boosting gets through about this many cells of the training table for each second of the time limit.
_CELLS_PER_SECOND = 100_000
_MIN_ROWS_PER_FEATURE = 12
# A feature is stored once, and a learner holds a few copies of it.
_BYTES_PER_CELL = 32
# A table may matter through interactions, although none of its features is significant alone.
_MAX_FEATURES_OF_INSIGNIFICANT_TABLE = 10
_MAX_CORRELATION = 0.98
_CORRELATION_ROW_COUNT = 5_000


class TableFeatureSelector:
    """Screens the outputs of `proposals` on the side `tables` of `competition`, for a call of `time_limit` seconds.

    Attributes:
        sample: The main rows that features are screened on.
    """

    def __init__(
        self, competition: Competition, tables: dict[str, RelatedTable], proposals: list[Proposal], time_limit: float
    ) -> None:
        self._table, self._tables, self._time_limit = competition.table, tables, time_limit
        self._is_forecast = competition.forecast is not None
        self._proposals = _interleave_proposals(proposals)
        self.sample = MainRowSample(competition, self._choose_sample_size())

    def select_features(self, known_columns: dict[str, Column]) -> list[Candidate]:
        """Return the features to add to `known_columns`, the most useful first."""
        known_codes = self.sample.add_known_columns(known_columns)
        candidates, max_count = self._compute_candidates(), self._compute_max_feature_count()
        candidates = {name: candidate for name, candidate in candidates.items() if name not in known_columns}
        tiers: list[dict[str, np.ndarray]] = [{}, {}]
        for name, candidate in candidates.items():
            tiers[candidate.proposal.priority == Priority.SPECULATIVE][name] = candidate.codes
        result = self.sample.create_screener().screen_columns(tiers, known_codes, max_count)
        ranked = list(dict.fromkeys(_rank_candidates(candidates, result, max_count)))[: 3 * max_count]
        features = self._limit_build_time(_drop_correlated(ranked, len(result.selected_names)))[:max_count]
        counts = f"{self.sample.output_count:,} features of side tables: {len(result.z_scores):,} are significant"
        logger.info(f"Screened {counts}, and {len(features):,} are kept.")
        return features

    def _compute_candidates(self) -> dict[str, Candidate]:
        start_time = time.time()
        candidates: dict[str, Candidate] = {}
        for proposal in self._proposals:
            if time.time() - start_time > _DEADLINE_FRACTIONS[proposal.priority] * self._time_limit:
                break
            try:
                candidates = {item.name: item for item in self.sample.compute_candidates(proposal)} | candidates
            except FoldwiseError as error:
                raise_if_fatal(error)
                logger.warning(f"An aggregation of the table {proposal.table_name!r} failed, and is skipped: {error}")
        return candidates

    def _choose_sample_size(self) -> int:
        seconds_per_row = 0.0
        for proposal in self._proposals:
            table = self._tables[proposal.table_name]
            fan_out = math.prod(member.row_count / member.group_count for member in table.path)
            seconds_per_row += proposal.output_count * (_SECONDS_PER_SCREENED_ROW + _SECONDS_PER_SIDE_ROW * fan_out)
            seconds_per_row += _STEP_SECONDS_PER_SIDE_ROW * fan_out
        row_count = _SCREENING_TIME_FRACTION * self._time_limit / (seconds_per_row or 1)
        # A small sample finds little, so it is better to leave out the last proposals.
        row_count = max(row_count, min(4 * row_count, _PREFERRED_SAMPLE_ROWS))
        return int(min(max(row_count, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS))

    def _compute_max_feature_count(self) -> int:
        # The target's own history matters far more to a forecast, and its features need most of the time.
        if self._is_forecast:
            return _MIN_FEATURES
        row_count = self._table.labeled_row_count
        limits = (
            _CELLS_PER_SECOND * self._time_limit / row_count,
            row_count / _MIN_ROWS_PER_FEATURE,
            get_usable_memory() / _BYTES_PER_CELL / self._table.row_count,
        )
        return int(max(min(*limits, _MAX_FEATURES), _MIN_FEATURES))

    def _limit_build_time(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the `candidates` that can be computed for all rows in the time, giving precedence to earlier ones."""
        remaining_seconds = _BUILD_TIME_FRACTION * self._time_limit
        affordable: list[Candidate] = []
        proposals: set[Proposal] = set()
        for candidate in candidates:
            path = self._tables[candidate.proposal.table_name].path
            row_seconds = _SECONDS_PER_SIDE_ROW + (0 if candidate.proposal in proposals else _STEP_SECONDS_PER_SIDE_ROW)
            seconds = row_seconds * max(self._table.row_count, *(member.row_count for member in path))
            if seconds <= remaining_seconds or not affordable:
                remaining_seconds -= seconds
                proposals.add(candidate.proposal)
                affordable.append(candidate)
        return affordable


def _interleave_proposals(proposals: list[Proposal]) -> list[Proposal]:
    """Order `proposals` by priority and then round-robin over the tables, up to `_MAX_CANDIDATES` outputs."""
    counts: Counter[tuple[Priority, str]] = Counter()
    sort_keys = {}
    for proposal in proposals:
        sort_keys[proposal] = proposal.priority, counts[proposal.priority, proposal.table_name]
        counts[proposal.priority, proposal.table_name] += proposal.output_count
    ordered = sorted(proposals, key=sort_keys.__getitem__)
    starts = itertools.accumulate((proposal.output_count for proposal in ordered), initial=0)
    return [proposal for proposal, start in zip(ordered, starts, strict=False) if start < _MAX_CANDIDATES]


def _rank_candidates(candidates: dict[str, Candidate], result: ScreeningResult, max_count: int) -> Iterator[Candidate]:
    """Yield the candidates that are worth a column, best first. A candidate may be yielded more than once."""
    yield from (candidates[name] for name in result.selected_names)
    significant = [candidates[name] for name in sorted(result.z_scores, key=lambda name: -result.z_scores[name])]
    informative_tables = {item.proposal.table_name for item in significant}
    informative_tables |= {candidates[name].proposal.table_name for name in result.selected_names}
    counts: Counter[str] = Counter()
    plausible = []
    for item in sorted(candidates.values(), key=lambda item: (item.proposal.priority, -item.support)):
        table_name = item.proposal.table_name
        counts[table_name] += 1
        is_allowed = table_name in informative_tables or counts[table_name] <= _MAX_FEATURES_OF_INSIGNIFICANT_TABLE
        if is_allowed and item.proposal.priority < Priority.SPECULATIVE:
            plausible.append(item)
    yield from [item for item in plausible if item.proposal.priority == Priority.CORE][: max_count // 4]
    yield from (item for item in significant if item.proposal.priority < Priority.SPECULATIVE)
    yield from [item for item in significant if item.proposal.priority == Priority.SPECULATIVE][
        : len(result.selected_names)
    ]
    yield from plausible


def _drop_correlated(candidates: list[Candidate], protected_count: int) -> list[Candidate]:
    """Drop each of `candidates`, after the first `protected_count`, whose codes nearly equal a retained one's."""
    if not candidates:
        return []
    stride = math.ceil(len(candidates[0].codes) / _CORRELATION_ROW_COUNT)
    codes = np.array([candidate.codes[::stride] for candidate in candidates], np.float32)
    codes -= codes.mean(axis=1, keepdims=True)
    codes /= np.maximum(np.linalg.norm(codes, axis=1, keepdims=True), 1e-9)
    is_correlated = np.abs(codes @ codes.T) > _MAX_CORRELATION
    is_retained = np.zeros(len(candidates), bool)
    for index, candidate in enumerate(candidates):
        is_protected = index < protected_count or candidate.role == "category"
        is_retained[index] = is_protected or not is_correlated[index, is_retained].any()
    return list(itertools.compress(candidates, is_retained))
