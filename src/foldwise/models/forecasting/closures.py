"""Known columns that mark the periods in which a series is 0, such as the days on which a shop is closed."""

from collections.abc import Callable

import numpy as np

from foldwise.models.forecasting.history import Cells, Forecaster, History

_MIN_CELL_COUNT = 20
_MIN_ZERO_FRACTION = 0.99
_MAX_OTHER_ZERO_FRACTION = 0.85


class ClosureForecaster:
    """Forecasts 0 in closed periods, and fits `create_forecaster` to `history` with holes in their place."""

    def __init__(self, history: History, create_forecaster: Callable[[History], Forecaster]) -> None:
        self._closed_codes = _find_closed_codes(history)
        self._forecaster = create_forecaster(self._mask_closed_periods(history))

    def update_state(self, history: History) -> None:
        self._forecaster.update_state(self._mask_closed_periods(history))

    def forecast_cells(self, cells: Cells) -> np.ndarray:
        return np.where(self._is_closed(cells.covariates), 0, self._forecaster.forecast_cells(cells))

    def _is_closed(self, covariates: np.ndarray) -> np.ndarray:
        is_closed = np.zeros(covariates.shape[1:], bool)
        for index, code in self._closed_codes:
            is_closed |= covariates[index] == code
        return is_closed

    def _mask_closed_periods(self, history: History) -> History:
        if not self._closed_codes:
            return history
        values = np.where(self._is_closed(history.covariates), np.float32(np.nan), history.values)
        return history.replace_values(np.where(np.isfinite(values).any(axis=1, keepdims=True), values, history.values))


def _find_closed_codes(history: History) -> list[tuple[int, int]]:
    """Return the index and the code of each covariate level whose cells are nearly all 0, unlike the other cells."""
    closed_codes: list[tuple[int, int]] = []
    if not len(history.covariates) or not (is_zero := history.values == 0).any():
        return closed_codes
    is_observed = np.isfinite(history.values)
    for index, codes in enumerate(history.covariates):
        counts = np.bincount(codes[is_observed])
        zero_counts = np.bincount(codes[is_zero], minlength=len(counts))
        is_closed = (counts >= _MIN_CELL_COUNT) & (zero_counts >= _MIN_ZERO_FRACTION * counts)
        if zero_counts[~is_closed].sum() < _MAX_OTHER_ZERO_FRACTION * counts[~is_closed].sum():
            closed_codes += [(index, code) for code in np.flatnonzero(is_closed).tolist()]
    return closed_codes
