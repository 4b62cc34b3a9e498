"""One fit of a learner to a whole target: its view, its heads, and the sampling and transforms around them."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from foldwise.competition.losses import multiply_weights
from foldwise.competition.metrics import Metric
from foldwise.competition.problem_types import PROBLEM_TYPES, HeadProblem, ProblemType
from foldwise.competition.target_scaling import TargetScaler
from foldwise.errors import FoldwiseError
from foldwise.execution.executor import TaskContext
from foldwise.features.new_data import NewData
from foldwise.features.views import View
from foldwise.models.curve_pruning import set_pruner_factory
from foldwise.models.labeled_frame import LabeledFrame, normalize_weights
from foldwise.models.learner import Examples, Job, Learner, MultiValuePredictor, Predictor, Staged, StagedLearner
from foldwise.models.learners.constant import ConstantPredictor
from foldwise.models.metric_adapters import MetricAdapter, create_metric_adapter
from foldwise.models.spec import FitOptions
from foldwise.models.target_offsets import (
    RowOffsets,
    TargetOffsets,
    apply_offsets,
    create_offset_link,
    has_offsets,
    select_feature_columns,
    validate_offsets,
)
from foldwise.models.target_transforms import NONNEGATIVE_TRANSFORMS, TARGET_TRANSFORMS
from foldwise.models.view_encoding import encode_frames
from foldwise.storage.columns import CHUNK_ROWS, Frame, mask_to_indices, sample_evenly, to_numpy_index
from foldwise.utils.system_resources import assign_cpu_count

# For each head, the loss on the held-out rows after each round.
LossCurves = list[list[float]]

_MAX_CELLS_PER_CHUNK = 1 << 25
_SATURATED_DECISION_SCORE = 10.0
_MAX_DECODER_ROWS = 10_000
_UNFITTED_PREDICTOR = ConstantPredictor(np.full(1, np.nan))


@dataclass(frozen=True)
class FitPlan:
    """How to fit a model to any rows.

    Attributes:
        create_learner: Returns a new learner.
        options: The model file's options.
        problem_type: The type of the target.
        output_count: The number of columns of a prediction.
        uses_log_space: Whether the metric compares log1p values, as rmsle does.
        fit_context: What the learner receives. Its `task` and `classes` are set for each head.
        metric: Supplies the row weights and the target encoding that suit it. By default there are none.
        shared_adapter: The adapter of every fit, if they must not fit their own.
    """

    create_learner: Callable[[], Learner]
    options: FitOptions
    problem_type: ProblemType
    output_count: int
    uses_log_space: bool
    fit_context: Job
    metric: Metric = field(default_factory=Metric)
    shared_adapter: MetricAdapter | None = None

    @property
    def target_transform(self) -> str:
        is_tabular = self.fit_context.forecast is None
        is_logged = self.uses_log_space and is_tabular and not self.create_learner().needs_raw_target
        return self.options.target_transform or ("log1p" if is_logged else "none")

    @contextmanager
    def apply_task_context(self, task_context: TaskContext) -> Iterator["FitPlan"]:
        """Prepare the learner in this process, and yield the plan with the threads and deadline of `task_context`."""
        from threadpoolctl import threadpool_limits

        learner = self.create_learner()
        learner.prepare()
        learner.check_device()
        fit_context = replace(self.fit_context, threads=task_context.thread_count, deadline=task_context.deadline)
        if learner.writes_checkpoints:
            fit_context = replace(fit_context, checkpoint_directory=task_context.working_directory)
        # scikit-learn's OpenMP loops use every core unless the calling thread sets a limit.
        with threadpool_limits(task_context.thread_count, "openmp"), assign_cpu_count(task_context.thread_count):
            yield replace(self, fit_context=fit_context)

    def create_adapter(self, learner: Learner, train: LabeledFrame) -> MetricAdapter:
        """Return the adapter between the metric and `learner` for a fit to `train`."""
        # A run's predictions can be encoded as the target is, but an offset or scale column has the target's own scale.
        can_encode_offsets = self.options.offset and not self.options.scale_column and self.metric.target_encoder
        is_transformed = self.options.target_transform is not None
        is_transformed |= has_offsets(self.options) and not can_encode_offsets
        # Each fit has its own decoder.
        return copy.copy(self.shared_adapter) or create_metric_adapter(
            self.metric, learner, train.y_true, train.metadata, self.output_count, is_transformed
        )

    def share_adapter(self, train: LabeledFrame) -> "FitPlan":
        """Return a plan whose fits to subsets of `train` predict on the scale of a fit to all of it."""
        adapter = self.create_adapter(self.create_learner(), train)
        return replace(self, shared_adapter=adapter.create_shared_adapter(train.y_true, self.output_count))

    def has_decision_scores(self, learner: Learner) -> bool:
        """Return whether `learner` predicts decision scores where the target needs probabilities."""
        return learner.gives_margins and self.problem_type.predicts_probabilities

    def get_calibration_method(self, learner: Learner) -> str | None:
        """Return the `calibrate` option. If it is unset and `learner` gives decision scores, return a default."""
        default = "softmax" if self.problem_type.has_class_outputs and "multiclass" in learner.tasks else "platt"
        return self.options.calibrate or (default if self.has_decision_scores(learner) else None)

    def validate_learner(self, learner: Learner, frame: Frame) -> None:
        """Raise if `learner` or an option does not suit the target, or `learner` cannot read the columns of `frame`."""
        problem_type, options, task = self.problem_type, self.options, self.problem_type.name
        if problem_type.head_task not in learner.tasks:
            supported = " and ".join(learner.tasks)
            raise FoldwiseError(f"kind: the learner supports {supported} targets, but the target is {task}.")
        for key in ("calibrate", "target_transform", "clip", "keep_negatives"):
            if (value := getattr(options, key)) != getattr(FitOptions(), key) and key not in problem_type.fit_options:
                raise FoldwiseError(f"{key}={value!r} does not apply to a {task} target.")
        if options.calibrate == "softmax" and not problem_type.has_class_outputs:
            raise FoldwiseError(f"calibrate='softmax' does not apply to a {task} target.")
        if learner.needs_panel and options.target_transform not in (None, "none"):
            raise FoldwiseError("target_transform does not apply to a forecasting learner. Set `scale` under [params].")
        validate_offsets(options, learner, problem_type, self.output_count, frame)
        frame = select_feature_columns(frame, options)
        learner.view(frame).check(frame)


@dataclass
class _Head:
    """A predictor, the output columns that it fills, and the scaler of the targets that it was fitted to."""

    predictor: Predictor
    output_indices: list[int]
    target_scaler: TargetScaler = TargetScaler()  # noqa: RUF009 (it is immutable)


class FittedModel:
    """A model that is fitted on construction. It is pickled, so renaming an attribute needs a migration.

    Args:
        plan: The learner, options and seed.
        train: The training rows.
        rounds: For a staged learner, the number of rounds of each head. By default, the learner's maximum.
        eval_set: Held-out rows, on which a staged learner records `loss_curves` and stops early.
    """

    _adapter = MetricAdapter()
    _target_offsets: TargetOffsets | None = None
    # The training rows, targets and weights that the adapter's decoder is fitted to, until the rounds are final.
    _decoder_sample: tuple[Frame, np.ndarray, np.ndarray | None] | None = None

    def __init__(
        self, plan: FitPlan, train: LabeledFrame, rounds: list[int] | None = None, eval_set: LabeledFrame | None = None
    ) -> None:
        learner, seed = plan.create_learner(), plan.fit_context.seed
        self._problem_type_name = plan.problem_type.name
        self._output_count, self._target_transform = plan.output_count, plan.target_transform
        self._has_decision_scores = plan.has_decision_scores(learner)
        self._negative_sampling_rate = plan.options.keep_negatives
        train = train.drop_zero_weight_rows()
        if not len(train.frame):
            raise FoldwiseError("every training row has weight=0. Give some rows of each fold a positive weight.")
        train = self._downsample_negatives(_subsample_training_rows(_drop_unscored_rows(train, plan), plan), seed)
        if self._target_transform in NONNEGATIVE_TRANSFORMS and (minimum := train.y_true.min()) < 0:
            raise FoldwiseError(f"target_transform={plan.target_transform!r} needs targets >= 0, but one is {minimum}.")
        # An offset or a trend may carry the forecast of a series that is never negative below 0.
        is_nonnegative = has_offsets(plan.options) and "series" in train.metadata.columns and train.y_true.min() >= 0
        self._clip_bounds: Any = (0 if plan.uses_log_space or is_nonnegative else -np.inf, np.inf)
        if plan.options.clip is not None:
            self._clip_bounds = np.quantile(train.y_true, [plan.options.clip, 1 - plan.options.clip], axis=0)
        self._unseen_class_probability = 0.5 / (len(train.frame) + 1)
        features = select_feature_columns(train.frame, plan.options)
        context = (train.context_frame or features).select(features.columns)
        if eval_set is not None:
            eval_set = self._downsample_negatives(eval_set, seed + 1)
        frames = [data.frame for data in (train, eval_set) if data]
        self._view, encoded = encode_frames(learner.view(features), features, context, frames)

        self._adapter = plan.create_adapter(learner, train)
        if has_offsets(plan.options):
            link = create_offset_link(plan.problem_type, plan.target_transform, self._adapter)
            self._target_offsets = TargetOffsets(plan.options, train.frame, plan.output_count, link)
        inputs = [self._create_examples(train, encoded[0], self._compute_training_weights(train, plan.metric, learner))]
        if eval_set is not None:
            eval_weights = eval_set.metadata.score_weights
            if self._adapter.uses_loss_factors:
                eval_weights = plan.metric.compute_loss_weights(eval_set.y_true, eval_set.metadata)
            inputs.append(self._create_examples(eval_set, encoded[1], eval_weights))
        row_offsets = [offsets for data in (train, eval_set) if data and (offsets := self._read_offsets(data.frame))]
        if self._adapter.balances_classes:
            self._negative_sampling_rate = 1
        self._heads = []
        joint_fits: list[tuple[_Head, Examples, Job]] = []
        problems = plan.problem_type.define_heads(train.y_true, plan.output_count, learner.tasks)
        problems = self._adapter.adapt_heads(problems)
        if len(problems) > 1:
            # A trial's threshold is for the mean loss of all the heads.
            set_pruner_factory(None)
        for index, problem in enumerate(problems):
            fit_context = replace(plan.fit_context, task=problem.task, classes=problem.class_count)
            fit_context = replace(fit_context, class_codes=_encode_classes(plan, problem))
            fit_context = self._adapter.adapt_context(fit_context, index)
            examples = [replace(subset, y=problem.encode_labels(subset.y)) for subset in inputs]
            if row_offsets:
                examples = [
                    apply_offsets(
                        subset,
                        offsets.select_outputs(problem.output_indices),
                        plan.options,
                        plan.metric,
                        learner,
                        fit_context,
                    )
                    for subset, offsets in zip(examples, row_offsets, strict=True)
                ]
            # Relevances and times have a meaningful zero and unit.
            is_scalable = fit_context.is_regression and not fit_context.has_relative_scores
            scaler = _fit_target_scaler(learner, examples[0].y) if is_scalable else TargetScaler()
            examples = [replace(subset, y=scaler.transform_targets(subset.y)) for subset in examples]
            if learner.fits_heads_jointly and not self._fit_constant(fit_context, examples[0]):
                self._heads.append(_Head(_UNFITTED_PREDICTOR, problem.output_indices, scaler))
                joint_fits.append((self._heads[-1], examples[0], fit_context))
                continue
            predictor = self._fit_head(learner, fit_context, rounds[index] if rounds else None, *examples)
            self._heads.append(_Head(predictor, problem.output_indices, scaler))
        if joint_fits:
            heads, train_sets, fit_contexts = zip(*joint_fits, strict=True)
            for head, predictor in zip(heads, learner.fit_heads(list(train_sets), list(fit_contexts)), strict=True):
                head.predictor = predictor
        if self._adapter.needs_training_outputs:
            positions = sample_evenly(len(train.frame), _MAX_DECODER_ROWS)
            index_array, weights = to_numpy_index(positions), inputs[0].weights
            sample_weights = None if weights is None else weights[index_array]
            targets = self._adapter.encode_decoder_targets(inputs[0].y, train.metadata)[index_array]
            self._decoder_sample = (train.frame.take(positions).in_memory(), targets, sample_weights)
            self._fit_decoder(is_final=eval_set is None)

    @property
    def view(self) -> View:
        return self._view

    @property
    def heads(self) -> list[_Head]:
        return self._heads

    @property
    def loss_curves(self) -> LossCurves:
        """Each head's curve, which is empty if the head is constant or had no `eval_set`."""
        return [getattr(head.predictor, "curve", []) for head in self._heads]

    def can_truncate_rounds(self, rounds: list[int]) -> bool:
        """Return whether each head with a curve ran at least its entry of `rounds`, and can be cut back to it."""
        return all(
            len(curve) >= count and getattr(head.predictor, "can_truncate", True)
            for head, count, curve in zip(self._heads, rounds, self.loss_curves, strict=True)
            if curve
        )

    def truncate_rounds(self, rounds: list[int]) -> None:
        """Make each head with a curve predict with only as many rounds as its entry of `rounds`."""
        for head, count, curve in zip(self._heads, rounds, self.loss_curves, strict=True):
            if curve:
                cast(Staged, head.predictor).stop_at(count)
        self._fit_decoder(is_final=True)

    def compute_importances(self) -> dict[str, float]:
        """Return each column's fraction of the total gain, or nothing if the learner does not report gains."""
        gains = [get_gains() for head in self._heads if (get_gains := getattr(head.predictor, "importances", None))]
        feature_counts = self._view.feature_counts if np.sum(gains) > 0 else {}
        fractions = np.sum(gains, axis=0) / (np.sum(gains) or 1)
        ends = np.cumsum(list(feature_counts.values()), dtype=np.int64)
        return {
            name: float(fractions[end - count : end].sum())
            for (name, count), end in zip(feature_counts.items(), ends, strict=True)
        }

    def predict(self, frame: Frame) -> np.ndarray:
        """Return the predictions for `frame`, with shape (rows, outputs)."""
        predictions: np.ndarray = np.empty((len(frame), self._output_count), self._problem_type.prediction_dtype)
        chunk_size = min(CHUNK_ROWS, _MAX_CELLS_PER_CHUNK // max(len(frame.columns), self._output_count))
        for start, chunk in zip(range(0, len(frame), chunk_size), frame.chunks(chunk_size), strict=True):
            predictions[start : start + chunk_size] = self._predict_chunk(chunk)
        if not np.isfinite(predictions).all():
            raise FoldwiseError("the learner predicted NaN or an infinite value.")
        return predictions

    def set_thread_count(self, thread_count: int) -> bool:
        """Predict on `thread_count` threads if the learner's predictor has this method, and return whether it has."""
        setters = [setter for head in self._heads if (setter := getattr(head.predictor, "set_thread_count", None))]
        for setter in setters:
            setter(thread_count)
        return bool(setters)

    def update_history(self, new_data: NewData) -> None:
        """Make the heads that forecast from history continue from the end of the newer history in `new_data`."""
        for head in self._heads:
            if update_history := getattr(head.predictor, "update_history", None):
                update_history(new_data, head.output_indices[0])

    def predict_nested_values(self, frame: Frame, values: list[Any]) -> list[np.ndarray]:
        """Return the predictions for `frame` under each of `values` of the learner's `nested` setting."""
        x = self._view.apply(frame)
        by_head = [cast(MultiValuePredictor, head.predictor).predict_each(x, values) for head in self._heads]
        return [self._combine_head_predictions(predictions, frame) for predictions in zip(*by_head, strict=True)]

    @property
    def _problem_type(self) -> ProblemType:
        return PROBLEM_TYPES[self._problem_type_name]

    def _get_extreme_output(self, is_positive: bool) -> float:
        """Return the output for a class that every training row had, or that none had."""
        if self._has_decision_scores:
            return _SATURATED_DECISION_SCORE if is_positive else -_SATURATED_DECISION_SCORE
        return 1 - self._unseen_class_probability if is_positive else self._unseen_class_probability

    def _predict_chunk(self, frame: Frame) -> np.ndarray:
        x = self._view.apply(frame)
        return self._combine_head_predictions([head.predictor.predict(x) for head in self._heads], frame)

    def _fit_decoder(self, is_final: bool) -> None:
        if self._decoder_sample:
            frame, y_true, weights = self._decoder_sample
            x = self._view.apply(frame)
            outputs = self._collect_head_outputs([head.predictor.predict(x) for head in self._heads], frame)
            self._adapter.fit_decoder(outputs, y_true, weights)
        if is_final:
            self._decoder_sample = None

    def _read_offsets(self, frame: Frame) -> RowOffsets | None:
        return self._target_offsets.read_rows(frame) if self._target_offsets else None

    def _collect_head_outputs(self, head_predictions: Sequence[np.ndarray], frame: Frame) -> np.ndarray:
        output_count = self._adapter.head_output_count or self._output_count
        values = np.full((len(frame), output_count), self._get_extreme_output(is_positive=False))
        row_offsets = self._read_offsets(frame)
        for head, predictions in zip(self._heads, head_predictions, strict=True):
            restored = head.target_scaler.restore_predictions(predictions)
            restored = np.reshape(restored, (-1, len(head.output_indices)))
            if row_offsets and not self._problem_type.predicts_probabilities:
                restored = row_offsets.select_outputs(head.output_indices).restore_values(restored)
            elif row_offsets and not isinstance(head.predictor, ConstantPredictor):
                restored = row_offsets.select_outputs(head.output_indices).restore_probabilities(restored)
            values[:, head.output_indices] = restored
        return values

    def _combine_head_predictions(self, head_predictions: Sequence[np.ndarray], frame: Frame) -> np.ndarray:
        values = self._adapter.decode_outputs(self._collect_head_outputs(head_predictions, frame))
        if not self._problem_type.predicts_probabilities:
            values = np.clip(TARGET_TRANSFORMS[self._target_transform][1](values), *self._clip_bounds)
            return self._problem_type.normalize_predictions(values)
        if self._has_decision_scores:
            return values
        if values.min() < 0 or values.max() > 1 + 1e-6:
            raise FoldwiseError(f"the learner gave probabilities outside 0 to 1: {values.min()} to {values.max()}.")
        if self._problem_type.has_class_outputs:
            return self._problem_type.normalize_predictions(values)
        # Undo the inflation of the odds that downsampling the negatives caused.
        rate = self._negative_sampling_rate
        return values * rate / (values * rate + np.maximum(1 - values, 0))

    def _downsample_negatives(self, data: LabeledFrame, seed: int) -> LabeledFrame:
        if self._negative_sampling_rate == 1:
            return data
        is_sampled = np.random.default_rng(seed).random(len(data.frame), np.float32) < self._negative_sampling_rate
        return data.take_rows(mask_to_indices(is_sampled | (data.y_true[:, 0] == 1)))

    def _compute_training_weights(self, train: LabeledFrame, metric: Metric, learner: Learner) -> np.ndarray | None:
        # A learner that takes no weights gets only those that `weight` sets, so that it can refuse them.
        if not learner.supports_weights:
            return train.metadata.weights
        weights = train.metadata.training_weights
        factors = metric.compute_loss_factors(train.y_true, weights) if self._adapter.uses_loss_factors else None
        return multiply_weights(weights, factors)

    def _create_examples(self, data: LabeledFrame, x: Any, weights: np.ndarray | None) -> Examples:
        """Return `data`, whose view is `x`, as the learner's input, except that `y` has a column for each target."""
        y = data.y_true
        if not self._problem_type.predicts_probabilities:
            y = TARGET_TRANSFORMS[self._target_transform][0](y.astype(np.float64))
        y = self._adapter.encode_targets(y, data.metadata)
        return Examples(x, y, normalize_weights(weights), data.metadata)

    def _fit_head(
        self, learner: Learner, fit_context: Job, rounds: int | None, train: Examples, eval_set: Examples | None = None
    ) -> Predictor:
        fit_context.check_deadline()
        if constant := self._fit_constant(fit_context, train):
            return constant
        if not isinstance(learner, StagedLearner):
            return learner.fit(train, fit_context)
        eval_set = _mask_unseen_classes(eval_set, fit_context) if eval_set else None
        return learner.fit_rounds(train, fit_context, rounds or learner.rounds, eval_set)

    def _fit_constant(self, fit_context: Job, train: Examples) -> Predictor | None:
        """Return the predictor of a head whose labels in `train` leave nothing to learn, and otherwise None."""
        if fit_context.native_loss in ("cox", "aft") and not np.any(train.metadata.events):
            return ConstantPredictor(np.zeros(1))
        if train.y.min() == train.y.max():
            if fit_context.task == "regression":
                return ConstantPredictor(train.y[:1].copy())
            is_positive = fit_context.task == "multiclass" or train.y[0] == 1
            return ConstantPredictor(np.array([self._get_extreme_output(is_positive)]))
        return None


def select_best_rounds(curves_per_fit: list[LossCurves]) -> list[int]:
    """Return, for each head, the number of rounds that minimizes the mean of `curves_per_fit`.

    Only the rounds that every fit reached are compared.
    """
    rounds = []
    for head_curves in zip(*curves_per_fit, strict=True):
        curves = [curve for curve in head_curves if curve]
        length = min(map(len, curves), default=0)
        rounds.append(1 + int(np.argmin(np.mean([curve[:length] for curve in curves], axis=0))) if length else 1)
    return rounds


def _encode_classes(plan: FitPlan, problem: HeadProblem) -> tuple[tuple[str, int], ...]:
    """Return `Job.class_codes` for the head `problem`, unless its classes are not those of the target."""
    labels = [label for label, _ in plan.fit_context.class_codes]
    if not labels or problem.task != plan.problem_type.name:
        return ()
    return tuple(zip(labels, problem.encode_labels(np.arange(len(labels))[:, None]).tolist(), strict=True))


def _fit_target_scaler(learner: Learner, y: np.ndarray) -> TargetScaler:
    return TargetScaler.fit(y, learner.is_shift_equivariant, learner.is_scale_equivariant, learner.min_target_std)


def _drop_unscored_rows(train: LabeledFrame, plan: FitPlan) -> LabeledFrame:
    """Drop the rows that the metric ignores, unless it ignores all of them."""
    factors = plan.metric.compute_loss_factors(train.y_true, None)
    return train if factors is None or not factors.any() else train.take_rows(mask_to_indices(factors > 0))


def _subsample_training_rows(train: LabeledFrame, plan: FitPlan) -> LabeledFrame:
    """Apply `train_share`: take the latest rows under time validation, and otherwise random rows or queries."""
    row_count = len(train.frame)
    sample_size = math.ceil(plan.options.train_share * row_count)
    if sample_size == row_count:
        return train
    rng, queries = np.random.default_rng([plan.fit_context.seed, 1]), train.metadata.queries
    if plan.fit_context.in_time_order:
        if queries is None:
            return train.take_rows(range(row_count - sample_size, row_count))
        sampled_queries = queries[-sample_size:]
    elif queries is None:
        return train.take_rows(np.sort(rng.choice(row_count, sample_size, replace=False)))
    else:
        query_ids = np.unique(queries)
        sampled_queries = rng.choice(query_ids, math.ceil(plan.options.train_share * len(query_ids)), replace=False)
    return train.take_rows(mask_to_indices(np.isin(queries, sampled_queries)))


def _mask_unseen_classes(eval_set: Examples, fit_context: Job) -> Examples:
    """Give zero weight to rows of a class that training lacked."""
    is_unseen = (eval_set.y < 0) & (fit_context.task == "multiclass")
    if not is_unseen.any():
        return eval_set
    weights = multiply_weights(eval_set.weights, (~is_unseen).astype(np.float32))
    return replace(eval_set, y=np.maximum(eval_set.y, 0), weights=weights)
