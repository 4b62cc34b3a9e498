"""The kernel's gradient against a slow likelihood, and the metric that it learns."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from foldwise.features.neighbors.distances import DISTANCES
from foldwise.features.neighbors.learned_kernel import compute_likelihood_gradient, fit_kernel
from foldwise.features.neighbors.search import find_nearest_rows


def compute_reference_likelihood(parameters, exponent, x, targets, weights):
    distances = (np.abs(x[:, None] - x).astype(float) ** exponent) @ np.exp(parameters[:-3])
    signal, noise = np.exp(parameters[-3:-1])
    covariances = signal * np.exp(-(distances ** (1 / (1 + np.exp(-parameters[-1])))))
    covariances += np.diag((noise + 1e-4 * signal) / weights)
    fit = (targets * np.linalg.solve(covariances, targets)).sum(axis=0).mean()
    return -(fit + np.linalg.slogdet(covariances)[1]) / 2


@pytest.mark.parametrize("name", DISTANCES)
def test_gradient_matches_finite_differences_with_duplicates_and_weights(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 3)).astype(np.float32)[[*range(30), 0, 1]]
    data, parameters = (x, rng.normal(size=(32, 2)), rng.uniform(0.5, 2, 32)), rng.normal(0, 0.5, 6)
    exponent, expected = DISTANCES[name].exponent, []
    for step in 1e-5 * np.eye(6):
        high, low = (compute_reference_likelihood(parameters + sign * step, exponent, *data) for sign in (1, -1))
        expected.append((high - low) / 2e-5)
    np.testing.assert_allclose(compute_likelihood_gradient(parameters, DISTANCES[name], *data), expected, atol=2e-3)


def test_irrelevant_dimensions_get_small_scales():
    x = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
    kernel = fit_kernel(x, np.sin(2 * x[:, :1]).astype(float), np.ones(200), DISTANCES["euclidean"], 30, seed=0)
    assert kernel.scales[0] > 10 * kernel.scales[1:].max()


def test_nearest_rows_match_full_sort():
    # These span several tiles, and have many ties.
    queries, rows = np.split(np.random.default_rng(0).integers(0, 6, (1_300, 4)).astype(np.float32), [300])
    expected = cdist(queries, rows).argsort(kind="stable")[:, :5]
    np.testing.assert_array_equal(find_nearest_rows(queries, rows, 5), expected)
