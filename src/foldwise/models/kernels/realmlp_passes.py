"""The forward and backward passes of `realmlp`, on a team of threads.

The threads divide each layer's units, and meet between layers. No sum is divided among them, so their number does not
change the result. With several ensemble members, each member has an equal, contiguous range of the batch.

The kernels share the arguments of `networks`, and these:
    barrier, thread_index: The team, and the calling thread's index in it.
    weights, weight_gradients: The flat arrays that `Architecture.weight_starts` divides.
"""

from typing import NamedTuple

import numpy as np

from foldwise.models.kernels.matrix_product import multiply_matrices
from foldwise.models.kernels.networks import fill_inputs, sum_columns
from foldwise.models.kernels.realmlp import (
    apply_activation,
    apply_scales,
    backpropagate_activation,
    backpropagate_embeddings,
    backpropagate_scales,
    embed_numbers,
)
from foldwise.utils.jit import compile_inline, compile_kernel
from foldwise.utils.thread_team import get_thread_range, wait_for_team

PERIODIC_EMBEDDING_SIZE = 3
# Each cosine has a frequency, a phase and its amplitudes.
WAVE_SIZE = 2 + PERIODIC_EMBEDDING_SIZE
# The indices of the arrays of weights. Each hidden layer has a matrix, biases and mixtures, and the output layer has a
# matrix and biases.
_WAVES, _SCALES, _FIRST_MATRIX, _ARRAYS_PER_LAYER = 0, 1, 2, 3


class Architecture(NamedTuple):
    """The shape of a network.

    Attributes:
        weight_starts: The start of each array in the flat weights, and lastly their length.
        unit_starts: The start of the scaled inputs and of each hidden layer among all units, and lastly their number.
        columns: The inputs that have a periodic embedding.
        wave_count: The number of cosines for each of `columns`.
        member_count: The number of ensemble members.
    """

    weight_starts: np.ndarray
    unit_starts: np.ndarray
    columns: np.ndarray
    wave_count: int
    member_count: int


class Buffers(NamedTuple):
    """The intermediate values of one batch. Unless stated, a matrix has the shape (units, batch size).

    Attributes:
        inputs: The result of `fill_inputs`, with shape (batch size, inputs).
        numbers: The inputs that have a periodic embedding.
        unscaled: The inputs, and then the periodic embeddings.
        values: The output of every unit.
        slopes: The derivative of each hidden unit by its linear input.
        mixture_slopes: The derivative of each hidden unit by its mixture.
        gradients: The gradients of each hidden unit's linear input, and of `unscaled`.
        scores: The scores, and then their gradients, with shape (batch size, scores).
    """

    inputs: np.ndarray
    numbers: np.ndarray
    unscaled: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    mixture_slopes: np.ndarray
    gradients: np.ndarray
    scores: np.ndarray


@compile_kernel
def _get_array(weights: np.ndarray, architecture: Architecture, index: int) -> np.ndarray:
    """Return the flat array at `index` among those of `weights`."""
    return weights[architecture.weight_starts[index] : architecture.weight_starts[index + 1]]


@compile_kernel
def _get_matrix(weights: np.ndarray, architecture: Architecture, layer: int) -> np.ndarray:
    """Return the (outputs, inputs) matrix that reads the units of `layer`, where 0 is the scaled inputs."""
    array = _get_array(weights, architecture, _FIRST_MATRIX + _ARRAYS_PER_LAYER * layer)
    output_count = len(_get_array(weights, architecture, _FIRST_MATRIX + _ARRAYS_PER_LAYER * layer + 1))
    return array.reshape(output_count, architecture.unit_starts[layer + 1] - architecture.unit_starts[layer])


@compile_kernel
def _get_vector(weights: np.ndarray, architecture: Architecture, layer: int, offset: int) -> np.ndarray:
    """Return the biases, at `offset` 1, or the mixtures, at `offset` 2, that follow the matrix of `layer`."""
    return _get_array(weights, architecture, _FIRST_MATRIX + _ARRAYS_PER_LAYER * layer + offset)


@compile_kernel
def _get_input_weights(weights: np.ndarray, architecture: Architecture) -> tuple[np.ndarray, np.ndarray]:
    """Return the waves and the scales."""
    waves = weights[architecture.weight_starts[_WAVES] : architecture.weight_starts[_SCALES]]
    scales = weights[architecture.weight_starts[_SCALES] : architecture.weight_starts[_FIRST_MATRIX]]
    return (
        waves.reshape(len(architecture.columns), architecture.wave_count, WAVE_SIZE),
        scales.reshape(architecture.unit_starts[1], architecture.member_count),
    )


@compile_kernel
def _get_periodic_units(matrix: np.ndarray, buffers: Buffers) -> np.ndarray:
    units = matrix[buffers.inputs.shape[1] : len(buffers.unscaled)]
    return units.reshape(PERIODIC_EMBEDDING_SIZE, len(buffers.numbers), len(buffers.inputs))


@compile_kernel
def _copy_column(matrix: np.ndarray, column: int, output: np.ndarray) -> None:
    for row in range(len(output)):
        output[row] = matrix[row, np.uintp(column)]


@compile_inline
def _run_input_layers(
    barrier: np.ndarray, thread_index: int, architecture: Architecture, weights: np.ndarray, buffers: Buffers
) -> None:
    waves, scales = _get_input_weights(weights, architecture)
    input_size, column_count = buffers.inputs.shape[1], len(architecture.columns)
    start, stop = get_thread_range(barrier, thread_index, input_size)
    for unit in range(start, stop):
        _copy_column(buffers.inputs, unit, buffers.unscaled[unit])
    apply_scales(buffers.unscaled[start:stop], scales[start:stop], buffers.values[start:stop])
    start, stop = get_thread_range(barrier, thread_index, column_count)
    for index in range(start, stop):
        _copy_column(buffers.inputs, architecture.columns[index], buffers.numbers[index])
    embed_numbers(buffers.numbers, waves, _get_periodic_units(buffers.unscaled, buffers), start, stop)
    for dimension in range(PERIODIC_EMBEDDING_SIZE):
        first, last = input_size + dimension * column_count + start, input_size + dimension * column_count + stop
        apply_scales(buffers.unscaled[first:last], scales[first:last], buffers.values[first:last])


@compile_kernel
def run_hidden_layers(
    barrier: np.ndarray,
    thread_index: int,
    architecture: Architecture,
    weights: np.ndarray,
    buffers: Buffers,
    embeddings: np.ndarray,
    input_arrays: tuple,
    row_indices: np.ndarray,
    mask: np.ndarray,
    mask_offsets: np.ndarray,
) -> None:
    """Fill `buffers.values` for `row_indices`. `mask` and `mask_offsets` are `apply_activation`'s, for all layers."""
    start, stop = get_thread_range(barrier, thread_index, len(row_indices))
    fill_inputs(buffers.inputs[start:stop], embeddings, row_indices[start:stop], input_arrays)
    wait_for_team(barrier)
    _run_input_layers(barrier, thread_index, architecture, weights, buffers)
    wait_for_team(barrier)
    unit_starts = architecture.unit_starts
    for layer in range(len(unit_starts) - 2):
        matrix = _get_matrix(weights, architecture, layer)
        start, stop = get_thread_range(barrier, thread_index, len(matrix))
        first, last = unit_starts[layer + 1] + start, unit_starts[layer + 1] + stop
        inputs = buffers.values[unit_starts[layer] : unit_starts[layer + 1]]
        multiply_matrices(matrix[start:stop], inputs, buffers.values[first:last])
        apply_activation(
            buffers.values[first:last],
            _get_vector(weights, architecture, layer, np.intp(1))[start:stop],
            _get_vector(weights, architecture, layer, np.intp(2))[start:stop],
            mask,
            mask_offsets[first - unit_starts[1] : last - unit_starts[1]],
            buffers.slopes[first:last],
            buffers.mixture_slopes[first:last],
        )
        wait_for_team(barrier)


@compile_kernel
def run_output_layer(architecture: Architecture, weights: np.ndarray, buffers: Buffers, start: int, stop: int) -> None:
    """Fill the rows `start` to `stop` of `buffers.scores`, each with the head of its member."""
    layer, scores = len(architecture.unit_starts) - 2, buffers.scores
    heads, biases = _get_matrix(weights, architecture, layer), _get_vector(weights, architecture, layer, np.intp(1))
    inputs = buffers.values[architecture.unit_starts[layer] :].T
    member_size, score_count = len(scores) // architecture.member_count, scores.shape[1]
    for member in range(architecture.member_count):
        first, last = max(start, member * member_size), min(stop, (member + 1) * member_size)
        head = heads[member * score_count : (member + 1) * score_count]
        multiply_matrices(inputs[first:last], head.T, scores[first:last])
        for row in range(first, last):
            for unit in range(score_count):
                scores[row, unit] += biases[member * score_count + unit]


@compile_inline
def _backpropagate_output_layer(
    barrier: np.ndarray,
    thread_index: int,
    architecture: Architecture,
    weights: np.ndarray,
    buffers: Buffers,
    weight_gradients: np.ndarray,
) -> None:
    layer = len(architecture.unit_starts) - 2
    heads = _get_matrix(weights, architecture, layer)
    head_gradients = _get_matrix(weight_gradients, architecture, layer)
    bias_gradients = _get_vector(weight_gradients, architecture, layer, np.intp(1))
    member_size, score_count = len(buffers.scores) // architecture.member_count, buffers.scores.shape[1]
    start, stop = get_thread_range(barrier, thread_index, heads.shape[1])
    units = slice(architecture.unit_starts[layer] + start, architecture.unit_starts[layer] + stop)
    first_score, last_score = get_thread_range(barrier, thread_index, score_count)
    for member in range(architecture.member_count):
        rows = slice(member * member_size, (member + 1) * member_size)
        outputs, gradients = slice(member * score_count, (member + 1) * score_count), buffers.scores[rows]
        multiply_matrices(gradients.T, buffers.values[units, rows].T, head_gradients[outputs, start:stop])
        multiply_matrices(heads[outputs, start:stop].T, gradients.T, buffers.gradients[units, rows])
        sum_columns(gradients, first_score, last_score, bias_gradients[outputs])


@compile_inline
def run_backward_pass(
    barrier: np.ndarray,
    thread_index: int,
    architecture: Architecture,
    weights: np.ndarray,
    buffers: Buffers,
    weight_gradients: np.ndarray,
) -> None:
    """Fill `weight_gradients` and `buffers.gradients`, from the gradients in `buffers.scores`.

    The gradients of the inputs that have a periodic embedding are incomplete, since those are data. Other threads may
    still be computing the gradients of the waves when this returns.
    """
    _backpropagate_output_layer(barrier, thread_index, architecture, weights, buffers, weight_gradients)
    unit_starts = architecture.unit_starts
    for layer in range(len(unit_starts) - 3, -1, -1):
        matrix = _get_matrix(weights, architecture, layer)
        # These are the units whose gradients this thread has just computed.
        start, stop = get_thread_range(barrier, thread_index, len(matrix))
        units = slice(unit_starts[layer + 1] + start, unit_starts[layer + 1] + stop)
        backpropagate_activation(
            buffers.slopes[units],
            buffers.mixture_slopes[units],
            buffers.gradients[units],
            _get_vector(weight_gradients, architecture, layer, np.intp(1))[start:stop],
            _get_vector(weight_gradients, architecture, layer, np.intp(2))[start:stop],
        )
        wait_for_team(barrier)
        gradients = buffers.gradients[unit_starts[layer + 1] : unit_starts[layer + 2]]
        start, stop = get_thread_range(barrier, thread_index, matrix.shape[1])
        units = slice(unit_starts[layer] + start, unit_starts[layer] + stop)
        matrix_gradients = _get_matrix(weight_gradients, architecture, layer)
        multiply_matrices(gradients, buffers.values[units].T, matrix_gradients[:, start:stop])
        multiply_matrices(matrix.T[start:stop], gradients, buffers.gradients[units])

    waves, scales = _get_input_weights(weights, architecture)
    wave_gradients, scale_gradients = _get_input_weights(weight_gradients, architecture)
    start, stop = get_thread_range(barrier, thread_index, len(scales))
    backpropagate_scales(
        buffers.unscaled[start:stop], scales[start:stop], buffers.gradients[start:stop], scale_gradients[start:stop]
    )
    wait_for_team(barrier)
    start, stop = get_thread_range(barrier, thread_index, len(waves))
    periodic_gradients = _get_periodic_units(buffers.gradients, buffers)
    backpropagate_embeddings(buffers.numbers, waves, periodic_gradients, wave_gradients, start, stop)
