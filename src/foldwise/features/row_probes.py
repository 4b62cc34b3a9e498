"""Testing whether a step's outputs belong to their rows, by calling it on rearranged rows.

A result that holds only new columns has nothing to match its rows on. If it is aligned and independent of row order,
shuffling the input shuffles the output in the same way. Lags, running totals and random numbers also fail that test,
so a column is rejected only on positive evidence that its values were moved.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError, format_names, raise_if_fatal
from foldwise.features.row_alignment import ROW_ORDER_REMEDY, RowOrderError
from foldwise.features.step import Outputs
from foldwise.storage.column_chunks import CategoryCodes, CategoryHashes
from foldwise.storage.columns import Frame, to_index_array
from foldwise.utils.lazy_imports import pl

_MAX_DIAGNOSIS_ROWS = 2_000
_MAX_SORT_COLUMNS = 50
# Below this, an order-dependent column too often looks like a rearranged one by chance.
_MIN_ROWS = 8
_REPEAT_COUNTS = (2, 3, 7)

Values = dict[str, np.ndarray]


class RowProbe:
    """Calls `transform` on selections of the rows of `frame`. `outputs` is its result on all of them, if known."""

    def __init__(self, transform: Callable[[Frame], Outputs], frame: Frame, outputs: Outputs | None = None) -> None:
        self._transform, self._frame = transform, frame
        self._rng = np.random.default_rng(0)
        self._all_rows = np.arange(len(frame))
        self._values = self._evaluate_step(self._all_rows) if outputs is None else _convert_outputs(outputs)

    def find_order_dependent_outputs(self) -> list[str]:
        """Return the outputs that do not follow their rows when the rows are shuffled."""
        shuffled = self._evaluate_shuffled(self._all_rows)
        return [name for name, values in self._values.items() if not are_close(values, shuffled.get(name))]

    def require_aligned_outputs(self) -> None:
        """Raise if an output's values are in another order than the input rows."""
        if len(self._frame) < _MIN_ROWS or not (names := self.find_order_dependent_outputs()):
            return
        rows = self._rng.permutation(self._all_rows)[:_MAX_DIAGNOSIS_ROWS]
        values = self._evaluate_step(rows)
        values = {name: values[name] for name in names if name in values and not _is_constant(values[name])}
        if moved_names := self._find_rearranged_outputs(rows, values) or self._find_sorted_outputs(rows, values):
            problem = f"the values of {format_names(moved_names)} are not in the order of the input rows."
            raise RowOrderError(f"{problem} {ROW_ORDER_REMEDY}")

    def require_independent_rows(self) -> None:
        """Raise if a deterministic output changes when the other rows do."""
        rows = self._all_rows[len(self._frame) // 2 :]
        subset = self._evaluate_step(rows)
        names = [name for name in subset if name in self._values]
        names = [name for name in names if not are_close(self._values[name][rows], subset[name])]
        repeated = self._evaluate_step(rows) if names else {}
        if names := [name for name in names if are_close(subset[name], repeated.get(name))]:
            raise FoldwiseError(
                f"the values of {format_names(names)} depend on the other rows passed to `transform`, but "
                "row_by_row=True. Compute statistics in the `fit` of a `FittedStep`, or make `row_by_row` return False."
            )

    def _find_rearranged_outputs(self, rows: np.ndarray, values: Values) -> list[str]:
        """Return the outputs whose values are independent of row order, while their positions are not."""
        # A row number or a running count tells identical rows apart.
        repeated = self._evaluate_step(rows[:1].repeat(_MIN_ROWS))
        names = [name for name in values if name not in repeated or _is_constant(repeated[name])]
        # With each row given n times, every value is returned a multiple of n times, whatever the order.
        for repeat_count in _REPEAT_COUNTS:
            if not names:
                break
            first, second = (self._evaluate_shuffled(rows.repeat(repeat_count)) for _ in range(2))
            names = [
                name
                for name in names
                if name in first.keys() & second.keys()
                and are_close(np.sort(first[name]), np.sort(second[name]))
                and _has_equal_runs(np.sort(first[name]), repeat_count)
                and not _has_equal_runs(first[name], repeat_count)
            ]
        return names

    def _find_sorted_outputs(self, rows: np.ndarray, values: Values) -> list[str]:
        """Return the outputs that depend on the rows' values, yet stay in position when the rows are sorted."""
        # A row number or seeded noise stays in position too, but is the same for any rows.
        resampled = self._evaluate_step(self._rng.choice(rows, len(rows))) if values else {}
        values = {name: column for name, column in values.items() if not are_close(column, resampled.get(name, column))}
        # A stable sort by the function's own key keeps the order of ties, which a shuffle would change.
        for column_name in self._frame.names("number", "time", "category", "text")[:_MAX_SORT_COLUMNS]:
            keys = self._frame.values(column_name)[rows]
            order = np.argsort(keys, kind="stable")
            if not values or are_close(keys[order], keys):
                continue
            outputs = self._evaluate_step(rows[order])
            names = [name for name, column in values.items() if are_close(column, outputs.get(name))]
            # A column that is almost constant may stay in position by chance.
            if names := [name for name in names if _count_differences(values[name], values[name][order]) >= _MIN_ROWS]:
                return names
        return []

    def _evaluate_shuffled(self, positions: np.ndarray) -> Values:
        """Return the outputs for a shuffle of `positions`, put back in the order of `positions`."""
        order = self._rng.permutation(len(positions))
        inverse = np.argsort(order)
        return {name: values[inverse] for name, values in self._evaluate_step(positions[order]).items()}

    def _evaluate_step(self, positions: np.ndarray) -> Values:
        try:
            frame = Frame(self._frame.columns, to_index_array(self._frame.rows)[positions])
            return _convert_outputs(self._transform(frame))
        except RowOrderError:
            raise
        except Exception as error:
            # A valid step may reject these artificial rows, as `qcut` rejects constant values.
            raise_if_fatal(error)
            return {}


def are_close(left: np.ndarray, right: np.ndarray | None) -> bool:
    """Return whether `left` and `right` are equal apart from floating-point rounding."""
    return right is not None and left.shape == right.shape and _count_differences(left, right) == 0


def _count_differences(left: np.ndarray, right: np.ndarray) -> int:
    if left.dtype.kind != "f" or right.dtype.kind != "f":
        return int(np.count_nonzero(left != right))
    finite = left[np.isfinite(left)].astype(np.float64)
    # The tolerance follows the spread, since a relative one would make all timestamps equal.
    with np.errstate(all="ignore"):
        tolerance = 1e-5 * np.ptp(finite) if len(finite) else 0.0
        is_close = np.isclose(left, right, rtol=8 * np.finfo(left.dtype).eps, atol=tolerance, equal_nan=True)
    return int(np.count_nonzero(~is_close))


def _is_constant(values: np.ndarray) -> bool:
    return are_close(values, values[:1].repeat(len(values)))


def _has_equal_runs(values: np.ndarray, run_length: int) -> bool:
    return are_close(values, values[::run_length].repeat(run_length))


def _convert_outputs(outputs: Outputs) -> Values:
    return {name: _convert_to_comparable(values) for name, values in outputs.items()}


def _convert_to_comparable(output: Any) -> np.ndarray:
    """Return a number for each row of a step's `output`, which is the same for equal values in any call."""
    from foldwise.storage.writer import to_column_chunk

    chunk = to_column_chunk(output)
    values = chunk.values
    if chunk.role == "sparse":
        return values @ np.random.default_rng(0).random(values.shape[1])
    if isinstance(values, CategoryHashes):
        return values.keys
    if isinstance(values, CategoryCodes):
        return values.labels.gather(values.values).hash().to_numpy()
    return values if isinstance(values, np.ndarray) else pl.Series(values).hash().to_numpy()
