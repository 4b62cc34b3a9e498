"""The training steps of `realmlp`, on a team of threads. See `realmlp_passes` for the shared arguments."""

from typing import NamedTuple

import numpy as np

from foldwise.models.kernels.matrix_product import multiply_matrices
from foldwise.models.kernels.networks import apply_adagrad_update, apply_adamw_update, compute_loss_gradients
from foldwise.models.kernels.realmlp_passes import (
    Architecture,
    Buffers,
    run_backward_pass,
    run_hidden_layers,
    run_output_layer,
)
from foldwise.utils.jit import compile_inline, compile_kernel
from foldwise.utils.thread_team import get_team_size, get_thread_range, wait_for_team

# After this many steps, SOAP's Gram matrices are updated only at intervals of `_GRAM_INTERVAL` steps.
MIN_REFRESH_INTERVAL = 32
_GRAM_INTERVAL = 4
_GRAM_DECAY = np.float32(0.95)


class OptimizerArrays(NamedTuple):
    """The state of AdamW, and of one-sided SOAP (Vyas et al., 2024): AdamW in the eigenbasis of a Gram matrix.

    Attributes:
        weights: The flat weights.
        gradients: Their gradients.
        state: The `state` of `apply_adamw_update`. That of a preconditioned matrix is in its basis.
        weight_starts: The start of each array of weights, and lastly their length.
        factors: The `rate_factor` and the `decay_factor` of each array.
        basis_sizes: The number of inputs of each array that is a preconditioned matrix, and otherwise 0.
        squares: The Gram matrices of the gradients, and their eigenbases, as two flat rows.
    """

    weights: np.ndarray
    gradients: np.ndarray
    state: np.ndarray
    weight_starts: np.ndarray
    factors: np.ndarray
    basis_sizes: np.ndarray
    squares: np.ndarray


class Schedule(NamedTuple):
    """The rows and the settings of consecutive steps. Each array has an entry for each step.

    Attributes:
        first_step: The number of the first step, counted from 1.
        batches: The row indices.
        mask_offsets: The start of each hidden unit's slice of the dropout mask.
    """

    first_step: int
    batches: np.ndarray
    mask_offsets: np.ndarray
    learning_rates: np.ndarray
    embedding_rates: np.ndarray
    weight_decays: np.ndarray
    dropouts: np.ndarray
    label_smoothings: np.ndarray
    min_averaging_rate: float


@compile_kernel
def get_square_matrices(optimizer: OptimizerArrays, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gram matrix and the basis of the preconditioned array at `index`."""
    start, size = 0, optimizer.basis_sizes[index]
    for previous_size in optimizer.basis_sizes[:index]:
        start += previous_size * previous_size
    stop = start + size * size
    return optimizer.squares[0, start:stop].reshape(size, size), optimizer.squares[1, start:stop].reshape(size, size)


@compile_inline
def update_gram_matrices(barrier: np.ndarray, thread_index: int, optimizer: OptimizerArrays, step: int) -> None:
    """Add the gradients of the step number `step` to the Gram matrices, if that is due."""
    for index, size in enumerate(optimizer.basis_sizes):
        if size and (step < MIN_REFRESH_INTERVAL or not step % _GRAM_INTERVAL):
            gram_matrix = get_square_matrices(optimizer, index)[0]
            gradients = optimizer.gradients[optimizer.weight_starts[index] : optimizer.weight_starts[index + 1]]
            matrix = gradients.reshape(len(gradients) // size, size)
            start, stop = get_thread_range(barrier, thread_index, size)
            product = np.empty((stop - start, size), np.float32)
            multiply_matrices(matrix.T[start:stop], matrix, product)
            for row in range(stop - start):
                for column in range(size):
                    gram_matrix[start + row, column] = _GRAM_DECAY * gram_matrix[start + row, column]
                    gram_matrix[start + row, column] += product[row, column]


@compile_kernel
def _copy_values(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@compile_inline
def update_weights(
    barrier: np.ndarray, thread_index: int, optimizer: OptimizerArrays, step: int, rates: tuple[float, float, float]
) -> None:
    """Update the weights from their gradients, which are overwritten. `step` and `rates` are `apply_adamw_update`'s."""
    learning_rate, weight_decay, min_averaging_rate = rates
    for index, size in enumerate(optimizer.basis_sizes):
        rate_factor, decay_factor = optimizer.factors[index, 0], optimizer.factors[index, 1]
        rate = learning_rate * rate_factor
        # A decay by more than the whole weight would flip its sign.
        array_rates = rate, min(weight_decay * decay_factor / rate_factor, 0.5 / rate), min_averaging_rate
        offset, width = optimizer.weight_starts[index], max(size, 1)
        first, last = get_thread_range(barrier, thread_index, (optimizer.weight_starts[index + 1] - offset) // width)
        start, stop, shape = offset + first * width, offset + last * width, (last - first, width)
        weights, gradients = optimizer.weights[start:stop], optimizer.gradients[start:stop]
        parameters, basis = optimizer.state[0, start:stop], get_square_matrices(optimizer, index)[1]
        if size:
            # The weights are about to be replaced, so they can hold the unrotated gradients.
            _copy_values(gradients, weights)
            multiply_matrices(weights.reshape(shape), basis, gradients.reshape(shape))
        apply_adamw_update(optimizer.state, optimizer.gradients, start, stop, step, array_rates)
        if size:
            multiply_matrices(parameters.reshape(shape), basis.T, weights.reshape(shape))
        else:
            _copy_values(parameters, weights)


@compile_kernel
def _add_smoothing_gradients(
    gradients: np.ndarray, row_indices: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, scale: float
) -> None:
    """Add `scale` times the change in the scores' `gradients` if the labels became the uniform distribution."""
    score_count = gradients.shape[1]
    for batch_row, row in enumerate(row_indices):
        for unit in range(score_count):
            label = np.float32(unit == targets[row]) if score_count > 1 else targets[row]
            gradients[batch_row, unit] += scale * sample_weights[row] * (label - 1 / max(score_count, 2))


@compile_kernel
def run_phases(
    barrier: np.ndarray,
    thread_index: int,
    architecture: Architecture,
    optimizer: OptimizerArrays,
    buffers: Buffers,
    embedding_state: tuple[np.ndarray, np.ndarray],
    examples: tuple,
    uniforms: np.ndarray,
    schedule: Schedule,
    phases: tuple[int, int],
) -> None:
    """Run the range `phases` of `schedule`. A step has two phases, between which the caller may change SOAP's bases.

    The first computes the gradients and updates the embeddings, and the second updates the layers.

    Args:
        embedding_state: `embeddings`, and their AdaGrad accumulators.
        examples: `input_arrays`, each row's class index or value, each row's weight, and a `*_LOSS` constant.
        uniforms: The random sequence from which the dropout mask is made.
    """
    (embeddings, squared_gradient_sums), (input_arrays, targets, sample_weights, loss_type) = embedding_state, examples
    weights, mask, batch_size = optimizer.weights, np.empty(len(uniforms), np.float32), len(buffers.scores)
    start, stop = get_thread_range(barrier, thread_index, batch_size)
    team = thread_index, get_team_size(barrier)
    for phase in range(phases[0], phases[1]):
        index = phase // 2
        step, batch = schedule.first_step + index, schedule.batches[index]
        if phase % 2:
            rates = schedule.learning_rates[index], schedule.weight_decays[index], schedule.min_averaging_rate
            # The next forward pass has a barrier before it reads the weights.
            update_weights(barrier, thread_index, optimizer, step, rates)
            continue

        dropout, offsets = schedule.dropouts[index], schedule.mask_offsets[index]
        for position in range(len(mask)):
            mask[position] = (uniforms[position] >= dropout) * (1 / (1 - dropout))
        run_hidden_layers(
            barrier, thread_index, architecture, weights, buffers, embeddings, input_arrays, batch, mask, offsets
        )
        run_output_layer(architecture, weights, buffers, start, stop)
        scores, row_indices = buffers.scores[start:stop], batch[start:stop]
        compute_loss_gradients(scores, loss_type, row_indices, targets, sample_weights, batch_size)
        smoothing = schedule.label_smoothings[index]
        if smoothing > 0:
            _add_smoothing_gradients(scores, row_indices, targets, sample_weights, smoothing / batch_size)
        wait_for_team(barrier)
        run_backward_pass(barrier, thread_index, architecture, weights, buffers, optimizer.gradients)
        update_gram_matrices(barrier, thread_index, optimizer, step)
        if len(embeddings):
            gradients, rate = buffers.gradients.T, schedule.embedding_rates[index]
            apply_adagrad_update(embeddings, squared_gradient_sums, gradients, batch, input_arrays, rate, team)
        wait_for_team(barrier)
