"""The target of a competition."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.problem_types import ProblemType
from foldwise.competition.target_encoders import interpolate_linearly

_BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Target:
    """The labels of the train and extra rows.

    Attributes:
        names: The target columns.
        problem_type: How the labels map to a model's outputs.
        classes: The label strings in order, or empty for a numeric target.
        values: Indices into `classes`, or numeric values, with shape (rows, targets).
        labeled_mask: Whether each row has a value for every target.
        quantiles: The quantiles that are predicted, if any.
    """

    names: list[str]
    problem_type: ProblemType
    classes: list[str]
    values: np.ndarray
    labeled_mask: np.ndarray
    quantiles: tuple[float, ...] = ()

    @property
    def output_names(self) -> list[str]:
        """The name of each column of a prediction."""
        return self.problem_type.get_output_names(self.names, self.classes, self.quantiles)

    @property
    def prediction_dtype(self) -> type:
        return self.problem_type.prediction_dtype

    def to_label_scale(self, predictions: np.ndarray) -> np.ndarray:
        """Convert an ordinal target's `predictions` from class indices to label values. Others are unchanged."""
        label_values = self._get_label_values()
        if label_values is None:
            return predictions
        return interpolate_linearly(predictions, np.arange(len(label_values)), label_values)

    def from_label_scale(self, predictions: np.ndarray) -> np.ndarray:
        """Convert `predictions` from label values to class indices, inverting `to_label_scale`."""
        label_values = self._get_label_values()
        if label_values is None:
            return predictions
        return interpolate_linearly(predictions, label_values, np.arange(len(label_values)))

    def _get_label_values(self) -> np.ndarray | None:
        return self.problem_type.get_label_values([normalize_label(label) for label in self.classes])


def normalize_label(label: str) -> float | str:
    """Return a value that is equal for equivalent spellings of `label`, such as 1, 1.0 and True."""
    try:
        return label if len(label) > 15 else float(label)
    except ValueError:
        return _BOOLEAN_VALUES.get(label.lower(), label)
