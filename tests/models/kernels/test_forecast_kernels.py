"""The forecasting kernels against slow references."""

import numpy as np
import pytest

from foldwise.models.forecasting.structural import Dynamics
from foldwise.models.kernels.forecasts import average_windows, smooth_exponentially, sum_by_code

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(3, 30)).cumsum(axis=1).astype(np.float32)
VALUES[0, :4] = VALUES[1, 11:15] = VALUES[2, -3:] = np.nan


def test_average_windows_with_holes_matches_shifted_weighted_windows():
    weights = RNG.uniform(0.5, 2, VALUES.shape).astype(np.float32)
    actual = average_windows(VALUES, weights, 7)
    for series, row in enumerate(VALUES):
        observed = np.flatnonzero(np.isfinite(row))
        for period in observed:
            start = np.clip(period - 3, observed[0], observed[-1] - 6)
            window = observed[(observed >= start) & (observed < start + 7)]
            expected = np.average(row[window], weights=weights[series, window])
            assert actual[series, period] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("code_row_count", [1, 3])
def test_sum_by_code_matches_add_at(code_row_count):
    values, blocks = np.nan_to_num(VALUES), np.arange(30) // 10
    codes = RNG.integers(4, size=(code_row_count, 30), dtype=np.int32)
    expected = np.zeros((3, 3, 4))
    np.add.at(expected, (np.arange(3)[:, None], blocks, codes), values)
    assert sum_by_code(values, codes, blocks, 4) == pytest.approx(expected, abs=1e-4)


def test_filter_states_with_holes_forecasts_the_gaussian_conditional_mean():
    decays, shocks, priors = np.array([1, 0.9, 0.7]), np.array([0.3, 0.05, 0.4]), np.array([50.0, 0.2, 0.8])
    dynamics = Dynamics(decays, shocks, priors, slope_count=1, noise=0.5)
    actual = dynamics.forecast_states(dynamics.filter_states(VALUES), np.full(3, 5))

    transition, loadings = np.diag(decays), np.array([1, 0, 1])
    transition[0, 1] = 1
    for series, row in enumerate(VALUES):
        observed = np.flatnonzero(np.isfinite(row))
        length, state_covariance = 35 - observed[0], np.diag(priors)
        covariance = np.zeros((length, length))
        for early in range(length):
            for late in range(early, length):
                power = np.linalg.matrix_power(transition, late - early)
                covariance[early, late] = covariance[late, early] = loadings @ power @ state_covariance @ loadings
            state_covariance = transition @ state_covariance @ transition.T + np.diag(shocks)
        indices = observed - observed[0]
        noisy_covariance = covariance[np.ix_(indices, indices)] + 0.5 * np.eye(len(indices))
        expected = covariance[-1, indices] @ np.linalg.solve(noisy_covariance, row[observed])
        assert actual[series] == pytest.approx(expected, abs=1e-5)


def test_smooth_exponentially_matches_the_component_form():
    alpha, beta_star, gamma, phi = 0.4, 0.25, 0.2, 0.9
    starts = RNG.normal(size=(3, 6))
    actual = smooth_exponentially(VALUES, starts, np.tile([alpha, alpha * beta_star, gamma, phi], (3, 1)))
    for series, row in enumerate(VALUES):
        level, slope, *season = starts[series]
        first_period, loss = np.isfinite(row).argmax(), 0.0
        for period in range(first_period, len(row)):
            slope *= phi if period > first_period else 1
            prior = level + slope * (period > first_period)
            value = prior + season[period % 4] if np.isnan(row[period]) else row[period]
            loss += (value - prior - season[period % 4]) ** 2
            level = alpha * (value - season[period % 4]) + (1 - alpha) * prior
            slope += beta_star * (level - prior)
            season[period % 4] = gamma * (value - prior) + (1 - gamma) * season[period % 4]
        assert actual[series] == pytest.approx([level, slope, *season, loss], abs=1e-4)
