"""The elementwise passes of `realmlp`, forward and backward.

Activations have the shape (units, batch size), so every inner loop runs over the batch with scalar parameters and
vectorizes. For the same reason the cosine and the exponential are polynomials, and every constant is a float32.
"""

import numpy as np

from foldwise.utils.jit import compile_fastmath_kernel, compile_inline

# cos(2 pi t) as a polynomial in t^2 for |t| <= 1/2, with an error below 1e-5.
_C0, _C1, _C2, _C3, _C4, _C5 = (
    np.polynomial.Chebyshev.interpolate(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 5, (0, 0.25))
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)
_ZERO, _HALF, _ONE, _TWO = np.array([0, 0.5, 1, 2], np.float32)
_TURNS_PER_RADIAN = np.float32(0.5 / np.pi)
# Beyond this magnitude the gate of Mish is 0 or 1, within 1e-5.
_MAX_EXPONENT = np.float32(12)


@compile_inline
def _compute_wave(turns: np.float32) -> tuple[np.float32, np.float32]:
    """Return cos(2 pi `turns`) and its derivative."""
    offset = turns - np.floor(turns + _HALF)
    square = offset * offset
    cosine = _C0 + square * (_C1 + square * (_C2 + square * (_C3 + square * (_C4 + square * _C5))))
    slope = np.float32(6) * _C3 + square * (np.float32(8) * _C4 + square * (np.float32(10) * _C5))
    return cosine, offset * (_TWO * _C1 + square * (np.float32(4) * _C2 + square * slope))


@compile_inline
def _compute_mish_gate(value: np.float32) -> tuple[np.float32, np.float32]:
    """Return tanh(softplus(`value`)) and its derivative."""
    reduced = min(max(value, -_MAX_EXPONENT), _MAX_EXPONENT) * np.float32(1 / 32)
    power = _ONE + reduced * (_ONE + reduced * (_HALF + reduced * np.float32(1 / 6)))
    power *= power
    power *= power
    power *= power
    power *= power
    power *= power
    numerator = power * (power + _TWO)
    reciprocal = _ONE / (numerator + _TWO)
    return numerator * reciprocal, np.float32(4) * power * reciprocal * (power + _ONE) * reciprocal


@compile_fastmath_kernel
def embed_numbers(numbers: np.ndarray, waves: np.ndarray, embeddings: np.ndarray, start: int, stop: int) -> None:
    """Fill `embeddings` with three learned sums of cosines of each number in the columns `start` to `stop`.

    Args:
        numbers: Shape (columns, batch size).
        waves: Shape (columns, cosines, 5): each cosine's frequency, its phase in radians, and its three amplitudes.
        embeddings: Shape (3, columns, batch size).
    """
    for column in range(start, stop):
        for row in range(numbers.shape[1]):
            embeddings[0, column, row] = embeddings[1, column, row] = embeddings[2, column, row] = _ZERO
        for wave in range(waves.shape[1]):
            frequency, phase = waves[column, wave, 0], waves[column, wave, 1] * _TURNS_PER_RADIAN
            first, second, third = waves[column, wave, 2], waves[column, wave, 3], waves[column, wave, 4]
            for row in range(numbers.shape[1]):
                cosine = _compute_wave(frequency * numbers[column, row] + phase)[0]
                embeddings[0, column, row] += first * cosine
                embeddings[1, column, row] += second * cosine
                embeddings[2, column, row] += third * cosine


@compile_fastmath_kernel
def backpropagate_embeddings(
    numbers: np.ndarray, waves: np.ndarray, gradients: np.ndarray, wave_gradients: np.ndarray, start: int, stop: int
) -> None:
    """Fill the columns `start` to `stop` of `wave_gradients`, from the `gradients` of `embed_numbers`'s result."""
    for column in range(start, stop):
        for wave in range(waves.shape[1]):
            frequency, phase = waves[column, wave, 0], waves[column, wave, 1] * _TURNS_PER_RADIAN
            first, second, third = waves[column, wave, 2], waves[column, wave, 3], waves[column, wave, 4]
            frequency_sum = phase_sum = first_sum = second_sum = third_sum = _ZERO
            for row in range(numbers.shape[1]):
                cosine, slope = _compute_wave(frequency * numbers[column, row] + phase)
                first_gradient, second_gradient = gradients[0, column, row], gradients[1, column, row]
                third_gradient = gradients[2, column, row]
                turn_gradient = slope * (first * first_gradient + second * second_gradient + third * third_gradient)
                frequency_sum += turn_gradient * numbers[column, row]
                phase_sum += turn_gradient
                first_sum += cosine * first_gradient
                second_sum += cosine * second_gradient
                third_sum += cosine * third_gradient
            wave_gradients[column, wave, 0] = frequency_sum
            wave_gradients[column, wave, 1] = phase_sum * _TURNS_PER_RADIAN
            wave_gradients[column, wave, 2] = first_sum
            wave_gradients[column, wave, 3] = second_sum
            wave_gradients[column, wave, 4] = third_sum


@compile_fastmath_kernel
def apply_scales(inputs: np.ndarray, scales: np.ndarray, outputs: np.ndarray) -> None:
    """Fill `outputs` with `inputs` times `scales`, whose shape is (units, members)."""
    member_size = inputs.shape[1] // scales.shape[1]
    for unit in range(len(inputs)):
        for member in range(scales.shape[1]):
            scale = scales[unit, member]
            for offset in range(member_size):
                row = np.uintp(member * member_size + offset)
                outputs[unit, row] = scale * inputs[unit, row]


@compile_fastmath_kernel
def backpropagate_scales(
    inputs: np.ndarray, scales: np.ndarray, gradients: np.ndarray, scale_gradients: np.ndarray
) -> None:
    """Fill `scale_gradients`, and convert the `gradients` of the outputs of `apply_scales` to those of `inputs`."""
    member_size = inputs.shape[1] // scales.shape[1]
    for unit in range(len(inputs)):
        for member in range(scales.shape[1]):
            scale, total = scales[unit, member], _ZERO
            for offset in range(member_size):
                row = np.uintp(member * member_size + offset)
                total += gradients[unit, row] * inputs[unit, row]
                gradients[unit, row] *= scale
            scale_gradients[unit, member] = total


@compile_fastmath_kernel
def apply_activation(
    values: np.ndarray,
    biases: np.ndarray,
    mixtures: np.ndarray,
    mask: np.ndarray,
    mask_offsets: np.ndarray,
    slopes: np.ndarray,
    mixture_slopes: np.ndarray,
) -> None:
    """Overwrite `values` with mask * (z + mixture * (mish(z) - z)), where z is the value plus its unit's bias.

    Args:
        values: Shape (units, batch size).
        biases: One for each unit.
        mixtures: The weight of Mish against the identity, for each unit.
        mask: A long sequence of dropout multipliers, of which each unit reads a slice.
        mask_offsets: The start of each unit's slice, as unsigned integers.
        slopes: Receives the derivatives by z.
        mixture_slopes: Receives the derivatives by the mixture.
    """
    for unit in range(len(values)):
        bias, mixture, offset = biases[unit], mixtures[unit], mask_offsets[unit]
        for row in range(values.shape[1]):
            value, multiplier = values[unit, row] + bias, mask[offset + np.uint64(row)]
            gate, gate_slope = _compute_mish_gate(value)
            difference = value * gate - value
            values[unit, row] = multiplier * (value + mixture * difference)
            slopes[unit, row] = multiplier * (_ONE + mixture * (gate + value * gate_slope - _ONE))
            mixture_slopes[unit, row] = multiplier * difference


@compile_fastmath_kernel
def backpropagate_activation(
    slopes: np.ndarray,
    mixture_slopes: np.ndarray,
    gradients: np.ndarray,
    bias_gradients: np.ndarray,
    mixture_gradients: np.ndarray,
) -> None:
    """Convert the `gradients` of the outputs of `apply_activation` to those of its inputs, and fill the last two."""
    for unit in range(len(gradients)):
        bias_sum = mixture_sum = _ZERO
        for row in range(gradients.shape[1]):
            mixture_sum += gradients[unit, row] * mixture_slopes[unit, row]
            gradient = gradients[unit, row] * slopes[unit, row]
            gradients[unit, row] = gradient
            bias_sum += gradient
        bias_gradients[unit], mixture_gradients[unit] = bias_sum, mixture_sum
