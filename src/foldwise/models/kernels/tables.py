"""Embedding tables, with a row of weights for each hash slot. A row's last element is zero until it is trained."""

import numpy as np

from foldwise.storage.vocabulary import mix_bits
from foldwise.utils.jit import compile_kernel

_CACHE_LINE_BYTES = 64


def create_random_table(
    slot_count: int, random_column_count: int, zero_column_count: int, scale: float, seed: int
) -> np.ndarray:
    """Return a float32 table whose rows are aligned and padded to cache lines.

    Args:
        slot_count: The number of rows.
        random_column_count: The number of leading columns, which are drawn uniformly from -`scale` to `scale`.
        zero_column_count: The minimum number of trailing columns, which are zero.
        scale: The bound of the random weights.
        seed: The random seed.
    """
    width = -(-(random_column_count + zero_column_count) * 4 // _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES // 4
    # numpy, unlike numba, requests huge pages, which speed up random access to a large table.
    table = allocate_aligned_zeros.py_func(slot_count, width)
    _fill_uniform(table, random_column_count, np.float32(scale), np.uint64(seed))
    return table


@compile_kernel
def allocate_aligned_zeros(row_count: int, column_count: int) -> np.ndarray:
    """Return float32 zeros of shape (`row_count`, `column_count`) that start on a cache line."""
    buffer = np.zeros(row_count * column_count + _CACHE_LINE_BYTES // 4, np.float32)
    start = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES // 4
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


@compile_kernel
def _fill_uniform(table: np.ndarray, column_count: int, scale: float, seed: np.uint64) -> None:
    for slot in range(len(table)):
        salt = mix_bits(mix_bits(seed + np.uint64(1)) + np.uint64(slot))
        for column in range(column_count):
            table[slot, column] = np.int32(mix_bits(salt + np.uint64(column))) * (scale / np.float32(2**31))


@compile_kernel
def clear_untrained_slots(table: np.ndarray) -> None:
    """Zero the untrained rows of `table`, so that an unseen feature does not add its random initial weights."""
    for slot in range(len(table) - 1):
        if table[slot, -1] == 0:
            table[slot] = 0
