"""Restoring the input's row order in the result of a user's function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError, format_names, raise_if_fatal
from foldwise.utils.lazy_imports import pd, pl

_ROW_NUMBER_COLUMN = "__row_number__"
ROW_ORDER_REMEDY = (
    "Return the rows in the input's order, keep the pandas index (no `reset_index`, `ignore_index` or `.to_numpy()` "
    "after sorting), or return the whole frame."
)


class RowOrderError(FoldwiseError):
    """A step's output rows cannot be matched to its input rows."""


def require_row_count(actual: int, expected: int, subject: str) -> None:
    """Raise unless `subject`, such as "the function", returned the `expected` number of rows."""
    if actual != expected:
        raise FoldwiseError(f"{subject} received {expected:,} rows but returned {actual:,}. Return one for each.")


def drop_group_keys(result: Any) -> Any:
    """Return the pandas `result` without the index levels that `groupby().apply()` and `.rolling()` put first."""
    return result.set_axis(result.index.get_level_values(-1))


def sort_by_index(result: Any, row_count: int) -> Any:
    """Return the pandas frame or series `result` in the order of its index, which must number `row_count` rows."""
    result = drop_group_keys(result).sort_index()
    if not result.index.equals(pd.RangeIndex(row_count)):
        raise FoldwiseError("the function must preserve the index of its input frame, with each row exactly once.")
    return result


def align_rows(
    inputs: "pl.DataFrame", result: "pl.DataFrame", function: "Callable[[pl.DataFrame], pl.DataFrame]"
) -> "pl.DataFrame":
    """Return `result`, which is `function(inputs)`, in the row order of `inputs`.

    Rows are matched on the input columns that `result` still contains, so no row number can enter its values.
    """
    carried = {name: _cast_like(result[name], inputs[name]) for name in result.columns if name in inputs}
    changed_names = [name for name, column in carried.items() if not column.equals(inputs[name])]
    moved_names = [name for name in changed_names if _has_same_values(carried[name], inputs[name])]
    key_names = [name for name in carried if name in moved_names or name not in changed_names]
    is_resampled = _has_repeated_rows(inputs, carried, changed_names)
    if is_resampled and not _is_overwritten(inputs, result, function, changed_names):
        raise RowOrderError("the function repeats some rows and drops others. Return each row exactly once.")
    if not moved_names:
        return result
    input_hashes = inputs[key_names].hash_rows().to_numpy()
    result_hashes = pl.DataFrame({name: carried[name] for name in key_names}).hash_rows().to_numpy()
    input_order, result_order = np.argsort(input_hashes, kind="stable"), np.argsort(result_hashes, kind="stable")
    if not np.array_equal(input_hashes[input_order], result_hashes[result_order]):
        # The rows did not move as a whole: a column was overwritten with a rearrangement of its values.
        return result
    if _is_overwritten(inputs, result, function, moved_names):
        return result
    result_indices = np.empty(len(inputs), np.int64)
    result_indices[input_order] = result_order
    aligned = result[result_indices]
    # Rows with equal keys are interchangeable only if their inputs, or their outputs, are equal too.
    hashes = pl.DataFrame({"key": input_hashes, "input": inputs.hash_rows(), "output": aligned.hash_rows()})
    counts = hashes.group_by("key").n_unique()
    if not ((counts["input"] > 1) & (counts["output"] > 1)).any():
        return aligned
    if (numbered := _align_by_row_number(inputs, result, function)) is None:
        problem = f"the function reorders its rows, and the returned {format_names(key_names)} do not identify them."
        raise RowOrderError(f"{problem} {ROW_ORDER_REMEDY}")
    return numbered


def _align_by_row_number(
    inputs: "pl.DataFrame", result: "pl.DataFrame", function: "Callable[[pl.DataFrame], pl.DataFrame]"
) -> "pl.DataFrame | None":
    """Call `function` with a column of row numbers, and sort by it. Return None if that column changes any value."""
    row_numbers = pl.int_range(len(inputs), eager=True).alias(_ROW_NUMBER_COLUMN)
    try:
        numbered = function(inputs.with_columns(row_numbers)).sort(_ROW_NUMBER_COLUMN)
    except Exception as error:
        raise_if_fatal(error)
        return None
    aligned = numbered.drop(_ROW_NUMBER_COLUMN)
    has_same_rows = aligned.schema == result.schema and aligned.hash_rows().sort().equals(result.hash_rows().sort())
    return aligned if has_same_rows and numbered[_ROW_NUMBER_COLUMN].equals(row_numbers) else None


def _cast_like(column: "pl.Series", original: "pl.Series") -> "pl.Series":
    """Return `column` with the dtype of `original` if it is of the same kind, as after `astype(int)`."""
    are_numeric = column.dtype.is_numeric() and original.dtype.is_numeric()
    are_labels = column.dtype in (pl.Categorical, pl.Enum) and original.dtype == pl.String
    are_times = column.dtype == pl.Datetime and original.dtype == pl.Datetime
    return column.cast(original.dtype) if are_numeric or are_labels or are_times else column


def _has_same_values(column: "pl.Series", original: "pl.Series") -> bool:
    return column.dtype == original.dtype and column.sort().equals(original.sort())


def _is_overwritten(
    inputs: "pl.DataFrame", result: "pl.DataFrame", function: "Callable[[pl.DataFrame], pl.DataFrame]", names: list[str]
) -> bool:
    """Return whether the columns `names` follow shuffled rows, as `1 - flag` does although it looks reordered."""
    order = np.random.default_rng(0).permutation(len(inputs))
    shuffled = function(inputs[order])
    return all(name in shuffled and shuffled[name].equals(result[name][order]) for name in names)


def _has_repeated_rows(inputs: "pl.DataFrame", carried: dict[str, "pl.Series"], changed_names: list[str]) -> bool:
    """Return whether the `carried` columns consist of whole input rows, of which some are repeated and some missing."""
    if len(changed_names) < 2 or len(carried) < inputs.width:
        return False
    result = pl.DataFrame({name: carried[name] for name in inputs.columns})
    # A forward fill also repeats rows, in place of rows that are entirely missing.
    if result.schema != inputs.schema or inputs.select(pl.all_horizontal(pl.all().is_null()).any()).item():
        return False
    input_hashes, result_hashes = inputs.hash_rows(), result.hash_rows()
    is_subset = result_hashes.is_in(input_hashes.implode()).all()
    return is_subset and len(inputs) / 2 < input_hashes.n_unique() > result_hashes.n_unique()
