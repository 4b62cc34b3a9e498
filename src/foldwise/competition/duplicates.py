"""Finding labelled rows that copy each other's features, which must not be on both sides of a split."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from foldwise.competition.near_copies import find_near_copy_ids
from foldwise.competition.table import CompetitionTable
from foldwise.competition.target import Target
from foldwise.storage.columns import CODED_ROLES, Frame
from foldwise.storage.keys import compute_file_digest
from foldwise.storage.store import Store, read_record, write_record

_IDS_FILE_NAME = "copies.npy"
_SAMPLE_ROW_COUNT = 1_000_000
_MAX_NEAR_COPY_ROW_COUNT = 200_000
_COUNTER_CHECK_ROW_COUNT = 1_000
# Below this many expected test rows with a copy, their absence may be chance.
_MIN_EXPECTED_COPY_COUNT = 10
_MIN_RELATIVE_EXCESS = 0.2
_MIN_Z_SCORE = 2.5
# The thresholds for a comparison with shuffled columns, which repeat less often than correlated ones do.
_MIN_RELATIVE_EXCESS_WITHOUT_TEST = 0.4
_MIN_EXCESS_WITHOUT_TEST = 0.0025
# A row that is this common, such as one of only missing values, would unbalance the folds.
_MAX_COPY_FRACTION = 0.1


@dataclass(frozen=True)
class Duplicates:
    """The stored result of `find_copy_ids`, so that keying the folds needs no parsed table.

    Attributes:
        store: Where the result is stored.
        key: The key of the inputs of `find_ids`.
        find_ids: Calls `find_copy_ids`.
    """

    store: Store
    key: str
    find_ids: Callable[[], np.ndarray | None]

    @cached_property
    def digest(self) -> str | None:
        """A hash of `copy_ids`, or None if no copies would leak."""
        return read_record(self._directory / "duplicates.json")["digest"]

    @cached_property
    def copy_ids(self) -> np.ndarray | None:
        return np.load(self._directory / _IDS_FILE_NAME) if self.digest else None

    @cached_property
    def _directory(self) -> Path:
        return self.store.get_or_create_result("duplicates", self.key, self._write_result)

    def _write_result(self, output_directory: Path) -> None:
        copy_ids, digest = self.find_ids(), None
        if copy_ids is not None:
            np.save(output_directory / _IDS_FILE_NAME, copy_ids)
            digest = compute_file_digest(output_directory / _IDS_FILE_NAME)
        write_record(output_directory / "duplicates.json", {"digest": digest})


def find_copy_ids(
    table: CompetitionTable, target: Target, id_column: str | None, group_ids: np.ndarray | None
) -> np.ndarray | None:
    """Return the index of each labelled row's first exact or near copy, or None if test rows have copies as often.

    Args:
        table: The rows. Two are copies if all their features are equal, other than the id and undeclared ids.
        target: The labels, which near copies must tend to share.
        id_column: The id, which is ignored unless it is a time.
        group_ids: The group of each labelled row, if the folds keep groups whole. Copies within a group do not leak.
    """
    names = list_compared_columns(table, id_column)
    copy_ids = _find_exact_copy_ids(table, names, group_ids)
    if group_ids is not None or len(names) < 2 or table.row_count > _MAX_NEAR_COPY_ROW_COUNT:
        return copy_ids
    # Exact copies were judged above, so they are no evidence of near ones.
    exact_ids = _assign_copy_ids(hash_rows(table.labeled_frame.select(names)))
    unit_ids = np.arange(table.labeled_row_count) if exact_ids is None else exact_ids
    near_copy_ids = find_near_copy_ids(table, names, target, unit_ids)
    return copy_ids if near_copy_ids is None else _assign_copy_ids(near_copy_ids)


def _find_exact_copy_ids(table: CompetitionTable, names: list[str], group_ids: np.ndarray | None) -> np.ndarray | None:
    train_rows = range(table.train_row_count)
    extra_rows = range(table.train_row_count, table.labeled_row_count)
    comparisons = [(names, train_rows)]
    if extra_rows:
        # An extra file may have empty columns, and its rows are copies if they match on the others.
        extra_frame = Frame(table.features, extra_rows)
        comparisons.insert(0, ([name for name in names if _has_values(extra_frame, name)], extra_rows))
    for compared_names, source_rows in comparisons:
        if not compared_names:
            continue
        frame = Frame(table.features, range(table.row_count)).select(compared_names)
        hashes = hash_rows(frame)
        if _has_excess_copies(table, frame, hashes, source_rows, group_ids):
            return _assign_copy_ids(hashes[: table.labeled_row_count])
    return None


def list_compared_columns(table: CompetitionTable, id_column: str | None) -> list[str]:
    """Return the features of `table` that copies agree on: not `id_column`, nor another unique integer or label."""
    head = Frame(table.features, range(min(table.train_row_count, _COUNTER_CHECK_ROW_COUNT)))
    # The first rows rule out most columns cheaply.
    identifiers = set()
    for names in head.split_names(head.names("number", "category")):
        for index in _find_distinct_integers(head.read_block(names)):
            values = table.features[names[index]].read(slice(table.train_row_count))
            if len(_find_distinct_integers(values[None])):
                identifiers.add(names[index])
    if id_column in table.features and table.features[id_column].role != "time":
        identifiers.add(id_column)
    return [name for name in table.features if name not in identifiers]


def hash_rows(frame: Frame, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return a 64-bit hash of each row of `frame`. With `rng`, each column is shuffled on its own first."""
    from foldwise.storage.vocabulary import combine_keys, compute_number_keys

    hashes, start = np.zeros(len(frame), np.uint64), 0
    for chunk in frame.chunks():
        chunk_hashes = hashes[start : start + len(chunk)]
        for is_coded, run in groupby(chunk.columns, lambda name: frame.columns[name].role in CODED_ROLES):
            for names in chunk.split_names(list(run)):
                for keys in map(chunk.values, names) if is_coded else compute_number_keys(chunk.read_block(names)):
                    combine_keys(chunk_hashes, keys if rng is None else rng.permutation(keys))
        start += len(chunk)
    return hashes


def _find_distinct_integers(block: np.ndarray) -> np.ndarray:
    """Return the indices of the rows of `block` whose values are integers that do not repeat."""
    indices = np.flatnonzero((block == np.round(block)).all(axis=1))
    return indices[np.diff(np.sort(block[indices], axis=1)).all(axis=1)]


def _has_values(frame: Frame, name: str) -> bool:
    values = frame.values(name)
    return bool(values.any() if frame.columns[name].role in CODED_ROLES else not np.isnan(values).all())


def _has_excess_copies(
    table: CompetitionTable, frame: Frame, hashes: np.ndarray, source_rows: range, group_ids: np.ndarray | None
) -> bool:
    """Return whether a train row has more copies among `source_rows` than a new row would have."""
    train_count, test_start = table.train_row_count, table.labeled_row_count
    # Sampling by hash keeps all the copies of a row or none.
    rows = np.flatnonzero((hashes >> np.uint64(32)) % np.uint64(1 + train_count // _SAMPLE_ROW_COUNT) == 0)
    train, test = rows[rows < train_count], rows[rows >= test_start]
    source = rows[(rows >= source_rows.start) & (rows < source_rows.stop)]
    copy_counts = _count_matches(hashes[train], hashes[source])
    if group_ids is not None:
        grouped_hashes = hashes[:test_start] + group_ids.astype(np.uint64)
        copy_counts -= _count_matches(grouped_hashes[train], grouped_hashes[source])
    elif source_rows.start == 0:
        copy_counts -= 1
    if not copy_counts.any():
        return False

    train_overlap = _compute_overlap(copy_counts)
    test_overlap = _compute_overlap(_count_matches(hashes[test], hashes[source]))
    mean_overlap = float(train_overlap.mean())
    scale = min(mean_overlap, 1 - mean_overlap)
    if np.mean(copy_counts > 0) * len(test) >= _MIN_EXPECTED_COPY_COUNT:
        # Copies within train are counted from both sides, which doubles the variance of their mean.
        error = np.sqrt(max(train_overlap.var(), test_overlap.var()) * (2 / len(train) + 1 / len(test)))
        return bool(mean_overlap - test_overlap.mean() > max(_MIN_RELATIVE_EXCESS * scale, _MIN_Z_SCORE * error))
    # Without enough test rows, rows with shuffled columns show how often rows are equal by chance.
    shuffled = hash_rows(frame.take(range(train_count)).spread(_SAMPLE_ROW_COUNT), np.random.default_rng(0))
    chance_counts = (_count_matches(shuffled, shuffled) - 1) * len(source_rows) / len(shuffled)
    expected_overlap = max(_compute_overlap(chance_counts).mean(), test_overlap.sum() / max(len(test), 1))
    min_excess = max(_MIN_RELATIVE_EXCESS_WITHOUT_TEST * scale, _MIN_EXCESS_WITHOUT_TEST)
    return bool(mean_overlap - expected_overlap > min_excess)


def _compute_overlap(copy_counts: np.ndarray) -> np.ndarray:
    """Return k / (k + 1) for k copies, which unlike `k > 0` still varies where nearly every row has a copy."""
    return copy_counts / (copy_counts + 1)


def _count_matches(hashes: np.ndarray, source_hashes: np.ndarray) -> np.ndarray:
    sorted_hashes, order = np.sort(source_hashes), np.argsort(hashes)
    # Sorted queries have better cache locality.
    queries, counts = hashes[order], np.empty(len(hashes), np.int64)
    counts[order] = np.searchsorted(sorted_hashes, queries, "right") - np.searchsorted(sorted_hashes, queries)
    return counts


def _assign_copy_ids(hashes: np.ndarray) -> np.ndarray | None:
    _, first_rows, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    is_linked = (counts > 1) & (counts <= _MAX_COPY_FRACTION * len(hashes))
    if not is_linked.any():
        return None
    return np.where(is_linked[inverse], first_rows[inverse], np.arange(len(hashes))).astype(np.int32)
