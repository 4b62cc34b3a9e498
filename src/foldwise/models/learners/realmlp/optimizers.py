"""The optimizer of `realmlp`'s layers, which also keeps a moving average of their weights."""

import numpy as np

from foldwise.models.kernels.realmlp_training import MIN_REFRESH_INTERVAL, OptimizerArrays, get_square_matrices
from foldwise.models.learners.realmlp.layers import UpdateRule


class Optimizer:
    """Owns the arrays that the kernels update, and does the rare work that needs LAPACK.

    Args:
        weights: The initial arrays of weights.
        rules: A rule for each array.
        is_preconditioned: Whether SOAP trains each array, instead of AdamW.

    Attributes:
        arrays: The kernels' argument.
        next_refresh_step: The step that must call `refresh_bases` between its gradients and its update, if any.
    """

    def __init__(self, weights: list[np.ndarray], rules: list[UpdateRule], is_preconditioned: list[bool]) -> None:
        self._shapes = [array.shape for array in weights]
        flat_weights = np.concatenate(weights, axis=None)
        zeros = np.zeros_like(flat_weights)
        basis_sizes = np.array([shape[-1] for shape in self._shapes]) * is_preconditioned
        identities = np.concatenate([np.eye(size, dtype=np.float32) for size in basis_sizes], axis=None)
        self.arrays = OptimizerArrays(
            weights=flat_weights,
            gradients=zeros,
            state=np.stack([flat_weights, flat_weights, zeros, zeros]),
            weight_starts=np.cumsum([0, *(array.size for array in weights)]),
            factors=np.array([(rule.rate_factor, rule.decay_factor) for rule in rules], np.float64),
            basis_sizes=basis_sizes,
            squares=np.stack([np.zeros_like(identities), identities]),
        )
        self.next_refresh_step = 2 if basis_sizes.any() else None

    def compute_averages(self) -> list[np.ndarray]:
        """Return a copy of the moving average of each array of weights."""
        averages = [self._get_state(index)[1].copy() for index in range(len(self._shapes))]
        for index in np.flatnonzero(self.arrays.basis_sizes).tolist():
            averages[index] = averages[index] @ get_square_matrices(self.arrays, index)[1].T
        return averages

    def refresh_bases(self) -> None:
        """Move the state, which is stored in the bases, to the current eigenbases. The weights do not change."""
        assert self.next_refresh_step
        for index in np.flatnonzero(self.arrays.basis_sizes).tolist():
            (gram_matrix, basis), state = get_square_matrices(self.arrays, index), self._get_state(index)
            new_basis = np.linalg.eigh(gram_matrix)[1]
            rotation = basis.T @ new_basis
            state[:3] = state[:3] @ rotation
            state[3] = state[3] @ np.square(rotation)
            basis[:] = new_basis
        step = self.next_refresh_step
        self.next_refresh_step += min(step, max(MIN_REFRESH_INTERVAL, step // 8))

    def _get_state(self, index: int) -> np.ndarray:
        """Return a view of the four rows of the state of the array at `index`, each with that array's shape."""
        start, stop = self.arrays.weight_starts[index : index + 2]
        return self.arrays.state[:, start:stop].reshape(4, *self._shapes[index])
