"""Appending extra rows and pseudo-labelled rows to a fit's training rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.metadata_columns import convert_to_numbers
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.split import Split
from foldwise.errors import FoldwiseError
from foldwise.features.dataset import Dataset
from foldwise.features.extra_rows import ExtraRows
from foldwise.models.fit_task import SplitData
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.training_options import ExtraOptions
from foldwise.storage.columns import Column, Frame, to_index_array


@dataclass(frozen=True)
class AddedRows:
    """Rows to append to the training rows.

    Attributes:
        row_indices: Their indices in the training frame's columns. A row may occur several times.
        y_true: Their labels.
        weights: Their weights, relative to the mean training row.
        metadata: Any other `RowMetadata` values, by property name.
    """

    row_indices: np.ndarray
    y_true: np.ndarray
    weights: np.ndarray
    metadata: dict[str, np.ndarray] = field(default_factory=dict)


def append_training_rows(train: LabeledFrame, added: AddedRows) -> LabeledFrame:
    """Return `train` with the rows `added`. If rows have times, they stay sorted oldest first."""
    if not len(added.row_indices):
        return train
    arrays = {}
    for name in train.metadata.columns.keys() - {"weights"}:
        values = getattr(train.metadata, name)
        arrays[name] = np.concatenate([values, _get_added_metadata(name, values, added)])
    weights = train.metadata.training_weights
    if "weights" in train.metadata.columns or (added.weights != 1).any():
        weights = np.ones(len(train.frame)) if weights is None else weights
        arrays["weights"] = np.concatenate([weights, added.weights * weights.mean()])
    frame = Frame(train.frame.columns, np.concatenate([to_index_array(train.frame.rows), added.row_indices]))
    y_true = np.concatenate([train.y_true, added.y_true])
    result = LabeledFrame(frame, y_true, RowMetadata.from_arrays(None, **arrays), train.context_frame)
    return result.take_rows(np.argsort(arrays["times"], kind="stable")) if "times" in arrays else result


def _get_added_metadata(name: str, train_values: np.ndarray, added: AddedRows) -> np.ndarray:
    row_count = len(added.row_indices)
    if name in ("groups", "queries"):
        return train_values.max() + 1 + added.metadata.get("queries", added.row_indices)
    if name in added.metadata:
        return added.metadata[name]
    if name == "score_weights":
        return np.full(row_count, train_values.mean())
    if name == "times":
        return np.full(row_count, np.nanmax(train_values))
    raise FoldwiseError(f"rows cannot be added to a competition whose rows have {name}.")


def add_extra_rows(
    data: SplitData,
    dataset: Dataset,
    split: Split,
    extra: ExtraRows,
    options: ExtraOptions,
    train_where: str | None,
    competition: Competition,
) -> SplitData:
    """Return `data` with the extra rows that `split` may train on. They follow the table's rows in every column.

    Args:
        data: The split's own rows.
        dataset: The recipe's columns and row filters.
        split: The split to fit on.
        extra: The rows to add.
        options: Their weight and flag.
        train_where: The model's SQL condition on training rows, if any.
        competition: The table's size and settings.
    """
    extra.require_features()
    table_row_count = competition.table.row_count
    filters = extra.compute_columns({row_filter.key: row_filter for row_filter in dataset.filters})
    rows = Dataset({}, tuple(filters.values())).filter_training_rows(extra.select_training_rows(split))
    rows = to_index_array(rows)
    if train_where:
        rows = rows[extra.mask_matching_rows(train_where, "train_where")[rows]]
    columns = _extend_columns(data.train.frame.columns, extra, table_row_count, options.flag)
    context_frame = data.train.context_frame
    if context_frame is not None:
        context_frame = Frame(columns, np.concatenate([to_index_array(context_frame.rows), table_row_count + rows]))
    train = replace(data.train, frame=Frame(columns, data.train.frame.rows), context_frame=context_frame)
    weights, metadata = _read_extra_metadata(extra, competition)
    metadata = {name: values[rows] for name, values in metadata.items()}
    added = AddedRows(table_row_count + rows, extra.y_true[rows], options.weight * weights[rows], metadata)
    per_column = data.per_column and _extend_columns({"per": data.per_column}, extra, table_row_count, "")["per"]
    return replace(data, train=append_training_rows(train, added), per_column=per_column)


def _extend_columns(columns: dict[str, Column], extra: ExtraRows, row_count: int, flag: str) -> dict[str, Column]:
    from foldwise.storage.column_concatenation import append_rows

    extended = {}
    for name, appended in extra.compute_columns(columns).items():
        column = columns[name]
        if name == flag:
            appended = replace(column, data=np.ones_like(appended.data))
        elif column.role == "category":
            # A level that only the extra rows have would share its code with an unseen level of new rows.
            appended = replace(
                column, data=np.where(appended.data < column.size, appended.data, 0).astype(column.dtype)
            )
        extended[name] = append_rows(column, row_count, appended)
    return extended


def _read_extra_metadata(extra: ExtraRows, competition: Competition) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each extra row's weight relative to the mean training row, and its other metadata."""
    spec, frame = competition.spec, extra.raw_frame
    weights = np.ones(len(frame))
    if spec.weight:
        mean_weight = np.nanmean(competition.table.labeled_frame.values(spec.weight))
        weights = np.nan_to_num(frame.values(spec.weight) / mean_weight, nan=1.0)
        if weights.min() < 0:
            raise FoldwiseError(f"the weight {spec.weight!r} is negative in extra row {weights.argmin() + 1:,}.")
    metadata = {"times": extra.overlap.times, "queries": extra.overlap.query_ids}
    if spec.event:
        events = convert_to_numbers(frame.series(spec.event))
        if not np.isin(events, (0, 1)).all():
            raise FoldwiseError(f"the event {spec.event!r} must be 0 or 1 in every extra row.")
        metadata["events"] = events == 1
    return weights, {name: values for name, values in metadata.items() if values is not None}
