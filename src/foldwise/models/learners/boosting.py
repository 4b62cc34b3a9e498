"""The base class of the gradient-boosted tree learners, and their size-dependent defaults."""

import math
from typing import Annotated, Literal

from pydantic import Field

from foldwise.competition.losses import NativeLoss
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.models.learner import StagedLearner, SurvivalLoss
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate

# On fewer values, a node's histogram is too short a task to divide among threads.
_MIN_PARALLEL_VALUE_COUNT = 1_000_000


class GradientBooster(StagedLearner):
    """A learner that adds trees in each round, scaled by a learning rate."""

    learning_rate: float = Field(0.05, gt=0)
    ranking_loss: Annotated[Literal["lambdarank", "squared"], ADDED_AFTER_RELEASE] = "lambdarank"
    """The loss of a ranking problem: a pairwise one within each query, or a regression on the relevance."""
    survival_loss: Annotated[SurvivalLoss, ADDED_AFTER_RELEASE] = "kaplan_meier"
    """The loss of a survival problem: a regression on the Kaplan-Meier target, Cox's partial likelihood, or an
    accelerated failure time model."""

    round_type = "tree"

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        losses: list[NativeLoss] = ["quantile"]
        if self.ranking_loss != "squared":
            losses.append(self.ranking_loss)
        if self.survival_loss != "kaplan_meier":
            losses.append(self.survival_loss)
        return tuple(losses)

    @property
    def boosting_rate(self) -> float | None:
        return self.learning_rate if self.stops_early else None

    @property
    def max_step_size(self) -> float:
        """The largest best round times `learning_rate` to plan for, whatever the reference model needed."""
        return math.inf

    def estimate_parallel_fraction(self, shape: DataShape) -> float | None:
        return 0.8 if shape.train_row_count * shape.values_per_row >= _MIN_PARALLEL_VALUE_COUNT else None

    def estimate_step_size_ratio(self, row_count: float, class_count: int) -> float:
        """Return the expected best round times `learning_rate`, relative to that of `auto`'s reference model.

        Args:
            row_count: The number of training rows.
            class_count: The number of outputs for each target.
        """
        return 1.35


def compute_default_leaf_count(row_count: float, output_count: int = 1) -> int:
    """Return the default number of leaves in a tree with `output_count` outputs, for `row_count` training rows."""
    return int(min(max(math.sqrt(row_count) / 5, 6), 63) * min(output_count, 9) ** 0.4)


def compute_default_leaf_size(row_count: float) -> int:
    """Return the default minimum number of rows in a leaf, for `row_count` training rows."""
    return int(min(max(math.sqrt(row_count) / 4, 5), 40, max(row_count / 12, 2)))


def compute_round_multiplier(leaf_count: int | None, default_leaf_count: int) -> float:
    """Return how many times as many rounds trees of `leaf_count` leaves need as trees of `default_leaf_count`."""
    return min(max((default_leaf_count / leaf_count) ** 0.6, 0.7), 4) if leaf_count else 1


def estimate_histogram_runtime(
    shape: DataShape, leaf_count: float, column_share: float, max_bin: float
) -> RuntimeEstimate:
    """Return the duration of histogram-based boosting with one tree for each class, as measured on LightGBM.

    Args:
        shape: The size of the data.
        leaf_count: The number of leaves in a tree.
        column_share: The fraction of columns that a tree samples.
        max_bin: The maximum number of bins of a column.
    """
    row_count, depth = shape.train_row_count, math.log2(leaf_count)
    bin_count = min(max_bin, 100 + max_bin / 3, row_count / 4)
    histogram_ns = 0.3 * row_count * depth * (column_share * shape.column_count + 2 * shape.nonzeros_per_row)
    split_ns = 4 * leaf_count * column_share * (shape.column_count * bin_count + 60 * shape.sparse_column_count)
    scoring_ns = (12 + 1.5 * depth) * row_count + 14 * depth * shape.prediction_row_count
    tree_ns = 25_000 + histogram_ns + split_ns + scoring_ns + 4_000 * leaf_count
    binning_ns = 40 * row_count * shape.values_per_row
    return RuntimeEstimate.from_nanoseconds(binning_ns, 1.3 * shape.class_count * tree_ns)
