"""Splits that hold out two folds, for nested cross-validation.

Another fold's out-of-fold predictions come from a model that trained on the scored fold, so whatever is fitted to them
depends on the scored fold's labels. A fit that holds out both folds does not, and it serves each of the two.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.folds import Folds
from foldwise.competition.split import Split
from foldwise.storage.columns import RowIndices, to_index_array

# Further folds share a group, which limits a repeat to 10 nested fits.
_MAX_GROUP_COUNT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedSplit(Split):
    """A split that holds out the two fold groups in `groups`."""

    groups: tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Subsplit(Split):
    """A division of another split's training rows. Its `label` starts with that split's name."""

    label: str

    @property
    def name(self) -> str:
        return self.label


def create_subsplit(folds: Folds, parent: Split, label: str, train_rows: RowIndices, valid_rows: RowIndices) -> Split:
    """Return the split `label` of the training rows of `parent`, one of `folds`, into `train_rows` and `valid_rows`."""
    # Under a temporal scheme, the fold decides which rows steps may read. That of a refit follows every window.
    fold = folds.fold_count if parent.kind == "refit" else parent.fold
    label = f"{parent.name}-{label}"
    return Subsplit("nested", parent.repeat, fold, train_rows=train_rows, valid_rows=valid_rows, label=label)


def can_nest_folds(competition: Competition, max_row_count: int) -> bool:
    """Return whether `competition` has at least four cross-validated folds and at most `max_row_count` rows."""
    # With three folds, a nested fit has half of a fold model's rows, and can rank the members quite differently.
    folds = competition.folds
    return folds.is_cross_validated and folds.fold_count > 3 and competition.table.labeled_row_count <= max_row_count


def count_fold_groups(folds: Folds) -> int:
    """Return the number of groups of `folds` that nested splits hold out."""
    return min(folds.fold_count, _MAX_GROUP_COUNT)


def get_fold_group(split: Split) -> int:
    """Return the group of the scored `split`."""
    return split.fold % _MAX_GROUP_COUNT


def get_group_rows(folds: Folds, repeat: int, *groups: int) -> np.ndarray:
    """Return the sorted held-out rows of the `folds` of `repeat` that are in `groups`."""
    splits = _select_splits(folds, repeat, groups)
    return np.sort(np.concatenate([to_index_array(split.valid_rows) for split in splits]))


def create_nested_splits(folds: Folds) -> list[NestedSplit]:
    """Return a split for each pair of groups in each repeat of `folds`."""
    splits = []
    for repeat in range(folds.repeat_count):
        for index, groups in enumerate(itertools.combinations(range(count_fold_groups(folds)), 2)):
            fold_train_rows = [to_index_array(split.train_rows) for split in _select_splits(folds, repeat, groups)]
            train_rows = functools.reduce(np.intersect1d, fold_train_rows)
            valid_rows = get_group_rows(folds, repeat, *groups)
            splits.append(
                NestedSplit("nested", repeat, index, train_rows=train_rows, valid_rows=valid_rows, groups=groups)
            )
    return splits


def gather_outside_predictions(
    folds: Folds, predictions: dict[NestedSplit, np.ndarray], repeat: int, group: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the held-out rows outside `group`, and their predictions by fits that did not train on `group`.

    Args:
        folds: The competition's folds.
        predictions: The predictions for the held-out rows of each nested split.
        repeat: The repeat of `group`.
        group: The fold group whose labels must have no effect.
    """
    splits = [split for split in predictions if split.repeat == repeat and group in split.groups]
    rows = np.concatenate([to_index_array(split.valid_rows) for split in splits])
    is_outside = ~np.isin(rows, get_group_rows(folds, repeat, group))
    return rows[is_outside], np.concatenate([predictions[split] for split in splits])[is_outside]


def _select_splits(folds: Folds, repeat: int, groups: tuple[int, ...]) -> list[Split]:
    return [split for split in folds.splits if split.repeat == repeat and get_fold_group(split) in groups]
