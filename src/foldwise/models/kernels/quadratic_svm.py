"""Dual coordinate descent (Hsieh et al., 2008) on sparse rows and the hashed products of their pairs of entries.

All outputs are trained in one pass, so a row is expanded once and each of its weights is one read of adjacent floats.

The kernels share these arguments:
    weights: Shape (features, outputs). The features are the hashed products, then the intercept, then the columns.
    rows: The data, indices and indptr of a CSR matrix.
    expansion: The number of hashed features, which is a power of 2; the factor on each product; and the maximum number
        of a row's entries that are multiplied.
"""

import numpy as np

from foldwise.storage.vocabulary import mix_bits
from foldwise.utils.jit import compile_fastmath_kernel, prefetch_element

_PREFETCH_DISTANCE = 12


@compile_fastmath_kernel
def _allocate_features(indptr: np.ndarray, max_entries: int) -> tuple[np.ndarray, np.ndarray]:
    length = 0
    for row in range(len(indptr) - 1):
        length = max(length, indptr[row + 1] - indptr[row])
    capacity = 1 + length + min(length, max_entries) ** 2 // 2 + _PREFETCH_DISTANCE
    return np.zeros(capacity, np.uintp), np.zeros(capacity, np.float32)


@compile_fastmath_kernel
def _expand_row(rows: tuple, row: int, expansion: tuple, features: np.ndarray, values: np.ndarray) -> int:
    """Write the `features` and `values` of `row`, and return their count. Its largest entries come first."""
    (data, indices, indptr), (slot_count, factor, max_entries) = rows, expansion
    start, end = indptr[row], indptr[row + 1]
    features[0], values[0], count = slot_count, 1, 1
    for entry in range(start, end):
        features[count], values[count] = slot_count + 1 + indices[entry], data[entry]
        count += 1
    for first in range(start, min(end, start + max_entries)):
        first_hash = np.uint64(indices[first] + 1) * np.uint64(0x9E3779B97F4A7C15)
        for second in range(start, first):
            # The sum makes the hash symmetric, and the product keeps pairs with an equal sum of indices apart.
            second_hash = np.uint64(indices[second] + 1) * np.uint64(0x9E3779B97F4A7C15)
            key = mix_bits(first_hash * second_hash + first_hash + second_hash)
            # With random signs, collisions add noise but no bias (Weinberger et al., 2009).
            sign = np.float32(1 - 2 * np.int64(key >> np.uint64(63)))
            features[count], values[count] = key & np.uint64(slot_count - 1), sign * factor * data[first] * data[second]
            count += 1
    return count


@compile_fastmath_kernel
def _score_row(weights: np.ndarray, features: np.ndarray, values: np.ndarray, count: int, scores: np.ndarray) -> None:
    output_count = np.uintp(len(scores))
    scores[:] = 0
    for index in range(count):
        prefetch_element(weights, features[index + _PREFETCH_DISTANCE] * output_count)
        prefetch_element(weights, features[index + _PREFETCH_DISTANCE] * output_count + output_count - np.uintp(1))
        feature, value = features[index], values[index]
        for output in range(output_count):
            scores[output] += value * weights[feature, output]


@compile_fastmath_kernel
def run_pass(
    weights: np.ndarray,
    duals: np.ndarray,
    rows: tuple,
    expansion: tuple,
    targets: np.ndarray,
    costs: np.ndarray,
    order: np.ndarray,
    is_hinge: bool,
) -> None:
    """Minimize the dual objective in each row's variables in turn, updating `weights` and `duals` in place.

    Args:
        duals: Each row's signed coefficient in the weights, with shape (rows, outputs).
        targets: The same shape. They are -1 or 1 if `is_hinge`.
        costs: The positive factor on each row's loss.
        order: The rows to visit.
        is_hinge: Whether the loss is the squared hinge instead of the squared error.
    """
    features, values = _allocate_features(rows[2], expansion[2])
    output_count = np.uintp(weights.shape[1])
    steps = np.empty(output_count, np.float32)
    for row in order:
        count = _expand_row(rows, row, expansion, features, values)
        _score_row(weights, features, values, count, steps)
        ridge = 0.5 / costs[row]
        curvature, has_step = ridge, False
        for index in range(count):
            curvature += values[index] * values[index]
        for output in range(output_count):
            dual, target = duals[row, output], targets[row, output]
            new_dual = dual + (target - steps[output] - ridge * dual) / curvature
            duals[row, output] = 0 if is_hinge and new_dual * target < 0 else new_dual
            steps[output] = duals[row, output] - dual
            has_step |= steps[output] != 0
        for index in range(count if has_step else 0):
            feature, value = features[index], values[index]
            for output in range(output_count):
                weights[feature, output] += value * steps[output]


@compile_fastmath_kernel
def compute_scores(weights: np.ndarray, rows: tuple, expansion: tuple) -> np.ndarray:
    """Return the scores of `rows`, with shape (rows, outputs)."""
    features, values = _allocate_features(rows[2], expansion[2])
    scores = np.empty((len(rows[2]) - 1, weights.shape[1]), np.float32)
    for row in range(len(scores)):
        _score_row(weights, features, values, _expand_row(rows, row, expansion, features, values), scores[row])
    return scores
