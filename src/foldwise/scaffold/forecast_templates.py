"""The starter recipe and models of a forecast."""

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.models.forecasting.scales import MAX_NEGATIVE_FRACTION

FORECAST_RECIPE = "history"
_MAX_POOLED_KEY_COUNT = 3
_MAX_PAST_COLUMN_COUNT = 10
_MIN_SPARSE_FRACTION = 0.3
_LARGE_ROW_COUNT = 5_000_000


def define_forecast_steps(competition: Competition) -> list[Settings]:
    """Return the steps of FORECAST_RECIPE for the forecast `competition`. Their lengths follow from the frequency."""
    forecast, table, target = competition.forecast, competition.table, competition.target
    assert forecast
    calendar, keys = forecast.calendar, forecast.spec.series
    steps: list[Settings] = [{"use": "horizon"}, {"use": "last_values"}]
    if calendar.has_dates or calendar.season > 1:
        steps.append({"use": "calendar"})
    if not target.problem_type.has_class_outputs:
        steps.append({"use": "rolling"})
        if calendar.season > 1:
            steps.append({"use": "seasonal_rolling"})
        if calendar.seasons and calendar.seasons[-1] < forecast.layout.origins.max():
            steps.append({"use": "lag_window"})
        if len(keys) > 1:
            window = 4 * min(calendar.frequency.cycles, default=1)
            steps += [{"use": "rolling", "by": key, "windows": [window]} for key in keys[:_MAX_POOLED_KEY_COUNT]]
        if np.mean(target.values == 0) > _MIN_SPARSE_FRACTION:
            steps.append({"use": "since_nonzero"})
    if past_names := [name for name in forecast.past_columns if table.columns[name].role == "number"]:
        steps.append({"use": "ewm", "columns": past_names[:_MAX_PAST_COLUMN_COUNT]})
    # Trees cannot extrapolate a time, and texts need steps of their own.
    unused_names = [name for name, column in table.features.items() if column.role in ("time", "text")]
    unused_names += [name for name in forecast.spec.time[:1] if name in table.features and name not in unused_names]
    return [*steps, {"use": "drop", "columns": unused_names}] if unused_names else steps


def choose_forecast_models(competition: Competition) -> dict[str, Settings]:
    """Return the starter models of the forecast `competition`, by name."""
    forecast, target = competition.forecast, competition.target
    assert forecast
    booster: Settings = {"kind": "lightgbm", "features": FORECAST_RECIPE}
    if target.classes:
        return {"lightgbm": booster}
    kinds = ["naive", "drift", "seasonal_naive", "ets", "multiplicative"]
    models = {kind: {"kind": kind} for kind in kinds if kind != "seasonal_naive" or forecast.calendar.seasons}
    if competition.table.labeled_row_count >= _LARGE_ROW_COUNT:
        booster["kind"] = "boost"
    is_signed = np.mean(target.values < 0) > MAX_NEGATIVE_FRACTION
    return models | {booster["kind"]: booster | {"series_transform": "level" if is_signed else "ratio"}}
