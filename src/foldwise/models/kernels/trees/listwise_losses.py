"""The kernels of the boosting losses that do not decompose into a gradient for each row.

`scores` has one value for each row.
"""

import numpy as np

from foldwise.models.kernels.vector_math import compute_exp
from foldwise.utils.jit import compile_fastmath_kernel

_LANE_COUNT = 8
_MIN_EXPONENT = -40


@compile_fastmath_kernel
def fill_lambda_derivatives(
    scores: np.ndarray,
    query_arrays: tuple,
    sampled_queries: np.ndarray,
    discounts: np.ndarray,
    row_gradients: np.ndarray,
    row_hessians: np.ndarray,
) -> None:
    """Fill `row_gradients` and `row_hessians` for the rows of `sampled_queries` with LambdaMART's derivatives.

    A pair's logistic loss is weighted by the change in NDCG if its rows swapped ranks. Ranks past `discounts` are worth
    nothing, so only the top ranks are found, and only pairs that include one are visited: the time is linear in the
    query's size. A query whose gradients have the total size S is scaled by log2(1 + S) / S, as in LightGBM.

    Args:
        scores: The current scores. Of two equal scores, the one that is first in `order` ranks higher.
        query_arrays: The rows in `order` of query, each query's offset in it and then the row count, each query's
            weight, and, in that order, the gains divided by the ideal DCG and the weights divided by the query's.
        sampled_queries: The indices of the queries to process.
        discounts: The strictly decreasing discount of each top rank.
    """
    order, offsets, query_weights, all_gains, all_weights = query_arrays
    zero, capacity = np.float32(0), 0
    for query in sampled_queries:
        capacity = max(capacity, offsets[query + 1] - offsets[query] + _LANE_COUNT)
    buffers, top_rows = np.zeros((6, capacity), np.float32), np.empty(len(discounts), np.int64)
    exponentials, gains, weights, row_discounts = buffers[0], buffers[1], buffers[2], buffers[3]
    gradients, curvatures = buffers[4], buffers[5]
    top_scores = np.empty(len(discounts), np.float32)
    for query in sampled_queries:
        start, size = offsets[query], offsets[query + 1] - offsets[query]
        top_count, padded_size = min(size, len(discounts)), (size + _LANE_COUNT - 1) // _LANE_COUNT * _LANE_COUNT
        for j in range(size):
            score = exponentials[j] = scores[order[start + j]]
            if j < top_count or score > top_scores[top_count - 1]:
                rank = min(j, top_count - 1)
                while rank > 0 and top_scores[rank - 1] < score:
                    top_scores[rank], top_rows[rank] = top_scores[rank - 1], top_rows[rank - 1]
                    rank -= 1
                top_scores[rank], top_rows[rank] = score, j
        # With one exponential for each row, a pair's sigmoid is one division.
        for j in range(size):
            exponentials[j] = compute_exp(max(exponentials[j] - top_scores[0], np.float32(_MIN_EXPONENT)))
            gains[j], weights[j] = all_gains[start + j], all_weights[start + j]
            row_discounts[j] = gradients[j] = curvatures[j] = zero
        # Rows of weight 0 complete the last SIMD vector.
        for j in range(size, padded_size):
            exponentials[j], weights[j] = 1, zero
        for rank in range(top_count):
            row_discounts[top_rows[rank]] = discounts[rank]

        total = zero
        for rank in range(top_count):
            i = top_rows[rank]
            exponential, gain, weight, discount = exponentials[i], gains[i], weights[i], discounts[rank]
            gradient_sum = curvature_sum = zero
            for j in range(np.uintp(padded_size)):
                # This is 0 unless row j ranks below row i, so each pair counts once.
                change = max(discount - row_discounts[j], zero) * (gain - gains[j]) * weight * weights[j]
                reciprocal = np.float32(1) / (exponential + exponentials[j])
                swap_probability, keep_probability = exponentials[j] * reciprocal, exponential * reciprocal
                gradient = change * (swap_probability if change > zero else keep_probability)
                curvature = abs(change) * swap_probability * keep_probability
                gradients[j] += gradient
                curvatures[j] += curvature
                gradient_sum += gradient
                curvature_sum += curvature
                total += abs(gradient)
            gradients[i] -= gradient_sum
            curvatures[i] += curvature_sum

        total_size = max(2.0 * float(total), 1e-6)
        scale = np.float32(query_weights[query] * np.log2(1 + total_size) / total_size)
        for j in range(size):
            row = order[start + j]
            row_gradients[row] = scale * gradients[j]
            row_hessians[row] = scale * curvatures[j]
