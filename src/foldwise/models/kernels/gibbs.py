"""Gibbs sampling of a factorization machine with block structure, one field at a time (Rendle, 2013).

Rows with the same level of a field share all of that level's features, so their sums are computed once for the level.
In `weights` and `embeddings`, row 0 is the linear term and each other row is a factor. A level's embedding is the sum
of its features' weights, with their pairwise interactions added to row 0.
"""

import numpy as np

from foldwise.utils.jit import compile_fastmath_kernel

# The columns of `sums`. For each level: sums over its rows of the residual e and of r, the other fields' sum for the
# current factor; its row count; its current factor value; and the accumulated changes to its embedding.
_SUM_E, _SUM_ER, _SUM_R, _SUM_RR, _ROW_COUNT, _FACTOR, _FACTOR_DELTA, _LINEAR_DELTA = range(8)


@compile_fastmath_kernel
def sample_field_weights(
    field_arrays: tuple,
    weights: np.ndarray,
    embeddings: np.ndarray,
    priors: tuple,
    noise: np.ndarray,
    noise_precision: float,
    residuals: np.ndarray,
    factor_sums: np.ndarray,
) -> None:
    """Resample one field's `weights`, and update `embeddings`, `residuals` and `factor_sums` to match.

    Args:
        field_arrays: Each row's level, each level's row count, the three arrays of the (levels, features) design
            matrix in CSC form, and each feature's prior group.
        weights: The features' weights, with shape (1 + factors, features).
        embeddings: The levels' embeddings, with shape (1 + factors, levels).
        priors: The prior means and precisions, each with shape (1 + factors, groups).
        noise: Standard normal draws, with the shape of `weights`.
        noise_precision: The precision of the observation noise.
        residuals: Each row's prediction minus its target.
        factor_sums: The sum of all fields' embeddings, with shape (1 + factors, rows).
    """
    codes, level_counts, feature_starts, entry_levels, entry_values, feature_groups = field_arrays
    prior_means, prior_precisions = priors
    sums = np.empty((len(level_counts), 8), np.float32)
    for factor in range(len(weights)):
        factor_sum, embedding = factor_sums[factor], embeddings[factor]
        for level in range(len(level_counts)):
            for column in range(8):
                sums[level, column] = 0
            sums[level, _ROW_COUNT], sums[level, _FACTOR] = level_counts[level], embedding[level] if factor else 0
        for row in range(len(codes)):
            # The linear term is treated as a factor with r = 1, whose features do not interact within the field.
            level, residual = codes[row], residuals[row]
            other_fields = factor_sum[row] - sums[level, _FACTOR] if factor else np.float32(1)
            sums[level, _SUM_E] += residual
            sums[level, _SUM_ER] += residual * other_fields
            sums[level, _SUM_R] += other_fields
            sums[level, _SUM_RR] += other_fields * other_fields

        is_factor = np.float32(factor > 0)
        for feature in range(len(feature_groups)):
            old_weight, gradient, hessian = weights[factor, feature], np.float32(0), np.float32(0)
            start, stop = np.uintp(feature_starts[feature]), np.uintp(feature_starts[feature + 1])
            for entry in range(start, stop):
                level, value = entry_levels[entry], entry_values[entry]
                # The factor's sum over the level's other features.
                same_field = is_factor * (sums[level, _FACTOR] - old_weight * value)
                gradient += value * (sums[level, _SUM_ER] + same_field * sums[level, _SUM_E])
                cross_terms = same_field * (np.float32(2) * sums[level, _SUM_R] + same_field * sums[level, _ROW_COUNT])
                hessian += value * value * (sums[level, _SUM_RR] + cross_terms)
            prior_precision = prior_precisions[factor, feature_groups[feature]]
            variance = 1 / (noise_precision * max(hessian, np.float32(0)) + prior_precision)
            likelihood_term = noise_precision * (hessian * old_weight - gradient)
            mean = variance * (likelihood_term + prior_precision * prior_means[factor, feature_groups[feature]])
            weights[factor, feature] = mean + noise[factor, feature] * np.sqrt(variance)
            weight_delta = weights[factor, feature] - old_weight
            for entry in range(start, stop):
                level, delta = entry_levels[entry], weight_delta * entry_values[entry]
                same_field = is_factor * (sums[level, _FACTOR] - old_weight * entry_values[entry])
                sums[level, _SUM_E] += delta * (sums[level, _SUM_R] + same_field * sums[level, _ROW_COUNT])
                sums[level, _SUM_ER] += delta * (sums[level, _SUM_RR] + same_field * sums[level, _SUM_R])
                sums[level, _FACTOR] += delta
                sums[level, _FACTOR_DELTA] += delta
                sums[level, _LINEAR_DELTA] += delta * same_field

        for row in range(len(codes)):
            level = codes[row]
            other_fields = factor_sum[row] - embedding[level] if factor else np.float32(1)
            residuals[row] += sums[level, _FACTOR_DELTA] * other_fields + sums[level, _LINEAR_DELTA]
            factor_sum[row] += sums[level, _FACTOR_DELTA]
        for level in range(len(level_counts)):
            embedding[level] += sums[level, _FACTOR_DELTA]
            embeddings[0, level] += sums[level, _LINEAR_DELTA]


@compile_fastmath_kernel
def compute_posterior_means(embeddings: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each row's prediction, averaged over the posterior samples.

    Args:
        embeddings: The sampled embeddings of all fields, with shape (levels, 1 + factors, samples).
        codes: Indices into `embeddings`, with shape (rows, fields).
    """
    means = np.empty(len(codes))
    flat_embeddings, sample_count = embeddings.reshape(len(embeddings), -1), embeddings.shape[2]
    factor_sums = np.empty(flat_embeddings.shape[1] - sample_count, np.float32)
    for row in range(len(codes)):
        factor_sums[:] = 0
        total = np.float32(0)
        for level in codes[row]:
            linear_terms, factors = flat_embeddings[level, :sample_count], flat_embeddings[level, sample_count:]
            for sample in range(sample_count):
                total += linear_terms[sample]
            for index in range(len(factor_sums)):
                total += factor_sums[index] * factors[index]
                factor_sums[index] += factors[index]
        means[row] = total / sample_count
    return means
