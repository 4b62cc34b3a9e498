"""Deciding which label strings are missing, which are one class, and the order of the classes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from foldwise.competition.label_meaning import find_affirmative_label, fold_label
from foldwise.competition.metrics import Metric
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.target import normalize_label
from foldwise.errors import FoldwiseError, format_names
from foldwise.utils.limits import MAX_CLASSES

_NULL_TOKENS = {"nan", "null", "<na>", "#n/a"}
_MISSING_TOKENS = {"", "?", "na", "n/a", "\\n"}
# Among words, these are classes.
_MISSING_NUMBER_TOKENS = {"none", ".", "-"}


@dataclass(frozen=True)
class ClassLabels:
    """The classes of a target.

    Attributes:
        classes: The label of each class, in order.
        is_revised: Whether version 0.1.0 read the same labels as other classes, or in another order.
    """

    classes: list[str]
    is_revised: bool = False

    def reverse_order(self) -> "ClassLabels":
        """Return the same classes in the opposite order."""
        return replace(self, classes=self.classes[::-1], is_revised=True)


def find_class_indices(labels: Iterable[str], classes: list[str]) -> list[int]:
    """Return the index in `classes` of each of `labels`, or -1. Case and padding matter only if two classes need it."""
    exact_indices = {normalize_label(label.strip()): index for index, label in enumerate(classes)}
    folded_counts = Counter(map(fold_label, classes))
    folded_indices = {key: index for index, key in enumerate(map(fold_label, classes)) if folded_counts[key] == 1}
    return [
        exact_indices.get(normalize_label(text.strip()), folded_indices.get(fold_label(text), -1)) for text in labels
    ]


def resolve_classes(
    spec: CompetitionSpec, metric: Metric, train_labels: list[str], extra_labels: list[str]
) -> ClassLabels:
    """Return the classes that `spec` lists, or else the sorted ones of the files.

    Args:
        spec: The competition's settings.
        metric: The competition's metric.
        train_labels: The distinct strings of the targets in the training data.
        extra_labels: Those that only the extra files have.
    """
    labels = _deduplicate_labels([label for label in train_labels + extra_labels if label not in spec.read.missing])
    present_labels = _drop_missing_labels(labels)
    if spec.classes:
        classes = [str(label) for label in spec.classes]
        indices = find_class_indices(present_labels, classes)
        if unlisted := sorted(label for label, index in zip(present_labels, indices, strict=True) if index < 0):
            raise FoldwiseError(f"{COMPETITION_FILE}: classes: the target also contains {format_names(unlisted)}.")
        return ClassLabels(classes)
    classes = _merge_spellings(present_labels, set(train_labels))
    subject, label_names = f"The target {format_names(spec.target)}", format_names(classes)
    if len(classes) < 2:
        raise FoldwiseError(f"{subject} needs two classes, but has {label_names or 'none'}.")
    if len(classes) > MAX_CLASSES:
        hint = f"If it is a quantity, use a metric such as rmse instead of {metric.name}."
        raise FoldwiseError(f"{subject} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. {hint}")
    is_numeric = _are_numbers(classes)
    if metric.prediction_type == "ordinal" and not is_numeric:
        raise FoldwiseError(f"{COMPETITION_FILE}: {metric.name} needs the order of {label_names}. Set `classes`.")
    return ClassLabels(sorted(classes, key=normalize_label if is_numeric else str), len(classes) < len(labels))


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(isinstance(normalize_label(label), float) for label in labels)


def _deduplicate_labels(label_strings: list[str]) -> list[str]:
    """Return the first spelling of each label that is not null."""
    label_strings = [label for label in label_strings if label.lower() not in _NULL_TOKENS]
    labels: dict[float | str, str] = {}
    for label in label_strings:
        first = labels.setdefault(normalize_label(label), label)
        # 1, 1.0 and True are one class, but 1.1 and 1.10 may be two.
        if _strip_number_format(label) != _strip_number_format(first) and not (label.isalpha() or first.isalpha()):
            hint = "If they are one class, spell them alike. If they are two, start every label with a letter."
            raise FoldwiseError(f"The target contains both {first!r} and {label!r}. {hint}")
    if _are_numbers(label for label in labels.values() if label != "NA"):
        labels.pop("NA", None)
    return list(labels.values())


def _strip_number_format(label: str) -> str:
    return re.sub(r"^\+|^-(?=0(\.0*)?$)|\.0*$", "", label.strip())


def _drop_missing_labels(labels: list[str]) -> list[str]:
    present = [label for label in labels if label.strip().lower() not in _MISSING_TOKENS | _NULL_TOKENS]
    numbers = [label for label in present if label.strip().lower() not in _MISSING_NUMBER_TOKENS]
    if len(numbers) > 1 and _are_numbers(numbers):
        return numbers
    # Among codes of its own shape, such as EU and AS or Cl and Mg, NA is a code too.
    is_answer_pair = len(present) == 2 and find_affirmative_label(present) is not None
    has_codes = not is_answer_pair and any(len(label) == 2 and label.isalpha() for label in present)
    codes = [label for label in labels if label.lower() == "na"]
    if has_codes:
        present += [code for code in codes if all(label[1:2].isupper() == code[1].isupper() for label in present)]
    return present if len(present) > 1 else labels


def _merge_spellings(labels: list[str], train_labels: set[str]) -> list[str]:
    """Drop each label that differs from an earlier one by padding, or by case unless the training data has both."""
    first_spellings: dict[float | str, str] = {}
    for label in labels:
        first_spellings.setdefault(fold_label(label), label)
    merged = list(first_spellings.values())
    if len(merged) == 2 and find_affirmative_label(merged) is not None:
        return merged
    classes: dict[str, str] = {}
    for label in labels:
        if label in train_labels or first_spellings[fold_label(label)] == label:
            classes.setdefault(label.strip(), label)
    return list(classes.values())
