"""The recipes of a forecast's portfolio, with lags and windows that suit its frequency, horizon and history."""

from foldwise.auto.forecast_profile import ForecastProfile
from foldwise.auto.recipes import RecipeCandidate
from foldwise.competition.forecast.forecast import Forecast
from foldwise.config import Settings
from foldwise.features.forecast.defaults import DefaultLengths

KNOWN_RECIPE = "auto_known"
CALENDAR_RECIPE = "auto_calendar"
HISTORY_RECIPE = "auto_history"
SHORT_HISTORY_RECIPE = "auto_history_short"

SPARSE_ZERO_FRACTION = 0.2
_MAX_GROUP_COUNT = 3
_MAX_LAGGED_COLUMN_COUNT = 4
_MAX_SMOOTHED_COLUMN_COUNT = 20
_MAX_WINDOW = 1_000


def build_forecast_recipes(profile: ForecastProfile, forecast: Forecast) -> dict[str, RecipeCandidate]:
    """Return the recipes for `forecast` by name.

    `KNOWN_RECIPE` has the columns that are known in advance, and `CALENDAR_RECIPE` adds the calendar and their windows.
    `SHORT_HISTORY_RECIPE` adds the most useful features of each series' own past, and `HISTORY_RECIPE` those of its
    groups, of last year and of the past-only columns.
    """
    builder = _StepBuilder(profile, forecast)
    recipes, base, column_count = {}, profile.source_recipe, profile.column_count
    for name, steps in (
        (KNOWN_RECIPE, builder.build_known_steps()),
        (CALENDAR_RECIPE, builder.build_calendar_steps()),
        (SHORT_HISTORY_RECIPE, builder.build_series_steps()),
        (HISTORY_RECIPE, builder.build_context_steps()),
    ):
        column_count += sum(_count_outputs(step, len(profile.past_columns)) for step in steps)
        recipes[name], base = RecipeCandidate({"base": base, "step": steps}, numbers=column_count), name
    return recipes


class _StepBuilder:
    def __init__(self, profile: ForecastProfile, forecast: Forecast) -> None:
        self._profile, self._forecast, self._lengths = profile, forecast, DefaultLengths(forecast.layout)
        self._history_length, self._cycle = profile.history_length, self._lengths.cycle

    def build_known_steps(self) -> list[Settings]:
        profile, steps = self._profile, list[Settings]()
        if profile.unusable_columns:
            steps.append({"use": "drop", "columns": profile.unusable_columns})
        if flags := profile.flag_columns[:_MAX_LAGGED_COLUMN_COUNT]:
            # The periods around a holiday or a promotion differ too. A series' own neighbors would be missing at its
            # holes, and the holes of the test rows follow other rules than those of the training rows.
            steps.append({"use": "series_lag", "columns": flags, "by": [], "lags": [1], "leads": [1]})
        if profile.country_column and (self._forecast.calendar.periods_per_year or 0) > 50:
            steps.append({"use": "holidays", "country_column": profile.country_column})
        return steps

    def build_calendar_steps(self) -> list[Settings]:
        steps: list[Settings] = []
        if parts := self._select_calendar_parts():
            steps.append({"use": "calendar", "parts": parts})
        if flags := self._profile.flag_columns[:_MAX_LAGGED_COLUMN_COUNT]:
            steps.append({"use": "rolling", "columns": flags, "windows": [max(self._cycle // 2, 2)]})
        if numbers := self._profile.number_columns[:_MAX_SMOOTHED_COLUMN_COUNT]:
            steps.append({"use": "rolling", "columns": numbers, "windows": [max(4 * self._cycle, 8)]})
        return steps

    def build_series_steps(self) -> list[Settings]:
        lengths, season = self._lengths, self._lengths.season
        windows = self._select_lengths(lengths.windows) or [2]
        steps: list[Settings] = [
            {"use": "horizon"},
            {"use": "last_values", "count": 2 if self._cycle > 1 else 4},
            {"use": "rolling", "windows": windows},
            {"use": "rolling", "windows": windows[len(windows) // 2 :][:1], "stats": ["std"]},
        ]
        if 1 < season < self._history_length:
            steps.append({"use": "seasonal_lag", "count": 1 if self._cycle > 1 else 2})
        for cycle in self._forecast.calendar.seasons:
            counts = [4, 16] if cycle != lengths.year else [3]
            if 2 * cycle < self._history_length and (cycle != lengths.year or cycle == season):
                steps.append({"use": "seasonal_rolling", "season": cycle, "counts": counts})
        if self._profile.zero_fraction > SPARSE_ZERO_FRACTION:
            steps += [{"use": "since_nonzero"}, {"use": "rolling", "windows": windows[-2:], "stats": ["nonzero"]}]
        return steps

    def build_context_steps(self) -> list[Settings]:
        profile, lengths, cycle = self._profile, self._lengths, self._cycle
        steps: list[Settings] = [{"use": "ewm", "halflives": lengths.halflives}]
        if cycle > 1:
            steps.append({"use": "seasonal_rolling", "counts": [8], "stats": ["median"]})
        has_long_season = 1 < lengths.long_season < self._history_length
        if has_long_season:
            steps.append({"use": "lag_window", "radii": lengths.radii})
        if has_long_season and lengths.long_season != lengths.season:
            steps.append({"use": "series_lag", "lags": [lengths.long_season]})
        shared_windows = [cycle, 4 * cycle]
        groupings = [[name] for name in profile.group_columns[-_MAX_GROUP_COUNT:]]
        if self._forecast.layout.has_shared_origin and len(self._forecast.layout.index) > 1:
            for keys in groupings or [[]]:
                steps.append({"use": "rolling", "by": keys, "windows": shared_windows})
                if has_long_season:
                    steps.append({"use": "lag_window", "by": keys, "radii": lengths.radii[:1]})
                    steps.append({"use": "series_lag", "by": keys, "lags": [lengths.long_season]})
        if profile.past_columns:
            steps.append({"use": "rolling", "columns": ["past"], "windows": shared_windows})
        return steps

    def _select_lengths(self, lengths: list[int]) -> list[int]:
        return [length for length in lengths if length <= min(self._history_length, _MAX_WINDOW)]

    def _select_calendar_parts(self) -> list[str]:
        """Return the calendar parts that repeat in the history. Any other would only identify a training period."""
        calendar = self._forecast.calendar
        if not calendar.has_dates:
            return ["season_position"] if calendar.season > 1 else []
        period_days = 365.25 / (calendar.periods_per_year or 1)
        history_days = self._history_length * period_days
        is_usable_by_part = {
            "hour_of_day": period_days < 1,
            "day_of_week": period_days < 2,
            "day_of_month": period_days < 10 and history_days > 180,
            "day_of_year": period_days < 10 and history_days > 365,
            "month": 10 < period_days < 200 and history_days > 365,
        }
        return [part for part, is_usable in is_usable_by_part.items() if is_usable]


def _count_outputs(step: Settings, past_column_count: int) -> int:
    """Return about how many columns `step` adds."""
    if step["use"] == "drop":
        return -len(step["columns"])
    column_count = past_column_count if step.get("columns") == ["past"] else len(step.get("columns", [0]))
    count = sum(len(step.get(key, [])) for key in ("windows", "lags", "leads", "counts", "halflives", "radii", "parts"))
    return column_count * max(count + step.get("count", 0) + {"holidays": 5, "lag_window": 1}.get(step["use"], 0), 1)
