import numpy as np
import pytest
from scipy import stats

from foldwise.models.forecasting.quantile_functions import compute_statistic, interpolate_quantiles

LEVELS = np.arange(1, 10) / 10


def test_interpolate_quantiles_of_logistic_distribution_is_exact_in_the_tails():
    new_levels = np.array([0.005, 0.1, 0.25, 0.5, 0.995])
    actual = interpolate_quantiles(stats.logistic.ppf(LEVELS, 3, 2), LEVELS, new_levels)
    assert actual == pytest.approx(stats.logistic.ppf(new_levels, 3, 2))


def test_compute_statistic_of_skewed_distribution_matches_its_definition():
    distribution = stats.gamma(2, scale=5)
    expected = {"mean": 10, "median": distribution.median(), "log_mean": np.expm1(distribution.expect(np.log1p))}
    actual = {name: compute_statistic(distribution.ppf(LEVELS), LEVELS, name, np.zeros(1)) for name in expected}
    assert actual == pytest.approx(expected, rel=0.02)
