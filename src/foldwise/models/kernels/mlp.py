"""A dense ReLU network with embedding bags: AdamW on the layers, and AdaGrad on the bags.

In each step, the threads first divide the batch's rows, for the forward and backward passes, and then the weights, for
their gradients and updates. No sum is divided among threads, so their number does not change the result.

The kernels share the arguments of `networks`, and these:
    layer_parameters: All layers in one flat array: for each, the (inputs, outputs) weight matrix, then the biases.
    layer_sizes: The number of units in each layer, from the input to the output.
    activations, gradients: A flat array with a (batch size, units) matrix for each of `layer_sizes`.
"""

import numpy as np

from foldwise.models.kernels.matrix_product import multiply_matrices
from foldwise.models.kernels.networks import (
    apply_adagrad_update,
    apply_adamw_update,
    compute_loss_gradients,
    fill_inputs,
    sum_columns,
)
from foldwise.storage.vocabulary import mix_bits
from foldwise.utils.jit import compile_fastmath_kernel
from foldwise.utils.thread_team import get_team_size, get_thread_range, wait_for_team

_PREDICTION_BATCH_SIZE = 512


@compile_fastmath_kernel
def _get_layer_start(layer_sizes: np.ndarray, layer: int) -> int:
    start = 0
    for previous_layer in range(layer):
        start += (layer_sizes[previous_layer] + 1) * layer_sizes[previous_layer + 1]
    return start


@compile_fastmath_kernel
def _get_layer(layer_parameters: np.ndarray, layer_sizes: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray]:
    start = _get_layer_start(layer_sizes, layer)
    bias_start = start + layer_sizes[layer] * layer_sizes[layer + 1]
    weights = layer_parameters[start:bias_start].reshape(layer_sizes[layer], layer_sizes[layer + 1])
    return weights, layer_parameters[bias_start : bias_start + layer_sizes[layer + 1]]


@compile_fastmath_kernel
def _get_matrix(activations: np.ndarray, layer_sizes: np.ndarray, layer: int) -> np.ndarray:
    start = unit_count = 0
    for index in range(len(layer_sizes)):
        start += layer_sizes[index] * (index < layer)
        unit_count += layer_sizes[index]
    batch_size, size = len(activations) // unit_count, layer_sizes[layer]
    return activations[batch_size * start : batch_size * (start + size)].reshape(batch_size, size)


@compile_fastmath_kernel
def _apply_activation(values: np.ndarray, biases: np.ndarray, is_hidden: bool, dropout: float, salt: np.uint64) -> None:
    """Add `biases` to `values`, then apply ReLU if `is_hidden`, then inverted `dropout` seeded by `salt`."""
    minimum = np.float32(0) if is_hidden else np.float32(-1e30)
    threshold, scale = np.uint32(dropout * 2**32), np.float32(1 / (1 - dropout))
    for row in range(len(values)):
        row_salt = np.uint32(mix_bits(salt + np.uint64(row)))
        for unit in range(values.shape[1]):
            bits = np.uint32(np.uint32(row_salt + np.uint32(unit)) * np.uint32(0x9E3779B1))
            bits = np.uint32(np.uint32(bits ^ np.uint32(bits >> 15)) * np.uint32(0x85EBCA6B))
            value = max(values[row, unit] + biases[unit], minimum) * scale
            values[row, unit] = value if bits >= threshold else np.float32(0)


@compile_fastmath_kernel
def _run_forward_pass(
    layer_parameters: np.ndarray,
    layer_sizes: np.ndarray,
    activations: np.ndarray,
    rows: tuple[int, int],
    dropout: float,
    salt: np.uint64,
) -> np.ndarray:
    """Fill the range `rows` of each layer's `activations`, from those of the first, and return those of the last."""
    start, stop = rows
    values = _get_matrix(activations, layer_sizes, np.intp(0))[start:stop]
    for layer in range(len(layer_sizes) - 1):
        weights, biases = _get_layer(layer_parameters, layer_sizes, layer)
        inputs, values = values, _get_matrix(activations, layer_sizes, layer + 1)[start:stop]
        multiply_matrices(inputs, weights, values)
        is_hidden = layer < len(layer_sizes) - 2
        first_row_salt = mix_bits(salt + np.uint64(layer)) + np.uint64(start)
        _apply_activation(values, biases, is_hidden, dropout if is_hidden else 0.0, first_row_salt)
    return values


@compile_fastmath_kernel
def _backpropagate_activation(values: np.ndarray, gradients: np.ndarray, dropout: float) -> None:
    dropout_scale = np.float32(1 / (1 - dropout))
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            gradients[row, unit] *= dropout_scale if values[row, unit] > 0 else np.float32(0)


@compile_fastmath_kernel
def train_epoch(
    barrier: np.ndarray,
    thread_index: int,
    weights: tuple,
    buffers: tuple,
    examples: tuple,
    batches: np.ndarray,
    completed_step_count: int,
    loss_type: int,
    settings: tuple,
    seed: int,
) -> None:
    """Take one optimizer step for each batch, as the thread `thread_index` of the team at `barrier`.

    Args:
        weights: The `state` of `apply_adamw_update`, `embeddings`, their AdaGrad accumulators, and `layer_sizes`.
        buffers: `activations`, `gradients`, and an array for the gradients of the layer parameters.
        examples: `input_arrays`, each row's class index or value, and each row's weight.
        batches: Row indices, with shape (batches, batch size).
        completed_step_count: The number of steps in earlier epochs.
        loss_type: One of the `*_LOSS` constants.
        settings: The `rates` of `apply_adamw_update`, the embeddings' learning rate, and the dropout probability.
        seed: The seed of the dropout masks.
    """
    state, embeddings, squared_gradient_sums, layer_sizes = weights
    input_arrays, targets, sample_weights = examples
    rates, embedding_rate, dropout = settings
    activations, gradients, parameter_gradients = buffers
    parameters, dense_size, output_layer = state[0], input_arrays[0].shape[1], len(layer_sizes) - 1
    inputs = _get_matrix(activations, layer_sizes, np.intp(0))
    input_gradients = _get_matrix(gradients, layer_sizes, np.intp(0))
    start, stop = get_thread_range(barrier, thread_index, batches.shape[1])
    team = thread_index, get_team_size(barrier)
    for batch_index in range(len(batches)):
        batch, step = batches[batch_index], completed_step_count + batch_index + 1
        fill_inputs(inputs[start:stop], embeddings, batch[start:stop], input_arrays)
        salt = mix_bits(mix_bits(np.uint64(seed)) + np.uint64(step))
        scores = _run_forward_pass(parameters, layer_sizes, activations, (start, stop), dropout, salt)
        compute_loss_gradients(scores, loss_type, batch[start:stop], targets, sample_weights, len(batch))
        layer_gradients = scores
        for layer in range(output_layer - 1, -1, -1):
            # Of the inputs, only the bags need gradients.
            first_unit, matrix = 0 if layer else dense_size, _get_layer(parameters, layer_sizes, layer)[0]
            next_gradients, layer_gradients = layer_gradients, _get_matrix(gradients, layer_sizes, layer)[start:stop]
            multiply_matrices(next_gradients, matrix[first_unit:].T, layer_gradients[:, first_unit:])
            if layer:
                values = _get_matrix(activations, layer_sizes, layer)[start:stop]
                _backpropagate_activation(values, layer_gradients, dropout)
        wait_for_team(barrier)

        for layer in range(output_layer):
            is_last = layer + 1 == output_layer
            # The scores became their gradients in place.
            next_gradients = _get_matrix(activations if is_last else gradients, layer_sizes, layer + 1)
            matrix_gradients, bias_gradients = _get_layer(parameter_gradients, layer_sizes, layer)
            offset, unit_count = _get_layer_start(layer_sizes, layer), layer_sizes[layer + 1]
            first, last = get_thread_range(barrier, thread_index, layer_sizes[layer])
            values = _get_matrix(activations, layer_sizes, layer)
            multiply_matrices(values.T[first:last], next_gradients, matrix_gradients[first:last])
            first, last = offset + first * unit_count, offset + last * unit_count
            apply_adamw_update(state, parameter_gradients, first, last, step, rates)
            first, last = get_thread_range(barrier, thread_index, unit_count)
            sum_columns(next_gradients, first, last, bias_gradients)
            offset += matrix_gradients.size
            apply_adamw_update(state, parameter_gradients, offset + first, offset + last, step, rates)
        if len(embeddings):
            apply_adagrad_update(
                embeddings, squared_gradient_sums, input_gradients, batch, input_arrays, embedding_rate, team
            )
        wait_for_team(barrier)


def compute_scores(
    layer_parameters: np.ndarray,
    embeddings: np.ndarray,
    layer_sizes: np.ndarray,
    input_arrays: tuple,
    row_indices: np.ndarray,
) -> np.ndarray:
    """Return the output layer's scores for the rows `row_indices` of `input_arrays`, with shape (rows, outputs)."""
    scores = np.empty((len(row_indices), layer_sizes[-1]), np.float32)
    activations = np.empty(min(len(scores), _PREDICTION_BATCH_SIZE) * layer_sizes.sum(), np.float32)
    for start in range(0, len(scores), _PREDICTION_BATCH_SIZE):
        batch = row_indices[start : start + _PREDICTION_BATCH_SIZE]
        fill_inputs(_get_matrix(activations, layer_sizes, 0), embeddings, batch, input_arrays)
        arguments = layer_parameters, layer_sizes, activations, (0, len(batch)), 0.0, np.uint64(0)
        scores[start : start + len(batch)] = _run_forward_pass(*arguments)
    return scores
