"""The numba kernels of hill climbing. Each scores the current blend with every candidate member added in turn."""

import numpy as np

from foldwise.utils.jit import compile_fastmath_kernel

_LANE_COUNT = 64
# A product of 16 probabilities of at least 1e-15 does not underflow a float64.
_FACTORS_PER_PRODUCT = 16
# A float32's top bits are its exponent and the start of its mantissa: 1,024 bins for each doubling of the odds.
_BIN_SHIFT = 13
_ODDS_DOUBLINGS = 24
_BIN_COUNT = 2 * _ODDS_DOUBLINGS << (23 - _BIN_SHIFT)
_FIRST_BIN = (127 - _ODDS_DOUBLINGS) << (23 - _BIN_SHIFT)


@compile_fastmath_kernel
def compute_mean_logs(blend_sum: np.ndarray, member_predictions: np.ndarray) -> np.ndarray:
    """Return the mean of log(`blend_sum` + predictions) for each row of `member_predictions`, shaped (members, rows).

    Values are multiplied in groups first, which saves most of the logarithms.
    """
    row_count = len(blend_sum)
    remainder_start = row_count - row_count % (_LANE_COUNT * _FACTORS_PER_PRODUCT)
    log_sums = np.zeros(len(member_predictions))
    products = np.empty(_LANE_COUNT)
    for member in range(len(member_predictions)):
        predictions = member_predictions[member]
        for block_start in range(0, remainder_start, _LANE_COUNT * _FACTORS_PER_PRODUCT):
            products[:] = 1
            for start in range(block_start, block_start + _LANE_COUNT * _FACTORS_PER_PRODUCT, _LANE_COUNT):
                sums, values = blend_sum[start : start + _LANE_COUNT], predictions[start : start + _LANE_COUNT]
                for lane in range(_LANE_COUNT):
                    products[lane] *= sums[lane] + values[lane]
            for lane in range(_LANE_COUNT):
                log_sums[member] += np.log(products[lane])
        for row in range(remainder_start, row_count):
            log_sums[member] += np.log(np.float64(blend_sum[row] + predictions[row]))
    return log_sums / row_count


@compile_fastmath_kernel
def compute_binned_aucs(
    blend_sum: np.ndarray, member_predictions: np.ndarray, blend_size: float, is_positive: np.ndarray
) -> np.ndarray:
    """Return the AUC of the blend with each member added, from a fine histogram of its odds instead of a sort.

    Args:
        blend_sum: Each row's sum of the probabilities that are already in the blend.
        member_predictions: Probabilities, with shape (members, rows).
        blend_size: The number of terms in the blend, including the added member.
        is_positive: 1 for each row of the positive class, else 0.
    """
    aucs = np.empty(len(member_predictions))
    histogram = np.empty(2 * _BIN_COUNT, np.int32)
    odds = np.empty(4096, np.float32)
    bits = odds.view(np.int32)
    for member in range(len(member_predictions)):
        histogram[:] = 0
        for start in range(0, len(blend_sum), len(odds)):
            stop = start + len(odds)
            sums, values = blend_sum[start:stop], member_predictions[member, start:stop]
            labels = is_positive[start:stop]
            for row in range(len(sums)):
                odds[row] = (sums[row] + values[row]) / max(blend_size - sums[row] - values[row], np.float32(1e-12))
            for row in range(len(sums)):
                bits[row] = 2 * min(max((bits[row] >> _BIN_SHIFT) - _FIRST_BIN, 0), _BIN_COUNT - 1) + labels[row]
            for row in range(len(sums)):
                histogram[np.uint32(bits[row])] += 1
        # Twice the Mann-Whitney U statistic, so that a tie counts as 1.
        negative_count, positive_count, doubled_u = 0, 0, 0
        for bin_index in range(_BIN_COUNT):
            doubled_u += histogram[2 * bin_index + 1] * (2 * negative_count + histogram[2 * bin_index])
            negative_count += histogram[2 * bin_index]
            positive_count += histogram[2 * bin_index + 1]
        aucs[member] = doubled_u / 2 / positive_count / negative_count
    return aucs
