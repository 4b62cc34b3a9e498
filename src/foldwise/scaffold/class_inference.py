"""Inferring the `classes` setting, which fixes the positive class of a binary target."""

import json
import shlex

import numpy as np

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.class_labels import find_class_indices
from foldwise.competition.competition import Competition
from foldwise.competition.positive_class import SampleEvidence, find_positive_class, is_symmetric_metric
from foldwise.competition.target import normalize_label
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.sample_file import SampleFile
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.submissions.label_notation import has_class_codes


def infer_classes(competition: Competition) -> list[str] | None:
    """Return the classes to write for `competition`, or None if the default is clear. Raise if it is ambiguous."""
    spec, target = competition.spec, competition.target
    classes = target.classes
    if competition.metric.name == "gini" and not classes and len(target.names) == 1:
        # With `classes`, classifiers are fitted and probabilities are submitted.
        return ["0", "1"] if np.unique(target.values[target.labeled_mask]).tolist() == [0, 1] else None
    if spec.classes or not classes or competition.metric.prediction_type == "ordinal":
        return None
    sample_file = competition.sample_file and SampleFile(competition.sample_file, spec.read.auxiliary_file_spec)
    if sample_file and (restored_labels := _find_sample_classes(competition, sample_file)):
        return sorted([*classes, *restored_labels])
    needs_codes = bool(sample_file and _needs_class_codes(competition, sample_file))
    is_numeric = all(isinstance(normalize_label(label), float) for label in classes)
    if len(classes) > 2:
        if needs_codes and not is_numeric:
            raise FoldwiseError(
                f"The sample has numbers where train has {format_names(classes)}. "
                f"Pass the classes in the order of their numbers, such as {_format_flag('classes', classes)}."
            )
        return None
    sample = SampleEvidence.read_sample(competition.sample_file, spec, classes)
    frequency = np.count_nonzero(target.values[:, 0] == 1) / np.count_nonzero(target.values[:, 0] >= 0)
    positive_index = find_positive_class(classes, frequency, spec.target, sample)
    if positive_index is not None:
        return None if is_numeric and positive_index else [classes[1 - positive_index], classes[positive_index]]
    submits_one_probability = competition.has_test and not competition.metric.scores_labels and not sample.class_indices
    if not (needs_codes or submits_one_probability) and is_symmetric_metric(competition.metric):
        return None
    remedy = f" To submit the labels as they are, pass {_format_flag('submission.labels', classes)}."
    raise FoldwiseError(
        f"Cannot tell which of {format_names(classes)} is the positive class. "
        f"Pass {_format_flag('classes', classes)} if it is {classes[1]!r}, "
        f"or {_format_flag('classes', classes[::-1])} if it is {classes[0]!r}.{remedy if needs_codes else ''}"
    )


def _find_sample_classes(competition: Competition, sample_file: TableFile) -> list[str]:
    """Return the labels that look like missing values, but have a column of their own in `sample_file`."""
    target = competition.target
    if len(target.names) > 1 or target.names[0] in competition.spec.derive:
        return []
    labels = [label for label in competition.table.columns[target.names[0]].labels() if label]
    indices = find_class_indices(labels, target.classes)
    all_labels = target.classes + [label for label, index in zip(labels, indices, strict=True) if index < 0]
    matches = find_class_columns(sample_file.column_names, target.names[0], all_labels)
    return [all_labels[index] for index in matches.values() if index >= len(target.classes)]


def _needs_class_codes(competition: Competition, sample_file: TableFile) -> bool:
    """Return whether `sample_file` asks for the index of each predicted class in place of its label."""
    target, header = competition.target, sample_file.column_names
    if not competition.metric.scores_labels or competition.spec.submission.labels:
        return False
    if len(find_class_columns(header, target.names[0], target.classes)) > 1:
        return False
    return has_class_codes(target.classes, cast_to_strings(sample_file.sample_batch[header[-1]]).unique().to_list())


def _format_flag(key: str, labels: list[str]) -> str:
    return f"--set {shlex.quote(f'{key}={json.dumps(labels, ensure_ascii=False)}')}"
