"""FTRL-Proximal (McMahan et al., 2013). See `rows` for the chunk's arguments.

`state` interleaves each slot's z and sqrt(n), so that both are in one cache line. The last slot is the intercept.
`inverse_alpha` (1 / alpha) and `beta` set the per-coordinate learning rate, and `l1` and `l2` are the penalties.
"""

import numpy as np

from foldwise.models.kernels.rows import compute_log_loss_gradient, prefetch_slots
from foldwise.utils.jit import compile_fastmath_kernel, compile_inline, prefetch_element

_SIMD_LANE_COUNT = 8
_PREFETCH_DISTANCE = 6


@compile_inline
def _compute_weight(z: float, sqrt_n: float, inverse_alpha: float, beta: float, l1: float, l2: float) -> float:
    return (max(min(z, l1), -l1) - z) / ((beta + sqrt_n) * inverse_alpha + l2)


@compile_fastmath_kernel
def train_chunk(
    state: np.ndarray,
    inverse_alpha: float,
    beta: float,
    l1: float,
    l2: float,
    labels: np.ndarray,
    row_weights: np.ndarray,
    slots: np.ndarray,
    tail_starts: np.ndarray,
    tail_slots: np.ndarray,
    tail_values: np.ndarray,
    max_row_length: int,
) -> None:
    """Update `state` on each row of the chunk in order, given the rows' 0/1 `labels` and `row_weights`."""
    field_count, row_count = slots.shape
    pairs, intercept_slot = state.view(np.uint64), len(state) // 2 - 1
    # Each row is gathered into small zero-padded buffers, so that its arithmetic uses full SIMD vectors.
    buffer_size = max_row_length + 1 + _SIMD_LANE_COUNT
    row_pairs = np.zeros(buffer_size, np.uint64)
    row_state = row_pairs.view(np.float32)
    weights, values = np.zeros(buffer_size, np.float32), np.zeros(buffer_size, np.float32)
    values[: field_count + 1] = 1
    row_pairs[field_count] = pairs[intercept_slot]
    tail_length = tail_start = 0
    for row in range(row_count):
        prefetch_slots(slots, row)
        prefetch_row = np.uintp(min(row + _PREFETCH_DISTANCE, row_count - 1))
        for field in range(field_count):
            prefetch_element(pairs, np.uintp(slots[field, prefetch_row]))
            row_pairs[field] = pairs[slots[field, row]]
        if len(tail_slots):
            tail_start, tail_length = tail_starts[row], tail_starts[row + 1] - tail_starts[row]
            for j in range(tail_length):
                row_pairs[field_count + 1 + j] = pairs[tail_slots[tail_start + j]]
                values[field_count + 1 + j] = tail_values[tail_start + j]
            for j in range(_SIMD_LANE_COUNT):
                values[field_count + 1 + tail_length + j] = 0

        padded_length = (field_count + tail_length + _SIMD_LANE_COUNT) // _SIMD_LANE_COUNT * _SIMD_LANE_COUNT
        logit = np.float32(0)
        for j in range(padded_length):
            weights[j] = _compute_weight(row_state[2 * j], row_state[2 * j + 1], inverse_alpha, beta, l1, l2)
            logit += weights[j] * values[j]
        error = compute_log_loss_gradient(logit, labels[row]) * row_weights[row]
        for j in range(padded_length):
            gradient, sqrt_n = error * values[j], row_state[2 * j + 1]
            new_sqrt_n = np.sqrt(sqrt_n * sqrt_n + gradient * gradient)
            row_state[2 * j] += gradient - (new_sqrt_n - sqrt_n) * inverse_alpha * weights[j]
            row_state[2 * j + 1] = new_sqrt_n

        for field in range(field_count):
            pairs[slots[field, row]] = row_pairs[field]
        for j in range(tail_length):
            pairs[tail_slots[tail_start + j]] = row_pairs[field_count + 1 + j]
    pairs[intercept_slot] = row_pairs[field_count]


@compile_fastmath_kernel
def extract_nonzero_weights(
    state: np.ndarray, inverse_alpha: float, beta: float, l1: float, l2: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slots of `state` whose weight is not zero, and their weights."""
    slots, weights = np.empty(len(state) // 2, np.uint32), np.empty(len(state) // 2, np.float32)
    count = 0
    for slot in range(len(slots)):
        if abs(state[2 * slot]) > l1:
            weight = _compute_weight(state[2 * slot], state[2 * slot + 1], inverse_alpha, beta, l1, l2)
            slots[count], weights[count] = slot, weight
            count += 1
    return slots[:count].copy(), weights[:count].copy()


@compile_fastmath_kernel
def compute_logits(
    weights: np.ndarray,
    slots: np.ndarray,
    tail_starts: np.ndarray,
    tail_slots: np.ndarray,
    tail_values: np.ndarray,
    max_row_length: int,
) -> np.ndarray:
    """Return the logit of each row of the chunk, given the `weights` of all slots."""
    logits = np.full(slots.shape[1], weights[-1], np.float32)
    for field_slots in slots:
        for row in range(len(logits)):
            logits[row] += weights[field_slots[row]]
    for row in range(len(logits)):
        for entry in range(tail_starts[row], tail_starts[row + 1]):
            logits[row] += weights[tail_slots[entry]] * tail_values[entry]
    return logits
