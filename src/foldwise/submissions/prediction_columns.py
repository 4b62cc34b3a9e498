"""Matching a sample submission's prediction columns to the classes, targets or quantiles, and filling them."""

from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.competition import Competition
from foldwise.competition.label_meaning import split_words
from foldwise.errors import FoldwiseError, format_names
from foldwise.submissions.label_notation import format_class_labels
from foldwise.submissions.quantile_columns import find_quantile_columns

_PREDICTION_WORDS = {
    "prediction",
    "predicted",
    "pred",
    "probability",
    "prob",
    "risk",
    "score",
    "target",
    "label",
    "class",
}


class PredictionColumns:
    """The columns of a wide submission that receive predictions.

    Args:
        competition: The competition whose predictions are written.
        indices: The index of the class, target or quantile of each column. None is a class that training lacks.
    """

    def __init__(self, competition: Competition, indices: dict[str, int | None]) -> None:
        self._competition = competition
        self.indices = indices

    @property
    def label_columns(self) -> list[str]:
        """The columns that hold one class label."""
        return []

    @property
    def submitted_labels(self) -> list[str]:
        """The label that is written for each class, or [] unless the columns hold labels."""
        return []

    def decode_labels(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return `cells`, which may be these columns, as one label for each target."""
        return cells

    def format_values(self, values: np.ndarray) -> dict[str, pl.Series]:
        """Return each column for `values`, which are predictions after the decision rule."""
        return {name: pl.Series(values[:, index]) for name, index in self.indices.items()}


class ClassColumns(PredictionColumns):
    """A column per class: its probability, or under a metric of labels, whether it is the predicted class."""

    def format_values(self, values: np.ndarray) -> dict[str, pl.Series]:
        return {name: self._format_column(values, index) for name, index in self.indices.items()}

    def decode_labels(self, cells: pl.DataFrame) -> pl.DataFrame:
        if cells.columns != list(self.indices):
            return cells
        target = self._competition.target
        labels = [name if index is None else target.classes[index] for name, index in self.indices.items()]
        marks = np.column_stack([column.cast(pl.Float64, strict=False).fill_null(0) for column in cells])
        return pl.Series(target.names[0], labels).gather(marks.argmax(axis=1)).to_frame()

    def _format_column(self, values: np.ndarray, class_index: int | None) -> pl.Series:
        if self._competition.metric.scores_labels:
            return pl.Series(values[:, 0] == class_index).cast(pl.Int8)
        if class_index is None:
            return pl.Series(np.zeros(len(values), np.float32))
        if self._competition.target.problem_type.has_class_outputs:
            return pl.Series(values[:, class_index])
        return pl.Series(values[:, 0] if class_index == 1 else 1 - values[:, 0])


class LabelColumns(PredictionColumns):
    """A column of labels per target, spelled like its cells in `examples`."""

    def __init__(
        self, competition: Competition, indices: dict[str, int | None], examples: dict[str, pl.Series]
    ) -> None:
        super().__init__(competition, indices)
        classes, spec = competition.target.classes, competition.spec
        self._labels = {name: pl.Series(format_class_labels(classes, examples[name], spec)) for name in indices}

    @property
    def label_columns(self) -> list[str]:
        return list(self.indices)

    @property
    def submitted_labels(self) -> list[str]:
        return next(iter(self._labels.values())).to_list()

    def format_values(self, values: np.ndarray) -> dict[str, pl.Series]:
        return {name: self._labels[name].gather(values[:, index]) for name, index in self.indices.items()}


class RankedLabelColumn(PredictionColumns):
    """One column that lists the most probable classes, or of several binary targets, joined by `separator`."""

    def __init__(self, competition: Competition, examples: pl.Series, separator: str = " ") -> None:
        super().__init__(competition, {examples.name: 0})
        self._examples = examples.unique(maintain_order=True)
        self._separator = separator

    def format_values(self, values: np.ndarray) -> dict[str, pl.Series]:
        ranked = pl.DataFrame({str(rank): self._labels.gather(codes) for rank, codes in enumerate(values.T)})
        return {self._examples.name: ranked.select(pl.concat_str(pl.all(), separator=self._separator)).to_series()}

    @cached_property
    def _labels(self) -> pl.Series:
        target = self._competition.target
        if len(target.names) > 1:
            return pl.Series(target.names)
        return pl.Series(format_class_labels(target.classes, self._examples, self._competition.spec))


class LabelSetColumn(PredictionColumns):
    """One column that lists the binary targets which are predicted as positive, separated by spaces."""

    def format_values(self, values: np.ndarray) -> dict[str, pl.Series]:
        names = self._competition.target.names
        words = [
            pl.when(pl.Series(column == 1)).then(pl.lit(name)) for name, column in zip(names, values.T, strict=True)
        ]
        cells = pl.select(pl.concat_str(words, separator=" ", ignore_nulls=True)).to_series()
        return dict.fromkeys(self.indices, cells)


def find_output_indices(competition: Competition, names: list[str]) -> dict[str, int]:
    """Map each of `names` that stands for a class, a quantile or one of several targets to its index."""
    target = competition.target
    if quantiles := competition.spec.quantiles:
        return find_quantile_columns(names, quantiles)
    if len(target.names) > 1:
        return find_class_columns(names, "", target.names)
    return find_class_columns(names, target.names[0], target.classes) if target.classes else {}


def match_prediction_columns(
    competition: Competition, examples: dict[str, pl.Series], sample_name: str
) -> PredictionColumns:
    """Return the columns that receive predictions. Any other keeps the sample's values.

    Args:
        competition: The competition whose predictions are written.
        examples: The sample's cells in each column that does not identify rows.
        sample_name: The name of the sample, for error messages.
    """
    header, metric = list(examples), competition.metric
    if class_indices := _match_class_columns(competition, header, sample_name):
        return ClassColumns(competition, {name: class_indices.get(name) for name in header})
    if metric.scores_labels and len(header) == 1 < len(competition.target.names):
        if metric.prediction_type == "ranking":
            return RankedLabelColumn(competition, examples[header[0]])
        return LabelSetColumn(competition, {header[0]: 0})
    indices: dict[str, int | None] = {**_match_target_columns(competition, header, sample_name)}
    if not metric.scores_labels:
        return PredictionColumns(competition, indices)
    if metric.prediction_type == "ranking":
        return RankedLabelColumn(competition, examples[next(iter(indices))])
    return LabelColumns(competition, indices, examples)


def _match_class_columns(competition: Competition, header: list[str], sample_name: str) -> dict[str, int]:
    """Return the class index of each column, or {} unless the columns are named after classes."""
    target, has_probabilities = competition.target, not competition.metric.scores_labels
    if len(target.names) > 1 or not target.classes:
        return {}
    matches = find_output_indices(competition, header)
    requires_all_classes = target.problem_type.has_class_outputs and has_probabilities
    if len(header) == 1 and not requires_all_classes:
        is_target_column = header[0].casefold() == target.names[0].casefold()
        return matches if has_probabilities and not is_target_column else {}
    missing_classes = [label for index, label in enumerate(target.classes) if index not in matches.values()]
    if missing_classes and (requires_all_classes or matches):
        raise FoldwiseError(
            f"{sample_name} has no column for the classes {format_names(missing_classes)}. Its columns are "
            f"{format_names(header)}; class columns must be named after the classes, with any common prefix."
        )
    return matches


def _match_target_columns(competition: Competition, header: list[str], sample_name: str) -> dict[str, int]:
    """Return the index of the target or quantile of each prediction column."""
    quantiles = competition.spec.quantiles
    names = [str(value) for value in quantiles] if quantiles else competition.target.names
    if len(names) == len(header) == 1:
        return {header[0]: 0}
    lookup = {column.casefold(): column for column in header} | {column: column for column in header}
    columns = [lookup.get(name, lookup.get(name.casefold(), "")) for name in names]
    if all(columns):
        return {column: index for index, column in enumerate(columns)}
    if len(names) == 1:
        indices = {name: 0 for name in header if _PREDICTION_WORDS.intersection(split_words(name))}
    else:
        indices = find_output_indices(competition, header)
    if sorted(indices.values()) != list(range(len(names))):
        raise FoldwiseError(f"{sample_name} has the columns {format_names(header)}; expected {format_names(names)}.")
    return indices
