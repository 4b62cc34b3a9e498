"""The models that `auto` fits to a forecast, each with its expected gain in a blend."""

from collections.abc import Iterator
from dataclasses import replace

from foldwise.auto.forecast_profile import ForecastProfile
from foldwise.auto.forecast_recipes import (
    CALENDAR_RECIPE,
    HISTORY_RECIPE,
    KNOWN_RECIPE,
    SHORT_HISTORY_RECIPE,
    SPARSE_ZERO_FRACTION,
)
from foldwise.auto.portfolio import SMALL_ROW_COUNT, PortfolioModel
from foldwise.competition.competition import Competition
from foldwise.competition.metrics.regression import RelativeErrorMetric
from foldwise.config import Settings
from foldwise.models.forecasting.scales import MAX_NEGATIVE_FRACTION
from foldwise.models.learners.forecasts import MAX_CELL_COUNT

NAIVE_KINDS = ("naive", "seasonal_naive", "drift")
VARIED_KINDS = ("boost", "multiplicative", "low_rank")

_MIN_BOOSTED_PERIOD_COUNT = 6
_MAX_NAIVE_ROW_COUNT = 3_000_000
# A model with this gain is fitted to the latest rows if all of them would take too long.
_REQUIRED_GAIN = 13
# Over more steps, a recursive model is slow, and its errors compound.
_MAX_RECURSIVE_HORIZON = 60


def build_forecast_portfolio(profile: ForecastProfile, competition: Competition) -> list[PortfolioModel]:
    """Return the models that suit the forecast of `competition`, which has `profile`."""
    assert competition.forecast
    models = list(_generate_statistical_models(profile, competition))
    if profile.history_length >= _MIN_BOOSTED_PERIOD_COUNT + 2 * competition.forecast.gap:
        models += _generate_boosted_models(profile, competition)
    return [replace(model, name=f"auto_{model.name}") for model in models]


def _generate_statistical_models(profile: ForecastProfile, competition: Competition) -> Iterator[PortfolioModel]:
    row_count = competition.table.labeled_row_count

    def create_model(
        name: str, kind: str, gain: float, time_fraction: float = 0.25, **params: object
    ) -> PortfolioModel:
        # Reading rows that a method does not use would take most of its time.
        max_row_count = _MAX_NAIVE_ROW_COUNT if kind in (*NAIVE_KINDS, "seasonal_median") else MAX_CELL_COUNT
        options = {"train_share": float(f"{max_row_count / row_count:.2g}")} if row_count > 1.1 * max_row_count else {}
        return PortfolioModel(name, kind, [KNOWN_RECIPE], gain, time_fraction, params, options, gain >= _REQUIRED_GAIN)

    assert competition.forecast
    calendar, horizon = competition.forecast.calendar, competition.forecast.layout.max_horizon
    year = calendar.count_year_periods(1) or 0
    yield create_model("naive", "naive", 100, 1)
    yield create_model("multiplicative", "multiplicative", 90, 0.4, level=["reverting"])
    yield create_model("seasonal_naive", "seasonal_naive", 80, 0.5)
    yield create_model("drift", "drift", 13)
    yield create_model("multiplicative_persistent", "multiplicative", 12, level=["persistent"])
    # Short cycles, such as opening hours and weekdays, change within months.
    half_life = float(f"{max(3 * horizon, 8 * calendar.season) / year:.2g}") if year > calendar.season else 1.5
    yield create_model("multiplicative_recent", "multiplicative", 12, level=["ets", "theta"], half_life=half_life)
    yield create_model("ets", "ets", 13)
    yield create_model("theta", "theta", 11)
    if calendar.seasons:
        has_year = 1 < year <= profile.history_length
        yield create_model("low_rank", "low_rank", 25 if has_year else 6)
        yield create_model("seasonal_median", "seasonal_median", 8, cycles=3 if 1 < year <= 12 else 12)
    if profile.zero_fraction > SPARSE_ZERO_FRACTION / 2 or profile.negative_fraction > 0:
        yield create_model("ets_linear", "ets", 10, scale="linear", trend=False)
        yield create_model("multiplicative_linear", "multiplicative", 5, scale="linear", half_life=half_life)


def _generate_boosted_models(profile: ForecastProfile, competition: Competition) -> Iterator[PortfolioModel]:
    metric, row_count = competition.metric, competition.table.labeled_row_count
    # Early stopping on a single earlier origin is noisy, and nearly doubles the number of fits.
    step_size = 4.0 if row_count < SMALL_ROW_COUNT else 8.0 if row_count < 10 * SMALL_ROW_COUNT else 12.0

    def create_model(name: str, recipe: str, gain: float, options: Settings, **params: object) -> PortfolioModel:
        time_fraction, params = 0.5 if gain >= 10 else 0.3, {"bins": 64, "patience": 0, **params}
        return PortfolioModel(name, "boost", [recipe], gain, time_fraction, params, options, True, step_size)

    assert competition.forecast
    is_sparse = profile.zero_fraction > SPARSE_ZERO_FRACTION
    is_signed = profile.negative_fraction > MAX_NEGATIVE_FRACTION
    is_relative = metric.uses_log_scale or isinstance(metric, RelativeErrorMetric)
    is_log = is_relative and not profile.negative_fraction
    # A median is the same on a log scale, but a mean is not.
    suits_log = (is_relative or metric.loss == "mae") and not is_sparse and not is_signed
    relative = ["level", "ratio"] if is_signed else ["log", "level"] if suits_log else ["ratio"]
    yield create_model("boost", HISTORY_RECIPE, 11, {"series_transform": relative})
    if is_sparse and not profile.negative_fraction and metric.loss == "rmse" and not is_relative:
        yield create_model("boost_tweedie", SHORT_HISTORY_RECIPE, 9, {}, loss="tweedie")
    else:
        yield create_model("boost_short", SHORT_HISTORY_RECIPE, 9, {"series_transform": relative, "seed": 1})
    if competition.forecast.layout.max_horizon <= _MAX_RECURSIVE_HORIZON and not metric.quantiles:
        transforms = relative if is_sparse else ["log", "difference"] if suits_log else ["difference", "ratio"]
        options: Settings = {"series_transform": transforms, "recursive": True}
        yield create_model("boost_recursive", SHORT_HISTORY_RECIPE, 7, options)
    # An absolute loss takes steps of the mean error, too small to reach the level of a large series in these rounds.
    is_squared_log = suits_log and metric.loss == "mae" and not profile.negative_fraction and not metric.quantiles
    loss, is_log = {"loss": "squared"} if is_squared_log else {}, is_log or is_squared_log
    yield create_model("boost_plain", HISTORY_RECIPE, 5, {"series_transform": "log"} if is_log else {}, **loss)
    if profile.flag_columns or profile.number_columns:
        # Far from the origin, recent values mislead, and the known columns and the season are all there is.
        yield create_model("boost_known", CALENDAR_RECIPE, 6, {"target_transform": "log1p"} if is_log else {}, **loss)
