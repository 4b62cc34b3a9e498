import numpy as np
from numba import njit

from foldwise.models.kernels.vector_math import compute_exp, compute_log, sample_uniform


@njit
def evaluate_functions(exponents, outputs):
    for index in range(len(exponents)):
        outputs[0, index] = compute_exp(exponents[index])
        outputs[1, index] = compute_log(outputs[0, index])
        outputs[2, index] = sample_uniform(7, index)


def test_vector_functions_equal_their_references():
    exponents, outputs = np.linspace(-80, 80, 20_001, dtype=np.float32), np.empty((3, 20_001), np.float32)
    evaluate_functions(exponents, outputs)
    np.testing.assert_allclose(outputs[0], np.exp(exponents.astype(np.float64)), rtol=5e-6)
    np.testing.assert_allclose(outputs[1], np.log(outputs[0].astype(np.float64)), rtol=5e-7, atol=2e-7)
    np.testing.assert_allclose(np.sort(outputs[2]), np.linspace(0, 1, 20_001), atol=0.015)
    assert abs(np.corrcoef(outputs[2, 1:], outputs[2, :-1])[0, 1]) < 0.03
