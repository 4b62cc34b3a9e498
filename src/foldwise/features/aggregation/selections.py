"""Computing a statistic of one column, on the rows of one window and one pivot level."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from foldwise.features.aggregation.ranges import NO_VALUES, Ranges, RangeSummary, compute_offsets, iter_batches
from foldwise.features.aggregation.statistics import Statistic
from foldwise.features.aggregation.values import Values
from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.storage.vocabulary import compute_string_keys
from foldwise.utils.time_units import SECONDS_PER_DAY

MAX_TEXT_ROWS = 1000
"""The statistic `text` joins this many of the latest rows."""
_TEXT_BATCH_ROWS = 1 << 20


@dataclass(frozen=True)
class ColumnRows:
    """A column on some rows of a partition.

    Attributes:
        values: The column.
        weights: How many times each row counts. If this is empty, each counts once.
        times: Each row's time, which is not finite where missing. It is empty if the rows have no time.
        time_unit: The unit of time differences in the outputs: a day for calendar times, and otherwise 1.
        rows: The index of each row in the partition, or None if these are all of its rows.
    """

    values: Values
    weights: np.ndarray
    times: np.ndarray
    time_unit: float
    rows: np.ndarray | None = None

    def take(self, indices: np.ndarray) -> "ColumnRows":
        """Return the rows at the ascending `indices`."""
        weights, times = (array[indices] if len(array) else array for array in (self.weights, self.times))
        rows = indices if self.rows is None else self.rows[indices]
        return ColumnRows(self.values.take(indices), weights, times, self.time_unit, rows)

    def filter_rows(self, mask: np.ndarray) -> "ColumnRows":
        """Return the rows at which `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def drop_missing(self) -> "ColumnRows":
        """Return the rows that have a value."""
        return self.filter_rows(~np.isnan(self.values.numbers))

    def summarize(self, ranges: Ranges, probabilities: tuple[float, ...] = ()) -> RangeSummary:
        """Return the summary of these rows within `ranges` of the partition."""
        return RangeSummary(ranges.restrict(self.rows), self.values.numbers, self.weights, NO_VALUES, probabilities)

    def count_rows(self, ranges: Ranges) -> np.ndarray:
        """Return the weighted number of these rows within `ranges` of the partition."""
        return self.summarize(ranges).compute_count()


@dataclass
class Selection:
    """The rows that one group of features summarizes.

    Attributes:
        rows: The selected rows, including those with a missing value.
        present: Those of `rows` that have a value.
        ranges: Each query's window, in the partition.
        statistics: The statistics that will be computed, so that the quantiles share one sort.
        reference_times: Each query's cut-off.
    """

    rows: ColumnRows
    present: ColumnRows
    ranges: Ranges
    statistics: list[Statistic]
    reference_times: np.ndarray
    _summary: RangeSummary = field(init=False)

    def __post_init__(self) -> None:
        probabilities = (statistic.probability for statistic in self.statistics)
        self._summary = self.present.summarize(self.ranges, tuple(p for p in probabilities if p is not None))

    def compute_statistic(self, statistic: Statistic) -> Any:
        """Return `statistic` for each query: numbers, labels as a series, or for `set` 64-bit hashes."""
        method_name = f"compute_{statistic.method}"
        method = getattr(self, method_name, None) or getattr(self._summary, method_name)
        with np.errstate(all="ignore"):
            result = method() if statistic.probability is None else method(statistic.probability)
        values = self.present.values
        if statistic.output == "number":
            return result.astype(values.dtype if statistic.source else np.float32)
        if statistic.output == "spread":
            return (result / (SECONDS_PER_DAY if values.role == "time" else 1)).astype(values.dtype)
        if statistic.output == "input":
            return result.astype(values.dtype) if values.labels is None else replace(values, numbers=result).to_series()
        return result

    def compute_share(self, total_counts: np.ndarray) -> np.ndarray:
        """Return the count as a fraction of `total_counts`."""
        return (self._summary.compute_count() / np.where(total_counts > 0, total_counts, np.nan)).astype(np.float32)

    def compute_since_first(self) -> np.ndarray:
        return (self.reference_times - self._summary.compute_first()) / self.rows.time_unit

    def compute_since_last(self) -> np.ndarray:
        return (self.reference_times - self._summary.compute_last()) / self.rows.time_unit

    def compute_missing(self) -> np.ndarray:
        return self.rows.take(np.flatnonzero(np.isnan(self.rows.values.numbers))).count_rows(self.ranges)

    def compute_trend(self) -> np.ndarray:
        timed = self.present.filter_rows(np.isfinite(self.present.times))
        return replace(timed.summarize(self.ranges), times=timed.times).compute_trend() * timed.time_unit

    def compute_set(self) -> np.ndarray:
        """Return the sum of the hashes of the distinct levels, which is 0 if there are none."""
        codes, labels = self.present.values.compact_levels()
        hashes = compute_string_keys(to_arrow_strings(labels))[codes]
        queries = self._summary.ranges.find_first_occurrences(codes)
        changes = np.zeros(len(self.ranges.starts) + 1, np.uint64)
        np.add.at(changes, queries.starts, hashes)
        np.subtract.at(changes, queries.stops, hashes)
        return changes.cumsum()[:-1]

    def compute_text(self) -> pl.Series:
        """Return the values joined by spaces. Each level of a category becomes one word."""
        codes, labels = self.present.values.compact_levels()
        if self.present.values.role == "category":
            labels = labels.str.replace_all(r"\W+", "_")
        starts, stops = self._summary.ranges.bounds
        ranges = Ranges(np.maximum(starts, stops - MAX_TEXT_ROWS), stops)
        texts = pl.Series([None] * len(starts), dtype=pl.String)
        for batch in iter_batches(compute_offsets(ranges.lengths), _TEXT_BATCH_ROWS):
            queries = np.repeat(np.arange(batch.start, batch.stop), ranges[batch].lengths)
            words = pl.LazyFrame({"query": queries, "word": labels.gather(codes[ranges[batch].list_rows()])})
            joined = words.group_by("query", maintain_order=True).agg(pl.col("word").str.join(" ")).collect()
            texts = texts.scatter(joined["query"], joined["word"])
        return texts
