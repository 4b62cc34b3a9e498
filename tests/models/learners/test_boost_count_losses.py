"""The Poisson and Tweedie losses of `boost`."""

from types import SimpleNamespace

import numpy as np
import pytest
from in_memory_fits import create_data, fit_and_predict, fit_model
from sklearn.metrics import mean_tweedie_deviance

from foldwise.errors import FoldwiseError
from foldwise.models import Examples, Job
from foldwise.models.learners.boost import Boost
from foldwise.models.learners.boost_losses import TweedieLoss


@pytest.mark.parametrize("power", [1.0, 1.4])
def test_derivatives_and_loss_equal_those_of_the_deviance(power):
    rng = np.random.default_rng(0)
    y, scores = rng.poisson(1.5, 8).astype(float), rng.normal(size=(8, 1)).astype(np.float32)
    examples, derivatives = Examples(None, y), np.zeros((2, 8), np.float32)
    loss = TweedieLoss(examples, Job("regression", 0, "rmse", 0), power)
    loss.fill_derivatives(scores[:, 0], *derivatives, 1.0, 0)

    def compute_deviance(shifts):
        return mean_tweedie_deviance(y / y.mean(), np.exp(scores[:, 0] + shifts), power=power) / 2

    step, center = 1e-3, compute_deviance(np.zeros(8))
    lower, upper = (np.array([compute_deviance(sign * step * unit) for unit in np.eye(8)]) for sign in (-1, 1))
    np.testing.assert_allclose(derivatives[0], 8 * (upper - lower) / (2 * step), atol=1e-4)
    np.testing.assert_allclose(derivatives[1], 8 * (upper + lower - 2 * center) / step**2, atol=1e-4)
    evaluate = loss.create_evaluator(examples)
    before, after = (evaluate(SimpleNamespace(scores=scores.T + shift)) for shift in (0, 1))
    assert after - before == pytest.approx(compute_deviance(np.ones(8)) - center, 1e-4)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_count_loss_recovers_multiplicative_rates_better_than_squared_loss(loss):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 4_000))
    rates = np.exp(a + b - 1.5)
    train = create_data(rng.poisson(rates).astype(float), a=a, b=b)
    actual, squared = (fit_and_predict(Boost(rounds=120, leaves=4, loss=name), train) for name in (loss, "squared"))
    assert actual.min() > 0
    assert np.abs(actual - rates).mean() < 0.9 * np.abs(squared - rates).mean()


def test_poisson_loss_converges_on_a_rare_group_with_huge_counts():
    x = (np.arange(5_000) < 50).astype(float)
    y = np.where(x == 1, 1e6, 1.0)
    predictions = fit_and_predict(Boost(rounds=150, learning_rate=0.5, l2=0.0, loss="poisson"), create_data(y, x=x))
    np.testing.assert_allclose(predictions, y, rtol=0.02, atol=50)


def test_absolute_loss_overrides_the_metric():
    y = np.tile([0.0, 0, 0, 0, 100], 40)
    assert fit_and_predict(Boost(rounds=20, loss="absolute"), create_data(y, x=np.ones(200))).max() < 1


def test_count_loss_rejects_negative_targets():
    with pytest.raises(FoldwiseError, match=r"need targets >= 0, but one is -1\.0"):
        fit_model(Boost(loss="tweedie"), create_data(np.arange(-1.0, 50), x=np.arange(51.0)))
