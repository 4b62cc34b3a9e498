"""Inferring `derive` where the training file encodes the labels in another way than the metric scores them."""

import numpy as np
import polars as pl

from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_names
from foldwise.scaffold.previews import FilePreviews

_MAX_LABEL_COUNT = 1_000
_MULTICLASS_METRICS = ("logloss", "balanced_logloss", "accuracy", "balanced_accuracy")
_CLASS_TARGET_NAME = "class"


def infer_derived_targets(previews: FilePreviews, targets: list[str], metric_name: str) -> Settings:
    """Return `target` and `derive` if `targets` are a column of label sets or one-hot columns, and otherwise {}."""
    if len(targets) == 1 and (metric_name.endswith("_samples") or metric_name.startswith("map@")):
        return _split_label_sets(previews, targets[0])
    if len(targets) > 2 and metric_name in _MULTICLASS_METRICS:
        return _merge_one_hot_columns(previews, targets)
    return {}


def _split_label_sets(previews: FilePreviews, target: str) -> Settings:
    """Return a binary target for each label in the column `target`, if its cells list labels."""
    if not any(" " in value for value in previews.list_train_values(target)):
        return {}
    tokens = previews.read_column("train", target).unique().str.extract_all("[^ ]+").explode().drop_nulls()
    # Classes of several words, such as "New York", are not sets.
    if tokens.is_unique().all():
        return {}
    labels = tokens.unique().sort().to_list()
    if len(labels) > _MAX_LABEL_COUNT:
        raise FoldwiseError(f"{target!r} lists {len(labels):,} distinct labels, and the limit is {_MAX_LABEL_COUNT:,}.")
    if conflicts := [label for label in labels if label in previews.train_file.column_names]:
        raise FoldwiseError(f"The labels {format_names(conflicts)} of {target!r} are also columns. Rename the columns.")
    padded_cell = f"CONCAT(' ', COALESCE(CAST({_quote_column(target)} AS VARCHAR), ''), ' ')"
    derive = {label: f"STRPOS({padded_cell}, {_quote_text(f' {label} ')}) > 0" for label in labels}
    return {"target": labels, "derive": derive}


def _merge_one_hot_columns(previews: FilePreviews, targets: list[str]) -> Settings:
    """Return one target whose classes are `targets`, if exactly one of them is 1 in every row."""
    if previews.train_file.find_column(_CLASS_TARGET_NAME):
        return {}
    # The first rows rule out most files without reading them whole.
    if not _is_one_hot(pl.DataFrame([previews.get_head("train", name) for name in targets])):
        return {}
    if not _is_one_hot(previews.train_file.read_string_columns(targets)):
        return {}
    cases = " ".join(f"WHEN {_quote_column(name)} = 1 THEN {_quote_text(name)}" for name in targets)
    return {"target": _CLASS_TARGET_NAME, "derive": {_CLASS_TARGET_NAME: f"CASE {cases} END"}}


def _is_one_hot(cells: pl.DataFrame) -> bool:
    values = cells.cast(pl.Float32, strict=False).to_numpy()
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _quote_column(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
