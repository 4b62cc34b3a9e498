"""Turning the settings of an ordinary table into those of a forecast."""

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.scaffold.forecast_detection import infer_forecast
from foldwise.scaffold.table_catalog import list_setting_names


def add_forecast_settings(competition: Competition, settings: Settings, overrides: Settings) -> Settings:
    """Return `settings` with `[forecast]` if `competition` is one, and otherwise unchanged.

    Args:
        competition: The competition of `settings`.
        settings: The inferred settings, without `[forecast]`.
        overrides: The user's settings. `forecast = false`, or a validation scheme of their own, rules a forecast out.
    """
    declared_forecast = overrides.get("forecast", {})
    has_own_validation = bool(set(overrides.get("validation", {})) - {"folds", "seed"})
    if declared_forecast is False or (has_own_validation and not declared_forecast):
        return settings
    if not isinstance(declared_forecast, dict):
        return settings | {"forecast": declared_forecast}
    forecast = infer_forecast(competition, declared_forecast)
    if forecast is None:
        return settings
    excluded_names = list_setting_names(overrides, "exclude")
    # A store and an item of a small count can resemble the user and the item of a rating.
    roles = {name: "category" if role in ("user", "item") else role for name, role in settings["columns"].items()}
    settings = settings | {"exclude": excluded_names, "forecast": forecast, "columns": roles}
    return add_past_columns(settings, [name for name in competition.spec.exclude if name not in excluded_names])


def add_past_columns(settings: Settings, names: list[str]) -> Settings:
    """Return a forecast's `settings` with those of `names` that have no other purpose listed under `forecast.past`."""
    forecast = settings["forecast"]
    keys = ("time", "series", "static", "known", "past")
    declared_names = [name for key in keys for name in list_setting_names(forecast, key)]
    past_names = [*list_setting_names(forecast, "past"), *(name for name in names if name not in declared_names)]
    return settings | {"forecast": forecast | {"past": past_names}} if past_names else settings
