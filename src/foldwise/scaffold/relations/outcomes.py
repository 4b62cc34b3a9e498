"""Finding the rows and columns of a side table that were written from the training labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.losses import encode_one_hot
from foldwise.scaffold.relations.matches import Matches
from foldwise.scaffold.relations.samples import MAX_KEY_ROW_COUNT, MainSample
from foldwise.scaffold.relations.timing import read_comparable_times
from foldwise.scaffold.relations.tree import Node
from foldwise.storage.columns import Frame

_MAX_OUTPUT_COUNT = 20
_MAX_NUMERIC_LEVEL_COUNT = 20
_MIN_KEY_COUNT = 20
# Test lacks a kind of row if it has under 5% of the expected count, and that count is at least 5.
_MAX_RELATIVE_TEST_COUNT, _MIN_EXPECTED_TEST_COUNT = 0.05, 5
# The explained variance from which a kind of row that test lacks is an outcome. Over time, levels also come and go.
_MIN_VARIANCE_FRACTION, _MIN_TEMPORAL_VARIANCE_FRACTION = 0.1, 0.8
# A row's own label is a negligible part of the mean of more rows than this.
_MAX_ROWS_PER_KEY = 100
# A predictor's median distance from a sample mean is at least 0.67 standard errors, unless it knows the sample.
_MAX_STANDARD_ERROR_FRACTION = 0.1
_MIN_CORRELATION = 0.95


@dataclass(frozen=True)
class OutcomeFinder:
    """Compares the table `node`, whose rows `matches` pairs with those of `main`, with the training labels."""

    main: MainSample
    node: Node
    matches: Matches

    def describe_outcome_rows(self) -> str:
        """Return which rows of a child only training rows have and predict the target, or "" if there are none."""
        if self.node.is_lookup or not self._pairs["is_test"].any() or self._pairs["is_test"].all():
            return ""
        for name, kinds, template in self._iter_row_kinds():
            if (kind := self._find_outcome_kind(kinds)) is not None:
                return f"its rows {template.format(name=name, kind=kind)} give the target away, and test has none"
        return ""

    def list_target_statistics(self) -> list[str]:
        """Return the columns of a lookup that are each key's mean or sum of the training labels, on any scale."""
        sample, table = self.node.source.sample, self.main.competition.table
        names = [name for name in self.node.value_names if sample.get_role(name) == "number"]
        is_direct = self.node.parent is None and set(self.node.edge.parent_on) <= set(self.main.column_names)
        if not (names and is_direct and self.node.is_lookup) or table.train_row_count > MAX_KEY_ROW_COUNT:
            return []
        found_names: set[str] = set()
        for keys in self._iter_key_statistics():
            for name in names:
                values = sample.get_numbers(name)[keys["row"].to_numpy()]
                if _is_sample_mean(values, keys) or _is_sample_mean(values / keys["count"].to_numpy(), keys):
                    found_names.add(name)
        return [name for name in names if name in found_names]

    @cached_property
    def _pairs(self) -> pl.DataFrame:
        """The matches of test rows and labelled training rows, among the rows that precede the cut-off."""
        main_rows, rows = self.matches.main_rows, self.matches.rows
        is_test = self.main.is_test[main_rows]
        is_kept = is_test.copy()
        is_kept[~is_test] = self.main.competition.target.labeled_mask[self.main.rows[main_rows[~is_test]]]
        pairs = pl.DataFrame({"main": main_rows, "row": rows, "is_test": is_test})
        return pairs.filter(is_kept & self._mask_counted_matches())

    def _mask_counted_matches(self) -> np.ndarray:
        """Return whether each match is known to precede the cut-off. None is if this table does not state it."""
        settings, rows = self.node.settings, self.matches.rows
        if settings.get("cutoff", False) is False:
            has_row_cutoff = any(isinstance(node.settings.get("cutoff"), str) for node in self.node.path)
            return np.full(len(rows), not has_row_cutoff and len(self.main.time_names) < 2)
        if isinstance(settings["cutoff"], str):
            times, cutoffs = read_comparable_times(self.main, self.node)
            return times[rows] < cutoffs[self.matches.main_rows]
        times = self.node.source.sample.get_numbers(settings["time"])[rows]
        return times >= settings["cutoff"] if settings.get("reverse") else times <= settings["cutoff"]

    def _iter_row_kinds(self) -> Iterator[tuple[str, pl.Series, str]]:
        """Yield a column's name, the kind of each of `_pairs` by that column, and a template that describes a kind."""
        sample, rows, is_test = self.node.source.sample, self._pairs["row"], self._pairs["is_test"]
        for name in self.node.value_names:
            role = sample.get_role(name)
            if name == self.node.settings.get("time"):
                times = pl.Series(sample.get_numbers(name), nan_to_null=True).gather(rows)
                times = -times if self.node.settings.get("reverse") else times
                if (test_end := times.filter(is_test).max()) is not None:
                    yield name, (times > test_end).replace(False, None), "with the latest values of {name!r}"
            elif role == "category" or (role == "number" and len(sample.get_probe(name)) <= _MAX_NUMERIC_LEVEL_COUNT):
                yield name, sample.get_keys(name).gather(rows), "with {name}={kind!r}"

    def _find_outcome_kind(self, kinds: pl.Series) -> object:
        """Return one of `kinds` that test lacks, and whose presence explains much of the target, or None."""
        pairs = self._pairs.with_columns(kind=kinds).drop_nulls().unique(["main", "kind"], maintain_order=True)
        train_rows = self._pairs.filter(~pl.col("is_test"))["main"].unique().to_numpy()
        test_ratio = self._pairs.filter("is_test")["main"].n_unique() / len(train_rows)
        counts = pairs.group_by("kind", maintain_order=True).agg(
            test=pl.col("is_test").sum(),
            expected=(~pl.col("is_test")).sum() * test_ratio,
            keys=pl.col("row").n_unique(),
        )
        candidates = counts.filter(
            pl.col("test") < _MAX_RELATIVE_TEST_COUNT * pl.col("expected"),
            pl.col("expected") >= _MIN_EXPECTED_TEST_COUNT,
            pl.col("keys") >= _MIN_KEY_COUNT,
        )
        if candidates.is_empty():
            return None
        targets = self._read_targets(self.main.rows[train_rows])
        ranks = [ranks for output in targets.T if (ranks := pl.Series(output).rank().to_numpy()).std()]
        threshold = _MIN_TEMPORAL_VARIANCE_FRACTION if self.main.time_names else _MIN_VARIANCE_FRACTION
        # A kind that few rows have explains little.
        for kind in candidates.top_k(100, by="expected")["kind"]:
            has_kind = np.isin(train_rows, pairs["main"].filter(pairs["kind"] == kind).to_numpy())
            if not has_kind.all() and any(np.corrcoef(has_kind, output)[0, 1] ** 2 >= threshold for output in ranks):
                return kind
        return None

    def _iter_key_statistics(self) -> Iterator[pl.DataFrame]:
        """Yield, for each output, each key's lookup `row`, and its labels' `count`, `mean` and standard `error`."""
        competition, names = self.main.competition, self.node.edge.parent_on
        labeled_rows = np.flatnonzero(competition.target.labeled_mask[: competition.table.train_row_count])
        frame = Frame({name: competition.get_raw_column(name) for name in names}, labeled_rows)
        keys = pl.DataFrame({name: frame.values(name) for name in names}).hash_rows()
        first_pairs = self._pairs.filter(~pl.col("is_test")).unique("row", keep="first", maintain_order=True)
        indices = np.searchsorted(labeled_rows, self.main.rows[first_pairs["main"].to_numpy()])
        lookup_rows = pl.DataFrame({"key": keys.gather(indices), "row": first_pairs["row"]})
        label = pl.col("label")
        for output in self._read_targets(labeled_rows).T:
            labels = pl.DataFrame({"key": keys, "label": output.astype(np.float64)}).join(lookup_rows, "key")
            statistics = labels.group_by("row").agg(
                count=pl.len(), mean=label.mean(), error=label.std() / pl.len().sqrt()
            )
            yield statistics.filter(pl.col("count").is_between(2, _MAX_ROWS_PER_KEY), pl.col("error") > 0).sort("row")

    def _read_targets(self, table_rows: np.ndarray) -> np.ndarray:
        target = self.main.competition.target
        return encode_one_hot(target.values[table_rows], len(target.output_names))[:, :_MAX_OUTPUT_COUNT]


def _is_sample_mean(values: np.ndarray, keys: pl.DataFrame) -> bool:
    """Return whether a linear function of `values` is closer to each `mean` of `keys` than its `error` allows."""
    is_finite = np.isfinite(values)
    values, means, errors = (array[is_finite] for array in (values, keys["mean"].to_numpy(), keys["error"].to_numpy()))
    if len(values) < _MIN_KEY_COUNT or not values.std() or not means.std():
        return False
    # If most keys have the same mean, as with few binary labels, any column is close to it.
    if abs(np.corrcoef(values, means)[0, 1]) < _MIN_CORRELATION:
        return False
    residuals = means - np.polynomial.Polynomial.fit(values, means, 1)(values)
    return bool(np.median(np.abs(residuals) / errors) < _MAX_STANDARD_ERROR_FRACTION)
