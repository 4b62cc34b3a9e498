"""Reading the rows of a hashed chunk.

A kernel takes a `HashedChunk` as its last five arguments, which its docstring calls the chunk:
    slots: Each field's hash slot in each row, with shape (fields, rows). These features have the value 1.
    tail_starts, tail_slots, tail_values: The rows' sparse features, as the three arrays of a CSR matrix.
    max_row_length: The maximum number of features in a row.
"""

import numpy as np

from foldwise.utils.jit import compile_inline, prefetch_element

_SLOTS_PER_CACHE_LINE = _FLOATS_PER_CACHE_LINE = 16


@compile_inline
def prefetch_slots(slots: np.ndarray, row_index: int) -> None:
    """Prefetch the entries of `slots` that are four cache lines ahead of `row_index`.

    Each field is a separate memory stream, and there are more streams than the hardware prefetcher tracks.
    """
    field_count, row_count = slots.shape
    for field in range(row_index % _SLOTS_PER_CACHE_LINE, field_count, _SLOTS_PER_CACHE_LINE):
        prefetch_element(slots, np.uintp(field * row_count + row_index + 4 * _SLOTS_PER_CACHE_LINE))


@compile_inline
def compute_log_loss_gradient(logit: float, label: float) -> float:
    """Return the derivative of the log loss with respect to `logit`, for a `label` of 0 or 1."""
    one, max_exponent = np.float32(1), np.float32(35)
    return one / (one + np.exp(np.minimum(-logit, max_exponent))) - label


@compile_inline
def load_row(
    row_index: int,
    table: np.ndarray,
    slots: np.ndarray,
    tail_starts: np.ndarray,
    tail_slots: np.ndarray,
    tail_values: np.ndarray,
    row_slots: np.ndarray,
    row_values: np.ndarray,
) -> int:
    """Copy the features of the chunk's row `row_index` into `row_slots` and `row_values`, and return their count.

    Also prefetches the weights in `table` that a later row reads.
    """
    field_count, row_count = slots.shape
    prefetch_slots(slots, row_index)
    prefetch_row, table_width = np.uintp(min(row_index + 2, row_count - 1)), table.shape[1]
    for field in range(field_count):
        for line_offset in range(0, table_width, _FLOATS_PER_CACHE_LINE):
            prefetch_element(table, np.uintp(slots[field, prefetch_row] * table_width + line_offset))
        row_slots[field], row_values[field] = slots[field, row_index], 1
    row_length = field_count
    for entry in range(tail_starts[row_index], tail_starts[row_index + 1]):
        row_slots[row_length], row_values[row_length] = tail_slots[entry], tail_values[entry]
        row_length += 1
    return row_length
