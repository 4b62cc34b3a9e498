"""Finding the side tables that a model could use in training but not for the test rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.losses import encode_one_hot
from foldwise.features.association import compute_explained_variance, discretize_values
from foldwise.scaffold.leaking_columns import DECISIVE_VARIANCE_FRACTION
from foldwise.scaffold.relations.matches import Matches, match_rows
from foldwise.scaffold.relations.names import normalize_name
from foldwise.scaffold.relations.samples import MainSample
from foldwise.scaffold.relations.tree import Node

TRAIN_ONLY_REASON = "covers only training rows"
# A partition is not covered if it has less than this fraction of the other's coverage.
_MIN_RELATIVE_COVERAGE = 0.05
_MIN_ROW_COUNT = 30
_MAX_OUTPUT_COUNT = 20
# The explained variance from which a column restates the target, and from which one that test lacks gives it away.
_IDENTICAL_VARIANCE_FRACTION = 0.98


@dataclass(frozen=True)
class TableChecker:
    """Checks the table `node`, whose rows `matches` pairs with those of `main`."""

    main: MainSample
    node: Node
    matches: Matches

    def describe_missing_coverage(self) -> str:
        """Return why the table is useless to the training or the test rows, or "" if it has rows for both."""
        if not self.main.is_test.any():
            return ""
        train_coverage, test_coverage = self._compute_coverage(self.matches)
        if _are_comparable(train_coverage, test_coverage):
            return ""
        # The first rows of a sorted file may all belong to one partition.
        if not all(node.source.sample.is_complete for node in self.node.path):
            train_coverage, test_coverage = self._compute_coverage(match_rows(self.main, self.node, is_extended=True))
            if _are_comparable(train_coverage, test_coverage) or self._has_later_match(train_coverage > test_coverage):
                return ""
        return TRAIN_ONLY_REASON if train_coverage > test_coverage else "covers only test rows"

    def describe_leak(self) -> str:
        """Return how the table gives the target away, or "" if it does not."""
        # Under a cut-off, an outcome in the table is an earlier row's.
        if any(node.settings.get("cutoff", False) is not False for node in self.node.path):
            return ""
        if len(self._train_rows) < _MIN_ROW_COUNT or not self._is_specific:
            return ""
        for name in self.node.value_names:
            if self._restates_target(name):
                return f"its column {name!r} gives the target away"
        if all(node.source.sample.is_complete for node in self.node.path):
            rows = self._select_labeled_rows(self.matches.tried_rows)
            has_row = np.isin(rows, self.matches.main_rows).astype(np.int64)
            if self._explain_target(has_row, rows) >= _IDENTICAL_VARIANCE_FRACTION:
                return "having a row in it gives the target away"
        return ""

    def list_train_only_columns(self) -> list[str]:
        """Return the columns that are filled for training rows and blank for test rows."""
        is_test = self.main.is_test[self.matches.main_rows]
        if len(np.unique(self.matches.rows[is_test])) < _MIN_ROW_COUNT or is_test.all():
            return []
        names = []
        for name in self.node.value_names:
            is_filled = self.node.source.sample.get_keys(name).is_not_null().to_numpy()[self.matches.rows]
            if is_filled[~is_test].mean() > 0.5 and not is_filled[is_test].any():
                names.append(name)
        return names

    @cached_property
    def _first_matches(self) -> tuple[np.ndarray, np.ndarray]:
        """The matched rows of the main sample, and the first row of the table for each."""
        main_rows, indices = np.unique(self.matches.main_rows, return_index=True)
        return main_rows, self.matches.rows[indices]

    @cached_property
    def _train_rows(self) -> np.ndarray:
        return self._select_labeled_rows(self._first_matches[0])

    @cached_property
    def _is_specific(self) -> bool:
        """Whether main rows have their own rows. An attribute of a few shared keys is no more than the key."""
        return len(np.unique(self._first_matches[1])) >= _MIN_ROW_COUNT

    def _select_labeled_rows(self, main_rows: np.ndarray) -> np.ndarray:
        main_rows = main_rows[~self.main.is_test[main_rows]]
        return main_rows[self.main.competition.target.labeled_mask[self.main.rows[main_rows]]]

    def _restates_target(self, name: str) -> bool:
        sample, (main_rows, rows) = self.node.source.sample, self._first_matches
        train_rows, test_rows = rows[np.isin(main_rows, self._train_rows)], rows[self.main.is_test[main_rows]]
        keys = sample.get_keys(name)
        is_uninformative_in_test = len(test_rows) > 1 and keys.gather(test_rows).n_unique() == 1
        is_named_target = normalize_name(name) in map(normalize_name, self.main.target_names)
        codes = keys.gather(train_rows).rank("dense").fill_null(0).to_numpy().astype(np.int64)
        if sample.get_role(name) in ("number", "time") and codes.max() > _MAX_OUTPUT_COUNT:
            numbers = sample.get_numbers(name)[train_rows]
            if not is_uninformative_in_test and not is_named_target:
                return self._has_target_order(numbers)
            codes = discretize_values(numbers, int(np.clip(len(numbers) // 10, 4, 100)))
        is_suspect = is_uninformative_in_test or is_named_target
        threshold = DECISIVE_VARIANCE_FRACTION if is_suspect else _IDENTICAL_VARIANCE_FRACTION
        return self._explain_target(codes, self._train_rows) >= threshold

    def _has_target_order(self, numbers: np.ndarray) -> bool:
        """Return whether `numbers` sort the rows exactly as a numeric target does."""
        ranks = pl.Series(numbers, nan_to_null=True).rank().fill_null(0).to_numpy()
        targets = (output for output in self._read_targets(self._train_rows).T if output.std())
        return bool(ranks.std()) and any(abs(np.corrcoef(ranks, output)[0, 1]) > 0.9999 for output in targets)

    def _explain_target(self, codes: np.ndarray, main_rows: np.ndarray) -> float:
        targets = self._read_targets(main_rows)
        if len(self.main.competition.target.names) == 1:
            return compute_explained_variance(codes, targets)
        return max(compute_explained_variance(codes, output[:, None]) for output in targets.T)

    def _read_targets(self, main_rows: np.ndarray) -> np.ndarray:
        """Return the ranks of each output, so that outliers do not decide."""
        target = self.main.competition.target
        values = encode_one_hot(target.values[self.main.rows[main_rows]], len(target.output_names))
        return np.column_stack([pl.Series(output).rank().to_numpy() for output in values.T[:_MAX_OUTPUT_COUNT]])

    def _compute_coverage(self, matches: Matches) -> tuple[float, float]:
        has_row, is_test = np.isin(matches.tried_rows, matches.main_rows), self.main.is_test[matches.tried_rows]
        return float(has_row[~is_test].mean()), float(has_row[is_test].mean()) if is_test.any() else 1.0

    def _has_later_match(self, is_test: bool) -> bool:
        """Return whether rows beyond the samples may match the test rows or, unless `is_test`, the training rows."""
        node, sample = self.node, self.node.source.sample
        if node.parent:
            names = {
                parent: parent.edge.on + child.edge.parent_on
                for parent, child in zip(node.path, node.path[1:], strict=False)
            }
            samples = [parent.source.sample.extend(names[parent]) for parent in names] + [sample.extend(node.edge.on)]
            return not all(extended.is_complete for extended in samples)
        if sample.extend(node.edge.on).is_complete:
            return False
        keys = self.main.get_joint_keys(node.edge.parent_on).filter(self.main.is_test == is_test).unique().implode()
        return any(batch.is_in(keys).any() for batch in sample.iter_joint_keys(node.edge.on))


def _are_comparable(train_coverage: float, test_coverage: float) -> bool:
    return min(train_coverage, test_coverage) > _MIN_RELATIVE_COVERAGE * max(train_coverage, test_coverage)
