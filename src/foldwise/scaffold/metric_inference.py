"""Inferring the metric from the target and the sample submission, where they leave little doubt."""

from foldwise.competition.label_meaning import fold_label
from foldwise.errors import FoldwiseError
from foldwise.scaffold.id_inference import SampleLayout
from foldwise.scaffold.previews import FilePreviews

_MAX_AMBIGUOUS_CLASS_COUNT = 30
_MISSING_LABELS = {"na", "?", "nan", "null"}


def infer_metric(previews: FilePreviews, layout: SampleLayout, targets: list[str], is_rating_data: bool) -> str:
    """Return the most likely metric for `targets`. Small integers are ambiguous unless `is_rating_data`."""
    labels = {fold_label(label) for name in targets for label in previews.list_train_values(name)} - _MISSING_LABELS
    has_class_outputs = len(targets) == 1 and len(layout.long_outputs or layout.value_columns) > 1
    if previews.has_numbers(targets[0]) and len(labels) > 2 and not has_class_outputs:
        is_integer = all(label.is_integer() for label in labels if isinstance(label, float))
        if is_integer and len(labels) <= _MAX_AMBIGUOUS_CLASS_COUNT and not is_rating_data:
            raise FoldwiseError(f"{targets[0]!r} could be classes or a quantity. Name the metric with --metric.")
        return "rmse"
    if len(layout.value_columns) != 1 or layout.long_outputs:
        return "logloss"
    cells = previews.read_column("sample", layout.value_columns[0])
    values = set(map(fold_label, cells.unique()))
    if len(values) == 1 and values <= {0.0, 1.0} and len(labels) == 2 and not cells[0].isalpha():
        raise FoldwiseError(
            f"The sample has {cells[0]} in every row, which could be a label or a probability. "
            "Name the metric, such as --metric auc, --metric logloss or --metric accuracy."
        )
    if values <= labels or (values == {0.0, 1.0} and len(labels) == 2):
        return "accuracy"
    return f"map@{len(cells[0].split())}" if " " in cells[0] else "logloss"
