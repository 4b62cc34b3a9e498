"""Reading the target columns: their classes, their values and their problem type."""

from collections import Counter
from pathlib import Path

import numpy as np

from foldwise.competition.class_labels import ClassLabels, find_class_indices, resolve_classes
from foldwise.competition.expressions import translate_polars_errors
from foldwise.competition.metrics import Metric
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.positive_class import SampleEvidence, find_positive_class, is_symmetric_metric
from foldwise.competition.problem_types import find_problem_type
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.table import CompetitionTable
from foldwise.competition.target import Target, normalize_label
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import CHUNK_ROWS, Frame
from foldwise.utils.lazy_imports import pl
from foldwise.utils.limits import MAX_TARGET_MAGNITUDE


def read_target(spec: CompetitionSpec, metric: Metric, table: CompetitionTable, sample_path: Path | None) -> Target:
    """Read the targets, as classes or as numbers according to `metric`. The arguments are `read_class_labels`'s."""
    classes = read_class_labels(spec, metric, table, sample_path).classes if metric.has_classes else []
    values, labeled_mask = read_target_values(spec, classes, table.labeled_frame)
    if not metric.has_classes:
        _validate_regression_values(values, spec, metric)
    problem_type = find_problem_type(metric, len(spec.target), len(classes))
    if problem_type is None:
        raise FoldwiseError(f"Several targets must share two labels, but they contain {format_names(classes)}.")
    if metric.prediction_type not in problem_type.prediction_types:
        requirement = "one target with more than two classes, several targets, or the setting `query` to rank rows"
        raise FoldwiseError(f"{COMPETITION_FILE}: metric: {metric.name} needs {requirement}.")
    # Binding raises if the metric does not suit the classes.
    metric.bind_classes(classes)
    return Target(spec.target, problem_type, classes, values, labeled_mask, metric.quantiles)


def read_target_values(spec: CompetitionSpec, classes: list[str], frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Return `Target.values` and `Target.labeled_mask` for the rows of `frame`, as numbers without `classes`."""
    if classes:
        values = _encode_classes(spec, classes, frame)
        return values, values.min(axis=1) >= 0
    values = np.column_stack([_read_numeric_target(spec, name, frame) for name in spec.target])
    return values, ~np.isnan(values).any(axis=1)


def read_class_labels(
    spec: CompetitionSpec, metric: Metric, table: CompetitionTable, sample_path: Path | None
) -> ClassLabels:
    """Return the classes of the targets of `spec` in `table`. Of two, the second is the positive one.

    Args:
        spec: The competition's settings.
        metric: The competition's metric.
        table: The parsed rows.
        sample_path: The sample submission, if any, which may show the positive class.
    """
    counts = _count_labels(spec, table.labeled_frame)
    train_counts = counts
    if table.train_row_count < table.labeled_row_count:
        train_counts = _count_labels(spec, table.labeled_frame.take(range(table.train_row_count)))
    labels = resolve_classes(spec, metric, list(train_counts), [label for label in counts if label not in train_counts])
    classes = labels.classes
    if spec.classes or len(classes) != 2 or all(isinstance(normalize_label(label), float) for label in classes):
        return labels
    is_symmetric = is_symmetric_metric(metric)
    if is_symmetric and metric.scores_labels:
        return labels
    sample = SampleEvidence.read_sample(sample_path, spec, classes)
    # Columns that are named after classes are filled correctly in either order.
    if is_symmetric and sample.class_indices:
        return labels
    class_indices = np.array(find_class_indices(counts, classes))
    class_counts = [np.array(list(counts.values()))[class_indices == index].sum() for index in (0, 1)]
    positive_index = find_positive_class(classes, class_counts[1] / sum(class_counts), spec.target, sample)
    return labels.reverse_order() if positive_index == 0 else labels


def _count_labels(spec: CompetitionSpec, frame: Frame) -> Counter[str]:
    """Return the number of occurrences of each non-empty string in the targets, in the order of the vocabulary."""
    counts: Counter[str] = Counter()
    for name in spec.target:
        labels, codes = _read_label_codes(spec, name, frame)
        code_counts = np.zeros(len(labels), np.int64)
        # `bincount` widens its input, so a long column is counted in chunks.
        for start in range(0, len(codes), CHUNK_ROWS):
            code_counts += np.bincount(codes[start : start + CHUNK_ROWS], minlength=len(labels))
        counts.update({label: int(count) for label, count in zip(labels, code_counts, strict=True) if label and count})
    return counts


def _encode_classes(spec: CompetitionSpec, classes: list[str], frame: Frame) -> np.ndarray:
    """Return the class index of each row and target. A missing label is -1."""
    values = np.empty((len(frame), len(spec.target)), np.int8 if len(classes) < 128 else np.int16)
    for column_index, name in enumerate(spec.target):
        labels, codes = _read_label_codes(spec, name, frame)
        indices_by_code = find_class_indices((label or "" for label in labels), classes)
        values[:, column_index] = np.array(indices_by_code, values.dtype)[codes]
    return values


def _validate_regression_values(values: np.ndarray, spec: CompetitionSpec, metric: Metric) -> None:
    if np.isnan(values).any(axis=1).all():
        raise FoldwiseError(f"The target {format_names(spec.target)} has no value in any row.")
    too_large = f"beyond the limit of {MAX_TARGET_MAGNITUDE:.0e}. If it means missing, list it under read.missing"
    clipped = f"""derive = {{ clipped = 'GREATEST("{spec.target[0]}", 0)' }} and target = 'clipped'"""
    negative = f"negative, which {metric.name} cannot score. To train on 0 instead, set {clipped}"
    invalid_masks = {
        "infinite": np.isinf(values),
        too_large: np.abs(values) > MAX_TARGET_MAGNITUDE,
        negative: (values < 0) & metric.uses_log_scale,
    }
    for problem, is_invalid in invalid_masks.items():
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise FoldwiseError(f"In data row {row + 1:,}, the target {spec.target[column]!r} is {problem}.")


def _evaluate_derived_target(spec: CompetitionSpec, name: str, frame: Frame) -> "pl.Series":
    expression = spec.parse_derived_target(name)
    with translate_polars_errors(f"{COMPETITION_FILE}: derive.{name}"):
        values = frame.select(expression.meta.root_names()).to_polars().select(expression).to_series()
    return values.cast(pl.Int8) if values.dtype == pl.Boolean else values


def _read_numeric_target(spec: CompetitionSpec, name: str, frame: Frame) -> np.ndarray:
    if name not in spec.derive:
        return frame.values(name)
    return _evaluate_derived_target(spec, name, frame).cast(float).to_numpy()


def _read_label_codes(spec: CompetitionSpec, name: str, frame: Frame) -> tuple[list[str | None], np.ndarray]:
    """Return the distinct strings of the target `name`, and each row's index into them."""
    if name not in spec.derive:
        return frame.columns[name].labels().to_list(), frame.values(name)
    text = _evaluate_derived_target(spec, name, frame).cast(str).fill_null("")
    return text.unique().sort().to_list(), text.rank("dense").to_numpy() - 1
