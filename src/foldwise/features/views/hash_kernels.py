"""Numba kernels that fill the slots of a `HashedChunk`."""

import numpy as np

from foldwise.storage.vocabulary import combine_keys
from foldwise.utils.jit import compile_kernel


@compile_kernel
def fill_field_slots(slots: np.ndarray, codes: np.ndarray, field_size: int, offset: int, mask: int) -> None:
    """Write `(codes + offset) & mask` into `slots`. Unseen codes are clipped to `field_size`."""
    unseen_code, start, bit_mask = np.uint32(field_size), np.uint32(offset), np.uint32(mask)
    for row in range(len(codes)):
        slots[row] = np.uint32(min(np.uint32(codes[row]), unseen_code) + start) & bit_mask


@compile_kernel
def fill_cross_slots(slots: np.ndarray, field_index: int, member_indices: np.ndarray, offset: int, mask: int) -> None:
    """Write `offset + (hash & mask)` into `slots[field_index]`, hashing the fields at `member_indices`."""
    keys = np.zeros(slots.shape[1], np.uint64)
    for member in member_indices:
        combine_keys(keys, slots[member])
    cross_slots = slots[field_index]
    for row in range(len(keys)):
        cross_slots[row] = np.uint64(offset) + (keys[row] & np.uint64(mask))
