"""The interface of a metric: how it scores predictions, and how models train for it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from foldwise.competition.losses import Loss, NativeLoss, compute_log_losses, multiply_weights
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.competition.target_encoders import TargetEncoder
from foldwise.config.user_code import UserCode
from foldwise.errors import FoldwiseError

PredictionType = Literal["probability", "label", "ranking", "ordinal", "value"]
RuleType = Literal["thresholds", "class_priors", "multiplier", "quantile_offsets", "densest_window"]
ScaleType = Literal["seasonal_absolute", "squared"]

METRICS: dict[str, type["Metric"]] = {}


class _ProblemSettings(Protocol):
    @property
    def query(self) -> str | None: ...

    @property
    def event(self) -> str | None: ...

    @property
    def quantiles(self) -> list[float] | None: ...

    @property
    def classes(self) -> list[str | int] | None: ...

    @property
    def forecast(self) -> object: ...


@dataclass(frozen=True)
class MetricContext:
    """The competition's settings that a metric depends on: `query`, `event`, `quantiles`, `classes` and `forecast`."""

    has_queries: bool = False
    has_events: bool = False
    quantiles: tuple[float, ...] = ()
    is_binary: bool = False
    is_forecast: bool = False

    @classmethod
    def from_spec(cls, spec: _ProblemSettings) -> "MetricContext":
        """Return the context of the competition whose settings are `spec`."""
        is_binary = len(spec.classes or ()) == 2
        return cls(bool(spec.query), bool(spec.event), tuple(spec.quantiles or ()), is_binary, bool(spec.forecast))


class Metric:
    """A score for predictions.

    Attributes:
        name: The name in `competition.toml`. One that ends in `@k` accepts any positive integer for `top_k`.
        higher_is_better: The direction of the score.
        prediction_type: What `compute_score` takes as `y_pred`.
        problem_name: The problem type that the metric implies, if the target alone does not show it.
        native_losses: The losses made for this metric, best first. A learner uses the first that it implements.
        loss: The standard loss that any other learner minimizes, with `target_encoder` and `compute_loss_factors`.
        target_encoder: The transform of a numeric target that makes `loss` suit this metric.
        rule_type: The decision rule that is fitted to out-of-fold predictions, if any.
        uses_log_scale: Whether predictions are fitted and averaged as log1p values.
        averages_by_median: Whether fits and members are combined by their median, because a mean of modes is no mode.
        needs_all_classes: Whether a block of rows needs every class for a meaningful score.
        scale_type: How `RowMetadata.scales` are computed from a forecast's history, if the metric reads them.
        top_k: The number of ranked labels scored per row, or of ranked rows per query.
        quantiles: The quantiles that are scored.
        classes: The target's classes, once `bind_classes` has set them.
        user_code: The user's function, for a custom metric.
    """

    name: str
    higher_is_better: bool = False
    prediction_type: PredictionType
    problem_name: str | None = None
    native_losses: tuple[NativeLoss, ...] = ()
    loss: Loss
    target_encoder: type[TargetEncoder] | None = None
    rule_type: RuleType | None = None
    uses_log_scale: bool = False
    averages_by_median: bool = False
    needs_all_classes: bool = False
    scale_type: ScaleType | None = None
    top_k: int = 1
    quantiles: tuple[float, ...] = ()
    classes: Sequence[str] = ()
    user_code: UserCode | None = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METRICS[cls.name] = cls

    def compute_score(self, y_true: np.ndarray, y_pred: np.ndarray, metadata: RowMetadata = NO_METADATA) -> float:
        """Return the score, or NaN if it is undefined for these rows.

        Args:
            y_true: Class indices or values, with shape (rows, targets).
            y_pred: Predictions of `prediction_type`, with shape (rows, outputs).
            metadata: The score weights, queries, events and other metadata of the same rows.
        """
        raise NotImplementedError

    def create_scorer(self, y_true: np.ndarray, metadata: RowMetadata) -> Callable[[np.ndarray], float]:
        """Return `compute_score` as a function of the predictions. Work on `y_true` and `metadata` may be done once."""
        return lambda y_pred: self.compute_score(y_true, y_pred, metadata)

    def score_label_sets(
        self, true_sets: np.ndarray, predicted_sets: np.ndarray, metadata: RowMetadata = NO_METADATA
    ) -> float:
        """Return the score where a row has any number of labels.

        Args:
            true_sets: Each row's distinct class indices, padded with -1.
            predicted_sets: Each row's predicted class indices, best first, padded with -1.
            metadata: The metadata of the same rows.
        """
        raise FoldwiseError(f"{self.name} cannot score several labels in one cell. Use map@K or f1_samples.")

    def apply_context(self, context: MetricContext) -> "Metric":
        """Return the variant of this metric for `context`. Raise a ValueError if a setting that it needs is missing."""
        return self

    def bind_classes(self, classes: Sequence[str]) -> Self:
        """Return a copy that knows the target's `classes`. Otherwise it can only infer them from the scored rows."""
        metric = copy.copy(self)
        metric.classes = classes
        return metric

    @property
    def key(self) -> list[object]:
        """What identifies the metric in a run's key."""
        return [self.name, *self.quantiles]

    @property
    def has_classes(self) -> bool:
        return self.prediction_type != "value"

    @property
    def scores_labels(self) -> bool:
        """Whether a decision rule turns predictions into labels before they are scored."""
        return self.prediction_type not in ("probability", "value")

    def compute_loss_factors(self, y_true: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        """Return the factors on the row `weights` under which `loss` on `y_true` approximates this metric, if any."""
        return None

    def compute_loss_weights(self, y_true: np.ndarray, metadata: RowMetadata = NO_METADATA) -> np.ndarray | None:
        """Return the row weights for `loss` on held-out rows: the score weights times `compute_loss_factors`."""
        weights = metadata.score_weights
        return multiply_weights(weights, self.compute_loss_factors(y_true, weights))

    def compute_row_losses(
        self, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata = NO_METADATA
    ) -> np.ndarray:
        """Return each row's term of a smooth surrogate for the metric, weighted so that their plain mean is the loss.

        Args:
            y_true: The labels.
            predictions: The predictions on the additive scale.
            metadata: The metadata of the same rows. Under ranking, a query's rows share its loss.
        """
        losses = self._compute_unweighted_losses(y_true, predictions, metadata)
        weights = self.compute_loss_weights(y_true, metadata)
        return losses if weights is None else losses * weights / (weights.mean() or 1)

    def convert_to_error(self, score: float) -> float:
        """Return `score`, signed so that lower is better."""
        return -score if self.higher_is_better else score

    def to_additive_scale(self, values: np.ndarray) -> np.ndarray:
        """Return `values` on the scale on which they are averaged."""
        return np.log1p(values) if self.uses_log_scale else values

    def from_additive_scale(self, values: np.ndarray) -> np.ndarray:
        """Return `values` on the target's scale, inverting `to_additive_scale`."""
        return np.expm1(np.maximum(values, 0)) if self.uses_log_scale else values

    def _compute_unweighted_losses(
        self, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata
    ) -> np.ndarray:
        if self.loss in ("logloss", "auc"):
            return compute_log_losses(y_true, predictions).mean(axis=1)
        errors = np.abs(self.to_additive_scale(y_true) - predictions)
        return (errors if self.loss == "mae" else np.square(errors)).mean(axis=1)
