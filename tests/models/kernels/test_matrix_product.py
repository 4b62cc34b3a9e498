import numpy as np
import pytest

from foldwise.models.kernels.matrix_product import multiply_matrices


def compute_product(left, right):
    """Return the product, and check that nothing around it was written."""
    padded = np.full((len(left) + 2, right.shape[1] + 2), np.nan, np.float32)
    multiply_matrices(left[::1], right[::1], padded[1:-1, 1:-1])
    assert np.isnan(padded).sum() == padded.size - padded[1:-1, 1:-1].size
    return padded[1:-1, 1:-1]


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (6, 9, 32), (13, 300, 37), (7, 513, 290), (5, 0, 40), (0, 3, 4), (4, 3, 0)]
)
def test_product_matches_float64_reference(shape, orders):
    rng = np.random.default_rng(0)
    left = np.asarray(rng.normal(size=shape[:2]), np.float32, orders[0])
    right = np.asarray(rng.normal(size=shape[1:]), np.float32, orders[1])
    np.testing.assert_allclose(compute_product(left, right), left.astype(np.float64) @ right, atol=2e-4)


def test_product_of_any_block_equals_that_block_of_whole_product():
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((29, 600), np.float32), rng.standard_normal((600, 70), np.float32)
    expected = compute_product(left, right)
    for rows, columns in [np.s_[:1, :1], np.s_[5:22, 3:], np.s_[17:, 33:66]]:
        np.testing.assert_array_equal(compute_product(left[rows], right[:, columns]), expected[rows, columns])
