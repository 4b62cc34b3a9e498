"""Finding the columns of a side table that hold the same values as columns of a possible parent."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.scaffold.relations.names import NameEvidence, compare_names, is_key_name
from foldwise.scaffold.relations.samples import MAX_KEY_ROW_COUNT, MainSample, TableSample

# The overlap that two columns need, by what their names suggest.
_MIN_OVERLAP = {NameEvidence.SAME: 0.1, NameEvidence.GENERIC: 0.3, NameEvidence.RELATED: 0.5, NameEvidence.NONE: 0.6}
_MIN_UNNAMED_MATCH_COUNT = 3
_MAX_LOG_CHANCE = -20
_MIN_RANGE_KEY_COUNT = 50


@dataclass(frozen=True)
class ColumnPair:
    """A side table's column `name`, whose values overlap those of its parent's column `parent_name`.

    Attributes:
        evidence: What their names suggest.
        coverage: The fraction of the parent's distinct values that the side table has.
        key_count: The number of the side table's distinct values.
        is_time: Whether both are times.
        is_doubtful: Whether the column may only number the side table's own rows.
    """

    name: str
    parent_name: str
    evidence: NameEvidence
    coverage: float
    key_count: int
    is_time: bool
    is_doubtful: bool


def find_column_pairs(
    sample: TableSample, names: list[str], parent: TableSample, parent_names: list[str]
) -> list[ColumnPair]:
    """Return the pairs of the columns `names` of `sample` and `parent_names` of `parent` that may be keys."""
    pairs: list[ColumnPair] = []
    for name in names:
        evidence = {
            other: compare_names(name, sample.name, parent.get_base_name(other), parent.name) for other in parent_names
        }
        named_pairs = [
            _measure_pair(sample, name, parent, other, evidence[other]) for other in evidence if evidence[other]
        ]
        pairs += filter(None, named_pairs)
        if not any(pair and not pair.is_doubtful for pair in named_pairs):
            others = [
                other for other in evidence if not evidence[other] and _may_pair_by_values(sample, name, parent, other)
            ]
            pairs += filter(None, (_measure_pair(sample, name, parent, other, NameEvidence.NONE) for other in others))
    return pairs


def compute_overlap(keys: pl.Series, other_keys: pl.Series) -> float:
    """Return the fraction of `keys` that are among `other_keys`."""
    return int(keys.is_in(other_keys.implode()).sum()) / max(len(keys), 1)


def _may_pair_by_values(sample: TableSample, name: str, parent: TableSample, parent_name: str) -> bool:
    """Return whether two columns with unrelated names are worth comparing: one must be a time or identify rows."""
    table = parent.competition.table if isinstance(parent, MainSample) else None
    # Parsing the id of a huge table takes long.
    if table and parent_name not in table.columns and table.row_count > MAX_KEY_ROW_COUNT:
        return False
    if sample.get_role(name) == "time":
        return isinstance(parent, MainSample)
    if sample.get_role(name) == "text" or _has_fractions(sample.get_probe(name)):
        return False
    if sample.is_unique(name):
        return True
    # The probe rules most columns out without reading them.
    is_probe_distinct = len(parent.get_probe(parent_name)) >= 0.45 * min(len(parent), 2_000)
    return is_probe_distinct and parent.is_unique(parent_name)


def _measure_pair(
    sample: TableSample, name: str, parent: TableSample, parent_name: str, evidence: NameEvidence
) -> ColumnPair | None:
    is_time = sample.get_role(name) == "time"
    probe, parent_probe = sample.get_probe(name), parent.get_probe(parent_name)
    if is_time != (parent.get_role(parent_name) == "time") or probe.is_empty() or parent_probe.is_empty():
        return None
    if (
        evidence < NameEvidence.SAME
        and (_are_integers(probe) != _are_integers(parent_probe))
        and not sample.is_unique(name)
    ):
        return None
    keys = sample.get_distinct_keys(name)
    coverage, containment = compute_overlap(parent_probe, keys), 0.0
    if evidence or coverage or not sample.is_unique(name):
        containment = compute_overlap(probe, parent.get_distinct_keys(parent_name))
    if max(coverage, containment) < _MIN_OVERLAP[evidence]:
        return None
    is_counter = not is_time and _is_row_counter(sample.get_numbers(name))
    if evidence == NameEvidence.GENERIC and is_counter and (coverage < 0.9 or containment < 0.5):
        return None
    if not evidence and not is_time and not _are_values_distinctive(sample, name, parent, parent_name, is_counter):
        return None
    is_doubtful = evidence == NameEvidence.GENERIC and is_counter
    return ColumnPair(name, parent_name, evidence, coverage, len(keys), is_time, is_doubtful)


def _are_values_distinctive(
    sample: TableSample, name: str, parent: TableSample, parent_name: str, is_counter: bool
) -> bool:
    """Return whether the overlap of two columns is too unlikely for chance, as that of small integers is not."""
    keys, parent_keys = sample.get_distinct_keys(name), parent.get_distinct_keys(parent_name)
    shared_keys = keys.filter(keys.is_in(parent_keys.implode()))
    if len(shared_keys) < _MIN_UNNAMED_MATCH_COUNT or _has_fractions(shared_keys):
        return False
    if not _are_integers(shared_keys):
        return bool(np.mean(shared_keys.str.len_chars().to_numpy()) >= 2)
    numbers, parent_numbers = (
        values.cast(pl.Float64, strict=False).drop_nulls().to_numpy() for values in (keys, parent_keys)
    )
    larger, shared = max(numbers, parent_numbers, key=len), shared_keys.cast(pl.Float64).to_numpy()
    # The density is measured where the shared values lie, since quantities are dense only near 0.
    low, high = np.quantile(shared, [0.1, 0.9])
    step = max(np.gcd.reduce(np.abs(shared).clip(max=2**62).astype(np.int64)), 1)
    density = np.count_nonzero((larger >= low) & (larger <= high)) / ((high - low) / step + 1)
    if density < 0.2:
        return len(shared) * math.log(max(density, 1e-9)) < _MAX_LOG_CHANCE
    # Dense integers match only if their maxima agree, and if they start at an offset or are both named as keys.
    has_same_range = abs(np.ptp(numbers) - np.ptp(parent_numbers)) <= 0.02 * np.ptp(larger)
    is_marked = shared.min() >= 1_000 or (is_key_name(name) and is_key_name(parent_name) and not is_counter)
    return bool(has_same_range and is_marked and len(shared) >= _MIN_RANGE_KEY_COUNT)


def _are_integers(keys: pl.Series) -> bool:
    return bool(np.mean(keys.head(1_000).str.contains(r"^-?\d+$").to_numpy()) > 0.5)


def _has_fractions(keys: pl.Series) -> bool:
    return bool(keys.head(1_000).str.contains(r"^-?\d*\.\d+(e[-+]?\d+)?$").any())


def _is_row_counter(numbers: np.ndarray) -> bool:
    return bool(len(numbers) > 1 and numbers[0] in (0, 1) and np.mean(np.diff(numbers) == 1) > 0.99)
