"""Adapters between a metric and a learner, which decide what the learner's heads are fitted to.

A learner that implements one of the metric's `native_losses` gets the labels as they are. Any other gets a standard
problem whose solution suits the metric. An adapter belongs to one fit, and is pickled with it.
"""

from dataclasses import replace

import numpy as np

from foldwise.competition.decision_rules import rescale_odds
from foldwise.competition.losses import NativeLoss, compute_quantile
from foldwise.competition.metrics import Metric
from foldwise.competition.metrics.probabilities import ClassBalancedMetric
from foldwise.competition.problem_types import HeadProblem
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.target_encoders import TargetEncoder
from foldwise.competition.target_scaling import TargetScaler
from foldwise.competition.windows import BinnedDistribution, has_spikes
from foldwise.models.learner import Job, Learner


class MetricAdapter:
    """The adapter that changes nothing.

    Attributes:
        head_output_count: The number of columns that the heads fill, if it is not that of the model's predictions.
        needs_training_outputs: Whether `fit_decoder` must be called before `decode_outputs`.
        uses_loss_factors: Whether training rows are weighted by the metric's `compute_loss_factors`.
        balances_classes: Whether probabilities are for equally frequent classes, whatever the training rows hold.
    """

    head_output_count: int | None = None
    needs_training_outputs: bool = False
    uses_loss_factors: bool = True
    balances_classes: bool = False

    def create_shared_adapter(self, y_true: np.ndarray, output_count: int) -> "MetricAdapter | None":
        """Return the adapter that keeps fits to subsets of `y_true` on one scale, or None if each can have its own.

        `output_count` is the number of columns of a prediction.
        """
        return None

    def adapt_heads(self, heads: list[HeadProblem]) -> list[HeadProblem]:
        """Return the heads to fit in place of the problem type's `heads`."""
        return heads

    def adapt_context(self, fit_context: Job, head_index: int) -> Job:
        """Return `fit_context` as the head at `head_index` receives it."""
        return fit_context

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        """Return the heads' targets for the training or held-out rows that `y_true` and `metadata` describe."""
        return y_true

    def encode_decoder_targets(self, y: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        """Return what `fit_decoder` receives for the rows that the heads' targets `y` and `metadata` describe."""
        return y

    def fit_decoder(self, outputs: np.ndarray, y_true: np.ndarray, weights: np.ndarray | None) -> None:
        """Fit `decode_outputs` to the heads' `outputs` for training rows with the targets `y_true` and `weights`."""

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the model's predictions for the heads' `outputs`."""
        return outputs


class NativeLossAdapter(MetricAdapter):
    """Passes `native_loss`, and the cutoff or the quantiles of `metric`, to the learner."""

    def __init__(self, native_loss: NativeLoss, metric: Metric) -> None:
        self._native_loss, self._top_k, self._quantiles = native_loss, metric.top_k, metric.quantiles
        self._metric_name = "" if metric.user_code else metric.name

    def adapt_context(self, fit_context: Job, head_index: int) -> Job:
        quantile = self._quantiles[head_index] if self._quantiles else None
        fit_context = replace(fit_context, native_loss=self._native_loss, metric_name=self._metric_name)
        return replace(fit_context, quantile=quantile, top_k=self._top_k)


class RescaledScoreAdapter(NativeLossAdapter):
    """Maps ranking scores or risks, whose scale is arbitrary, linearly onto the target that a regression would fit.

    Folds, seeds and learners then share one scale, so they can be averaged. The target encoder of `metric`, if any, is
    fitted to the training rows' `y_true` and `metadata`.
    """

    needs_training_outputs = True

    def __init__(self, native_loss: NativeLoss, metric: Metric, y_true: np.ndarray, metadata: RowMetadata) -> None:
        super().__init__(native_loss, metric)
        self._encoder = (metric.target_encoder or TargetEncoder)(y_true[:, 0], metadata)
        self._scaler = TargetScaler()

    def create_shared_adapter(self, y_true: np.ndarray, output_count: int) -> MetricAdapter:
        return self

    def encode_decoder_targets(self, y: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        return self._encoder.encode_targets(y[:, 0], metadata)[:, None]

    def fit_decoder(self, outputs: np.ndarray, y_true: np.ndarray, weights: np.ndarray | None) -> None:
        self._scaler = TargetScaler.fit_to_scores(outputs, y_true, weights)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return self._scaler.restore_predictions(outputs)


class EncodedTargetAdapter(MetricAdapter):
    """Fits an `encoder_class` to each column of the training rows' `y_true`, with their `metadata`."""

    def __init__(self, encoder_class: type[TargetEncoder], y_true: np.ndarray, metadata: RowMetadata) -> None:
        self._encoders = [encoder_class(column, metadata) for column in y_true.T]

    def create_shared_adapter(self, y_true: np.ndarray, output_count: int) -> MetricAdapter:
        return self

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        pairs = zip(self._encoders, y_true.T, strict=True)
        return np.column_stack([encoder.encode_targets(column, metadata) for encoder, column in pairs])

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        pairs = zip(self._encoders, outputs.T, strict=True)
        return np.column_stack([encoder.decode_predictions(column) for encoder, column in pairs])


class ResidualQuantileAdapter(MetricAdapter):
    """Adds the `quantiles` of the training residuals to one head, since heads with the same loss would be equal."""

    head_output_count = 1
    needs_training_outputs = True

    def __init__(self, quantiles: tuple[float, ...]) -> None:
        self._quantiles = quantiles
        self._offsets = np.zeros(len(quantiles))

    def adapt_heads(self, heads: list[HeadProblem]) -> list[HeadProblem]:
        return heads[:1]

    def fit_decoder(self, outputs: np.ndarray, y_true: np.ndarray, weights: np.ndarray | None) -> None:
        residuals = (y_true - outputs)[:, 0]
        self._offsets = np.array([compute_quantile(residuals, quantile, weights) for quantile in self._quantiles])

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs + self._offsets


class DensestWindowAdapter(MetricAdapter):
    """Classifies rows into bins of the training rows' `y_true`, and predicts the center of the densest window."""

    needs_training_outputs = True

    def __init__(self, y_true: np.ndarray) -> None:
        self._distribution = BinnedDistribution(y_true[:, 0])
        self.head_output_count = self._distribution.bin_count

    def adapt_heads(self, heads: list[HeadProblem]) -> list[HeadProblem]:
        bin_count = self._distribution.bin_count
        return [HeadProblem("multiclass", bin_count, list(range(bin_count)), heads[0].encode_labels)]

    def adapt_context(self, fit_context: Job, head_index: int) -> Job:
        return replace(fit_context, loss="logloss")

    def encode_targets(self, y_true: np.ndarray, metadata: RowMetadata) -> np.ndarray:
        return self._distribution.assign_bins(y_true)

    def fit_decoder(self, outputs: np.ndarray, y_true: np.ndarray, weights: np.ndarray | None) -> None:
        self._distribution.select_window_width(outputs, weights)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return self._distribution.find_centers(outputs)[:, None]


class ClassWeightAdapter(MetricAdapter):
    """For a learner whose row weights already balance the classes."""

    balances_classes = True

    def create_shared_adapter(self, y_true: np.ndarray, output_count: int) -> MetricAdapter:
        # Balancing each subset would discard the differences between their class frequencies.
        return ClassPriorAdapter(y_true, output_count)


class ClassPriorAdapter(ClassWeightAdapter):
    """Divides the class frequencies of `y_true` out of the probabilities of a learner that takes no row weights."""

    uses_loss_factors = False

    def __init__(self, y_true: np.ndarray, output_count: int) -> None:
        counts = np.maximum(np.bincount(y_true[:, 0], minlength=max(output_count, 2)), 1)
        self._factors = 1 / counts if output_count > 1 else counts[:1] / counts[1]

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return rescale_odds(outputs, self._factors, has_class_outputs=len(self._factors) > 1)


def create_metric_adapter(
    metric: Metric, learner: Learner, y_true: np.ndarray, metadata: RowMetadata, output_count: int, is_transformed: bool
) -> MetricAdapter:
    """Return the adapter for one fit.

    Args:
        metric: The competition's metric.
        learner: The learner to fit.
        y_true: The training labels, with shape (rows, targets).
        metadata: The metadata of the same rows.
        output_count: The number of columns of a prediction.
        is_transformed: Whether the model sets `target_transform`, which replaces the metric's own encoding.
    """
    for native_loss in metric.native_losses:
        if native_loss not in learner.native_losses:
            continue
        if metric.quantiles:
            return NativeLossAdapter(native_loss, metric)
        return RescaledScoreAdapter(native_loss, metric, y_true, metadata)
    if metric.quantiles:
        return ResidualQuantileAdapter(metric.quantiles)
    # An objective with a link function, such as Poisson's, has its own view of the target.
    if metric.target_encoder and (metric.problem_name or (learner.is_shift_equivariant and not is_transformed)):
        return EncodedTargetAdapter(metric.target_encoder, y_true, metadata)
    # Decision scores become probabilities only when they are calibrated, after the fit.
    if y_true.shape[1] > 1 or learner.gives_margins:
        return MetricAdapter()
    if isinstance(metric, ClassBalancedMetric):
        # Unequal weights reduce the effective row count, and boosted trees then overfit the rare class sooner.
        uses_weights = learner.supports_weights and learner.round_type != "tree"
        return ClassWeightAdapter() if uses_weights else ClassPriorAdapter(y_true, output_count)
    can_classify = "multiclass" in learner.tasks and not is_transformed
    if metric.rule_type == "densest_window" and can_classify and has_spikes(y_true[:, 0]):
        return DensestWindowAdapter(y_true)
    return MetricAdapter()
