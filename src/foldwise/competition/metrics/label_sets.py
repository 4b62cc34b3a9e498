"""Sets of labels, stored as a row of class indices that is padded with -1."""

import numpy as np


def convert_indicators_to_sets(indicators: np.ndarray) -> np.ndarray:
    """Return the indices of the nonzero columns in each row of `indicators`."""
    set_sizes = np.count_nonzero(indicators, axis=1)
    indices = np.argsort(indicators == 0, axis=1, kind="stable")[:, : max(set_sizes.max(), 1)]
    return np.where(np.arange(indices.shape[1]) < set_sizes[:, None], indices, -1)


def mask_first_occurrences(label_sets: np.ndarray) -> np.ndarray:
    """Return a mask of the entries of `label_sets` that are neither padding nor repeats within their row."""
    mask = label_sets >= 0
    for rank in range(1, label_sets.shape[1]):
        mask[:, rank] &= (label_sets[:, :rank] != label_sets[:, [rank]]).all(axis=1)
    return mask


def mask_hits(true_sets: np.ndarray, predicted_sets: np.ndarray) -> np.ndarray:
    """Return a mask of the entries of `predicted_sets` that are in the same row of `true_sets`. A repeat is no hit."""
    is_true = np.zeros(predicted_sets.shape, bool)
    for true_labels in true_sets.T:
        is_true |= predicted_sets == true_labels[:, None]
    return is_true & mask_first_occurrences(predicted_sets)
