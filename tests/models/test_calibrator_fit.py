import numpy as np
import pytest

from foldwise.models.calibration import Calibrator


def test_platt_scaling_of_anticorrelated_scores_keeps_their_order_near_the_base_rate():
    scores = np.linspace(-1, 1, 100)[:, None]
    probabilities = Calibrator.fit("platt", True, (scores < -0.5).astype(int), scores).calibrate_predictions(scores)
    assert (np.diff(probabilities[:, 0]) > 0).all()
    np.testing.assert_allclose(probabilities, 0.25, atol=0.02)


@pytest.mark.parametrize("method", ["platt", "isotonic", "softmax"])
def test_calibrator_with_row_weights_predicts_the_weighted_class_frequency(method):
    rng = np.random.default_rng(0)
    y_true = rng.integers(2, size=(2_000, 1))
    scores = 0.1 * y_true + rng.normal(size=(2_000, 2 if method == "softmax" else 1))
    calibrator = Calibrator.fit(method, True, y_true, scores, weights=1.0 + 3 * y_true[:, 0])
    assert calibrator.calibrate_predictions(scores)[:, -1].mean() == pytest.approx(0.8, abs=0.02)
