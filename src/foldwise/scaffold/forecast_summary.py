"""The lines of `init`'s summary that describe a forecast."""

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.forecast.repeated_rows import find_repeated_rows
from foldwise.errors import format_names


def describe_forecast(competition: Competition) -> dict[str, str]:
    """Return the lines of `init`'s summary that describe the forecast of `competition`, by topic."""
    forecast = competition.forecast
    assert forecast
    spec, layout, calendar = forecast.spec, forecast.layout, forecast.calendar
    series = f"{len(layout.index):,} series by {format_names(spec.series, 8)}" if spec.series else "one series"
    if new_count := int(np.count_nonzero(layout.starts > layout.origins)):
        series += f", {new_count:,} of them new in test"
    first, last = map(calendar.format_period, (0, int(layout.origins.max())))
    time = f"{format_names(spec.time)}, frequency {calendar.frequency.setting}, {first} to {last}"
    horizon = f"{forecast.horizon:,} period{'s' if forecast.horizon > 1 else ''}" + (
        f" after a gap of {forecast.gap:,}" if forecast.gap else ""
    )
    lines = {
        "forecast": f"{series}; {time}",
        "horizon": horizon if layout.has_shared_origin else f"up to {horizon}, from the end of each series",
        "absent rows": "zero, since test is a full grid and train has no zeros" if spec.absent == "zero" else "",
        "repeated rows": _describe_repeated_rows(competition),
        "static": format_names(forecast.static_columns, 8),
        "known": format_names(forecast.known_columns, 8),
        "past only": format_names(forecast.past_columns, 8),
    }
    return {topic: line for topic, line in lines.items() if line}


def describe_origins(competition: Competition) -> str:
    """Return the reason that `init` gives for the folds of the forecast `competition`."""
    forecast = competition.forecast
    assert forecast
    series, split_ids = int(forecast.layout.horizons.argmax()), competition.folds.split_ids
    origins = [int(forecast.get_layout(split_id).origins[series]) for split_id in split_ids]
    reason = f"rolling origins at {', '.join(map(forecast.calendar.format_period, origins))}"
    if not forecast.layout.has_shared_origin:
        reason += f" for {forecast.layout.index.format_series(series)}"
    if (horizon := forecast.get_scored_horizon()) < forecast.layout.max_horizon:
        reason += f". The history allows only {horizon:,} periods ahead, so expect a larger error in test"
    return reason


def _describe_repeated_rows(competition: Competition) -> str:
    forecast, rows = competition.forecast, slice(competition.table.labeled_row_count)
    assert forecast
    series, periods = forecast.series.read(rows), forecast.periods.read(rows)
    repeated_rows = find_repeated_rows(series, periods)[1]
    if not len(repeated_rows):
        return ""
    name = forecast.layout.index.format_series(int(series[repeated_rows[0]]))
    time = forecast.calendar.format_period(int(periods[repeated_rows[0]]))
    return f"{len(repeated_rows):,}, such as {name} at {time}. Lags read the last row of a period"
