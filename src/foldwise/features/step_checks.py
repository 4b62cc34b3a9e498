"""Validating what a step returns, before it is stored."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError, format_names
from foldwise.features.row_alignment import require_row_count, sort_by_index
from foldwise.features.row_probes import RowProbe
from foldwise.features.step import Outputs, Step
from foldwise.features.steps.user_defined import FunctionStep
from foldwise.storage.column_chunks import CategoryCodes, CategoryHashes, ColumnChunk
from foldwise.storage.columns import CODED_ROLES, Column, Frame
from foldwise.utils.lazy_imports import pl

logger = logging.getLogger(__name__)

_MAX_PROBE_ROWS = 20_000
# polars keeps the row order of a small join or grouping that it changes in a large one.
_MAX_POLARS_PROBE_ROWS = 1_000_000


def normalize_outputs(step: Step, outputs: Any, row_count: int) -> Outputs:
    """Return the `outputs` of `step` in the types that can be stored. Raise unless each has `row_count` rows."""
    if not step.runs_user_code:
        return outputs
    if not hasattr(outputs, "items"):
        raise FoldwiseError(f"the step must return a dict of columns, not {type(outputs).__name__}.")
    return {name: _normalize_output(name, values, row_count) for name, values in outputs.items()}


def require_aligned_rows(step: Step, transform: Callable[[Frame], Outputs], frame: Frame, outputs: Outputs) -> None:
    """Raise if `outputs`, which `transform` of the user's `step` returned for `frame`, belong to other rows."""
    uses_polars = isinstance(step, FunctionStep) and step.uses_polars
    max_row_count = _MAX_POLARS_PROBE_ROWS if uses_polars else _MAX_PROBE_ROWS
    is_small = len(frame) <= max_row_count
    probe = RowProbe(transform, frame, outputs) if is_small else RowProbe(transform, frame.spread(max_row_count))
    probe.require_aligned_outputs()
    if step.row_by_row:
        probe.require_independent_rows()


def require_effect(step: Step, outputs: dict[str, Column], inputs: Frame) -> None:
    """Raise if the user's `step` has no `outputs` for `inputs`, and is not one that removes columns."""
    if outputs or not step.runs_user_code or type(step).removes is not Step.removes:
        return
    if not isinstance(step, FunctionStep):
        raise FoldwiseError("the step returned no columns. Return the columns to add or replace.")
    # Imputation or clipping may rightly find nothing to change.
    if not step.changes_edge_values(inputs):
        raise FoldwiseError(
            "the function adds and changes no column. Return the columns to add or replace. An input column that "
            "it leaves out is kept: remove it with a `drop` step."
        )
    logger.warning(f"{getattr(step.function, '__name__', 'The function')} changes no value in these data.")


def require_values(outputs: dict[str, Column], inputs: Frame) -> None:
    """Raise if `outputs` hold only missing values on the rows of `inputs`, unless the inputs do too."""
    if outputs and not _has_values(outputs.values(), inputs) and _has_values(inputs.columns.values(), inputs):
        raise FoldwiseError(f"the step yields only missing values, in {format_names(outputs)}. Correct or remove it.")


def _has_values(columns: Iterable[Column], frame: Frame) -> bool:
    for column in columns:
        if column.role in ("sparse", "filter"):
            return True
        for chunk in Frame({"": column}, frame.rows).chunks():
            values = chunk.values("")
            if values.any() if column.role in CODED_ROLES else not np.isnan(values).all():
                return True
    return False


def _normalize_output(name: str, values: Any, row_count: int) -> Any:
    subject = f"for {name!r}, the step"
    if hasattr(values, "iloc"):
        from foldwise.utils.pandas_frames import convert_column

        require_row_count(len(values), row_count, subject)
        return convert_column(sort_by_index(values, row_count))
    if isinstance(values, list | tuple):
        values = pl.Series(values, strict=False)
    array = values.values if isinstance(values, ColumnChunk) else values
    if isinstance(array, CategoryCodes | CategoryHashes):
        array = array.keys if isinstance(array, CategoryHashes) else array.values
    if isinstance(array, np.ndarray) and array.size != len(array):
        raise FoldwiseError(f"the output {name!r} has shape={array.shape}. Return one array for each column.")
    require_row_count(array.shape[0] if hasattr(array, "shape") else len(array), row_count, subject)
    return values.ravel() if isinstance(values, np.ndarray) else values
