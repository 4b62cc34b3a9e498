"""A per-row offset and scale of the target, both read from columns of the dataset.

A regression learner fits `(transform(y) - offset) / scale`. A classifier starts from the offset, as log odds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.competition.losses import multiply_weights
from foldwise.competition.metrics import Metric
from foldwise.competition.metrics.regression import RelativeErrorMetric
from foldwise.competition.problem_types import ProblemType
from foldwise.competition.row_metadata import NO_METADATA
from foldwise.errors import FoldwiseError
from foldwise.features.column_selection import require_column
from foldwise.features.steps.run_predictions import OFFSET_COLUMN_PREFIX
from foldwise.models.labeled_frame import normalize_weights
from foldwise.models.learner import Examples, Job, Learner
from foldwise.models.metric_adapters import MetricAdapter
from foldwise.models.spec import FitOptions
from foldwise.models.target_transforms import NONNEGATIVE_TRANSFORMS, TARGET_TRANSFORMS
from foldwise.storage.columns import Frame
from foldwise.utils.activations import compute_logit, compute_sigmoid, compute_softmax

_MAX_SAMPLE_ROWS = 100_000
_MIN_PROBABILITY = 1e-7
_MAX_RELATIVE_TARGET = 5.0


@dataclass(frozen=True)
class RowOffsets:
    """The `offsets` and the `scales` of some rows, each with shape (rows, outputs)."""

    offsets: np.ndarray
    scales: np.ndarray

    def select_outputs(self, output_indices: list[int]) -> "RowOffsets":
        """Return the offsets of the head that fills `output_indices`."""
        return RowOffsets(self.offsets[:, output_indices], self.scales[:, output_indices])

    def normalize_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the targets that a regression head fits in place of the 1-D `y`."""
        return (y - self.offsets[:, 0]) / self.scales[:, 0]

    def weight_rows(self, weights: np.ndarray | None, power: float) -> np.ndarray | None:
        """Return `weights` multiplied by the scales to the `power`, with a mean of 1."""
        return normalize_weights(multiply_weights(weights, (self.scales[:, 0] / self.scales.max()) ** power))

    def restore_values(self, predictions: np.ndarray) -> np.ndarray:
        """Invert `normalize_targets` for a head's `predictions`, with shape (rows, 1)."""
        return predictions * self.scales + self.offsets

    def restore_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Add the offsets to the log odds of a head's `probabilities`, with shape (rows, outputs)."""
        if probabilities.shape[1] == 1:
            return compute_sigmoid(compute_logit(probabilities) + self.offsets)
        return compute_softmax(np.log(np.maximum(probabilities, 1e-30)) + self.offsets, 1)


class TargetOffsets:
    """Reads the offset and scale columns of a model. It is pickled with the fitted model.

    A missing offset becomes the mean of the training rows' offsets. A scale that is missing or not positive becomes the
    median of their valid scales.

    Args:
        options: The model file's options.
        train_frame: The training rows.
        output_count: The number of columns of a prediction.
        link: Maps the predictions of the model's `offset` to the learner's scale.
    """

    def __init__(
        self, options: FitOptions, train_frame: Frame, output_count: int, link: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._offset_names, self._scale_names = _get_offset_columns(options, output_count), options.scale_column
        self._link = link if options.offset else np.asarray
        self._output_count, train_frame = output_count, train_frame.spread(_MAX_SAMPLE_ROWS)
        # Downsampling the negatives raises the log odds of the rows that the learner sees.
        self._sampling_shift = -np.log(options.keep_negatives)
        offsets = np.ma.masked_invalid(self._link(train_frame.matrix(self._offset_names)))
        self._default_offsets = np.ma.filled(offsets.mean(axis=0), 0) if self._offset_names else np.zeros(0)
        valid_scales = [scales[_is_valid_scale(scales)] for scales in train_frame.matrix(self._scale_names).T]
        self._default_scales = np.array([np.median(scales) if len(scales) else 1.0 for scales in valid_scales])

    def read_rows(self, frame: Frame) -> RowOffsets:
        """Return the offsets and scales of the rows of `frame`."""
        offsets = np.zeros((len(frame), 1))
        if self._offset_names:
            offsets = self._link(frame.matrix(self._offset_names))
            offsets = np.where(np.isfinite(offsets), offsets, self._default_offsets) + self._sampling_shift
        shape = len(frame), self._output_count
        return RowOffsets(np.broadcast_to(offsets, shape), np.broadcast_to(self._read_scales(frame), shape))

    def _read_scales(self, frame: Frame) -> np.ndarray:
        if not self._scale_names:
            return np.ones(1)
        scales = frame.matrix(self._scale_names)
        return np.where(_is_valid_scale(scales), scales, self._default_scales)


def has_offsets(options: FitOptions) -> bool:
    """Return whether `options` set an offset or a scale."""
    return bool(options.offset or options.offset_column or options.scale_column)


def create_offset_link(
    problem_type: ProblemType, target_transform: str, adapter: MetricAdapter
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from predictions of `problem_type` to the targets after `target_transform` and `adapter`."""
    if problem_type.has_class_outputs:
        return _compute_log_probabilities
    if problem_type.predicts_probabilities:
        return compute_logit
    return partial(_transform_predictions, target_transform, adapter)


def apply_offsets(
    examples: Examples, offsets: RowOffsets, options: FitOptions, metric: Metric, learner: Learner, fit_context: Job
) -> Examples:
    """Return one head's `examples` with their `offsets`, as initial scores or as a normalized and reweighted target.

    `options`, `metric`, `learner` and `fit_context` decide the weights.
    """
    if not fit_context.is_regression:
        return replace(examples, initial_scores=offsets.offsets)
    y, weights = offsets.normalize_targets(examples.y), examples.weights
    degree, power = learner.get_loss_degree(fit_context), options.scale_weight_power
    if options.scale_column and learner.supports_weights:
        weights = offsets.weight_rows(weights, degree if power is None else power)
    if power == 0 and learner.supports_weights and isinstance(metric, RelativeErrorMetric):
        # A target far above its scale, as after a run of zeros, has a bounded relative error.
        factors = (_MAX_RELATIVE_TARGET / np.maximum(np.abs(y), _MAX_RELATIVE_TARGET)) ** degree
        weights = normalize_weights(multiply_weights(weights, factors))
    return replace(examples, y=y, weights=weights)


def select_feature_columns(frame: Frame, options: FitOptions) -> Frame:
    """Return `frame` without the offset and scale columns of `options`, which are not features."""
    if not has_offsets(options):
        return frame
    names = {*options.offset_column, *options.scale_column}
    return frame.select(
        name for name in frame.columns if name not in names and not name.startswith(OFFSET_COLUMN_PREFIX)
    )


def validate_offsets(
    options: FitOptions, learner: Learner, problem_type: ProblemType, output_count: int, frame: Frame
) -> None:
    """Raise unless the offset and scale columns of `options` suit the learner and the target.

    Args:
        options: The model file's options.
        learner: The learner to fit.
        problem_type: The type of the target.
        output_count: The number of columns of a prediction.
        frame: The dataset's columns.
    """
    if options.scale_weight_power and not options.scale_column:
        raise FoldwiseError(f"scale_weight_power={options.scale_weight_power} requires scale_column.")
    for name in [*options.offset_column, *options.scale_column]:
        if (role := require_column(name, frame.columns).role) != "number":
            raise FoldwiseError(f"an offset or scale must be a number column, but {name!r} has role={role!r}.")
    is_classification, task = problem_type.predicts_probabilities, problem_type.name
    supports_offsets = is_classification or "clip" in problem_type.fit_options
    if options.scale_column and (is_classification or not supports_offsets):
        raise FoldwiseError(f"scale_column={options.scale_column!r} does not apply to a {task} target.")
    if (scale_count := len(options.scale_column)) not in (0, 1, output_count):
        raise FoldwiseError(f"scale_column names {scale_count} columns, but the model has {output_count} outputs.")
    if not (offset_names := _get_offset_columns(options, output_count)):
        return
    if not supports_offsets:
        raise FoldwiseError(f"an offset does not apply to a {task} target. Use the `predictions` step instead.")
    column_count = len(offset_names)
    if column_count != output_count and (column_count > 1 or problem_type.has_class_outputs):
        raise FoldwiseError(f"offset_column names {column_count} columns, but the model has {output_count} outputs.")
    if is_classification and not learner.supports_initial_scores:
        raise FoldwiseError(
            f"an offset for a {task} target requires a learner that takes an initial score: boost, lightgbm, xgboost "
            "or catboost. For another learner, add the values as a feature, as the `predictions` step does."
        )
    if not is_classification and not learner.is_shift_equivariant:
        raise FoldwiseError(
            "the learner's objective depends on the target's origin, so it cannot fit residuals from an offset. "
            "Use a squared or absolute loss, or divide the target by scale_column."
        )


def _get_offset_columns(options: FitOptions, output_count: int) -> list[str]:
    if options.offset:
        return [f"{OFFSET_COLUMN_PREFIX} {index}" for index in range(output_count)]
    return options.offset_column


def _compute_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def _transform_predictions(target_transform: str, adapter: MetricAdapter, predictions: np.ndarray) -> np.ndarray:
    minimum = 0 if target_transform in NONNEGATIVE_TRANSFORMS else -np.inf
    return adapter.encode_targets(TARGET_TRANSFORMS[target_transform][0](np.maximum(predictions, minimum)), NO_METADATA)


def _is_valid_scale(scales: np.ndarray) -> np.ndarray:
    return np.isfinite(scales) & (scales > 0)
