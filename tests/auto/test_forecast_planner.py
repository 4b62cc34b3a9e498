"""`auto` for forecasts: its recipes, its portfolio and its blend."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from foldwise.auto.budget import BudgetAllocator
from foldwise.auto.forecast_blender import ForecastBlender
from foldwise.auto.forecast_planner import ForecastPlanner
from foldwise.auto.forecast_portfolio import build_forecast_portfolio
from foldwise.auto.forecast_profile import profile_forecast
from foldwise.auto.forecast_recipes import HISTORY_RECIPE, build_forecast_recipes
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.state import AutoState
from foldwise.auto.tasks import WorkspaceLocation
from foldwise.competition.forecast.simulate import PanelSimulator

SIMULATOR = PanelSimulator(period_count=60, horizon=7, has_covariates=True)


def write_forecast(project, simulator=SIMULATOR, **settings):
    project.write_file("competition/competition.toml", simulator.write_files(project.root / "competition") | settings)
    return project.create_builder()


@pytest.mark.parametrize(
    ("changes", "metric"),
    [
        ({"period_count": 380, "item_count": 3}, "smape"),
        ({"frequency": "hour", "period_count": 400, "mean_sales": 0.5, "store_count": 1}, "rmse"),
        ({"frequency": "week", "gap": 2}, "mae"),
        ({"frequency": "month", "period_count": 30}, "rmsle"),
        ({"frequency": "year", "period_count": 6, "horizon": 2, "store_count": 1, "item_count": 1}, "mase"),
    ],
)
def test_portfolio_for_each_frequency_has_valid_models_and_recipes(project, changes, metric):
    builder = write_forecast(project, replace(SIMULATOR, **changes), metric=metric)
    competition = builder.competition
    profile = profile_forecast(competition, builder.datasets, 60)
    recipes = build_forecast_recipes(profile, competition.forecast)
    loader = builder.catalog.create_model_loader({name: recipe.settings for name, recipe in recipes.items()})
    allocator, split = BudgetAllocator(competition, AutoState(), 60, 1), competition.folds.splits[-1]
    for model in build_forecast_portfolio(profile, competition):
        settings = allocator.allocate_budget(model, [recipes[model.features[0]]], 30).settings
        dataset = builder.datasets.get_dataset(loader.create_model(model.name, settings).recipe, split)
        frame = dataset.get_frame(split.valid_rows)
        assert not np.isinf(frame.matrix(frame.names("number"))).any()
        if model.features == [HISTORY_RECIPE]:
            assert (
                "customers_mean_4" in frame.columns
                or "customers_mean_28" in frame.columns
                or "customers_mean_24" in frame.columns
            )
            assert len(frame.columns) == pytest.approx(recipes[HISTORY_RECIPE].numbers, rel=0.25)


def test_profile_finds_known_columns_groups_and_countries(project):
    write_forecast(project)
    for name in ("train", "test"):
        path = project.root / f"competition/{name}.csv"
        countries = pl.col("store").replace_strict({1: "Japan", 2: "Spain", 3: "Kenya"})
        pl.read_csv(path).with_columns(country=countries).write_csv(path)
    builder = project.create_builder()
    profile = profile_forecast(builder.competition, builder.datasets, 60)
    assert (profile.flag_columns, profile.country_column, profile.history_length) == (["promotion"], "country", 60)
    assert set(profile.group_columns) == {"store", "item", "family", "country"}


def test_planner_starts_with_the_naive_forecasts_and_a_real_model(project):
    builder = write_forecast(project)
    profile = profile_forecast(builder.competition, builder.datasets, 60)
    location, model_catalog = WorkspaceLocation(project.root), ModelCatalog(builder.catalog)
    planner = ForecastPlanner(builder, location, model_catalog, AutoState(), profile, time_limit=60, thread_count=1)
    names = [task.name for task in iter(lambda: planner.select_next_task(60, {}), None)]
    assert names[:3] == ["auto_naive", "auto_multiplicative", "auto_seasonal_naive"]
    assert {"auto_drift", "auto_ets", "auto_theta", "auto_low_rank", "auto_boost", "auto_boost_recursive"} <= set(names)


def test_budget_with_little_time_trains_a_booster_on_the_latest_rows(project):
    builder = write_forecast(project, replace(SIMULATOR, item_count=40, period_count=300))
    profile = profile_forecast(builder.competition, builder.datasets, 60)
    recipes = [build_forecast_recipes(profile, builder.competition.forecast)[HISTORY_RECIPE]]
    model = next(model for model in build_forecast_portfolio(profile, builder.competition) if model.kind == "boost")
    allocator = BudgetAllocator(builder.competition, AutoState(), 60, 1)
    ample = allocator.allocate_budget(model, recipes, 60)
    scarce = allocator.allocate_budget(model, recipes, ample.estimated_seconds / 4)
    assert "train_share" not in ample.settings and scarce.settings["train_share"] < 1
    assert ample.settings["params"]["patience"] == scarce.settings["params"]["patience"] == 0


@pytest.mark.parametrize("is_random_walk", [True, False])
def test_blend_is_never_behind_the_best_naive_forecast(project, is_random_walk):
    builder = write_forecast(project, replace(SIMULATOR, has_covariates=False), metric="smape")
    if is_random_walk:
        path = project.root / "competition/train.csv"
        train = pl.read_csv(path)
        jumps = np.random.default_rng(0).normal(0, 0.3, len(train)) * (np.arange(len(train)) % 41 == 0)
        train.with_columns(sales=100 * np.exp(jumps.reshape(-1, 12).cumsum(axis=0)).ravel()).write_csv(path)
    for kind in ("naive", "seasonal_naive", "ets", "seasonal_median"):
        project.write_model(kind, kind)
    builder = project.create_builder()
    runs = {name: builder.require_run(name) for name in builder.catalog.model_names}
    blender = ForecastBlender(builder)
    blender.update_blend(runs)
    assert blender.best_run.score <= min(runs["naive"].score, runs["seasonal_naive"].score) * (1 + 1e-6)
    assert blender.best_run.record["kind"] == ("mean" if is_random_walk else "forecast_weights")
    assert ("naive" in blender.get_weights()) and sum(blender.get_weights().values()) == pytest.approx(1)


def test_history_recipe_builds_if_every_past_only_column_is_a_category(project):
    write_forecast(project, replace(SIMULATOR, has_covariates=False))
    path = project.root / "competition/train.csv"
    pl.read_csv(path).with_columns(county=pl.format("county {}", "store")).write_csv(path)
    builder = project.create_builder()
    competition = builder.competition
    assert competition.forecast.past_columns == ["county"]
    recipes = build_forecast_recipes(profile_forecast(competition, builder.datasets, 60), competition.forecast)
    loader = builder.catalog.create_model_loader({name: recipe.settings for name, recipe in recipes.items()})
    recipe = loader.create_model("m", {"kind": "boost", "features": HISTORY_RECIPE}).recipe
    assert "sales_last_1" in builder.datasets.get_dataset(recipe, competition.folds.splits[-1]).columns
