"""Problem types: how a target's labels map to a model's outputs. Defining a subclass with a `name` registers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from foldwise.competition.metrics import Metric
from foldwise.errors import FoldwiseError
from foldwise.utils.activations import compute_logit, compute_sigmoid, compute_softmax

# The problems that a learner solves. Every problem type is decomposed into these.
SingleTask = Literal["binary", "multiclass", "regression"]

PROBLEM_TYPES: dict[str, "ProblemType"] = {}


@dataclass(frozen=True)
class HeadProblem:
    """One single-target problem for a learner.

    Attributes:
        task: The learner's task.
        class_count: The number of classes, or 0 for a regression.
        output_indices: The columns of the model's prediction that this head fills.
        encode_labels: Maps `y_true`, with shape (rows, targets), to the learner's 1-D labels.
    """

    task: SingleTask
    class_count: int
    output_indices: list[int]
    encode_labels: Callable[[np.ndarray], np.ndarray]


class ProblemType:
    """A stateless description of one kind of target. The defaults describe one probability per target.

    Attributes:
        name: Shown to users, and stored in fitted models.
        task: The `task` in run records, keys and a step's `Labels`.
        head_task: The task that a learner must support.
        predicts_probabilities: Whether outputs are probabilities, as opposed to unbounded values.
        has_class_outputs: Whether there is one output per class, as opposed to one per target.
        prediction_types: The `Metric.prediction_type` values that can score it.
        fit_options: The problem-specific options of a model file that apply to it.
    """

    name: ClassVar[str]
    task: ClassVar[str]
    head_task: ClassVar[SingleTask] = "binary"
    predicts_probabilities: ClassVar[bool] = True
    has_class_outputs: ClassVar[bool] = False
    prediction_types: ClassVar[tuple[str, ...]] = ("probability", "label", "ordinal")
    fit_options: ClassVar[tuple[str, ...]] = ("calibrate",)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            PROBLEM_TYPES[cls.name] = cls()

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        """Return whether a target has this type. If several types match, the one defined last is used.

        Args:
            metric: The competition's metric.
            target_count: The number of target columns.
            class_count: The number of distinct labels, or 0 for a numeric target.
        """
        raise NotImplementedError

    @property
    def prediction_dtype(self) -> type:
        return np.float32 if self.predicts_probabilities else np.float64

    def get_output_names(self, target_names: list[str], classes: list[str], quantiles: Sequence[float]) -> list[str]:
        """Return the name of each column of a prediction, given the `target_names`, `classes` and `quantiles`."""
        return classes if self.has_class_outputs else target_names

    def define_heads(self, y_true: np.ndarray, output_count: int, learner_tasks: Sequence[str]) -> list[HeadProblem]:
        """Decompose the target into problems that a learner can solve.

        Args:
            y_true: The training labels, with shape (rows, targets).
            output_count: The number of columns of a prediction.
            learner_tasks: The tasks that the learner supports.
        """
        class_count = 2 if self.predicts_probabilities else 0
        return [
            HeadProblem(self.head_task, class_count, [index], partial(_select_target, index))
            for index in range(output_count)
        ]

    def normalize_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Restore any constraint across the columns of `predictions`, which may have been computed separately."""
        return predictions

    def apply_link(self, predictions: np.ndarray) -> np.ndarray:
        """Map `predictions` to an unbounded scale, for use as a stack's inputs."""
        return compute_logit(predictions)

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        """Map unbounded `scores` to predictions."""
        return compute_sigmoid(scores)

    def get_label_values(self, labels: list[float | str]) -> np.ndarray | None:
        """Return the normalized class `labels` as the numbers that users see, or None to show predictions unchanged."""
        return None


class Binary(ProblemType):
    name = task = "binary"
    fit_options = ("calibrate", "keep_negatives")

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return target_count == 1 and class_count == 2


class Multilabel(ProblemType):
    name = task = "multilabel"
    prediction_types = (*ProblemType.prediction_types, "ranking")

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return target_count > 1 and class_count == 2


class Multiclass(ProblemType):
    """A learner that supports only binary tasks is fitted one-vs-rest."""

    name = task = "multiclass"
    has_class_outputs = True
    prediction_types = (*ProblemType.prediction_types, "ranking")

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return target_count == 1 and class_count not in (0, 2)

    def define_heads(self, y_true: np.ndarray, output_count: int, learner_tasks: Sequence[str]) -> list[HeadProblem]:
        if "multiclass" not in learner_tasks:
            return [
                HeadProblem("binary", 2, [index], partial(_encode_one_vs_rest, index)) for index in range(output_count)
            ]
        # Learners require consecutive labels. A class that training lacks is encoded as -1.
        present_classes = np.unique(y_true)
        codes = np.full(output_count, -1, np.int16)
        codes[present_classes] = np.arange(len(present_classes))
        return [HeadProblem("multiclass", len(present_classes), present_classes.tolist(), lambda y: codes[y[:, 0]])]

    def normalize_predictions(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions + 1e-30) / (predictions + 1e-30).sum(1, keepdims=True)

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return compute_softmax(scores, 1)


class Regression(ProblemType):
    name = task = "regression"
    head_task = "regression"
    predicts_probabilities = False
    prediction_types: ClassVar[tuple[str, ...]] = ("value",)
    fit_options: ClassVar[tuple[str, ...]] = ("target_transform", "clip")

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return metric.prediction_type == "value"

    def apply_link(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return scores


class Ordinal(Regression):
    """A regression on the class index."""

    name = "ordinal"
    prediction_types = ("value", "label", "ordinal")

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return metric.prediction_type == "ordinal"

    def get_label_values(self, labels: list[float | str]) -> np.ndarray | None:
        return None if any(isinstance(label, str) for label in labels) else np.array(labels)


class Ranking(Regression):
    """A score that orders the rows of each query. Without a ranking loss, a learner regresses on the relevance."""

    name = "ranking"
    fit_options = ("target_transform",)

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return metric.problem_name == self.name


class Survival(Regression):
    """A risk for a time that may be censored: the higher the risk, the earlier the event."""

    name = "survival"
    fit_options = ()

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return metric.problem_name == self.name


class Quantile(Regression):
    """Several quantiles of one target, with a head for each."""

    name = "quantile"

    def matches_target(self, metric: Metric, target_count: int, class_count: int) -> bool:
        return metric.problem_name == self.name

    def get_output_names(self, target_names: list[str], classes: list[str], quantiles: Sequence[float]) -> list[str]:
        return [f"{target_names[0]}_{quantile:g}" for quantile in quantiles] if len(quantiles) > 1 else target_names

    def define_heads(self, y_true: np.ndarray, output_count: int, learner_tasks: Sequence[str]) -> list[HeadProblem]:
        return [HeadProblem("regression", 0, [index], partial(_select_target, 0)) for index in range(output_count)]

    def normalize_predictions(self, predictions: np.ndarray) -> np.ndarray:
        # Rearrangement (Chernozhukov et al., 2010) stops quantiles from crossing, and never raises the pinball loss.
        return np.sort(predictions, axis=1)


def find_problem_type(metric: Metric, target_count: int, class_count: int) -> ProblemType | None:
    """Return the problem type that matches `metric`, `target_count` and `class_count`, if any."""
    if metric.problem_name and target_count > 1:
        raise FoldwiseError(f"A {metric.problem_name} problem has one target, but target_count={target_count}.")
    for problem_type in reversed(PROBLEM_TYPES.values()):
        if problem_type.matches_target(metric, target_count, class_count):
            return problem_type
    return None


def _select_target(target_index: int, y_true: np.ndarray) -> np.ndarray:
    return y_true[:, target_index]


def _encode_one_vs_rest(class_index: int, y_true: np.ndarray) -> np.ndarray:
    return (y_true[:, 0] == class_index).astype(np.int8)
