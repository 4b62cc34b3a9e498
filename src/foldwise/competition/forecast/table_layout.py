"""Finding the series, periods and test origins of a competition's table."""

import numpy as np

from foldwise.competition.forecast.calendar import Calendar
from foldwise.competition.forecast.panel import PanelLayout, require_dense_size
from foldwise.competition.forecast.repeated_rows import require_isolated_repeats
from foldwise.competition.forecast.series_index import SeriesIndex
from foldwise.competition.forecast.spec import ForecastSpec
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.errors import FoldwiseError
from foldwise.storage.columns import Frame, mask_to_indices, to_numpy_index

_NO_PERIOD = np.int32(1 << 30)


def fit_layout(
    frame: Frame, spec: ForecastSpec, labeled_mask: np.ndarray
) -> tuple[PanelLayout, np.ndarray, np.ndarray]:
    """Return the layout from which the test rows are forecast, and the series and the period of each row.

    Args:
        frame: The training rows, followed by the test rows.
        spec: The settings. Those that are unset are inferred from the test rows.
        labeled_mask: Whether each training row has a target.
    """
    calendar = Calendar.fit(frame, spec)
    index, series = SeriesIndex.fit(frame, spec.series)
    periods, train_row_count = calendar.compute_periods(frame), len(labeled_mask)
    require_dense_size(index, calendar, int(periods.max()) + 1, len(frame))
    require_isolated_repeats(index, calendar, series[:train_row_count], periods[:train_row_count])
    labeled_rows = to_numpy_index(mask_to_indices(labeled_mask))
    starts, ends = _find_extremes(series[labeled_rows], periods[labeled_rows], len(index))
    test_starts, test_ends = _find_extremes(series[train_row_count:], periods[train_row_count:], len(index))
    has_test = test_ends >= 0
    if not has_test.any() and not spec.horizon:
        raise FoldwiseError(f"{COMPETITION_FILE}: forecast.horizon: this key is required without a test file.")
    has_shared_origin = spec.origin == "shared" if spec.origin else bool(test_starts.min() > ends.max())
    origins = np.full_like(ends, ends.max()) if has_shared_origin else ends
    if (test_starts <= origins).any():
        early = int((test_starts <= origins).argmax())
        raise FoldwiseError(
            f"{COMPETITION_FILE}: forecast: {index.format_series(early)} has a test row at "
            f"{calendar.format_period(int(test_starts[early]))}, but the training rows run to "
            f"{calendar.format_period(int(origins[early]))}. Test rows must be later. Remove those that train covers, "
            "or set forecast.origin = 'series' if each series ends on its own date."
        )
    gaps = (test_starts - origins - 1)[has_test & (origins >= 0)]
    gap = spec.gap or 0
    if spec.gap is None and len(gaps):
        gap = int(gaps.min() if has_shared_origin else np.quantile(gaps, 0.5, method="lower"))
    if not has_shared_origin:
        # A series that is new, or whose last periods are holes, is forecast from just before its test rows.
        origins = np.where(has_test, np.maximum(origins, test_starts - gap - 1), origins)
    horizons = np.maximum(test_ends - origins - gap, 1)
    longest = int(horizons[has_test].max(initial=0))
    if spec.horizon and spec.horizon < longest:
        raise FoldwiseError(
            f"{COMPETITION_FILE}: forecast.horizon: the test rows need horizon={longest} after gap={gap}, not "
            f"horizon={spec.horizon}. Raise it, or remove it to use the test's."
        )
    horizon = spec.horizon or longest
    horizons = np.where(has_test & (not has_shared_origin and horizon == longest), horizons, horizon).astype(np.int32)
    absent_value = 0.0 if spec.absent == "zero" else np.nan
    return (
        PanelLayout(index, calendar, starts, origins, horizons, gap, has_shared_origin, absent_value),
        series,
        periods,
    )


def _find_extremes(series: np.ndarray, periods: np.ndarray, series_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last of `periods` in each series. For one without rows they are very late, and -1."""
    starts, ends = np.full(series_count, _NO_PERIOD), np.full(series_count, -1, np.int32)
    np.minimum.at(starts, series, periods)
    np.maximum.at(ends, series, periods)
    return starts, ends
