"""Labeled subsets of rows, for error analysis: one level of a category, or one range of a number."""

from collections.abc import Iterator

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.features.association import discretize_values
from foldwise.features.block_association import measure_explained_variances
from foldwise.features.levels import select_frequent_levels
from foldwise.storage.columns import Frame, Role, RowIndices, convert_to_series

RowGroups = tuple[np.ndarray, dict[int, str]]

_MAX_SLICED_COLUMNS = 1_000
_BIN_COUNT = 5


def select_slice_columns(competition: Competition, row_indices: RowIndices, losses: np.ndarray) -> Frame:
    """Return the raw columns of `competition` to slice `row_indices` by. Of very many, those that explain `losses`."""
    frame = Frame(competition.table.features, row_indices)
    names = frame.names("category", "number", "time")
    if len(names) > _MAX_SLICED_COLUMNS:
        ratios = measure_explained_variances(frame, losses[:, None], _BIN_COUNT)
        names = sorted(names, key=lambda name: -ratios[name])[:_MAX_SLICED_COLUMNS]
    return frame.select(names)


def iter_slices(frame: Frame) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a label and a mask over the rows of `frame` for each slice of its columns."""
    for name in frame.columns:
        codes, labels = compute_labeled_groups(frame, name, max_levels=8, bin_count=_BIN_COUNT)
        for code, label in labels.items():
            yield f"{name}: {label}", codes == code


def compute_labeled_groups(frame: Frame, column_name: str, max_levels: int, bin_count: int) -> RowGroups:
    """Group the rows of `frame` by `column_name`, and return each row's group code and the labels by code.

    A category's `max_levels` most frequent levels are labeled. A number or time is divided into `bin_count` ranges.
    """
    values, column = frame.values(column_name), frame.columns[column_name]
    if column.role == "category":
        levels = select_frequent_levels(np.bincount(values), 1, max_levels)
        return values, dict(zip(levels.tolist(), column.labels().gather(levels).fill_null("missing"), strict=True))
    codes = discretize_values(values, bin_count, sample_size=20_000)
    labels = {}
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        labels[code] = _format_range(values[codes == code], column.role) if code else "missing"
    return codes, labels


def _format_range(values: np.ndarray, role: Role) -> str:
    bounds = np.array([values.min(), values.max()])
    if role == "time":
        texts = [text.removesuffix(" 00:00") for text in convert_to_series(bounds, role).dt.strftime("%Y-%m-%d %H:%M")]
    else:
        texts = [f"{bound:.0f}" if 1e4 <= abs(bound) < 1e12 else f"{bound:.4g}" for bound in bounds]
    return " to ".join(dict.fromkeys(texts))
