"""Fast measures of the association between one column and a target, computed by grouping the column's rows."""

import numpy as np

from foldwise.competition.losses import compute_auc
from foldwise.features.bins import compute_bin_codes, compute_bin_edges

PRIOR_WEIGHT = 0.1
SAMPLE_SIZE = 5_000


def discretize_values(values: np.ndarray, bin_count: int, sample_size: int = SAMPLE_SIZE) -> np.ndarray:
    """Return the code of each of `values` among `bin_count` quantile bins, fitted on at most `sample_size` values."""
    return compute_bin_codes(values, compute_bin_edges(values[:: 1 + len(values) // sample_size], bin_count))


def compute_explained_variance(groups: np.ndarray, values: np.ndarray, prior_weight: float = PRIOR_WEIGHT) -> float:
    """Return the two-fold cross-validated R² of predicting `values` by their group means.

    Args:
        groups: The group code of each row.
        values: The targets, with shape (rows, outputs).
        prior_weight: The weight, in rows, of the global mean in each group mean.
    """
    error = sum(np.square(column - _predict_group_means(groups, column, prior_weight)).mean() for column in values.T)
    return float(1 - error / (values.var(axis=0).sum() or np.inf)) if values.std() else 0.0


def compute_adversarial_auc(groups: np.ndarray, is_test: np.ndarray) -> float:
    """Return the two-fold cross-validated AUC of predicting the mask `is_test` from the codes `groups`."""
    return compute_auc(is_test[:, None], _predict_group_means(groups, is_test.astype(np.float64))[:, None])


def compute_group_residual_z_score(groups: np.ndarray, residuals: np.ndarray) -> float:
    """Return a z-score for the correlation of residuals within groups. It is near 0 for uninformative groups.

    The statistic is the sum of within-group products of residuals. Its distribution is skewed when groups are few, so
    it is normalized by the Wilson-Hilferty (1931) transformation at the Satterthwaite (1946) degrees of freedom.

    Args:
        groups: The group code of each row.
        residuals: The residuals, with shape (rows, outputs).
    """
    product_sum = variance = square_sum = squared_norm = 0.0
    for column in residuals.T:
        squares = np.square(column)
        group_squares = np.bincount(groups, squares)
        product_sum += np.square(np.bincount(groups, column)).sum() - group_squares.sum()
        variance += 2 * (group_squares @ group_squares - squares @ squares)
        square_sum += group_squares.sum()
        squared_norm += float(group_squares @ group_squares)
    if variance <= 1e-9 * squared_norm:
        return 0.0
    degrees_of_freedom = square_sum**2 / squared_norm
    ratio = 1 + product_sum / np.sqrt(variance) * np.sqrt(2 / degrees_of_freedom)
    return float((np.cbrt(ratio) - 1 + 2 / (9 * degrees_of_freedom)) / np.sqrt(2 / (9 * degrees_of_freedom)))


def assign_halves(row_count: int) -> np.ndarray:
    """Return a mask of a fixed, random half of `row_count` rows."""
    return np.random.default_rng(0).random(row_count) < 0.5


def _predict_group_means(groups: np.ndarray, values: np.ndarray, prior_weight: float = PRIOR_WEIGHT) -> np.ndarray:
    """Split the rows into random halves, and return each row's smoothed group mean from the other half."""
    is_first_half = assign_halves(len(groups))
    centered, group_count = values - values.mean(), int(groups.max()) + 1
    means = np.empty(len(groups))
    for mask in (is_first_half, ~is_first_half):
        sums, counts = (np.bincount(groups[~mask], weights, group_count) for weights in (centered[~mask], None))
        means[mask] = (sums / (counts + prior_weight))[groups[mask]]
    return means + values.mean()
