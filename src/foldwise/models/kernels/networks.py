"""What the dense networks share: their inputs, their losses, AdamW (Loshchilov and Hutter, 2019) and AdaGrad.

Threads call these kernels on ranges of rows or weights. A sum or an update that is vectorized along such a range has
strict arithmetic, so that its result does not depend on where the range starts.

The kernels share these arguments:
    embeddings: One row for each sparse feature.
    input_arrays: The dense inputs, the three arrays of the sparse inputs in CSR form, and each sparse feature's bag.
"""

import numpy as np

from foldwise.utils.jit import compile_fastmath_kernel, compile_kernel, prefetch_element

SQUARED_LOSS, ABSOLUTE_LOSS, LOGISTIC_LOSS, SOFTMAX_LOSS = range(4)

_ADAM_BETA1, _ADAM_BETA2 = 0.9, 0.99
_PREFETCH_DISTANCE = 4
_FLOATS_PER_CACHE_LINE = 16


@compile_fastmath_kernel
def fill_inputs(inputs: np.ndarray, embeddings: np.ndarray, row_indices: np.ndarray, input_arrays: tuple) -> None:
    """Fill each row of `inputs` with the dense inputs of its entry of `row_indices`, and then the sum of each bag."""
    dense, row_starts, features, values, bag_indices = input_arrays
    dense_size, embedding_size = dense.shape[1], embeddings.shape[1]
    for batch_row in range(len(row_indices)):
        later_row = row_indices[min(batch_row + _PREFETCH_DISTANCE, len(row_indices) - 1)]
        for column in range(0, min(dense_size, 4 * _FLOATS_PER_CACHE_LINE), _FLOATS_PER_CACHE_LINE):
            prefetch_element(dense, np.uintp(later_row * dense_size + column))
        row = np.uintp(row_indices[batch_row])
        for column in range(dense_size):
            inputs[batch_row, column] = dense[row, column]
        for column in range(inputs.shape[1] - dense_size):
            inputs[batch_row, np.uintp(dense_size + column)] = 0
        for entry in range(row_starts[row], row_starts[row + np.uintp(1)]):
            feature, value = features[entry], values[entry]
            bag_start = dense_size + embedding_size * bag_indices[feature]
            for dimension in range(embedding_size):
                inputs[batch_row, np.uintp(bag_start + dimension)] += value * embeddings[feature, dimension]


@compile_fastmath_kernel
def compute_loss_gradients(
    scores: np.ndarray,
    loss_type: int,
    row_indices: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    batch_size: int,
) -> None:
    """Overwrite the `scores` of `row_indices` with the gradients of the mean loss of a batch of `batch_size` rows."""
    for batch_row in range(len(row_indices)):
        row_scores, target = scores[batch_row], targets[row_indices[batch_row]]
        if loss_type == SOFTMAX_LOSS:
            max_score, total = row_scores[0], np.float32(0)
            for score in row_scores:
                max_score = max(max_score, score)
            for unit in range(len(row_scores)):
                row_scores[unit] = np.exp(max(row_scores[unit] - max_score, np.float32(-30)))
                total += row_scores[unit]
            for unit in range(len(row_scores)):
                row_scores[unit] = row_scores[unit] / total - (unit == target)
        elif loss_type == LOGISTIC_LOSS:
            row_scores[0] = 1 / (1 + np.exp(min(max(-row_scores[0], -30), 30))) - target
        else:
            row_scores[0] = row_scores[0] - target if loss_type == SQUARED_LOSS else np.sign(row_scores[0] - target)
        for unit in range(len(row_scores)):
            row_scores[unit] *= sample_weights[row_indices[batch_row]] / batch_size


@compile_kernel
def sum_columns(matrix: np.ndarray, start: int, stop: int, sums: np.ndarray) -> None:
    """Overwrite `sums[start:stop]` with the sums of those columns of `matrix`."""
    # Threads that added directly to `sums` would contend for its cache lines.
    totals = np.zeros(stop - start, np.float32)
    for row in range(len(matrix)):
        for offset in range(stop - start):
            totals[offset] += matrix[row, np.uintp(start + offset)]
    for offset in range(stop - start):
        sums[start + offset] = totals[offset]


@compile_kernel
def apply_adamw_update(
    state: np.ndarray, gradients: np.ndarray, start: int, stop: int, step: int, rates: tuple[float, float, float]
) -> None:
    """Take one AdamW step on the parameters `start` to `stop`, and update their exponential moving average (EMA).

    Args:
        state: Four rows: the parameters, their moving average, and Adam's first and second moments.
        gradients: The gradient of each column of `state`.
        step: The number of this step, from 1.
        rates: The learning rate, the weight decay, and the minimum update rate of the moving average.
    """
    learning_rate, weight_decay, min_ema_rate = rates
    parameters, averages, gradients = state[0, start:stop], state[1, start:stop], gradients[start:stop]
    first_moments, second_moments = state[2, start:stop], state[3, start:stop]
    step_size = np.float32(learning_rate * np.sqrt(1 - _ADAM_BETA2**step) / (1 - _ADAM_BETA1**step))
    decay, ema_rate = np.float32(1 - learning_rate * weight_decay), np.float32(max(min_ema_rate, 4 / (step + 3)))
    for i in range(len(parameters)):
        # A dead unit's moments would otherwise decay into denormal numbers, which are slow.
        gradient = gradients[i] + np.float32(1e-15)
        first_moment = first_moments[i] + np.float32(1 - _ADAM_BETA1) * (gradient - first_moments[i])
        second_moment = second_moments[i] + np.float32(1 - _ADAM_BETA2) * (gradient * gradient - second_moments[i])
        parameter = decay * parameters[i] - step_size * first_moment / (np.sqrt(second_moment) + np.float32(1e-8))
        first_moments[i], second_moments[i], parameters[i] = first_moment, second_moment, parameter
        averages[i] += ema_rate * (parameter - averages[i])


@compile_fastmath_kernel
def apply_adagrad_update(
    embeddings: np.ndarray,
    squared_gradient_sums: np.ndarray,
    input_gradients: np.ndarray,
    row_indices: np.ndarray,
    input_arrays: tuple,
    learning_rate: float,
    team: tuple[int, int],
) -> None:
    """Take one AdaGrad step on the embeddings of a batch that belong to the calling thread.

    Args:
        squared_gradient_sums: AdaGrad's accumulator for each row of `embeddings`.
        input_gradients: The gradients of the result of `fill_inputs`. Only those of the bags are read.
        row_indices: The rows of the whole batch.
        team: The calling thread's index, and the number of threads.
    """
    thread_index, thread_count = team
    dense, row_starts, features, values, bag_indices = input_arrays
    embedding_size = embeddings.shape[1]
    for batch_row in range(len(row_indices)):
        for entry in range(row_starts[row_indices[batch_row]], row_starts[row_indices[batch_row] + 1]):
            feature, scale = features[entry], values[entry] * np.float32(len(row_indices))
            # Features whose accumulators share a cache line belong to one thread.
            line_hash = np.int64(feature) // _FLOATS_PER_CACHE_LINE * 0x9E3779B1 & 0xFFFFFFFF
            if line_hash * thread_count >> 32 != thread_index:
                continue
            bag_start, squared_norm = dense.shape[1] + embedding_size * bag_indices[feature], np.float32(0)
            for dimension in range(embedding_size):
                gradient = input_gradients[batch_row, np.uintp(bag_start + dimension)]
                squared_norm += gradient * gradient
            squared_gradient_sums[feature] += scale * scale * squared_norm
            step_size = np.float32(learning_rate) * scale / np.sqrt(squared_gradient_sums[feature])
            for dimension in range(embedding_size):
                gradient = input_gradients[batch_row, np.uintp(bag_start + dimension)]
                embeddings[feature, dimension] -= step_size * gradient
