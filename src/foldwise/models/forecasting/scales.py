"""The scale on which effects add up, and the correction that turns a forecast on it into a mean or a median."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.models.forecasting.arrays import average_observed, compute_observed_median, fill_holes

# What a point forecast estimates. "log_mean" is the mean of log1p, which minimizes RMSLE.
Statistic = Literal["mean", "median", "log_mean"]
ScaleName = Literal["auto", "log", "linear"]

MAX_NEGATIVE_FRACTION = 0.02
_MIN_RELATIVE_OFFSET = 0.02
_OFFSET_PER_ZERO_FRACTION = 8.0
_MAX_EXPONENT = 30.0


@dataclass(frozen=True)
class LinearScale:
    """Maps each series' values to `(value - center) / unit`, with a center and a unit for each series."""

    centers: np.ndarray
    units: np.ndarray

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, which has a row for each series, on this scale."""
        return ((values - self.centers[:, None]) / self.units[:, None]).astype(np.float32)

    def restore_values(self, values: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Return `values` of the given `series` in the target's unit."""
        return values * self.units[series] + self.centers[series]

    def estimate_bias(self, residuals: np.ndarray, statistic: Statistic) -> np.ndarray:
        """Return what to add to each series' forecasts so that they estimate `statistic`, given its `residuals`."""
        if statistic != "median":
            return np.zeros(len(residuals))
        medians = fill_holes(compute_observed_median(residuals))
        biases = medians - average_observed(residuals)
        # The gap between a median and a mean is mostly noise unless it is large against its standard error.
        variances = average_observed(np.square(residuals)) / np.maximum(np.isfinite(residuals).sum(axis=1), 1)
        pooled = np.median(biases)
        deviations = np.square(biases - pooled)
        return pooled + (biases - pooled) * np.maximum(1 - 2 * variances / np.maximum(deviations, 1e-20), 0)


@dataclass(frozen=True)
class LogScale(LinearScale):
    """Maps each series' values to `(log(value + offset) - center) / unit`. Negative values count as 0.

    The offset grows with a series' fraction of zeros, so an intermittent series is nearly on a linear scale. The unit
    makes a difference of 0.1 mean 10% of the series' mean, whatever the offset.
    """

    offsets: np.ndarray

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        offsets, centers, units = (
            array.astype(np.float32)[:, None] for array in (self.offsets, self.centers, self.units)
        )
        return (np.log(np.maximum(values, 0) + offsets) - centers) / units

    def restore_values(self, values: np.ndarray, series: np.ndarray) -> np.ndarray:
        exponents = np.minimum(values * self.units[series], _MAX_EXPONENT) + self.centers[series]
        return np.maximum(np.exp(exponents) - self.offsets[series], 0)

    def estimate_bias(self, residuals: np.ndarray, statistic: Statistic) -> np.ndarray:
        if statistic != "mean":
            return super().estimate_bias(residuals, statistic)
        # The smearing estimate (Duan, 1983).
        centered = (residuals - average_observed(residuals)[:, None]) * self.units[:, None]
        return np.log(np.maximum(average_observed(np.exp(np.minimum(centered, 3))), 1)) / self.units


def fit_scale(values: np.ndarray, name: ScaleName, statistic: Statistic) -> LinearScale:
    """Return the scale called `name` for `values`. "auto" is the log scale unless many values are negative."""
    means = average_observed(np.abs(values))
    means = np.where(means > 0, means, min(means[means > 0], default=1.0))
    if name == "auto":
        is_signed = np.count_nonzero(values < 0) > MAX_NEGATIVE_FRACTION * np.isfinite(values).sum()
        name = "linear" if is_signed else "log"
    if name == "linear":
        return LinearScale(average_observed(values), means)
    if statistic == "log_mean":
        return LogScale(np.log1p(means), np.ones(len(means)), np.ones(len(means)))
    zero_fractions = (values <= 0).sum(axis=1) / np.isfinite(values).sum(axis=1)
    offsets = means * (_MIN_RELATIVE_OFFSET + _OFFSET_PER_ZERO_FRACTION * zero_fractions)
    return LogScale(np.log(means + offsets), means / (means + offsets), offsets)
