"""`LogLinearModel` on labels simulated from known parameters."""

import numpy as np
import pytest

from foldwise.models.log_linear import LogLinearModel
from foldwise.utils.activations import compute_softmax


def test_log_linear_fit_on_simulated_labels_recovers_parameters():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 4, 20_000)).astype(np.float32) * 20
    probabilities = compute_softmax(0.05 * scores[0] - 0.02 * scores[1] + np.array([[0.5], [0], [0], [-0.5]]), 0)
    y_true = (probabilities.cumsum(0) < rng.random(20_000)).sum(0).clip(0, 3)
    unconstrained = LogLinearModel.fit(scores, y_true, 0, allow_negative_weights=True)
    assert unconstrained.weights == pytest.approx([0.05, -0.02, 0], abs=0.003)
    assert unconstrained.offsets == pytest.approx([0.5, 0, 0, -0.5], abs=0.05)
    assert LogLinearModel.fit(scores, y_true, 0).weights[1] == 0
