"""Dictionary encoding: each distinct 64-bit key gets an integer code, in order of first appearance."""

import numpy as np
import pyarrow as pa

from foldwise.utils.jit import compile_inline, compile_kernel, load_uint64, prefetch_element

MISSING_KEY = 0
_PREFETCH_DISTANCE = 16
# Up to this many keys, a hash table fits in the CPU cache even at a load factor at which probes rarely collide.
_SMALL_TABLE_MAX_KEYS = 1 << 15


class Vocabulary:
    """A hash table with linear probing, from keys to codes below `size`. Key 0 and code 0 mean a missing value."""

    def __init__(self) -> None:
        self.size = 1
        self._keys = np.zeros(512, np.uint64)
        self._hash_table = np.zeros(16 * len(self._keys), np.int32)

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> "Vocabulary":
        """Return a vocabulary that codes the distinct `keys` from 1, in their order."""
        vocabulary = cls()
        vocabulary.encode_keys(keys)
        return vocabulary

    @property
    def keys(self) -> np.ndarray:
        """The key of each code."""
        return self._keys[: self.size]

    def encode_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add any new `keys`. Return the code of each key, and the index at which each new key first occurs."""
        codes, first_indices = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
        initial_size, start = self.size, 0
        while True:
            unused_indices = first_indices[self.size - initial_size :]
            start, self.size = _encode_keys(keys, start, self._keys, self._hash_table, self.size, codes, unused_indices)
            if start == len(keys):
                return codes, first_indices[: self.size - initial_size]
            self._keys = np.concatenate([self._keys, np.zeros_like(self._keys)])
            slot_count = (16 if len(self._keys) <= _SMALL_TABLE_MAX_KEYS else 2) * len(self._keys)
            self._hash_table = _build_hash_table(self._keys, self.size, np.zeros(slot_count, np.int32))

    def lookup_codes(self, keys: np.ndarray) -> np.ndarray:
        """Return the code of each of `keys`, with 0 for an unknown key."""
        return _lookup_codes(keys, self._keys, self._hash_table)


def compute_string_keys(strings: pa.Array) -> np.ndarray:
    """Hash `strings` to keys that are the same on every machine and in every version. "" gives `MISSING_KEY`."""
    return _hash_strings(*get_string_buffers(strings))


def get_string_buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the n + 1 offsets of the n `strings`, and their UTF-8 bytes, without copying."""
    offset_dtype = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, offset_dtype)[strings.offset : strings.offset + len(strings) + 1]
    return offsets, np.frombuffer(bytes(1) if data_buffer is None else data_buffer, np.uint8)


def compute_number_keys(numbers: np.ndarray) -> np.ndarray:
    """Return a distinct key for each distinct value in `numbers`. NaN gives `MISSING_KEY`."""
    # Adding zero turns -0.0 into 0.0. The bits are inverted because no number's bits are all ones.
    keys = ~(numbers.astype(np.float64) + 0.0).view(np.uint64)
    keys[np.isnan(numbers)] = MISSING_KEY
    return keys


@compile_inline
def mix_bits(value: np.uint64) -> np.uint64:
    """Hash `value` with a bijective xorshift-multiply mixer."""
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(32))


@compile_kernel
def combine_keys(keys: np.ndarray, codes: np.ndarray) -> None:
    """Hash one more column's `codes` into `keys`, in place."""
    for row in range(len(keys)):
        keys[row] = mix_bits(keys[row] + np.uint64(codes[row]) + np.uint64(1))


@compile_kernel
def _hash_strings(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        start, stop = offsets[row], offsets[row + 1]
        key = np.uint64(stop - start) * np.uint64(0x9E3779B97F4A7C15)
        while stop - start > 8:
            key = mix_bits(key ^ load_uint64(data, np.uintp(start)))
            start += 8
        word = np.uint64(0)
        if start < stop and start + 8 <= len(data):
            word = load_uint64(data, np.uintp(start)) & (~np.uint64(0) >> np.uint64(64 - 8 * (stop - start)))
        else:
            for byte_index in range(stop - start):
                word |= np.uint64(data[start + byte_index]) << np.uint64(8 * byte_index)
        keys[row] = mix_bits(key ^ word)
    return keys


@compile_inline
def _compute_initial_slot(key: np.uint64, table: np.ndarray) -> np.uint64:
    return ((key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & np.uint64(len(table) - 1)


@compile_inline
def _find_slot(key: np.uint64, stored_keys: np.ndarray, table: np.ndarray) -> np.uint64:
    slot = _compute_initial_slot(key, table)
    while table[slot] != 0 and stored_keys[np.uint32(table[slot])] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@compile_kernel
def _encode_keys(
    keys: np.ndarray,
    start: int,
    stored_keys: np.ndarray,
    table: np.ndarray,
    size: int,
    codes: np.ndarray,
    first_indices: np.ndarray,
) -> tuple[int, int]:
    """Encode from `start` until `keys` ends or `stored_keys` is full. Return that index and the new `size`."""
    new_key_count = 0
    for row in range(max(start, 0), len(keys)):
        if len(stored_keys) > _SMALL_TABLE_MAX_KEYS and row + _PREFETCH_DISTANCE < len(keys):
            prefetch_element(table, _compute_initial_slot(keys[row + _PREFETCH_DISTANCE], table))
            # The slot of a nearer row is in the cache by now, so its stored key can be prefetched too.
            nearer_slot = _compute_initial_slot(keys[row + _PREFETCH_DISTANCE // 2], table)
            prefetch_element(stored_keys, np.uintp(table[nearer_slot]))
        if keys[row] == MISSING_KEY:
            codes[row] = 0
            continue
        slot = _find_slot(keys[row], stored_keys, table)
        if table[slot] == 0:
            if size == len(stored_keys):
                return row, size
            table[slot], stored_keys[size], first_indices[new_key_count] = size, keys[row], row
            size += 1
            new_key_count += 1
        codes[row] = table[slot]
    return len(keys), size


@compile_kernel
def _lookup_codes(keys: np.ndarray, stored_keys: np.ndarray, table: np.ndarray) -> np.ndarray:
    codes = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        prefetch_element(table, _compute_initial_slot(keys[min(row + _PREFETCH_DISTANCE, len(keys) - 1)], table))
        codes[row] = table[_find_slot(keys[row], stored_keys, table)]
    return codes


@compile_kernel
def _build_hash_table(stored_keys: np.ndarray, size: int, table: np.ndarray) -> np.ndarray:
    for code in range(1, size):
        table[_find_slot(stored_keys[code], stored_keys, table)] = code
    return table
