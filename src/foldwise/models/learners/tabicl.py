"""TabICL (Qu et al., 2025), a transformer that was pretrained to predict a table's target from labeled rows."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field

from foldwise.competition.losses import NativeLoss
from foldwise.competition.problem_types import SingleTask
from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_cause
from foldwise.features.views import View
from foldwise.features.views.dataframe import NumericDataFrameView
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.in_context import MIN_BATCH_ROW_COUNT, ContextLimits, InContextPredictor
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.models.torch_learner import PretrainedLearner
from foldwise.pretrained.weights import Weights
from foldwise.storage.columns import Frame
from foldwise.utils.gpu import Device
from foldwise.utils.torch_device import select_prediction_device

_CONTEXT_ROW_COUNTS = {"cpu": 10_000, "gpu": 48_000}
_NATIVE_CLASS_COUNT = 10
_LOAD_SECONDS = 0.4
_SECONDS_PER_ROW, _SECONDS_PER_CELL, _SECONDS_PER_ROW_PAIR = 1.35e-3, 6.8e-5, 3.9e-7
_GPU_SPEEDUP = 100
_LIBRARY_BYTES, _BYTES_PER_CELL = 7e8, 6_000


class TabIcl(PretrainedLearner):
    """TabICL, which predicts from the training rows in one forward pass. Requires the `tabicl` extra."""

    model: str = "jingang/TabICL"
    """The Hugging Face repository of the checkpoints."""
    checkpoint: str | None = None
    """The file to load from `model` or `folder`. By default it is TabICLv2's classifier or regressor."""
    members: int = Field(8, ge=1)
    """The number of forward passes to average, each with its own normalization and order of columns and classes."""
    context_rows: int | None = Field(None, ge=2)
    """The most training rows to read. More are sampled down, stratified. By default 10,000, or 48,000 on a GPU."""
    context_columns: int = Field(100, ge=1)
    """The most columns to read. Of more, each fit selects those that explain most of its targets."""

    libraries = ("torch", "tabicl")
    extra = "tabicl"
    supports_weights: ClassVar[bool] = False
    native_losses: ClassVar[tuple[NativeLoss, ...]] = ("quantile",)
    search_space: ClassVar[Settings] = {"params.context_columns": {"low": 8, "high": 200, "log": True}}

    @property
    def max_row_count(self) -> int:
        return self.context_rows or _CONTEXT_ROW_COUNTS[self.device]

    def get_checkpoint_name(self, task: SingleTask) -> str:
        return self.checkpoint or f"tabicl-{'regressor' if task == 'regression' else 'classifier'}-v2-20260212.ckpt"

    def view(self, frame: Frame) -> View:
        return NumericDataFrameView(keeps_labels=False)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        import tabicl
        import torch

        # The model runs when the fit predicts, which is after `fit` has returned.
        torch.set_num_threads(fit_context.threads)
        estimator_class = tabicl.TabICLRegressor if fit_context.is_regression else tabicl.TabICLClassifier
        weights = self.fetch_weights(fit_context.task)
        _check_checkpoint_task(weights, fit_context.task)
        factory = _TabIclFactory(estimator_class, weights, self.device, self.members, fit_context.seed)
        predict_arguments: Settings = {"output_type": "median" if fit_context.objective == "absolute" else "mean"}
        if fit_context.quantile is not None:
            predict_arguments = {"output_type": "quantiles", "alphas": [fit_context.quantile]}
        limits = ContextLimits(self.max_row_count, self.context_columns)
        return InContextPredictor(factory, train, fit_context, limits, predict_arguments)

    def estimate_memory(self, shape: DataShape) -> float:
        context_row_count = min(shape.train_row_count, self.max_row_count)
        row_count = context_row_count + min(shape.prediction_row_count, max(context_row_count, MIN_BATCH_ROW_COUNT))
        cell_count = 0 if self.uses_gpu else row_count * (min(shape.column_count, self.context_columns) + 4)
        return _LIBRARY_BYTES + _BYTES_PER_CELL * cell_count + shape.estimate_matrix_memory(2 * shape.column_count)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        context_row_count = min(shape.train_row_count, self.max_row_count)
        batch_count = math.ceil(shape.prediction_row_count / max(context_row_count, MIN_BATCH_ROW_COUNT))
        row_count = batch_count * context_row_count + shape.prediction_row_count
        row_seconds = _SECONDS_PER_ROW + _SECONDS_PER_ROW_PAIR * context_row_count
        row_seconds += _SECONDS_PER_CELL * min(shape.column_count, self.context_columns)
        # Each quantile has its own passes, and many classes are predicted by a tree of classifiers.
        head_count = shape.class_count if shape.is_regression else 1
        pass_count = self.members * head_count * (3 if shape.class_count > _NATIVE_CLASS_COUNT else 1)
        seconds = pass_count * row_count * row_seconds / (_GPU_SPEEDUP if self.uses_gpu else 1)
        return RuntimeEstimate(head_count * _LOAD_SECONDS + seconds + shape.estimate_linear_runtime(1).fixed_seconds)


def _check_checkpoint_task(weights: Weights, task: SingleTask) -> None:
    """Raise if the checkpoint `weights` is a regressor's and `task` is not regression, or the reverse."""
    import torch

    path = weights.find_checkpoint_path()
    try:
        config = torch.load(path, "cpu", weights_only=True, mmap=True)["config"]
    except Exception as error:  # The type depends on what the file is instead.
        raise FoldwiseError(f"checkpoint: {path} is not a TabICL checkpoint: {format_cause(error)}") from None
    is_regressor = config.get("max_classes") == 0
    if is_regressor != (task == "regression"):
        model_type = "regressor" if is_regressor else "classifier"
        raise FoldwiseError(f"checkpoint={path.name!r} is a {model_type}'s, but the fit has task={task!r}.")


@dataclass(frozen=True)
class _TabIclFactory:
    """Creates an `estimator_class` that loads the one file of `weights`, wherever that is now."""

    estimator_class: type
    weights: Weights
    device: Device
    member_count: int
    seed: int

    def __call__(self) -> Any:
        device_name = select_prediction_device(self.device)
        return self.estimator_class(
            n_estimators=self.member_count,
            # A CPU gains nothing from running several members at once, and each needs its own memory.
            batch_size=1 if device_name == "cpu" else 8,
            model_path=self.weights.find_checkpoint_path(),
            allow_auto_download=False,
            device=device_name,
            random_state=self.seed,
        )
