"""Choosing the rows of a tree, and copying them into a thread's `RowSample`, one block at a time."""

import numpy as np

from foldwise.models.kernels.trees.arrays import COLUMNS_PER_PLANE, SparseCodes
from foldwise.models.kernels.vector_math import sample_uniform, view_as_int32
from foldwise.utils.jit import compile_fastmath_subkernel, compile_subkernel

_ZERO, _ONE = np.float32(0), np.float32(1)
# The golden ratio's fraction of 2^16.
_WEYL_INCREMENT = 40_503


@compile_fastmath_subkernel
def drop_rows(
    gradients: np.ndarray,
    hessians: np.ndarray,
    start: int,
    stop: int,
    row_share: float,
    seed: int,
    sums: np.ndarray,
) -> None:
    """Keep the derivatives of `row_share` of the rows from `start` to `stop`, and set the others to 0.

    `sums` gets the total absolute gradient, the total mean hessian, and the number of rows that have derivatives.
    """
    factors = np.empty(stop - start, np.float32)
    for index in range(stop - start):
        factors[index] = np.float32(sample_uniform(seed, start + index) < np.float32(row_share))
    gradient_sum, hessian_sum, row_count = _ZERO, _ZERO, _ZERO
    for output in range(len(gradients)):
        for index in range(stop - start):
            row = np.uintp(start + index)
            gradient, hessian = factors[index] * gradients[output, row], factors[index] * hessians[output, row]
            gradients[output, row], hessians[output, row] = gradient, hessian
            gradient_sum += abs(gradient)
            hessian_sum += hessian
            row_count += np.float32(abs(gradient) + hessian > _ZERO)
    sums[0], sums[1], sums[2] = gradient_sum, hessian_sum / len(gradients), row_count / len(gradients)


@compile_fastmath_subkernel
def sample_by_derivatives(
    gradients: np.ndarray,
    hessians: np.ndarray,
    start: int,
    stop: int,
    rates: tuple[np.float32, np.float32],
    seed: int,
    mean_hessians: np.ndarray,
    multipliers: np.ndarray,
    offsets: np.ndarray,
) -> np.int64:
    """Sample the rows from `start` to `stop` in proportion to their derivatives (Ibragimov and Gusev, 2019).

    Args:
        rates: The probability of a row for each unit of its absolute gradients, and of its mean hessian.
        mean_hessians: Gets each row's mean hessian.
        multipliers: Gets the reciprocal of each sampled row's probability, by which every sum keeps its expectation.
        offsets: Gets the sampled rows, relative to `start`.

    Returns:
        The number of sampled rows.
    """
    fraction = _ONE / np.float32(len(gradients))
    for index in range(stop - start):
        mean_hessians[index] = fraction * hessians[0, np.uintp(start + index)]
        multipliers[index] = abs(gradients[0, np.uintp(start + index)])
    for output in range(1, len(gradients)):
        for index in range(stop - start):
            mean_hessians[index] += fraction * hessians[output, np.uintp(start + index)]
            multipliers[index] += abs(gradients[output, np.uintp(start + index)])
    for index in range(stop - start):
        probability = min(rates[0] * multipliers[index] + rates[1] * mean_hessians[index], _ONE)
        is_sampled = sample_uniform(seed, start + index) + np.float32(2.0**-24) <= probability
        multipliers[index] = np.float32(is_sampled) / max(probability, np.float32(2.0**-24))
    count = np.uintp(0)
    for index in range(stop - start):
        offsets[count] = index
        count += np.uintp(view_as_int32(multipliers[index]) != 0)
    return np.int64(count)


@compile_subkernel
def quantize_lane(
    values: np.ndarray,
    multipliers: np.ndarray,
    factor: np.float32,
    seed: int,
    offsets: np.ndarray,
    lanes: np.ndarray,
    position: int,
    lane: int,
) -> int:
    """Write `values * multipliers * factor` at `offsets` to `lanes[position:, lane]`, and return their sum.

    Rounding is dithered by a Weyl sequence, so that small values keep their mean.
    """
    total = 0
    for index in range(len(offsets)):
        dither = np.float32(np.uint16(seed + index * _WEYL_INCREMENT)) * np.float32(2.0**-16)
        value = int(np.floor(values[offsets[index]] * multipliers[offsets[index]] * factor + dither))
        lanes[np.uintp(position + index), np.uintp(lane)] = value
        total += value
    return total


@compile_subkernel
def pack_dense_codes(
    dense_codes: np.ndarray,
    columns: np.ndarray,
    start: int,
    offsets: np.ndarray,
    planes: np.ndarray,
    position: int,
) -> None:
    """Copy `columns` of the rows `start + offsets` to `planes`, from `position` on."""
    last = len(columns) - 1
    # Four columns at a time keep their addresses in registers. The last column fills any that are missing.
    for first in range(0, len(columns), COLUMNS_PER_PLANE // 2):
        a, b = np.uintp(columns[first]), np.uintp(columns[min(first + 1, last)])
        c, d = np.uintp(columns[min(first + 2, last)]), np.uintp(columns[min(first + 3, last)])
        plane, is_upper_half = np.uintp(first // COLUMNS_PER_PLANE), first % COLUMNS_PER_PLANE > 0
        for index in range(len(offsets)):
            row, target = np.uintp(start) + offsets[index], np.uintp(position + index)
            low_codes = dense_codes[a, row] | (dense_codes[b, row] << 8)
            codes = np.uint64(low_codes | (dense_codes[c, row] << 16) | (dense_codes[d, row] << 24))
            planes[plane, target] = planes[plane, target] | (codes << np.uint64(32)) if is_upper_half else codes


@compile_subkernel
def pack_sparse_codes(
    sparse_rows: SparseCodes,
    sparse_offsets: np.ndarray,
    start: int,
    offsets: np.ndarray,
    position: int,
    sparse_starts: np.ndarray,
    sparse_bins: np.ndarray,
    row_positions: np.ndarray,
) -> None:
    """Append the bins of the rows `start + offsets` to the arrays of a `RowSample`, from `position` on."""
    count = sparse_starts[position]
    for index in range(len(offsets)):
        row = start + offsets[index]
        row_positions[row] = position + index
        for entry in range(np.uintp(sparse_rows.starts[row]), np.uintp(sparse_rows.starts[row + 1])):
            bin_offset = sparse_offsets[sparse_rows.indices[entry]]
            sparse_bins[np.uintp(count)] = bin_offset + sparse_rows.codes[entry]
            count += bin_offset >= 0
        sparse_starts[position + index + 1] = count
