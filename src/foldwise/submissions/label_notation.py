"""Spelling class labels as the sample submission does."""

import re

import polars as pl

from foldwise.competition.label_meaning import ANSWER_PAIRS, find_positive_label, fold_label
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.spec import CompetitionSpec
from foldwise.errors import FoldwiseError, format_names

# A number whose text has no information beyond its value, unlike the code 007.
_PLAIN_NUMBER_PATTERN = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?|true|false", re.IGNORECASE)


def format_class_labels(classes: list[str], sample_column: pl.Series, spec: CompetitionSpec) -> list[str]:
    """Return the label to submit for each of `classes`, given the sample's column of them and the settings `spec`."""
    if labels := spec.submission.labels:
        if len(labels) != len(classes):
            problem = f"there are {len(labels)} labels for the classes {format_names(classes)}"
            raise FoldwiseError(f"{COMPETITION_FILE}: submission.labels: {problem}.")
        return [str(label) for label in labels]
    examples = [label for label in sample_column.unique(maintain_order=True) if label]
    if not examples or set(examples) <= set(classes):
        return classes
    if has_class_codes(classes, examples):
        return _format_numbers(_get_class_codes(classes, spec, sample_column.name), examples[0])
    keys = list(map(fold_label, classes))
    example = next((label for label in examples if fold_label(label) in keys and label not in classes), None)
    if example is None:
        return _translate_answers(classes, examples)
    if all(map(_PLAIN_NUMBER_PATTERN.fullmatch, classes)):
        return _format_numbers([float(key) for key in keys], example)
    if isinstance(fold_label(example), float) or len(set(keys)) < len(keys):
        return classes
    spellings = {fold_label(label): label for label in examples}
    return [spellings.get(key) or _copy_case(label, example) for key, label in zip(keys, classes, strict=True)]


def has_class_codes(classes: list[str], examples: list[str]) -> bool:
    """Return whether the sample's distinct labels `examples` are class indices that stand for `classes`."""
    keys, codes = set(map(fold_label, classes)), set(map(fold_label, examples))
    if codes <= keys or not codes <= set(range(len(classes))):
        return False
    # A single 0 among other numbers, or among many classes, is only a placeholder.
    return len(codes) > 1 or (len(classes) == 2 and all(isinstance(key, str) for key in keys))


def _get_class_codes(classes: list[str], spec: CompetitionSpec, column_name: str) -> list[float]:
    if spec.classes or all(isinstance(fold_label(label), float) for label in classes):
        return list(range(len(classes)))
    positive_index = find_positive_label(classes, [column_name, *spec.target]) if len(classes) == 2 else None
    if positive_index is None:
        problem = f"The sample has numbers in {column_name!r}, where train has {format_names(classes)}."
        remedy = "list them under `classes` in the order of their numbers, or under `submission.labels` to submit them"
        raise FoldwiseError(f"{problem} In {COMPETITION_FILE}, {remedy} as they are.")
    return [1 - positive_index, positive_index]


def _translate_answers(classes: list[str], examples: list[str]) -> list[str]:
    """Return two `classes` as the pair of answers that `examples` come from, such as No and Yes, if there is one."""
    positive_index = find_positive_label(classes, []) if len(classes) == 2 else None
    words = {label.casefold() for label in examples}
    pair = next((pair for pair in ANSWER_PAIRS.items() if words <= set(pair)), None)
    if pair is None or positive_index is None or words & {label.casefold() for label in classes}:
        return classes
    return [_copy_case(pair[index == positive_index], examples[0]) for index in (0, 1)]


def _format_numbers(values: list[float], example: str) -> list[str]:
    if example.isalpha():
        booleans = {0.0: "false", 1.0: "true"}
        return [_copy_case(booleans.get(value, f"{value:g}"), example) for value in values]
    width = len(example) if re.match(r"0\d", example) else 1
    decimals = len(example.partition(".")[2])
    return [f"{value:0{width}.{decimals}f}" if float(value).is_integer() else f"{value}" for value in values]


def _copy_case(label: str, example: str) -> str:
    if example.isupper():
        return label.upper()
    return label.lower() if example.islower() else label.capitalize()
