"""Statistics of a side category's levels over the main rows that have them: frequencies and target encodings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from foldwise.features.aggregation.paths import Partition, TablePath
from foldwise.features.aggregation.values import Values
from foldwise.storage.columns import Frame


@dataclass(frozen=True)
class LevelEncoding:
    """Numbers for each of `labels`. `table` has a row for each, and a last row for any other level."""

    labels: pl.Series
    table: np.ndarray

    def encode_values(self, values: Values, output_index: int) -> np.ndarray:
        """Return the column `output_index` of `table` for each of `values`, or NaN where it is missing."""
        codes, labels = values.compact_levels()
        rows = self.labels.search_sorted(labels).to_numpy().astype(np.int64)
        is_known = self.labels.extend_constant(None, 1).gather(rows).eq_missing(labels).to_numpy()
        return np.append(self.table[np.where(is_known, rows, -1), output_index], np.nan)[codes]

    def add_table(self, other: "LevelEncoding") -> "LevelEncoding":
        """Return the sum of this table and that of `other`, over the sorted labels of both."""
        labels = pl.concat([self.labels, other.labels]).unique().sort()
        table = np.zeros((len(labels) + 1, self.table.shape[1]))
        for part in (self, other):
            table[labels.search_sorted(part.labels).to_numpy()] += part.table[:-1]
        return LevelEncoding(labels, table)


@dataclass(frozen=True)
class Encodings:
    """What was fitted for the levels of side categories.

    Attributes:
        frequencies: The result of `count_by_level`.
        target_deviations: The result of `fit_target_deviations`.
        target_means: The overall mean of each target output, by name. The only output has the name None.
        target_dtype: The precision of target encodings.
    """

    frequencies: Mapping[str, LevelEncoding] = field(default_factory=dict)
    target_deviations: Mapping[str, LevelEncoding] = field(default_factory=dict)
    target_means: Mapping[str | None, float] = field(default_factory=dict)
    target_dtype: type = np.float32


def sum_by_level(path: TablePath, main_frame: Frame, names: list[str], addends: np.ndarray) -> dict[str, LevelEncoding]:
    """Sum `addends` over the rows of `main_frame` that have each level of the columns `names`.

    A main row has a level if one of the side rows that count for it does. It is added once, however many do.

    Args:
        path: The side rows.
        main_frame: Raw columns of the main table.
        names: The side columns.
        addends: A row of numbers for each row of `main_frame`.

    Returns:
        The sums for each of `names`, with sorted labels. A level that no main row has is left out.
    """
    sums = dict.fromkeys(names, LevelEncoding(pl.Series(dtype=pl.String), np.zeros((1, addends.shape[1]))))
    if len(main_frame) and names:
        function = partial(_sum_partition, path, names, addends)
        for part in path.map_partitions(function, path.find_groups(main_frame), path.compute_cutoffs(main_frame)):
            sums = {name: sums[name].add_table(part[name]) for name in names}
    return sums


def count_by_level(path: TablePath, main_frame: Frame, names: list[str]) -> dict[str, LevelEncoding]:
    """Return the number of rows of `main_frame` that have each level of the columns `names` of `path`."""
    return sum_by_level(path, main_frame, names, np.ones((len(main_frame), 1)))


def select_top_levels(counts: LevelEncoding, max_levels: int) -> list[str]:
    """Return the `max_levels` labels with the highest `counts`. Ties go to the smaller label."""
    return counts.labels.gather(np.argsort(-counts.table[:-1, 0], kind="stable")[:max_levels]).to_list()


def fit_target_deviations(
    path: TablePath, main_frame: Frame, names: list[str], deviations: np.ndarray, smoothing: float
) -> dict[str, LevelEncoding]:
    """Return each level's smoothed mean of `deviations`, the target of `main_frame` minus its overall mean.

    `smoothing` is the weight, in main rows, of the overall mean. See `sum_by_level` for the other arguments.
    """
    sums = sum_by_level(path, main_frame, names, np.column_stack([deviations, np.ones(len(main_frame))]))
    return {
        name: LevelEncoding(encoding.labels, encoding.table[:, :-1] / (encoding.table[:, -1:] + smoothing))
        for name, encoding in sums.items()
    }


def _sum_partition(
    path: TablePath, names: list[str], addends: np.ndarray, partition: Partition
) -> dict[str, LevelEncoding]:
    cumulative = np.vstack([np.zeros(addends.shape[1]), addends[partition.query_indices].cumsum(axis=0)]).T
    sums = {}
    for name in names:
        codes, labels = path.columns.read_values(name, partition.rows).compact_levels()
        rows = np.flatnonzero(codes >= 0)
        codes, queries = codes[rows], partition.ranges.restrict(rows).find_first_occurrences(codes[rows])
        totals = [
            np.bincount(codes, column[queries.stops] - column[queries.starts], len(labels) + 1) for column in cumulative
        ]
        is_used = np.bincount(codes[queries.lengths > 0], minlength=len(labels)) > 0
        sums[name] = LevelEncoding(labels.filter(is_used), np.column_stack(totals)[np.append(is_used, True)])
    return sums
