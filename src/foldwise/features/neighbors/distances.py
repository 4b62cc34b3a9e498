"""Distances that are a sum over dimensions, so that each dimension can have its own weight."""

from typing import Literal

import numpy as np

DistanceName = Literal["euclidean", "manhattan"]

# The matrix product leaves an error of about 1e-15 between equal rows, which a low power of it would magnify.
_ZERO_TOLERANCE = 1e-10


class Distance:
    """A sum of each dimension's absolute difference to the power `exponent`. Rows are float32."""

    exponent: int

    def compute_distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the float32 distance from each of `rows` to each of `others`."""
        raise NotImplementedError

    def sum_dimension_terms(self, rows: np.ndarray, pair_weights: np.ndarray) -> np.ndarray:
        """Return each dimension's terms of the distances among `rows`, summed with the symmetric `pair_weights`."""
        raise NotImplementedError


class SquaredEuclideanDistance(Distance):
    exponent = 2

    def compute_distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        rows, others = rows.astype(np.float64), others.astype(np.float64)
        distances = rows @ (-2 * others.T)
        distances += np.square(rows).sum(axis=1, keepdims=True)
        distances += np.square(others).sum(axis=1)
        distances = distances.astype(np.float32)
        distances[distances < _ZERO_TOLERANCE] = 0
        return distances

    def sum_dimension_terms(self, rows: np.ndarray, pair_weights: np.ndarray) -> np.ndarray:
        centered, pair_weights = rows - rows.mean(axis=0, dtype=np.float64), pair_weights.astype(np.float64)
        squares = pair_weights.sum(axis=1) @ np.square(centered)
        return 2 * (squares - ((pair_weights @ centered) * centered).sum(axis=0))


class ManhattanDistance(Distance):
    exponent = 1

    def compute_distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        from foldwise.features.neighbors.kernels import compute_manhattan_distances

        return compute_manhattan_distances(np.ascontiguousarray(rows), np.ascontiguousarray(others.T))

    def sum_dimension_terms(self, rows: np.ndarray, pair_weights: np.ndarray) -> np.ndarray:
        from foldwise.features.neighbors.kernels import sum_absolute_differences

        return sum_absolute_differences(np.ascontiguousarray(rows.T), np.ascontiguousarray(pair_weights))


DISTANCES: dict[DistanceName, Distance] = {"euclidean": SquaredEuclideanDistance(), "manhattan": ManhattanDistance()}
