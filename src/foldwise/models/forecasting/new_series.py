"""Forecasts for series without history, from the forecasts of the series that share their keys."""

import numpy as np

from foldwise.models.forecasting.arrays import divide_or_zero, sum_by_group

_PASS_COUNT = 3
# A group's effect is shrunk as if it had this many more series with no effect.
_PRIOR_SERIES_COUNT = 0.05


def impute_forecasts(
    forecasts: np.ndarray, group_codes: np.ndarray, new_codes: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return a forecast for each new row, as a product of one factor for each of its groups.

    If any forecast is negative, it is a sum instead.

    Args:
        forecasts: The forecasts of the known series, with shape (series, periods).
        group_codes: Their codes, with shape (groupings, series). 0 is missing.
        new_codes: The codes of the new rows, with shape (groupings, rows).
        columns: Each new row's column of `forecasts`.
    """
    offset = 0.01 * float(np.median(forecasts)) or 0.01 * float(forecasts.mean())
    is_multiplicative = offset > 0 and forecasts.min() >= 0
    values = np.log(forecasts + offset) if is_multiplicative else forecasts
    means = values.mean(axis=0)
    residuals, imputed = values - means, means[columns]
    for _ in range(_PASS_COUNT):
        for codes, row_codes in zip(group_codes, new_codes, strict=True):
            # A grouping in which a row has no peers would only take variance from those in which it has.
            if np.count_nonzero(np.bincount(codes)) == len(codes) > 1:
                continue
            effects = divide_or_zero(sum_by_group(residuals, codes), np.bincount(codes)[:, None] + _PRIOR_SERIES_COUNT)
            effects[0] = 0
            residuals -= effects[codes]
            imputed += effects[np.where(row_codes < len(effects), row_codes, 0), columns]
    imputed = imputed.clip(values.min(), values.max())
    return np.maximum(np.exp(imputed) - offset, 0) if is_multiplicative else imputed
