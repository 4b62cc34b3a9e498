import numpy as np
import pytest

from foldwise.models.curve_pruning import find_pruned_loss

ROUNDS = np.arange(1, 2_001)
RATES = {"exponential": 0.05, "slow_exponential": 0.002, "power_law": 0.05, "overfitting": 0.02}
CURVES = {
    "exponential": 1 + np.exp(-ROUNDS / 10),
    "slow_exponential": 1 + np.exp(-ROUNDS / 300),
    "power_law": 1 + 5 / ROUNDS**0.7,
    "overfitting": 1 + np.exp(-ROUNDS / 30) + ROUNDS / 5_000,
}


@pytest.mark.parametrize("name", CURVES)
def test_curve_that_reaches_the_threshold_is_not_pruned(name):
    assert find_pruned_loss(CURVES[name], RATES[name], CURVES[name].min()) is None


@pytest.mark.parametrize("name", CURVES)
def test_curve_that_stays_above_the_threshold_is_pruned_before_its_minimum(name):
    curve = CURVES[name]
    earlier_loss, later_loss = (find_pruned_loss(curve, RATES[name], threshold) for threshold in (0.0, 0.5))
    assert earlier_loss >= later_loss > curve.min()


def test_curve_of_nan_is_not_pruned():
    assert find_pruned_loss([np.nan] * 100, 0.05, 0.0) is None


def test_early_plateau_is_pruned_only_at_a_high_learning_rate():
    curve = [2.0] * 50 + [1.0] * 50
    assert find_pruned_loss(curve, 0.1, 1.5) == 2
    assert find_pruned_loss(curve, 0.01, 1.5) is None
