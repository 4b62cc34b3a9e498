"""Each prior of `logistic` has its effect. scikit-learn 1.8 changed how they are selected."""

import numpy as np
import pytest
from in_memory_fits import create_data, fit_and_predict

from foldwise.models.learners.linear import Logistic


@pytest.mark.parametrize(("prior", "is_constant"), [("laplace", True), ("gaussian", False)])
def test_only_strong_laplace_prior_sets_weights_to_zero(prior, is_constant):
    x = np.linspace(-1, 1, 200)
    y_pred = fit_and_predict(Logistic(prior=prior, C=0.001), create_data((x > 0).astype(int), x=x))
    assert (np.ptp(y_pred) == 0) == is_constant


def test_no_prior_ignores_regularization_strength():
    x = np.linspace(-1, 1, 200)
    assert np.ptp(fit_and_predict(Logistic(prior="none", C=0.001), create_data((x > 0).astype(int), x=x))) > 0.99
