"""The rows and member predictions that a blend is fitted to, for each block of rows that it is scored on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split
from foldwise.competition.window_splits import create_window_splits
from foldwise.ensembles.member_predictions import MemberPredictionStore
from foldwise.ensembles.signal_strength import has_weak_signal
from foldwise.models.nested_splits import count_fold_groups, get_group_rows
from foldwise.models.runs import Run
from foldwise.storage.columns import to_index_array

# The bias of fitting to the other folds falls with the root of the row count. For a stack on random labels it is 0.06
# of AUC at 300 rows, so about 0.01 here.
MAX_SMALL_TABLE_ROWS = 10_000
_BLOCKS_PER_FOLD = 5


@dataclass(frozen=True)
class CrossFitPlan:
    """The splits on which a blend is fitted and scored.

    Attributes:
        splits: Splits of the out-of-fold rows. One without training rows gets the members' unweighted mean.
        stores: The members' predictions: one store for all splits, or one for each value of `Split.fold`.
        is_isolated: Whether a split's rounds and calibrator must come from its own training rows.
        is_within_folds: Whether each split trains on part of one of several folds, so the score is pessimistic.
    """

    splits: list[Split]
    stores: list[MemberPredictionStore]
    is_isolated: bool = True
    is_within_folds: bool = False

    def get_store(self, split: Split) -> MemberPredictionStore:
        """Return the members' predictions for `split`, or for its inner split."""
        return self.stores[split.fold if len(self.stores) > 1 else 0]


def is_small_table(competition: Competition) -> bool:
    """Return whether `competition` has so few rows that fitting to the other folds would bias a score."""
    return competition.table.train_row_count <= MAX_SMALL_TABLE_ROWS


def is_prone_to_bias(competition: Competition, members: Iterable[np.ndarray]) -> bool:
    """Return whether fitting or selecting `members` on the folds of `competition` would bias a score.

    `members` are as for `has_weak_signal`, and are read only until one shows a strong signal.
    """
    if is_small_table(competition):
        return True
    return competition.folds.is_cross_validated and has_weak_signal(competition, members)


def are_runs_prone_to_bias(competition: Competition, runs: Iterable[Run]) -> bool:
    """Return `is_prone_to_bias` for the stored predictions of `runs` on `competition`."""
    members = (competition.metric.to_additive_scale(run.read_oof(competition).values[0]) for run in runs)
    return is_prone_to_bias(competition, members)


def create_plan(competition: Competition, store: MemberPredictionStore) -> CrossFitPlan:
    """Return the plan for `competition` that needs only the out-of-fold predictions in `store`."""
    folds = competition.folds
    if folds.is_temporal:
        return CrossFitPlan(create_window_splits(folds), [store])
    if is_prone_to_bias(competition, store.get_first_repeat()):
        splits = [block for fold in folds.splits for block in _divide_fold(competition, fold)]
        return CrossFitPlan(splits, [store], is_within_folds=folds.is_cross_validated)
    return create_other_folds_plan(competition, store)


def create_other_folds_plan(competition: Competition, store: MemberPredictionStore) -> CrossFitPlan:
    """Return the plan that fits each fold of `competition` to the other folds' predictions in `store`."""
    return CrossFitPlan(competition.folds.create_oof_splits(), [store], is_isolated=False)


def create_nested_plan(competition: Competition, stores: list[MemberPredictionStore]) -> CrossFitPlan:
    """Return the plan that fits each fold group of `competition` to the other rows of its entry of `stores`."""
    splits = [split for group in range(len(stores)) for split in _create_group_splits(competition, group)]
    return CrossFitPlan(splits, stores)


def create_outside_plan(competition: Competition, store: MemberPredictionStore, group: int) -> CrossFitPlan:
    """Return the plan that cross-fits the rows of `competition` outside the fold `group` to each other, in `store`."""
    others = [other for other in range(count_fold_groups(competition.folds)) if other != group]
    return CrossFitPlan(
        [split for other in others for split in _create_group_splits(competition, other, group)], [store]
    )


def _create_group_splits(competition: Competition, group: int, *excluded_groups: int) -> list[Split]:
    """Return, for each repeat, a split that holds out `group` and trains on neither it nor `excluded_groups`."""
    folds, splits = competition.folds, []
    train_groups = set(range(count_fold_groups(folds))) - {group, *excluded_groups}
    for repeat in range(folds.repeat_count):
        train_rows, valid_rows = get_group_rows(folds, repeat, *train_groups), get_group_rows(folds, repeat, group)
        splits.append(Split("fold", repeat, group, train_rows=train_rows, valid_rows=valid_rows))
    return splits


def _divide_fold(competition: Competition, fold: Split) -> list[Split]:
    """Return splits of the held-out rows of `fold`, none of whose labels its members trained on."""
    rows = np.sort(to_index_array(fold.valid_rows))
    rng = np.random.default_rng([competition.spec.validation.seed, fold.repeat, fold.fold])
    # A unit is one row, or rows that must stay together.
    units = np.unique(competition.folds.splitter.partition_rows(rows, len(rows), rng), return_inverse=True)[1]
    # Unless the blocks are stratified, a fitted intercept is lowest where the labels are highest, which lowers AUC.
    unit_means = np.bincount(units, competition.target.values[rows, 0]) / np.bincount(units)
    blocks = (np.argsort(np.argsort(unit_means, kind="stable")) % _BLOCKS_PER_FOLD)[units]
    splits = []
    for block in np.unique(blocks).tolist():
        index, is_valid = fold.fold * _BLOCKS_PER_FOLD + block, blocks == block
        splits.append(Split("fold", fold.repeat, index, train_rows=rows[~is_valid], valid_rows=rows[is_valid]))
    return splits
