"""Finding a leaf's best split, and dividing its rows.

The arithmetic is strict, so a candidate's score does not depend on which thread's range includes it.
"""

import numpy as np

from foldwise.models.kernels.trees.arrays import ColumnLayout, TreeSettings
from foldwise.models.kernels.vector_math import sample_uniform, view_as_int32
from foldwise.utils.jit import compile_subkernel

_MIN_HESSIAN = 1e-3
# A smaller relative gain may be a rounding error.
_MIN_RELATIVE_GAIN = 1e-5


@compile_subkernel
def score_candidates(
    candidate_sums: np.ndarray,
    candidate_count: int,
    totals: np.ndarray,
    row_count: float,
    units: tuple[np.float32, np.float32],
    settings: TreeSettings,
    candidate_scores: np.ndarray,
) -> None:
    """Score `candidate_count` candidates of a leaf with the lane sums `totals`, or give them 0 if too uneven.

    `units` are the gradient and the hessian that a quantized 1 stands for.
    """
    left_factors, right_factors, scores = candidate_scores[0], candidate_scores[1], candidate_scores[2]
    candidates, penalty, total = range(candidate_count), np.float32(settings.l2), totals[0]
    # Rows are not counted: a child's fraction of the hessian approximates its fraction of the rows.
    min_hessian = np.float32(max(total * units[1] * (settings.min_leaf_size - 0.5) / row_count, _MIN_HESSIAN))
    for candidate in candidates:
        left = np.float32(candidate_sums[0, candidate]) * units[1]
        right = np.float32(np.int32(total - candidate_sums[0, candidate])) * units[1]
        reciprocal = np.float32(1) / ((left + penalty) * (right + penalty))
        reciprocal = reciprocal if min(left, right) >= min_hessian else np.float32(0)
        left_factors[candidate], right_factors[candidate] = (
            (right + penalty) * reciprocal,
            (left + penalty) * reciprocal,
        )
        scores[candidate] = 0
    for lane in range(1, len(totals)):
        total = totals[lane]
        for candidate in candidates:
            left = np.float32(candidate_sums[lane, candidate]) * units[0]
            right = np.float32(np.int32(total - candidate_sums[lane, candidate])) * units[0]
            scores[candidate] += left * left * left_factors[candidate] + right * right * right_factors[candidate]


@compile_subkernel
def select_candidate(
    scores: np.ndarray, layout: ColumnLayout, settings: TreeSettings, seed: int
) -> tuple[np.int64, int, int]:
    """Return the best of `scores` in the searched columns: its bits, column index and candidate.

    Nonnegative floats have the order of their bits, whose maximum vectorizes. Of equal scores, the first wins.
    """
    column_count, best_bits, best_index, best_start = len(layout.sampled_columns), np.int32(0), 0, 0
    # One column is always tried, so that the column sample is never empty.
    required_index = int(sample_uniform(seed, 2 * column_count) * column_count)
    for index in range(*layout.searched_range):
        if index != required_index and sample_uniform(seed, index) >= settings.split_share:
            continue
        column = layout.sampled_columns[index]
        bin_count = layout.bin_counts[column]
        for mode in range(1 + layout.has_second_mode[column]):
            start, count = layout.candidate_offsets[index] + mode * bin_count, bin_count
            if settings.uses_random_cuts and not (mode and column < layout.category_count):
                start, count = start + mode + int(sample_uniform(seed, column_count + index) * (bin_count - 1)), 1
                start = min(start, layout.candidate_offsets[index + 1] - 1)
            bits = np.int32(0)
            for candidate in range(np.uintp(start), np.uintp(start + count)):
                bits = max(bits, view_as_int32(scores[candidate]))
            if bits > best_bits:
                best_bits, best_index, best_start = bits, index, start
    while best_bits and view_as_int32(scores[best_start]) != best_bits:
        best_start += 1
    return np.int64(best_bits), best_index, best_start


@compile_subkernel
def compute_gain(score: float, totals: np.ndarray, units: tuple[np.float32, np.float32], l2: float) -> float:
    """Return how far a split's `score` exceeds that of the leaf with the lane sums `totals`, or else 0."""
    square_sum = 0.0
    for lane in range(1, len(totals)):
        square_sum += (totals[lane] * np.float64(units[0])) ** 2
    leaf_score = square_sum / (totals[0] * np.float64(units[1]) + l2)
    return score - leaf_score if score > leaf_score * (1 + _MIN_RELATIVE_GAIN) else 0.0


@compile_subkernel
def decode_candidate(layout: ColumnLayout, index: int, candidate: int) -> tuple[int, int]:
    """Return the lowest code that `candidate` of the sampled column `index` sends left, and the span."""
    column = layout.sampled_columns[index]
    code = candidate - layout.candidate_offsets[index]
    low = 0
    if code >= layout.bin_counts[column]:
        code -= layout.bin_counts[column]
        low = code if column < layout.category_count else 1
    return low, code - low


@compile_subkernel
def partition_positions(
    source: np.ndarray, destination: np.ndarray, plane: np.ndarray, byte_index: int, low: int, span: int
) -> np.int64:
    """Copy `source` to `destination`: first the positions whose byte of `plane` goes left. Return their number.

    The others fill `destination` from its end, so that no branch depends on a row. Both parts stay monotonic.
    """
    shift, left_count, last = np.uint64(8 * byte_index), np.uintp(0), np.uintp(len(source) - 1)
    for index in range(len(source)):
        position = source[index]
        destination[left_count] = destination[last - np.uintp(index) + left_count] = position
        left_count += np.uintp(np.uint8(np.uint8(plane[position] >> shift) - low) <= np.uint8(span))
    return np.int64(left_count)
