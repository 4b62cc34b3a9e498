"""Histogram-based gradient boosting with vector-valued leaves: one tree per round, for any number of classes."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.competition.losses import NativeLoss
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.config.base import SettingError
from foldwise.features.views import View
from foldwise.features.views.binned import DEFAULT_SAMPLE_ROW_COUNT, BinnedMatrix, BinnedView
from foldwise.models.learner import Examples, Job, Staged, Tasks, Watcher
from foldwise.models.learners import boosting
from foldwise.models.learners.boosted_trees import BoostedTrees, initialize_booster
from foldwise.models.learners.column_sampler import ColumnSampler
from foldwise.models.learners.two_part_survival import fit_two_part_model
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

if TYPE_CHECKING:
    from foldwise.models.kernels.trees.arrays import ScoredRows, TreeSettings
    from foldwise.models.learners.boost_losses import BoostLoss

_MAX_FOCUSED_STEP_SIZE = 60
# Up to this many rows, all of them choose the splits. The sample then grows with the square root of the row count.
_MAX_UNSAMPLED_ROW_COUNT = 25_000
_MIN_GRADIENT_SHARE = 0.1
# A thread needs this many cells of a tree's sample to gain more than it spends on synchronization.
_MIN_CELLS_PER_THREAD = 40_000
_MAX_PARALLEL_FRACTION = 0.93


class Boost(boosting.GradientBooster):
    """Histogram-based gradient boosting. All classes share each tree, so many classes cost little more than two."""

    leaves: int | None = Field(None, ge=2, le=4_096)
    """The maximum number of leaves. By default 6 to 63, increasing with the row count, and more for many classes."""
    depth: int = Field(10, ge=1)
    min_rows: int | None = Field(None, ge=1)
    """The minimum number of rows in a leaf. By default 2 to 40, increasing with the row count."""
    l2: float = Field(2.0, ge=0)
    """The L2 penalty on leaf values."""
    row_share: float = Field(0.8, gt=0, le=1)
    """The fraction of rows sampled for each tree."""
    column_share: float = Field(0.5, gt=0, le=1)
    """The fraction of columns sampled for each tree."""
    max_columns: Annotated[int | None, ADDED_AFTER_RELEASE] = Field(None, ge=2)
    """The maximum number of columns sampled for each tree, whatever `column_share` gives."""
    column_focus: Annotated[float, ADDED_AFTER_RELEASE] = Field(0.0, ge=0, lt=1)
    """The fraction of the sampling probability that columns get for their recent gain, which screens a wide table."""
    split_share: float = Field(0.7, gt=0, le=1)
    """The fraction of a tree's columns sampled for each split."""
    bins: int = Field(128, ge=2, le=255)
    bin_rows: Annotated[int, ADDED_AFTER_RELEASE] = Field(DEFAULT_SAMPLE_ROW_COUNT, ge=100)
    """The maximum number of rows from which the bins' thresholds are computed."""
    random_cuts: bool = False
    """Try one random threshold for each column, as extremely randomized trees do."""
    exact_median: Annotated[bool, ADDED_AFTER_RELEASE] = False
    """Under absolute errors, set each leaf to the median of its residuals instead of taking a step of a Huber loss. It
    is slower, and suits a target that is mostly one value or has extreme outliers."""
    survival_loss: Annotated[Literal["kaplan_meier", "cox", "aft", "two_part"], ADDED_AFTER_RELEASE] = "cox"  # type: ignore[assignment]
    """The loss of a survival problem: a regression on the Kaplan-Meier target, Cox's partial likelihood, a
    log-logistic accelerated failure time model, or a classifier of events times a regression on the rows with one."""
    loss: Annotated[Literal["squared", "absolute", "poisson", "tweedie"] | None, ADDED_AFTER_RELEASE] = None
    """The loss of a regression. By default it follows the metric. `poisson` and `tweedie` have a log link, and suit
    counts and other nonnegative targets with many zeros."""
    tweedie_power: Annotated[float, ADDED_AFTER_RELEASE] = Field(1.2, gt=1, lt=2)
    """Under `tweedie`, the variance is proportional to this power of the mean: 1 is Poisson's, and 2 is gamma's."""
    gradient_share: Annotated[float | None, ADDED_AFTER_RELEASE] = Field(None, gt=0, le=1)
    """The fraction of a tree's rows that choose its splits, drawn in proportion to their derivatives. All of its rows
    set the leaf values. By default it is 1 up to 25,000 rows, and 0.5 at 100,000, down to 0.1."""

    libraries = ("numba",)
    search_space = {
        "params.leaves": {"low": 4, "high": 256, "log": True},
        "params.min_rows": {"low": 2, "high": 200, "log": True},
        "params.l2": {"low": 0.1, "high": 100.0, "log": True},
        "params.row_share": {"low": 0.4, "high": 1.0},
        "params.column_share": {"low": 0.15, "high": 1.0},
        "params.split_share": {"low": 0.15, "high": 1.0},
    }

    @model_validator(mode="after")
    def _validate_loss_settings(self) -> Self:
        if self.loss != "tweedie" and self.tweedie_power != type(self).model_fields["tweedie_power"].default:
            raise SettingError("tweedie_power", f"this needs loss='tweedie', but loss={self.loss!r}.")
        return self

    @property
    def tasks(self) -> Tasks:
        return ("regression",) if self.loss else super().tasks

    @property
    def is_shift_equivariant(self) -> bool:
        return self._variance_power is None

    @property
    def supports_initial_scores(self) -> bool:
        return True

    def get_loss_degree(self, fit_context: Job) -> float:
        if self.loss:
            return 1 if self.loss == "absolute" else 2 - (self._variance_power or 0)
        return super().get_loss_degree(fit_context)

    @property
    def _variance_power(self) -> float | None:
        """The Tweedie power of `loss`, if it has a log link."""
        return {"poisson": 1.0, "tweedie": self.tweedie_power}.get(self.loss or "")

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        if self.loss:
            return ()
        # Any survival loss gives the learner the times and events.
        return tuple("cox" if str(loss) == "two_part" else loss for loss in super().native_losses)

    def view(self, frame: Frame) -> View:
        # Without sparse blocks the view is then the same for any `min_rows`, so the trials of a study share it.
        if not frame.names("sparse"):
            return BinnedView(self.bins, self.bin_rows)
        return BinnedView(self.bins, self.bin_rows, self.min_rows or boosting.compute_default_leaf_size(len(frame)))

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        from foldwise.models.kernels.trees.pointwise_losses import EXTERNAL_LOSS
        from foldwise.models.learners.tree_grower import TreeGrower

        if self.survival_loss == "two_part" and fit_context.native_loss == "cox":
            return fit_two_part_model(self, train, fit_context, rounds, eval_set)
        loss, rng = self._create_loss(train, fit_context), np.random.default_rng(fit_context.seed)
        booster, x = initialize_booster(train, fit_context.task, loss, self.bins, rng)
        train_rows = _create_rows(booster, loss, train, x)
        valid = eval_set or Examples(train.x.take_rows(np.arange(0)), train.y[:0])
        valid_rows = _create_rows(booster, loss, valid, booster.recode_categories(valid.x))
        compute_eval_loss = loss.create_evaluator(eval_set) if eval_set else None
        settings = self._create_tree_settings(len(train.y), len(x.sizes), fit_context.output_count)
        if loss.samples_rows:
            settings = settings._replace(row_share=1.0)
        thread_count = min(fit_context.threads, self._count_useful_threads(len(train.y), len(x.sizes)))
        grower = TreeGrower(x, train_rows, valid_rows, settings, loss.loss_type, thread_count)
        column_sampler = ColumnSampler(grower.feature_gains, settings.column_count, self.column_focus)
        refit_leaves = None
        if loss.refits_leaves:
            refit_leaves = partial(loss.refit_leaves, train=train_rows, hessians=grower.hessians[0], settings=settings)
        early_stopping, trees = Watcher(self.patience), []
        with grower.start_threads():
            for _ in range(rounds):
                fit_context.check_deadline()
                seed = int(rng.integers(1 << 62))
                if loss.loss_type == EXTERNAL_LOSS:
                    derivatives = grower.gradients[0], grower.hessians[0]
                    loss.fill_derivatives(train_rows.scores[0], *derivatives, self.row_share, seed)
                trees.append(grower.add_tree(column_sampler.sample_columns(rng), seed, refit_leaves))
                if compute_eval_loss and early_stopping.should_stop(compute_eval_loss(valid_rows)):
                    break
        booster.curve = early_stopping.curve
        booster.store_fit(trees, grower.feature_gains, len(train.x.codes))
        return booster

    def _create_loss(self, train: Examples, fit_context: Job) -> "BoostLoss":
        from foldwise.models.learners.boost_losses import BOOST_LOSSES, TweedieLoss

        if self._variance_power:
            return TweedieLoss(train, fit_context, self._variance_power)
        if self.loss:
            fit_context = replace(fit_context, loss="mae" if self.loss == "absolute" else "rmse")
        if self.exact_median and fit_context.objective == "absolute" and not fit_context.native_loss:
            fit_context = replace(fit_context, native_loss="quantile", quantile=0.5)
        return BOOST_LOSSES[fit_context.native_loss](train, fit_context)

    def _create_tree_settings(self, row_count: int, column_count: int, output_count: int) -> "TreeSettings":
        from foldwise.models.kernels.trees.arrays import TreeSettings

        return TreeSettings(
            leaf_count=self.leaves or boosting.compute_default_leaf_count(row_count, output_count),
            max_depth=self.depth,
            min_leaf_size=self.min_rows or boosting.compute_default_leaf_size(row_count),
            column_count=self._count_sampled_columns(column_count),
            learning_rate=float(self.learning_rate),
            l2=float(self.l2),
            split_share=float(self.split_share),
            uses_random_cuts=self.random_cuts,
            row_share=float(self.row_share),
            gradient_share=float(self._get_gradient_share(row_count)),
        )

    def _get_gradient_share(self, row_count: float) -> float:
        default = min(max(math.sqrt(_MAX_UNSAMPLED_ROW_COUNT / row_count), _MIN_GRADIENT_SHARE), 1)
        return self.gradient_share or default

    def _count_useful_threads(self, row_count: float, column_count: float) -> int:
        cell_count = row_count * self._get_gradient_share(row_count) * self._count_sampled_columns(column_count)
        return max(int(cell_count / _MIN_CELLS_PER_THREAD), 1)

    def _count_sampled_columns(self, column_count: float) -> int:
        count = max(int(min(column_count, 2)), round(self.column_share * column_count))
        return min(count, self.max_columns or count)

    def estimate_memory(self, shape: DataShape) -> float:
        return shape.estimate_matrix_memory(shape.column_count)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        row_count, class_count = shape.train_row_count, shape.class_count
        leaf_count = self.leaves or boosting.compute_default_leaf_count(row_count, class_count)
        column_count, depth = self._count_sampled_columns(shape.column_count), math.log2(leaf_count)
        value_count = column_count + 2 * self.column_share * shape.nonzeros_per_row
        level_ns = 1.4 + value_count * (0.19 + 0.035 * class_count)
        sampled_row_ns = 0.4 * value_count + 2 * class_count + depth * level_ns
        sampled_row_count = row_count * self.row_share * self._get_gradient_share(row_count)
        scoring_ns = (0.04 * leaf_count + 2 * class_count) * shape.total_row_count
        row_ns = (2 + 2 * class_count) * row_count + sampled_row_ns * sampled_row_count + scoring_ns
        # Most sparse columns are too rare to be used, and the others have few bins.
        used_sparse_count = min(shape.sparse_column_count, row_count * shape.nonzeros_per_row / 200)
        bin_count = column_count * min(0.6 * self.bins, row_count / 8) + 8 * self.column_share * used_sparse_count
        split_ns = leaf_count * (1_500 + bin_count * (3.5 + 1.2 * class_count))
        binning_ns = (8 * shape.total_row_count + 15 * min(row_count, self.bin_rows)) * shape.column_count
        binning_ns += 200 * shape.total_row_count * shape.nonzeros_per_row
        part_count = 2 if self.survival_loss == "two_part" else 1
        return RuntimeEstimate.from_nanoseconds(binning_ns, part_count * (40_000 + row_ns + split_ns))

    def estimate_parallel_fraction(self, shape: DataShape) -> float:
        thread_count = self._count_useful_threads(shape.train_row_count, shape.column_count + shape.nonzeros_per_row)
        return min(1 - 1 / thread_count, _MAX_PARALLEL_FRACTION)

    @property
    def max_step_size(self) -> float:
        # Generated features express the interactions that take trees on the raw columns thousands of rounds.
        return _MAX_FOCUSED_STEP_SIZE if self.column_focus else math.inf

    def estimate_step_size_ratio(self, row_count: float, class_count: int) -> float:
        default_leaf_count = boosting.compute_default_leaf_count(row_count, class_count)
        multiplier = boosting.compute_round_multiplier(self.leaves, default_leaf_count)
        if self.random_cuts:
            # The best of many informative columns makes up for a poor threshold.
            multiplier *= 1.4 if self.column_focus else 2
        return multiplier * super().estimate_step_size_ratio(row_count, class_count)


def _create_rows(booster: BoostedTrees, loss: "BoostLoss", examples: Examples, x: BinnedMatrix) -> "ScoredRows":
    """Return `examples` before the first tree, with their recoded matrix `x`."""
    from foldwise.models.learners.boost_losses.base import get_relative_weights
    from foldwise.models.learners.tree_grower import create_scored_rows

    scores = examples.initial_scores
    if scores is None:
        scores = np.broadcast_to(booster.initial_scores, (len(examples.y), len(booster.initial_scores)))
    return create_scored_rows(x, scores, loss.scale_targets(examples.y), get_relative_weights(examples))
