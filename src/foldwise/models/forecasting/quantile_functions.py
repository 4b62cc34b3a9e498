"""Any quantile or point forecast of a distribution that is known by a few quantiles."""

from collections.abc import Sequence

import numpy as np

from foldwise.models.forecasting.scales import Statistic

# The midpoints of 40 equally likely intervals.
_INTEGRATION_LEVELS = np.linspace(0, 1, 81)[1::2]


def interpolate_quantiles(quantiles: np.ndarray, levels: Sequence[float], new_levels: np.ndarray) -> np.ndarray:
    """Return the quantiles at `new_levels`, given the `quantiles` at the increasing `levels` along the last axis.

    They are piecewise linear in the logit of the level, so the tails beyond `levels` are exponential.
    """
    knots, positions = (np.log(values / (1 - values)) for values in (np.array(levels), new_levels))
    upper = np.searchsorted(knots, positions).clip(1, len(knots) - 1)
    fractions = (positions - knots[upper - 1]) / (knots[upper] - knots[upper - 1])
    return quantiles[..., upper - 1] + fractions * (quantiles[..., upper] - quantiles[..., upper - 1])


def compute_statistic(
    quantiles: np.ndarray, levels: Sequence[float], statistic: Statistic, lower_bounds: np.ndarray
) -> np.ndarray:
    """Return `statistic` of each distribution with `quantiles` at `levels`, clipped at `lower_bounds`."""
    if statistic == "log_mean":
        return np.expm1(compute_statistic(np.log1p(np.maximum(quantiles, 0)), levels, "mean", np.zeros(1)))
    new_levels = np.array([0.5]) if statistic == "median" else _INTEGRATION_LEVELS
    return np.maximum(interpolate_quantiles(quantiles, levels, new_levels), lower_bounds).mean(axis=-1)
