"""Compiled loops for what no matrix product computes: Manhattan distances, and each query's nearest rows."""

import numpy as np

from foldwise.utils.jit import compile_fastmath_kernel, compile_kernel


@compile_fastmath_kernel
def compute_manhattan_distances(rows: np.ndarray, transposed_others: np.ndarray) -> np.ndarray:
    """Return the distance from each of `rows` to each column of `transposed_others`. Both are float32."""
    other_count = transposed_others.shape[1]
    distances = np.zeros((len(rows), other_count), np.float32)
    for row in range(len(rows)):
        for dimension in range(rows.shape[1]):
            value = rows[row, dimension]
            for other in range(other_count):
                distances[row, other] += abs(value - transposed_others[dimension, other])
    return distances


@compile_fastmath_kernel
def sum_absolute_differences(transposed_rows: np.ndarray, pair_weights: np.ndarray) -> np.ndarray:
    """Return each dimension's sum of absolute differences over all pairs, weighted by the symmetric `pair_weights`."""
    totals = np.zeros(len(transposed_rows))
    for row in range(len(pair_weights)):
        for dimension in range(len(transposed_rows)):
            value, total = transposed_rows[dimension, row], np.float32(0)
            for other in range(row):
                total += pair_weights[row, other] * abs(value - transposed_rows[dimension, other])
            totals[dimension] += 2 * total
    return totals


@compile_kernel
def merge_nearest_rows(
    products: np.ndarray, norms: np.ndarray, start: int, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Insert the rows from `start` into each query's ascending `distances` and their `indices`. Ties keep the first.

    A distance is a row's entry of `norms` plus its entry of `products`, which has the shape (queries, rows).
    """
    last = distances.shape[1] - 1
    for query in range(len(products)):
        threshold = distances[query, last]
        for offset in range(products.shape[1]):
            distance = products[query, offset] + norms[offset]
            if distance < threshold:
                rank = last
                while rank and distances[query, rank - 1] > distance:
                    distances[query, rank], indices[query, rank] = distances[query, rank - 1], indices[query, rank - 1]
                    rank -= 1
                distances[query, rank], indices[query, rank] = distance, start + offset
                threshold = distances[query, last]
