"""`gaussian_process` on simulated functions whose true values are known."""

import numpy as np
import pytest

from foldwise.models import Examples, Job
from foldwise.models.learners.gaussian_process import GaussianProcess


def simulate_surface(row_count, seed):
    x = np.random.default_rng(seed).normal(size=(row_count, 6)).astype(np.float32)
    return x, np.sin(2 * x[:, 0]) * x[:, 1].clip(-2, 2).astype(float)


@pytest.mark.parametrize(("row_count", "expert_count"), [(500, 1), (1_600, 4)])
def test_exact_and_local_fits_recover_smooth_surface(row_count, expert_count):
    (x, y), (test_x, test_y) = simulate_surface(row_count, 0), simulate_surface(300, 1)
    model = GaussianProcess(steps=20, exact_rows=800).fit(Examples(x, y), Job("regression", 0, "rmse", 0))
    assert len(model.experts) == expert_count
    assert np.sqrt(np.mean((model.predict(test_x)[:, 0] - test_y) ** 2)) < 0.25 * test_y.std()


def test_probabilities_are_close_to_true_ones():
    (x, scores), (test_x, test_scores) = simulate_surface(800, 0), simulate_surface(300, 1)
    y = (np.random.default_rng(2).logistic(size=800) < 3 * scores - 1).astype(int)
    model = GaussianProcess(steps=20).fit(Examples(x, y), Job("binary", 2, "logloss", 0))
    expected = 1 / (1 + np.exp(1 - 3 * test_scores))
    assert np.abs(model.predict(test_x)[:, 0] - expected).mean() < 0.5 * np.abs(expected - y.mean()).mean()


def test_identical_rows_predict_weighted_mean():
    y, x = np.arange(1_000.0) % 2, np.zeros((1_000, 2), np.float32)
    train = Examples(x, y, np.where(y, 1.5, 0.5))
    model = GaussianProcess(steps=2, exact_rows=800).fit(train, Job("regression", 0, "rmse", 0))
    assert model.predict(x[:1]).item() == pytest.approx(0.75, abs=0.01)
