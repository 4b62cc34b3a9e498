"""Computing a list of features for main rows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import polars as pl

from foldwise.features.aggregation.features import Feature, Window
from foldwise.features.aggregation.level_encodings import Encodings
from foldwise.features.aggregation.paths import PARTITION_ROWS, Partition, TablePath
from foldwise.features.aggregation.ranges import NO_VALUES, Ranges, compute_offsets, iter_batches
from foldwise.features.aggregation.selections import ColumnRows, Selection
from foldwise.features.aggregation.statistics import get_statistic
from foldwise.features.aggregation.values import Values
from foldwise.storage.column_chunks import CategoryHashes, ColumnChunk
from foldwise.storage.columns import Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

_ROLLUP_CELL_COUNT = 1 << 24
_NO_ROWS = np.empty(0, np.int64)

Key = TypeVar("Key", bound=Hashable)
_Results = dict[Feature, Any]


@dataclass(frozen=True)
class Aggregator:
    """Computes features of the side rows on `path`."""

    path: TablePath
    encodings: Encodings = field(default_factory=Encodings)

    def compute_outputs(self, features: Mapping[str, Feature], main_frame: Frame) -> dict[str, Any]:
        """Return `features` by name, in the types of a step's outputs, for `main_frame`, which has raw columns."""
        if not features or not len(main_frame):
            return dict.fromkeys(features, NO_VALUES)
        path = self.path
        function: Callable[[Partition], Any] = partial(self.aggregate_partition, list(features.values()))
        if any(feature.rollup for feature in features.values()):
            path, inner_path = self.path.split_last_hop()
            inner, inner_cutoffs = replace(self, path=inner_path), inner_path.compute_cutoffs(main_frame)
            function = _Rollup(inner, path, inner_cutoffs, list(features.values())).aggregate_partition
        results = _merge_results(
            path.map_partitions(function, path.find_groups(main_frame), path.compute_cutoffs(main_frame))
        )
        get_role = cache(self.path.columns.get_role)
        return {name: _convert_result(feature, results[feature], get_role) for name, feature in features.items()}

    def aggregate_partition(self, features: list[Feature], partition: Partition) -> tuple[np.ndarray, _Results]:
        """Return the indices of the queries of `partition`, and `features` for them. One column is held at a time."""
        results: _Results = {}
        get_ranges = cache(partition.get_ranges)
        find_levels = cache(partial(self._find_level_rows, partition))
        get_input = attrgetter("column", "statistic.source", "target_output")
        for column_features in _group_features(features, get_input).values():
            column = self._read_input(column_features[0], partition)
            for (by, level), level_features in _group_features(column_features, attrgetter("by", "level")).items():
                rows = column.take(find_levels(by).get(level, _NO_ROWS)) if by else column
                present = rows.drop_missing()
                for window, selected in _group_features(level_features, attrgetter("window")).items():
                    statistics = [feature.statistic for feature in selected]
                    selection = Selection(rows, present, get_ranges(window), statistics, partition.reference_times)
                    count_total = partial(column.count_rows, get_ranges(window if by else Window()))
                    results |= {feature: self._compute_feature(feature, selection, count_total) for feature in selected}
        return partition.query_indices, results

    def _compute_feature(self, feature: Feature, selection: Selection, count_total: Callable[[], np.ndarray]) -> Any:
        if feature.stat == "share":
            return selection.compute_share(count_total())
        result = selection.compute_statistic(feature.statistic)
        if feature.statistic.source == "target" and feature.statistic.method != "sum":
            return result + self.encodings.target_means[feature.target_output]
        return result

    def _read_input(self, feature: Feature, partition: Partition) -> ColumnRows:
        source, name, weights = feature.statistic.source, feature.column, partition.weights
        time_unit = _get_time_unit(self.path)
        if name is None:
            numbers = partition.times if source == "time" else np.zeros(partition.row_count)
            values = Values.from_numbers(numbers, "time" if time_unit > 1 else "number")
            return ColumnRows(values, weights, NO_VALUES, time_unit)
        values = self.path.columns.read_values(name, partition.rows)
        if source == "frequency":
            values = Values("number", self.encodings.frequencies[name].encode_values(values, 0))
        elif source == "target":
            output_index = list(self.encodings.target_means).index(feature.target_output)
            numbers = self.encodings.target_deviations[name].encode_values(values, output_index)
            values = Values("number", numbers, dtype=self.encodings.target_dtype)
        elif self.path.columns.is_weight(name):
            weights = NO_VALUES
        return ColumnRows(values, weights, partition.times, time_unit)

    def _find_level_rows(self, partition: Partition, by: str) -> dict[str, np.ndarray]:
        """Return the rows of `partition` that have each label in the column `by`."""
        codes, labels = self.path.columns.read_values(by, partition.rows).compact_levels()
        codes = (codes + 1).astype(np.min_scalar_type(len(labels)))
        offsets = compute_offsets(np.bincount(codes, minlength=len(labels) + 1)).tolist()
        order = np.argsort(codes, kind="stable")
        return {label: order[offsets[code] : offsets[code + 1]] for code, label in enumerate(labels.to_list(), 1)}


@dataclass(frozen=True)
class _Rollup:
    """Two levels of aggregation: `inner` for each parent row on `outer_path`, and then each feature's `rollup`.

    Attributes:
        inner: An aggregator whose path starts at the parent.
        outer_path: The path to the parent.
        cutoffs: The cut-off of `inner` for each main row.
        features: The features to compute.
    """

    inner: Aggregator
    outer_path: TablePath
    cutoffs: np.ndarray
    features: list[Feature]

    def aggregate_partition(self, partition: Partition) -> tuple[np.ndarray, _Results]:
        """Return the indices of the queries of `partition`, which is on `outer_path`, and their results."""
        groups = _group_features(self.features, self._get_inner_feature)
        get_ranges, parts = cache(partition.get_ranges), []
        max_row_count = min(PARTITION_ROWS, _ROLLUP_CELL_COUNT // len(groups))
        for batch in iter_batches(compute_offsets(partition.ranges.lengths), max_row_count):
            # Main rows that share a parent row may have different cut-offs, so each gets its own copy of that row.
            ranges = partition.ranges[batch]
            rows, stops = ranges.list_rows(), compute_offsets(ranges.lengths)[1:]
            cutoffs = np.repeat(self.cutoffs[partition.query_indices[batch]], ranges.lengths)
            inner_results = self._aggregate_parents(list(groups), partition, rows, cutoffs)
            weights, times = (array[rows] if len(array) else array for array in (partition.weights, partition.times))
            results: _Results = {}
            for inner_feature, features in groups.items():
                values = Values.from_numbers(inner_results.pop(inner_feature))
                column = ColumnRows(values, weights, times, _get_time_unit(self.outer_path))
                for window, selected in _group_features(features, self._get_outer_window).items():
                    outer_ranges = Ranges(stops - get_ranges(window)[batch].lengths, stops)
                    statistics = [get_statistic(str(feature.rollup)) for feature in selected]
                    selection = Selection(column, column.drop_missing(), outer_ranges, statistics, NO_VALUES)
                    results |= dict(zip(selected, map(selection.compute_statistic, statistics), strict=True))
            parts.append((np.arange(batch.start, batch.stop), results))
        return partition.query_indices, _merge_results(parts)

    def _aggregate_parents(
        self, features: list[Feature], partition: Partition, rows: np.ndarray, cutoffs: np.ndarray
    ) -> _Results:
        path, parent = self.inner.path, self.outer_path.indexes[-1].table
        # A last query without rows gives the results their types even if there are no `rows`.
        groups = np.full(len(rows) + 1, -1)
        if len(rows):
            groups[:-1] = path.find_groups(Frame(parent.columns, partition.rows[parent.name][rows]))
        function = partial(self.inner.aggregate_partition, features)
        results = _merge_results(path.map_partitions(function, groups, np.append(cutoffs, np.inf), is_parallel=False))
        return {feature: values[:-1] for feature, values in results.items()}

    def _get_outer_window(self, feature: Feature) -> Window:
        """A window selects the aggregated table's rows or, if they have no time, the parent's."""
        return Window() if self.inner.path.time_index else feature.window

    def _get_inner_feature(self, feature: Feature) -> Feature:
        return replace(feature, rollup=None, window=feature.window if self.inner.path.time_index else Window())


def _get_time_unit(path: TablePath) -> float:
    return SECONDS_PER_DAY if path.time_index and path.time_index.has_dates else 1


def _group_features(features: Iterable[Feature], get_key: Callable[[Feature], Key]) -> dict[Key, list[Feature]]:
    groups = defaultdict(list)
    for feature in features:
        groups[get_key(feature)].append(feature)
    return groups


def _merge_results(parts: Iterable[tuple[np.ndarray, _Results]]) -> _Results:
    """Concatenate the results of `parts`, each with the indices of its queries, in the order of those indices."""
    indices, results = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(indices), kind="stable")
    merged = {}
    for feature in list(results[0]):
        chunks = [result.pop(feature) for result in results]
        merged[feature] = (
            pl.concat(chunks)[order] if isinstance(chunks[0], pl.Series) else np.concatenate(chunks)[order]
        )
    return merged


def _convert_result(feature: Feature, result: Any, get_role: Callable[[str], str]) -> Any:
    output = feature.statistic.output
    if output == "text":
        return ColumnChunk.from_text(result)
    if output == "category":
        return CategoryHashes(result)
    if output == "input" and feature.column and get_role(feature.column) == "time":
        return ColumnChunk("time", result)
    return result
