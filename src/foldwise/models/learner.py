"""The interface of a learner: its settings, the view that it reads, its resource estimates and a fit to one target."""

import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field

from foldwise.competition.losses import Loss, NativeLoss
from foldwise.competition.problem_types import PROBLEM_TYPES, ProblemType, SingleTask
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.config import Config, Settings
from foldwise.execution.executor import check_deadline
from foldwise.features.views import View
from foldwise.models.curve_pruning import create_curve_pruner
from foldwise.models.forecasting.context import ForecastContext
from foldwise.models.resource_estimates import DataShape, ResourceEstimate, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.gpu import Device, get_gpu_device_name
from foldwise.utils.lazy_imports import require_extra

Objective = Literal["squared", "absolute", "logistic", "softmax"]
SurvivalLoss = Literal["kaplan_meier", "cox", "aft"]
Tasks = tuple[SingleTask, ...]

CLASSIFICATION: Tasks = ("binary", "multiclass")
ALL_TASKS: Tasks = (*CLASSIFICATION, "regression")

_OVERHEAD_SECONDS_PER_FIT = 0.012
_OVERHEAD_SECONDS_PER_COLUMN = 2e-4
# Beyond this many number columns, a block of them is encoded for little more than the cost of its cells.
_MAX_UNBLOCKED_COLUMN_COUNT, _OVERHEAD_SECONDS_PER_BLOCKED_COLUMN = 500, 1e-5
# These two are not measured. In `auto`, the first model of each kind corrects them.
_GPU_SPEEDUP = 8
_GPU_STARTUP_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """The context of one fit to one target. Fitted models store it, so a new field needs a default.

    Attributes:
        task: "binary", "multiclass" or "regression".
        classes: The number of classes, or 0 for a regression.
        loss: The smooth surrogate of the competition's metric.
        seed: The seed for all random draws.
        threads: The number of threads that the fit may use. It must not affect the result.
        in_time_order: Whether the rows are sorted oldest first. An online learner should then keep their order.
        deadline: The `time.time()` after which the fit is discarded, if any.
        native_loss: One of the learner's `native_losses`, which it must then minimize in place of `objective`. The
            head predicts its quantile, a ranking score, or a risk that is higher for earlier events. `Examples.y` is
            the target, relevance or time; `Examples.metadata` has the queries, in any order, and the events.
        quantile: The head's quantile, under the native loss "quantile".
        top_k: The number of scored ranks, under the native loss "lambdarank". It may exceed every query's size.
        metric_name: The competition's built-in metric, such as "map@10", under a native loss.
        class_codes: Each class label of the target, in order, with its value in `Examples.y`, or -1 if training lacks
            it. It is empty if the head's classes are not the target's.
        forecast: For a learner with `needs_panel`, the series and the calendar.
        checkpoint_directory: For a learner with `writes_checkpoints`, a directory that a resumed run gets again.
    """

    task: SingleTask
    classes: int
    loss: Loss
    seed: int
    threads: int = 1
    in_time_order: bool = False
    deadline: float | None = None
    native_loss: NativeLoss | None = None
    quantile: float | None = None
    top_k: int = 1
    metric_name: str = ""
    class_codes: tuple[tuple[str, int], ...] = ()
    forecast: ForecastContext | None = None
    checkpoint_directory: Path | None = None

    @property
    def problem_type(self) -> ProblemType:
        return PROBLEM_TYPES[self.task]

    @property
    def is_regression(self) -> bool:
        return not self.problem_type.predicts_probabilities

    @property
    def output_count(self) -> int:
        """The number of scores per row: one for each class of a multiclass task, and otherwise 1."""
        return self.classes if self.problem_type.has_class_outputs else 1

    @property
    def objective(self) -> Objective:
        """The training loss that suits `task` and `loss`."""
        if self.is_regression:
            return "absolute" if self.loss == "mae" else "squared"
        return "softmax" if self.problem_type.has_class_outputs else "logistic"

    @property
    def stops_on_auc(self) -> bool:
        """Whether early stopping should maximize AUC, as opposed to minimizing the training loss."""
        return self.task == "binary" and self.loss == "auc"

    @property
    def has_relative_scores(self) -> bool:
        """Whether the head predicts ranking scores or risks, of which only the order matters."""
        return self.native_loss not in (None, "quantile")

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.time() > self.deadline

    def check_deadline(self) -> None:
        """Raise `DeadlineExceededError` if `deadline` has passed."""
        check_deadline(self.deadline)


@dataclass(frozen=True)
class Examples:
    """Labeled rows, as a learner receives them.

    Attributes:
        x: The output of the learner's view.
        y: Regression targets, or class indices from 0. In training rows, every class occurs. A target with an extreme
            offset or unit is standardized, and the predictions are mapped back.
        weights: The sample weights, unless they are all equal. In training rows they are positive, with a mean of 1.
        metadata: The rows' groups, times and other metadata.
        initial_scores: For a learner with `supports_initial_scores`, the log odds to start from, if any, with shape
            (rows, `Job.output_count`). The loss and the curve include them, but the predictor leaves them out.
    """

    x: Any
    y: np.ndarray
    weights: np.ndarray | None = None
    metadata: RowMetadata = NO_METADATA
    initial_scores: np.ndarray | None = None


class Predictor(Protocol):
    """The result of a fit. It is pickled."""

    def predict(self, x: Any) -> np.ndarray:
        """Return, for the view's output `x`, the probability of class 1, one probability per class, or values."""


class Staged(Predictor, Protocol):
    """A predictor that is built round by round. `curve` is the validation loss after each round.

    If later rounds modify earlier ones, it sets `can_truncate = False`, and is fitted again instead of being truncated.
    """

    curve: list[float]

    def stop_at(self, rounds: int) -> None:
        """Truncate the predictor to its first `rounds` rounds."""


class MultiValuePredictor(Predictor, Protocol):
    def predict_each(self, x: Any, values: list[Any]) -> list[np.ndarray]:
        """Return the predictions for `x` under each of `values` of the learner's `nested` setting."""


class Learner(Config):
    """A learning algorithm, whose fields are the model file's `[params]`.

    A subclass implements `view` and `fit`. It may override a property with a class variable.

    Attributes:
        revision: Part of the run's key. Increment it when the same settings would give another result.
        libraries: The modules to import before fitting. Their versions are recorded.
        extra: The optional dependency group that installs `libraries`, if any.
        search_space: The default search space of `tune`.
        nested: A setting for whose every value one fit can predict. `fit` then returns a `MultiValuePredictor`.
        heeds_deadline: Whether `fit` calls `Job.check_deadline` often. If not, a fit that has a deadline runs in a
            subprocess, which can be killed.
        needs_ratings: Whether it requires a user column and an item column.
        needs_panel: Whether it requires [forecast]. Its frame then has the raw keys and time, its `y` is the raw
            target, and its predictor has `update_history(new_data, output_index)`.
        round_type: The unit of `RuntimeEstimate.seconds_per_round`. It selects how `auto` shortens the training.
        min_target_std: A regression target with a smaller standard deviation is divided by it before the fit.
        fits_heads_jointly: Whether one call of `fit_heads` fits every target or quantile, in place of `fit`.
        writes_checkpoints: Whether it gets `Job.checkpoint_directory`, whose files are deleted when the run finishes.
    """

    revision: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ()
    extra: ClassVar[str] = ""
    search_space: ClassVar[Settings] = {}
    nested: ClassVar[str] = ""
    heeds_deadline: ClassVar[bool] = False
    needs_ratings: ClassVar[bool] = False
    needs_panel: ClassVar[bool] = False
    round_type: ClassVar[Literal["tree", "epoch", "sample"] | None] = None
    min_target_std: ClassVar[float] = 1e-4
    fits_heads_jointly: ClassVar[bool] = False
    writes_checkpoints: ClassVar[bool] = False

    @classmethod
    def get_canonical_names(cls) -> Mapping[str, str]:
        """Return the canonical name of each parameter that has aliases, by every name that it has."""
        return {}

    @property
    def tasks(self) -> Tasks:
        """The values of `Job.task` that it supports. Without "multiclass", it is fitted one-vs-rest."""
        return ALL_TASKS

    @property
    def default_space(self) -> Settings:
        """`search_space`, without the keys that the current settings rule out."""
        return self.search_space

    @property
    def gives_margins(self) -> bool:
        """Whether a classifier predicts decision scores instead of probabilities. These are always calibrated."""
        return False

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        """The values of `Job.native_loss` that it implements. For any other, it gets a standard regression."""
        return ()

    @property
    def supports_weights(self) -> bool:
        """Whether `fit` accepts `Examples.weights`."""
        return True

    @property
    def supports_initial_scores(self) -> bool:
        """Whether a classifier's `fit` starts from `Examples.initial_scores`."""
        return False

    @property
    def is_shift_equivariant(self) -> bool:
        """Whether adding a constant to a regression target only shifts the predictions, so an offset can be removed."""
        return True

    @property
    def is_scale_equivariant(self) -> bool:
        """Whether no setting is in the unit of a regression target, so a tiny or huge target can be rescaled."""
        return True

    @property
    def needs_raw_target(self) -> bool:
        """Whether its objective is written for the target itself, so that rmsle must not default to fitting log1p."""
        return False

    @property
    def needs_own_process(self) -> bool:
        """Whether a fit holds the GIL or uses process-wide state. Otherwise, fits run concurrently on threads."""
        return False

    @property
    def stops_early(self) -> bool:
        return False

    @property
    def boosting_rate(self) -> float | None:
        """The constant learning rate of a booster that stops early, by which `tune` extrapolates its loss curve."""
        return None

    @property
    def uses_gpu(self) -> bool:
        return False

    def get_loss_degree(self, fit_context: Job) -> float:
        """Return `d` such that scaling a row's target and prediction by `s` scales its loss in `fit_context` by s^d."""
        return 1 if fit_context.objective == "absolute" or fit_context.native_loss == "quantile" else 2

    def check_device(self) -> None:
        """Raise if the requested GPU is unavailable. This is called on the machine that runs the fit."""

    def prepare(self) -> None:
        """Import `libraries`, and validate any settings that only they can validate."""
        for library in self.libraries:
            if self.extra:
                require_extra(library, self.extra)
            else:
                importlib.import_module(library)

    def view(self, frame: Frame) -> View:
        """Return an unfitted view that encodes the columns of the training `frame` as this learner's input."""
        raise NotImplementedError

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        """Return a predictor fitted to `train`, for the task, seed and thread count in `fit_context`."""
        raise NotImplementedError

    def fit_heads(self, train_sets: list[Examples], fit_contexts: list[Job]) -> list[Predictor]:
        """Return a predictor for each head, given its entry of `train_sets` and of `fit_contexts`.

        It is called if `fits_heads_jointly` is set. The heads have the same `Examples.x`, task and loss.
        """
        raise NotImplementedError

    def estimate_resources(self, shape: DataShape) -> ResourceEstimate:
        """Return the memory and duration of one fit to one target on data of `shape`, without importing `libraries`.

        Subclasses override `estimate_memory` and `estimate_runtime`. This adds the overhead and the GPU's effect.
        """
        if runtime := self.estimate_runtime(shape):
            blocked_count = max(shape.numeric_column_count - _MAX_UNBLOCKED_COLUMN_COUNT, 0)
            overhead_seconds = _OVERHEAD_SECONDS_PER_FIT + _OVERHEAD_SECONDS_PER_BLOCKED_COLUMN * blocked_count
            overhead_seconds += _OVERHEAD_SECONDS_PER_COLUMN * (shape.column_count - blocked_count)
            startup_seconds, speedup = (_GPU_STARTUP_SECONDS, _GPU_SPEEDUP) if self.uses_gpu else (0, 1)
            fixed_seconds = runtime.fixed_seconds + startup_seconds + overhead_seconds
            runtime = RuntimeEstimate(fixed_seconds, runtime.seconds_per_round / speedup)
        return ResourceEstimate(self.estimate_memory(shape), runtime)

    def estimate_memory(self, shape: DataShape) -> float:
        """Return the peak bytes of a fit on data of `shape`. Built-in learners overestimate by up to three times."""
        return shape.estimate_matrix_memory(shape.dense_width)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate | None:
        """Return the duration of a fit on data of `shape` on one CPU core, or None if it is unknown."""
        return None

    def estimate_parallel_fraction(self, shape: DataShape) -> float | None:
        """Return the fraction of that duration that `Job.threads` divides, as in Amdahl's law, for data of `shape`.

        With 0, a fit reserves one core. With None, for unknown, it gets the idle cores but never waits for more.
        """
        return None


class DeviceLearner(Learner):
    """A learner that can train on a GPU, through the first of its `libraries`."""

    device: Device = "cpu"
    """The training device. Prediction always uses the CPU."""

    @property
    def uses_gpu(self) -> bool:
        return self.device == "gpu"

    @property
    def device_name(self) -> str:
        """The library's name for `device`. Reading it raises if the GPU is unavailable."""
        return get_gpu_device_name(self.libraries[0]) if self.uses_gpu else "cpu"

    def check_device(self) -> None:
        if self.uses_gpu:
            get_gpu_device_name(self.libraries[0])


class StagedLearner(Learner):
    """A learner that trains in rounds. Early stopping chooses their number without the labels of the scored fold."""

    heeds_deadline = True

    rounds: int = Field(5_000, ge=1)
    """The maximum number of rounds."""
    patience: int = Field(50, ge=0)
    """The minimum number of rounds without improvement before stopping early. With 0, exactly `rounds` are run."""

    @property
    def stops_early(self) -> bool:
        return self.patience > 0

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        return self.fit_rounds(train, fit_context, self.rounds, None)

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        """Train round by round, and return a predictor whose `curve` is the loss on `eval_set`, or is empty.

        Args:
            train: The training rows.
            fit_context: The task, seed, thread count and deadline.
            rounds: The maximum number of rounds.
            eval_set: The validation rows, if any. Pass their loss to `Watcher.should_stop` after each round.
        """
        raise NotImplementedError


class Watcher:
    """Early stopping that records the validation loss in `curve`, and allows at least `patience` worse rounds.

    In a trial of `tune`, it also stops a boosted fit that cannot save the trial from being pruned.
    """

    def __init__(self, patience: int) -> None:
        self.curve: list[float] = []
        self._patience = patience
        self._best_round_index = 0
        self._pruner = create_curve_pruner()

    def should_stop(self, loss: float) -> bool:
        """Record the latest round's `loss`, where lower is better, and return whether to stop training."""
        self.curve.append(loss)
        if self._pruner and self._pruner.should_prune(loss):
            return True
        if loss < self.curve[self._best_round_index]:
            self._best_round_index = len(self.curve) - 1
        # A long curve is flat near its minimum, so the window grows with its length.
        return len(self.curve) - 1 - self._best_round_index >= max(self._patience, self._best_round_index // 5)
