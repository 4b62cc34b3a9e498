"""The view of learners that tokenize raw text themselves."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError, format_names
from foldwise.features.column_selection import select_columns
from foldwise.features.views.base import View
from foldwise.storage.columns import Frame


@dataclass(frozen=True)
class TextRows:
    """Rows of one or more texts.

    Attributes:
        segments: For each segment, the text of every row. A missing text is empty.
        cached_scores: The scores of each model that has read these rows, which its heads share.
    """

    segments: list[list[str]]
    cached_scores: dict[Any, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.segments[0])


class TextView(View):
    """Makes a segment of each column that `columns` selects, or of each text column if it is empty.

    The remaining columns that `other_columns` selects become one last segment, of the form `name: value; name: value`.
    """

    def __init__(self, columns: list[str], other_columns: list[str]) -> None:
        self._patterns, self._other_patterns = columns, other_columns

    def check(self, frame: Frame) -> None:
        self._select_names(frame)

    def fit(self, frame: Frame) -> None:
        self._segment_names, self._other_names = self._select_names(frame)

    def apply(self, frame: Frame) -> TextRows:
        segments = [_format_column(frame, name) for name in self._segment_names]
        if names := self._other_names:
            rows = zip(*(_format_column(frame, name) for name in names), strict=True)
            segments.append([_format_fields(names, values) for values in rows])
        return TextRows(segments)

    def _select_names(self, frame: Frame) -> tuple[list[str], list[str]]:
        names = select_columns(self._patterns, frame.columns) if self._patterns else frame.names("text")
        other_names = [name for name in select_columns(self._other_patterns, frame.columns) if name not in names]
        if not names and not other_names:
            raise FoldwiseError(
                "the recipe has no text column to read. Use a recipe that keeps the raw text, or name columns of any "
                "role in params.columns."
            )
        if blocks := [name for name in [*names, *other_names] if frame.columns[name].role == "sparse"]:
            raise FoldwiseError(f"the sparse block {format_names(blocks)} cannot be read as text.")
        return names, other_names


def _format_column(frame: Frame, name: str) -> list[str]:
    return [_format_value(value) for value in frame.series(name).to_list()]


def _format_value(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _format_fields(names: list[str], values: tuple[str, ...]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in zip(names, values, strict=True) if value)
