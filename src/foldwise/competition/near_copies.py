"""Linking rows that are nearly equal: rounded or edited copies, and the rows of an entity that no column names.

Pairs are found by the sorted-neighbourhood method (Hernández and Stolfo, 1995). A pair's similarity is the sum over
the columns of -log P(a random row is as close), so an exact match on a rare value counts most, and a column that
differs costs nothing.
"""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.table import CompetitionTable
from foldwise.competition.target import Target
from foldwise.storage.columns import CODED_ROLES, Column

_MIN_ROW_COUNT = 100
_MIN_TEST_ROW_COUNT = 50
_MAX_EXAMINED_COLUMNS, _MAX_COLUMNS, _MAX_SORT_KEYS = 100, 24, 6
_COMPARISON_BUDGET = 20_000_000
_MIN_NEIGHBOUR_COUNT, _MAX_NEIGHBOUR_COUNT = 2, 32
# The fractions of test rows above each candidate threshold. The one at `_DETECTION_INDEX` decides whether to link.
_FALSE_LINK_RATES = np.array([0.2, 0.1, 0.05, 0.025, 0.01, 0.0])
_DETECTION_INDEX = 4
_ROUNDING_ERROR = 1e-3
_MIN_LINKED_ROW_COUNT = 30
_MIN_LINKED_FRACTION = 0.05
# By chance, about one train row in a hundred is linked, or one in `test_count` if the test is smaller.
_MIN_EXPECTED_LINK_COUNT = 12
_MAX_TARGET_DISTANCE_RATIO = 0.6
_REFERENCE_PAIR_RATIO = 4
_DRIFT_QUANTILE = 0.05
# Links that chain through more of the table follow a trend, or are false.
_MAX_COMPONENT_FRACTION = 0.1


@dataclass(frozen=True)
class _Ranks:
    """For each row and column, the interval of quantiles that the value occupies, and whether the column is ordered."""

    starts: np.ndarray
    ends: np.ndarray
    is_ordered: np.ndarray

    def take_rows(self, rows: np.ndarray) -> "_Ranks":
        return _Ranks(self.starts[rows], self.ends[rows], self.is_ordered)

    def shuffle_columns(self) -> "_Ranks":
        rows = np.random.default_rng(0).random(self.starts.shape).argsort(axis=0)
        return _Ranks(np.take_along_axis(self.starts, rows, 0), np.take_along_axis(self.ends, rows, 0), self.is_ordered)

    def compute_similarities(self, first: slice, second: slice) -> np.ndarray:
        starts, other_starts = self.starts[first], self.starts[second]
        spans = np.maximum(self.ends[first], self.ends[second]) - np.minimum(starts, other_starts)
        return -(np.log(spans) * (self.is_ordered | (starts == other_starts))).sum(axis=1)


def find_near_copy_ids(
    table: CompetitionTable, names: list[str], target: Target, unit_ids: np.ndarray
) -> np.ndarray | None:
    """Return an id for each labelled row that its near copies share, or None if they would not leak.

    Two rows are near copies if they are more similar than nearly any test row is to a labelled row.

    Args:
        table: The rows.
        names: The columns to compare.
        target: The labels.
        unit_ids: The index of each labelled row's first exact copy.
    """
    train_count, labeled_count = table.train_row_count, table.labeled_row_count
    if train_count < _MIN_ROW_COUNT:
        return None
    columns = [table.features[name] for name in names[:: 1 + len(names) // _MAX_EXAMINED_COLUMNS]]
    # In a time or another drifting number, train rows are closer to each other than to test rows without being copies.
    columns = [column for column in columns if not _is_drifting(column, labeled_count)]
    if len(columns) < 2:
        return None
    ranks = _rank_columns(columns)
    pairs, similarities = _compare_neighbours(ranks)
    is_labeled, test_count = pairs < labeled_count, table.row_count - labeled_count
    min_linked_fraction = max(_MIN_LINKED_FRACTION, _MIN_LINKED_ROW_COUNT / train_count)
    if test_count >= _MIN_TEST_ROW_COUNT:
        is_mixed = is_labeled[0] != is_labeled[1]
        test_best = _find_best_similarities(pairs[:, is_mixed], similarities[is_mixed], table.row_count)
        thresholds = np.quantile(test_best[labeled_count:], 1 - _FALSE_LINK_RATES) + _ROUNDING_ERROR
        min_linked_fraction = max(min_linked_fraction, _MIN_EXPECTED_LINK_COUNT / test_count)
    else:
        thresholds = np.full(len(_FALSE_LINK_RATES), _estimate_threshold_without_test(ranks) + _ROUNDING_ERROR)

    units = unit_ids.take(pairs, mode="clip")
    is_separable = is_labeled.all(axis=0) & (units[0] != units[1])
    pairs, similarities = pairs[:, is_separable], similarities[is_separable]
    train_best = _find_best_similarities(pairs, similarities, labeled_count)[:train_count]
    linked_fractions = np.mean(train_best[:, None] > thresholds, axis=0)
    if linked_fractions[_DETECTION_INDEX] < min_linked_fraction:
        return None
    if not _links_share_target(target, pairs, similarities, thresholds[_DETECTION_INDEX]):
        return None
    # A lower threshold is used only while it adds more true links than false ones.
    for threshold in thresholds[np.argmax(linked_fractions - 2 * _FALSE_LINK_RATES) :]:
        components = _find_components(unit_ids[pairs[:, similarities > threshold]], labeled_count)[unit_ids]
        if np.bincount(components).max() <= _MAX_COMPONENT_FRACTION * labeled_count:
            return components
    return None


def _is_drifting(column: Column, labeled_count: int) -> bool:
    """Return whether most test values of the ordered `column` lie beyond the labelled rows' central range."""
    values = column.read(slice(None))
    if column.role in CODED_ROLES or len(values) == labeled_count or np.isnan(values[:labeled_count]).all():
        return False
    low, high = np.nanquantile(values[:labeled_count], [_DRIFT_QUANTILE, 1 - _DRIFT_QUANTILE], method="nearest")
    return bool(np.mean((values[labeled_count:] < low) | (values[labeled_count:] > high)) > 0.5)


def _find_components(links: np.ndarray, row_count: int) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1]


def _links_share_target(target: Target, pairs: np.ndarray, similarities: np.ndarray, threshold: float) -> bool:
    """Return whether the `pairs` above `threshold` have much closer targets than mere neighbours have.

    Drift also makes train rows more similar than test rows, but does not have that effect.
    """
    is_linked = similarities > threshold
    # The pairs just below the threshold may be near copies too, so the reference is several times as many.
    reference_count = _REFERENCE_PAIR_RATIO * max(int(is_linked.sum()), len(target.values))
    reference = pairs[:, ~is_linked][:, np.argsort(-similarities[~is_linked])[:reference_count]]
    max_distance = _MAX_TARGET_DISTANCE_RATIO * _compute_target_distance(target, reference)
    return _compute_target_distance(target, pairs[:, is_linked]) < max_distance


def _compute_target_distance(target: Target, pairs: np.ndarray) -> float:
    """Return the mean absolute difference of the targets of `pairs`, or how often their classes differ."""
    first, second = target.values[pairs[:, target.labeled_mask[pairs].all(axis=0)]].astype(np.float64)
    distances = first != second if target.classes else np.abs(first - second)
    return float(np.nansum(distances) / max(distances.size, 1))


def _rank_columns(columns: list[Column]) -> _Ranks:
    """Return the ranks of the `columns` with the highest entropy, in that order."""
    ranked = []
    for column in columns:
        _, codes, counts = np.unique(column.read(slice(None)), return_inverse=True, return_counts=True)
        edges = (np.cumsum(np.append(0, counts)) / len(codes)).astype(np.float32)
        entropy = -np.dot(counts, np.log(counts / len(codes)))
        ranked.append((entropy, edges[codes], edges[codes + 1], column.role not in CODED_ROLES))
    _, starts, ends, is_ordered = zip(*sorted(ranked, key=lambda item: -item[0])[:_MAX_COLUMNS], strict=True)
    return _Ranks(np.column_stack(starts), np.column_stack(ends), np.array(is_ordered))


def _compare_neighbours(ranks: _Ranks) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of rows that are close in some sort order, with shape (2, pairs), and their similarities."""
    row_count, column_count = ranks.starts.shape
    key_count = min(column_count, _MAX_SORT_KEYS)
    # A pair takes memory however few its columns are.
    affordable_count = _COMPARISON_BUDGET // (row_count * key_count * max(column_count, _MAX_SORT_KEYS))
    neighbour_count = int(np.clip(affordable_count, _MIN_NEIGHBOUR_COUNT, _MAX_NEIGHBOUR_COUNT))
    # Ties in the file's order would pair train rows with each other more often than with test rows.
    shuffled_rows = np.random.default_rng(0).permutation(row_count).astype(np.int32)
    pairs, similarities = [], []
    for key in np.arange(key_count) * column_count // key_count:
        sort_keys = ranks.starts[:, (key + np.array([2, 1, 0])) % column_count]
        rows = shuffled_rows[np.lexsort(sort_keys[shuffled_rows].T)]
        sorted_ranks = ranks.take_rows(rows)
        for offset in range(1, neighbour_count + 1):
            pairs.append(np.stack([rows[:-offset], rows[offset:]]))
            similarities.append(sorted_ranks.compute_similarities(slice(-offset), slice(offset, None)))
    return np.concatenate(pairs, axis=1), np.concatenate(similarities)


def _find_best_similarities(pairs: np.ndarray, similarities: np.ndarray, row_count: int) -> np.ndarray:
    best = np.zeros(row_count, np.float32)
    for rows in pairs:
        np.maximum.at(best, rows, similarities)
    return best


def _estimate_threshold_without_test(ranks: _Ranks) -> float:
    """Return the similarity halfway between that of rows with shuffled columns and that of exact copies."""
    best = _find_best_similarities(*_compare_neighbours(ranks.shuffle_columns()), len(ranks.starts))
    exact = np.median(ranks.compute_similarities(slice(None), slice(None)))
    return float(np.quantile(best, 1 - _FALSE_LINK_RATES[_DETECTION_INDEX]) + exact) / 2
