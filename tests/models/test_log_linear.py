import numpy as np
import pytest

from foldwise.models.log_linear import LogLinearModel


def test_fit_without_offsets_recovers_the_temperature_and_leaves_a_class_shift():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(1, 4, 4_000))
    y_true = (2 * scores[0] + np.array([[0.5], [0], [0], [0]]) + rng.gumbel(size=(4, 4_000))).argmax(axis=0)
    model = LogLinearModel.fit(scores, y_true, 0, fits_offsets=False)
    assert model.weights == pytest.approx([2], abs=0.15)
    assert model.offsets == [0] * 4
    assert LogLinearModel.fit(scores, y_true, 0).offsets[0] > 0.25
