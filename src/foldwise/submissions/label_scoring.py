"""Scoring a submission whose answers are class labels: as probabilities, as labels, or as lists of labels."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.class_labels import find_class_indices
from foldwise.competition.id_spelling import normalize_ids
from foldwise.competition.label_meaning import find_positive_label, fold_label
from foldwise.competition.metrics import Metric
from foldwise.competition.row_metadata import RowMetadata
from foldwise.errors import FoldwiseError, format_names


@dataclass(frozen=True)
class LabelScorer:
    """Scores class predictions by `metric`.

    Attributes:
        metric: The metric.
        metadata: The metadata of the scored rows.
        known_classes: The workspace's classes in order, if any.
        submitted_labels: How the workspace's submissions spell `known_classes`, if they hold labels.
        is_multilabel: Whether the workspace has several targets.
    """

    metric: Metric
    metadata: RowMetadata
    known_classes: list[str] = field(default_factory=list)
    submitted_labels: list[str] = field(default_factory=list)
    is_multilabel: bool = False

    def score_probabilities(self, y_true: pl.DataFrame, probabilities: np.ndarray, header: list[str]) -> float:
        """Return the score of `probabilities`, whose columns are named `header`, against the labels `y_true`."""
        classes, target_name = self._resolve_classes([y_true]), y_true.columns[0]
        labels = _encode_labels(y_true, classes)
        class_columns = find_class_columns([name for name in header if name != target_name], target_name, classes)
        if y_true.width < len(header):
            # There is one column per class, so each label becomes the index of its column.
            column_indices = np.full(len(classes), -1)
            column_indices[list(class_columns.values())] = [header.index(name) for name in class_columns]
            if missing_classes := [classes[index] for index in np.unique(labels) if column_indices[index] < 0]:
                raise FoldwiseError(f"The submission has no column for the classes {format_names(missing_classes)}.")
            labels, classes = column_indices[labels], header
        elif len(classes) > 2:
            raise FoldwiseError(f"The submission needs one column for each of the classes {format_names(classes)}.")
        elif y_true.width > 1 and not self.is_multilabel and (labels.sum(axis=1) == 1).all():
            labels, classes = labels.argmax(axis=1)[:, None], header
        elif y_true.width == 1 and list(class_columns.values()) == [0]:
            probabilities = 1 - probabilities
        # Multiclass rows are normalized by the metric, so only binary probabilities have an upper bound.
        minimum, maximum = probabilities.min(), probabilities.max()
        if self.metric.loss == "logloss" and (minimum < 0 or (probabilities.shape == labels.shape and maximum > 1)):
            raise FoldwiseError(f"The submission has probabilities outside 0 to 1: min={minimum:g}, max={maximum:g}.")
        if labels.shape[1] == 1 and len(header) == 2:
            labels, probabilities = self._select_positive_column(labels, probabilities, header)
        return self.metric.bind_classes(classes).compute_score(labels, probabilities, self.metadata)

    def score_labels(self, y_true: pl.DataFrame, y_pred: pl.DataFrame) -> float:
        """Return the score of the labels `y_pred` against `y_true`."""
        y_true, y_pred = (pl.DataFrame(list(map(self._restore_spelling, frame))) for frame in (y_true, y_pred))
        classes = self._resolve_classes([y_true, y_pred])
        true_codes, predicted_codes = _encode_labels(y_true, classes), _encode_labels(y_pred, classes)
        if not self.known_classes or classes != self.known_classes:
            _require_common_label(true_codes, predicted_codes, y_true[0, 0], y_pred[0, 0])
        return self.metric.bind_classes(classes).compute_score(true_codes, predicted_codes, self.metadata)

    def score_label_lists(self, y_true: pl.DataFrame, y_pred: pl.Series) -> float:
        """Return the score of `y_pred`, whose cells list labels, against such cells or a 0/1 column per label."""
        true_cells = y_true.to_series()
        if y_true.width > 1:
            indicators = _encode_labels(y_true, self._resolve_classes([y_true])) == 1
            true_cells = pl.Series([" ".join(np.array(y_true.columns)[row]) for row in indicators])
        # Ranked label rows are joined by tabs if a class has a separator in its name.
        has_whole_labels = y_pred.str.contains("\t").any() and true_cells.is_in(self.known_classes).all()
        pattern = r"[^\t]+" if has_whole_labels else r"[^\s,;|]+"
        lists = [cells.str.extract_all(pattern) for cells in (true_cells, y_pred)]
        tokens = [cells.explode().drop_nulls() for cells in lists]
        normalized_tokens = list(map(normalize_ids, tokens))
        if all(left.n_unique() == right.n_unique() for left, right in zip(tokens, normalized_tokens, strict=True)):
            tokens = normalized_tokens
        codes = np.split(pl.concat(tokens).rank("dense").to_numpy().astype(np.int32), [len(tokens[0])])
        _require_common_label(codes[0], codes[1], true_cells[0], y_pred[0])
        true_sets, predicted_sets = (_pad_lists(*pair) for pair in zip(lists, codes, strict=True))
        return self.metric.score_label_sets(true_sets, predicted_sets, self.metadata)

    def _restore_spelling(self, cells: pl.Series) -> pl.Series:
        """Return `cells` as the training data spells them, if they are in the notation of the sample submission."""
        if self.submitted_labels and cells.is_in(self.submitted_labels).all():
            return cells.replace_strict(self.submitted_labels, self.known_classes)
        return cells

    def _resolve_classes(self, frames: list[pl.DataFrame]) -> list[str]:
        """Return the known classes if `frames` have no others, and otherwise numbers in order, then strings."""
        columns = [column.unique(maintain_order=True).to_list() for frame in frames for column in frame]
        known_indices = find_class_indices([label for labels in columns for label in labels], self.known_classes)
        if min(known_indices) >= 0:
            return self.known_classes
        is_text = any(isinstance(fold_label(label), str) for label in self.known_classes)
        if max(known_indices) >= 0 and is_text and self.metric.prediction_type == "ordinal":
            return self.known_classes
        classes = list(self.known_classes) if max(known_indices) >= 0 else []
        for labels in columns:
            for label, index in zip(labels, find_class_indices(labels, classes), strict=True):
                # Two spellings in one column are two classes only if they differ in more than their number format.
                is_number = isinstance(fold_label(label), float)
                if label and index < 0 and not (is_number and find_class_indices([label], classes) != [-1]):
                    classes.append(label)
        if set(map(fold_label, classes)) <= {0.0, 1.0}:
            return ["0", "1"]
        classes.sort(key=lambda label: (1, label) if isinstance(key := fold_label(label), str) else (0, key))
        is_reversed = len(classes) == 2 and find_positive_label(classes, frames[0].columns[:1]) == 0
        return classes[::-1] if is_reversed else classes

    def _select_positive_column(
        self, labels: np.ndarray, probabilities: np.ndarray, header: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reduce both columns of a binary target to the positive one, as a model's predictions are scored."""
        class_columns = find_class_columns(header, "", self.known_classes)
        positive_index = class_columns[header[1]] if len(class_columns) == 2 else find_positive_label(header, [])
        index = 0 if positive_index == 0 else 1
        totals = probabilities.sum(axis=1, keepdims=True)
        return (labels == index).astype(np.int8), probabilities[:, [index]] / np.where(totals > 0, totals, 1)


def _require_common_label(true_codes: np.ndarray, predicted_codes: np.ndarray, true: str, predicted: str) -> None:
    if not np.isin(predicted_codes, true_codes).any():
        examples = f"it has labels such as {predicted!r}, and the answers such as {true!r}"
        raise FoldwiseError(f"The submission has no label in common with the answers: {examples}.")


def _encode_labels(frame: pl.DataFrame, classes: list[str]) -> np.ndarray:
    encoded_columns = []
    for column in frame:
        labels = column.unique(maintain_order=True)
        indices = find_class_indices(labels, classes)
        if unknown := format_names(label for label, index in zip(labels, indices, strict=True) if index < 0):
            raise FoldwiseError(f"The column {column.name!r} has {unknown}; the classes are {format_names(classes)}.")
        encoded_columns.append(column.replace_strict(labels, indices).to_numpy())
    return np.column_stack(encoded_columns)


def _pad_lists(lists: pl.Series, codes: np.ndarray) -> np.ndarray:
    """Return a row for each of `lists`, with the `codes` of its items and then -1."""
    lengths = lists.list.len().to_numpy()
    padded = np.full((len(lengths), max(lengths.max(), 1)), -1, np.int32)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = codes
    return padded
