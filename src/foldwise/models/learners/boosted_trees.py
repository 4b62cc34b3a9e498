"""The fitted model of `boost`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.losses import encode_one_hot
from foldwise.competition.problem_types import PROBLEM_TYPES, SingleTask
from foldwise.features.levels import map_codes
from foldwise.features.views.binned import BinnedMatrix
from foldwise.models.learner import Examples
from foldwise.models.learners.boost_categories import (
    LevelStatistic,
    assign_parts,
    fit_level_statistics,
    merge_noisy_levels,
    rank_levels_by_target,
)
from foldwise.utils.threads import map_on_cores

if TYPE_CHECKING:
    from foldwise.models.learners.boost_losses import BoostLoss
    from foldwise.models.learners.tree_grower import Tree


@dataclass
class BoostedTrees:
    """A fitted ensemble of trees.

    Attributes:
        base_scores: The initial log odds. For a regression, the offset of the standardized target.
        level_ranks: For each categorical column, a recoding that makes levels with similar targets adjacent.
        trees: The concatenated nodes and leaf values of all trees, then each tree's root index.
        has_log_link: Whether a regression predicts the exponential of its score.
        level_statistics: The columns that are added after the dense ones, for wide categories.
    """

    task: SingleTask
    base_scores: np.ndarray
    target_std: float
    level_ranks: list[np.ndarray]
    feature_gains: np.ndarray
    curve: list[float]
    trees: tuple[np.ndarray, ...] = ()
    has_log_link: bool = False
    level_statistics: tuple[LevelStatistic, ...] = ()

    @property
    def initial_scores(self) -> np.ndarray:
        """The score of each output before the first tree."""
        return np.zeros(1) if self.task == "regression" else self.base_scores

    def recode_categories(self, x: BinnedMatrix, statistic_codes: list[np.ndarray] | None = None) -> BinnedMatrix:
        """Return `x` with each level replaced by its rank, and with the columns of `level_statistics`.

        `statistic_codes` are those columns for the training rows, which are cross-fitted.
        """
        if not self.level_ranks:
            return x
        statistics, dense_count = self.level_statistics, len(x.codes)
        if statistic_codes is None:
            statistic_codes = [map_codes(entry.codes, x.wide_levels[entry.category_index]) for entry in statistics]
        category_codes = [map_codes(ranks, codes) for ranks, codes in zip(self.level_ranks, x.codes, strict=False)]
        codes = np.vstack([*category_codes, x.codes[x.categories :], *statistic_codes])
        sizes = np.insert(x.sizes, dense_count, [entry.bin_count for entry in statistics])
        return replace(x, codes=codes, sizes=sizes, wide_levels={})

    def store_fit(self, trees: list["Tree"], column_gains: np.ndarray, dense_column_count: int) -> None:
        """Keep `trees`, and `column_gains`, in which the added columns follow the first `dense_column_count`."""
        roots = np.cumsum([0, *(len(tree.nodes) for tree in trees[:-1])], dtype=np.int64)
        nodes, values = np.concatenate([tree.nodes for tree in trees]), np.concatenate([tree.values for tree in trees])
        self.trees = nodes, values, roots
        added_columns = dense_column_count + np.arange(len(self.level_statistics))
        self.feature_gains = np.delete(column_gains, added_columns)
        for column, statistic in zip(added_columns, self.level_statistics, strict=True):
            self.feature_gains[statistic.category_index] += column_gains[column]

    def predict(self, x: BinnedMatrix) -> np.ndarray:
        from foldwise.models.learners.tree_grower import predict_scores

        # A stored model may have each tree's depth as a fourth array.
        scores = predict_scores(self.recode_categories(x), self.initial_scores, self.trees[:3])
        if self.task == "regression":
            values = self.base_scores + self.target_std * scores.astype(np.float64)
            return np.exp(values) if self.has_log_link else values
        return PROBLEM_TYPES[self.task].apply_inverse_link(scores)

    def stop_at(self, rounds: int) -> None:
        nodes, values, roots = self.trees[:3]
        end = roots[rounds] if rounds < len(roots) else len(nodes)
        self.trees = nodes[:end].copy(), values[:end].copy(), roots[:rounds].copy()

    def importances(self) -> np.ndarray:
        return self.feature_gains


def initialize_booster(
    train: Examples, task: SingleTask, loss: "BoostLoss", bin_count: int, rng: np.random.Generator
) -> tuple[BoostedTrees, BinnedMatrix]:
    """Return a booster with no trees, and the matrix to train it on.

    It predicts the best constant under `loss`, or 0 after initial scores.
    """
    x = train.x
    base_scores = loss.base_scores if train.initial_scores is None else np.zeros_like(loss.base_scores)
    booster = BoostedTrees(task, base_scores, loss.target_std, [], np.zeros(0), [], (), loss.has_log_link)
    if not x.categories:
        return booster, x
    targets = loss.compute_centered_targets()
    if train.initial_scores is not None:
        probabilities = PROBLEM_TYPES[task].apply_inverse_link(train.initial_scores)
        targets = encode_one_hot(train.y[:, None], probabilities.shape[1]) - probabilities
    targets = np.ascontiguousarray(targets, np.float64)
    parts = assign_parts(train.metadata, len(targets), rng) if x.wide_levels else np.zeros(0)

    def fit_category(index: int) -> tuple[np.ndarray, list[tuple[LevelStatistic, np.ndarray]]]:
        codes, level_count = x.codes[index], x.sizes[index]
        if index not in x.wide_levels:
            return rank_levels_by_target(codes, level_count, targets), []
        merged_codes = merge_noisy_levels(codes, level_count, x.wide_levels[index], targets)
        ranks = rank_levels_by_target(map_codes(merged_codes, codes), level_count, targets)[merged_codes]
        return ranks, fit_level_statistics(index, x.wide_levels[index], targets, parts, bin_count)

    statistics = []
    for ranks, category_statistics in map_on_cores(fit_category, range(x.categories), len(targets)):
        booster.level_ranks.append(ranks)
        statistics += category_statistics
    booster.level_statistics = tuple(statistic for statistic, _ in statistics)
    return booster, booster.recode_categories(x, [codes for _, codes in statistics])
