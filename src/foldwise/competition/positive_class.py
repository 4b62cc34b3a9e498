"""Choosing the positive class of a binary target from the sample submission and the labels' meaning."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.label_meaning import find_positive_label, fold_label
from foldwise.competition.metrics import Metric
from foldwise.competition.spec import CompetitionSpec

_SAMPLE_MEAN_TOLERANCE = 0.02
# A mean this close to a class's frequency was computed from it, and is not a round placeholder.
_EXACT_MEAN_TOLERANCE = 1e-4


@dataclass(frozen=True)
class SampleEvidence:
    """What a sample submission shows about a binary target.

    Attributes:
        class_indices: The classes that columns are named after.
        column_name: The name of the last column, which holds the predictions.
        mean: The mean of that column, if it holds probabilities.
    """

    class_indices: tuple[int, ...] = ()
    column_name: str = ""
    mean: float | None = None

    @classmethod
    def read_sample(cls, path: Path | None, spec: CompetitionSpec, classes: list[str]) -> "SampleEvidence":
        """Return the evidence of the sample at `path`, if there is one, about the two `classes` of `spec`."""
        from foldwise.readers.cell_parser import try_parse_numbers
        from foldwise.readers.sample_file import SampleFile
        from foldwise.readers.table_file import cast_to_strings

        if path is None or len(spec.target) > 1:
            return cls()
        file = SampleFile(path, spec.read.auxiliary_file_spec)
        target_column = file.find_column(spec.target[0])
        header = [name for name in file.column_names if name != target_column]
        if class_columns := find_class_columns(header, spec.target[0], classes):
            return cls(tuple(class_columns.values()))
        name = target_column or file.column_names[-1]
        values = try_parse_numbers(cast_to_strings(file.sample_batch[name]), file.decimal_separator).to_numpy()
        has_probabilities = ((values >= 0) & (values <= 1)).all() and not np.isin(values, (0, 0.5, 1)).all()
        return cls((), name, float(values.mean()) if has_probabilities else None)


def find_positive_class(
    classes: list[str], second_frequency: float, target_names: list[str], sample: SampleEvidence
) -> int | None:
    """Return the index of the positive one of two `classes`, or None if nothing shows it.

    Args:
        classes: The two labels.
        second_frequency: The fraction of the training rows that have the second class.
        target_names: The target columns.
        sample: What the sample submission shows.
    """
    if len(sample.class_indices) == 1:
        return sample.class_indices[0]
    index = find_positive_label(classes, [sample.column_name, *target_names] if len(target_names) == 1 else [])
    if sample.mean is None or set(map(fold_label, classes)) == {0.0, 1.0}:
        return index
    distances = np.abs(np.array([1 - second_frequency, second_frequency]) - sample.mean)
    is_exact = distances.min() < _EXACT_MEAN_TOLERANCE and round(sample.mean, 2) != round(sample.mean, 6)
    is_close = distances.min() < _SAMPLE_MEAN_TOLERANCE and abs(sample.mean - 0.5) > _SAMPLE_MEAN_TOLERANCE
    if distances.min() < 0.2 * distances.max() and (is_exact or (is_close and index is None)):
        return int(distances.argmin())
    return index


def is_symmetric_metric(metric: Metric) -> bool:
    """Return whether `metric` gives the same score whichever of two classes is positive."""
    if metric.user_code:
        return False
    if metric.prediction_type not in ("probability", "label"):
        return True
    y_true, y_pred = np.array([[0, 0, 0, 0, 0, 1, 1, 1]]).T, np.array([[0.1, 0.2, 0.3, 0.6, 0.8, 0.4, 0.7, 0.9]]).T
    if metric.scores_labels:
        y_pred = y_pred.round().astype(int)
    return bool(np.isclose(metric.compute_score(y_true, y_pred), metric.compute_score(1 - y_true, 1 - y_pred)))
