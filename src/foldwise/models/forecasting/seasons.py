"""Finding the season of a panel whose time column has no calendar."""

import numpy as np

from foldwise.models.forecasting.arrays import average_observed, divide_or_zero, fill_holes, take_last_periods
from foldwise.storage.columns import sample_evenly, to_numpy_index

_MAX_SERIES_COUNT = 300
_MAX_PERIOD_COUNT = 2_000
_MAX_SEASON = 400
_MIN_CORRELATION = 0.1
_MIN_STANDARD_ERRORS = 5


def detect_season(values: np.ndarray) -> tuple[int, ...]:
    """Return the shortest lag at which the changes of the rows of `values` clearly repeat, if there is one."""
    values = take_last_periods(values[to_numpy_index(sample_evenly(len(values), _MAX_SERIES_COUNT))], _MAX_PERIOD_COUNT)
    changes = np.diff(values, axis=1).astype(np.float64)
    max_lag = min(changes.shape[1] // 3, _MAX_SEASON)
    if max_lag < 3 or not np.isfinite(changes).any():
        return ()
    centered = fill_holes(changes - average_observed(changes)[:, None])
    centered = divide_or_zero(centered, np.linalg.norm(centered, axis=1, keepdims=True))
    spectra = np.abs(np.fft.rfft(centered, 2 * centered.shape[1])) ** 2
    covariances = np.fft.irfft(spectra.sum(axis=0))[: max_lag + 2]
    correlations = divide_or_zero(covariances, covariances[:1])
    lags = np.arange(2, max_lag + 1)
    # Momentum gives correlations that only fall with the lag, whereas a season rises again after half its length.
    is_peak = (correlations[lags] > correlations[lags - 1]) & (correlations[lags] >= correlations[lags + 1])
    heights = np.minimum(correlations[lags], correlations[lags] - np.minimum.accumulate(correlations)[lags]) * is_peak
    threshold = max(_MIN_CORRELATION, _MIN_STANDARD_ERRORS / np.isfinite(changes).sum() ** 0.5, 0.75 * heights.max())
    return tuple(lags[heights >= threshold][:1].tolist())
