from dataclasses import replace

import pytest

from foldwise.auto.budget import BudgetAllocator
from foldwise.auto.learned_portfolio import REGIME_ROW_COUNTS, build_learned_portfolio, is_plain_table
from foldwise.auto.portfolio import SELECTED_FEATURES, build_portfolio
from foldwise.auto.profile import profile_dataset
from foldwise.auto.recipes import build_standard_recipes
from foldwise.auto.state import AutoState
from foldwise.models.learners import LEARNERS


def build_models(project, is_regression, **profile_changes):
    settings = {"target": "v", "metric": "rmse"} if is_regression else {}
    builder = project.write_competition(**settings).create_builder()
    profile = replace(profile_dataset(builder.competition, builder.datasets), **profile_changes)
    models, recipes = build_portfolio(profile, is_regression, 1), build_standard_recipes(profile, 1)
    return profile, build_learned_portfolio(models, recipes, profile, builder.competition)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("row_count", REGIME_ROW_COUNTS.values())
def test_learned_portfolio_in_each_regime_has_valid_settings_and_recipes(project, row_count, is_regression):
    profile, models = build_models(project, is_regression, row_count=row_count)
    recipe_names = {SELECTED_FEATURES, *build_standard_recipes(profile, 1)}
    assert len({model.name for model in models}) == len(models) >= 5
    for model in models:
        LEARNERS[model.kind].parse_settings(model.params, model.name)
        assert set(model.features) <= recipe_names
    assert {LEARNERS[model.kind].round_type for model in models if model.is_required} == {"tree", "epoch"}


def test_learned_portfolio_keeps_models_that_were_not_recorded(project):
    models = build_models(project, False, row_count=10**6, gpu_libraries=("xgboost",))[1]
    assert {"ftrl", "xgboost"} <= {model.kind for model in models}


def test_is_plain_table_with_long_text_is_false(project):
    builder = project.write_competition().create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    assert is_plain_table(replace(profile, mean_text_bytes={"name": 20}), builder.competition)
    assert not is_plain_table(replace(profile, mean_text_bytes={"review": 200}), builder.competition)


def test_budget_on_600_000_rows_has_a_dense_network(project):
    profile, models = build_models(project, False, row_count=600_000)
    allocator = BudgetAllocator(project.create_builder().competition, AutoState(speeds={"realmlp": 2}), 60, 1)
    allocator._train_row_count = allocator._total_row_count = profile.row_count
    network = next(model for model in models if model.kind == "realmlp" and model.is_required)
    recipes = [build_standard_recipes(profile, 1)["auto_smooth"]]
    config = allocator.allocate_budget(network, recipes, network.max_time_fraction * 60)
    assert config.settings["train_share"] < 1
    assert config.estimated_seconds <= network.max_time_fraction * 60
