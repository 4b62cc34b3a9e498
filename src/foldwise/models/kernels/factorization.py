"""Factorization machines (Rendle, 2010) and field-aware ones (Juan et al., 2016), trained by AdaGrad.

A slot's row of `table` holds its factors. Its last three elements are the linear weight, that weight's sum of squared
gradients, and one such sum for all the factors. The last row is the intercept. See `rows` for the chunk's arguments.
"""

import numpy as np

from foldwise.models.kernels.rows import compute_log_loss_gradient, load_row
from foldwise.models.kernels.tables import allocate_aligned_zeros
from foldwise.utils.jit import compile_fastmath_kernel, compile_inline, copy_float32x4

# Damps the first updates, as FTRL's beta does.
_LINEAR_ADAGRAD_EPSILON = 1.0
_FACTOR_ADAGRAD_EPSILON = 1e-3


@compile_inline
def _compute_linear_term(table: np.ndarray, row_slots: np.ndarray, row_values: np.ndarray, row_length: int) -> float:
    total = table[-1, -3]
    for j in range(row_length):
        total += table[row_slots[j], -3] * row_values[j]
    return total


@compile_inline
def _update_linear_weight(table: np.ndarray, slot: int, gradient: float, learning_rate: float) -> None:
    table[slot, -2] += gradient * gradient
    table[slot, -3] -= learning_rate * gradient / np.sqrt(table[slot, -2] + np.float32(_LINEAR_ADAGRAD_EPSILON))


@compile_inline
def _update_factor_step_size(table: np.ndarray, slot: int, squared_gradient: float, learning_rate: float) -> float:
    table[slot, -1] += squared_gradient + np.float32(1e-20)
    return learning_rate / np.sqrt(table[slot, -1] + np.float32(_FACTOR_ADAGRAD_EPSILON))


@compile_fastmath_kernel
def run_fm(
    table: np.ndarray,
    factor_count: int,
    linear_learning_rate: float,
    factor_learning_rate: float,
    l2: float,
    labels: np.ndarray,
    row_weights: np.ndarray,
    slots: np.ndarray,
    tail_starts: np.ndarray,
    tail_slots: np.ndarray,
    tail_values: np.ndarray,
    max_row_length: int,
) -> np.ndarray:
    """Return a factorization machine's logit for each row of the chunk, training on the row after predicting it.

    Args:
        table: The weights, updated in place.
        factor_count: The number of factors of a slot.
        linear_learning_rate: The learning rate of the linear weights and the intercept.
        factor_learning_rate: The learning rate of the factors.
        l2: The L2 penalty on the factors.
        labels: 0 or 1 for each row, or an empty array to predict without training.
        row_weights: The sample weight of each row.
    """
    logits = np.empty(slots.shape[1], np.float32)
    row_slots, row_values = np.empty(max_row_length, np.uintp), np.empty(max_row_length, np.float32)
    factor_sums, squared_norms = np.empty(factor_count, np.float32), np.empty(max_row_length, np.float32)
    scale = np.float32(1 / max(len(slots), 1))
    for row in range(len(logits)):
        row_length = load_row(row, table, slots, tail_starts, tail_slots, tail_values, row_slots, row_values)
        for factor in range(factor_count):
            factor_sums[factor] = 0
        sum_of_squares = square_of_sum = np.float32(0)
        for j in range(row_length):
            slot, value, squared_norm = row_slots[j], row_values[j], np.float32(0)
            for factor in range(factor_count):
                factor_sums[factor] += table[slot, factor] * value
                squared_norm += table[slot, factor] * table[slot, factor]
            squared_norms[j] = squared_norm * value * value
            sum_of_squares += squared_norms[j]
        for factor in range(factor_count):
            square_of_sum += factor_sums[factor] * factor_sums[factor]
        linear_term = _compute_linear_term(table, row_slots, row_values, row_length)
        logits[row] = linear_term + np.float32(0.5) * scale * (square_of_sum - sum_of_squares)
        if not len(labels):
            continue
        error = compute_log_loss_gradient(logits[row], labels[row]) * row_weights[row]
        _update_linear_weight(table, len(table) - 1, error, linear_learning_rate)
        for j in range(row_length):
            slot, value = row_slots[j], row_values[j]
            _update_linear_weight(table, slot, error * value, linear_learning_rate)
            gradient = error * scale * value
            squared_gradient = gradient * gradient * (square_of_sum + squared_norms[j]) / np.float32(factor_count)
            step_size = _update_factor_step_size(table, slot, squared_gradient, factor_learning_rate)
            decay, step = np.float32(1) - step_size * (l2 - gradient * value), step_size * gradient
            for factor in range(factor_count):
                table[slot, factor] = decay * table[slot, factor] - step * factor_sums[factor]
    return logits


@compile_fastmath_kernel
def run_ffm(
    table: np.ndarray,
    factor_count: int,
    linear_learning_rate: float,
    factor_learning_rate: float,
    l2: float,
    labels: np.ndarray,
    row_weights: np.ndarray,
    slots: np.ndarray,
    tail_starts: np.ndarray,
    tail_slots: np.ndarray,
    tail_values: np.ndarray,
    max_row_length: int,
) -> np.ndarray:
    """Run a field-aware factorization machine, with the arguments and result of `run_fm`.

    A slot's factors have the layout (`factor_count` / 4, fields, 4). The chunk must have no sparse features.
    """
    field_count, row_count = slots.shape
    logits = np.empty(row_count, np.float32)
    row_slots, row_values = np.empty(field_count, np.uintp), np.empty(field_count, np.float32)
    width, zero_block = table.shape[1], np.zeros(4, np.float32)
    # Row i of `transposed` holds the other fields' factors for field i, so every sum below reads contiguous memory.
    transposed, product_sums = allocate_aligned_zeros(field_count, width), allocate_aligned_zeros(1, width)[0]
    flat_transposed, scale = transposed.reshape(-1), np.float32(1 / field_count)
    for row in range(row_count):
        load_row(row, table, slots, tail_starts, tail_slots, tail_values, row_slots, row_values)
        for block_start in range(0, field_count * factor_count, 4 * field_count):
            for i in range(field_count):
                source_index, target_column = np.intp(row_slots[i]) * width + block_start, block_start + 4 * i
                for j in range(field_count):
                    copy_float32x4(transposed, j * width + target_column, table, source_index + 4 * j)
                copy_float32x4(transposed, i * width + target_column, zero_block, 0)
        for i in range(field_count):
            slot = row_slots[i]
            for column in range(width):
                product_sums[column] += table[slot, column] * transposed[i, column]
        total = squared_norm = np.float32(0)
        for column in range(width):
            total += product_sums[column]
            product_sums[column] = 0
        logits[row] = _compute_linear_term(table, row_slots, row_values, field_count) + np.float32(0.5) * scale * total
        if not len(labels):
            continue
        error = compute_log_loss_gradient(logits[row], labels[row]) * row_weights[row]
        _update_linear_weight(table, len(table) - 1, error, linear_learning_rate)
        gradient = error * scale
        for index in range(len(flat_transposed)):
            squared_norm += flat_transposed[index] * flat_transposed[index]
        squared_gradient = gradient * gradient * squared_norm / np.float32(field_count * field_count * factor_count)
        for i in range(field_count):
            slot = row_slots[i]
            _update_linear_weight(table, slot, error, linear_learning_rate)
            step_size = _update_factor_step_size(table, slot, squared_gradient, factor_learning_rate)
            linear_weight, linear_accumulator, factor_accumulator = table[slot, -3], table[slot, -2], table[slot, -1]
            decay, step = np.float32(1) - step_size * l2, step_size * gradient
            # Updating the full row and restoring its last three elements is faster than a partial SIMD vector.
            for column in range(width):
                table[slot, column] = decay * table[slot, column] - step * transposed[i, column]
            table[slot, -3], table[slot, -2], table[slot, -1] = linear_weight, linear_accumulator, factor_accumulator
    return logits
