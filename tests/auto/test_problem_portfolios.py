import numpy as np
from helpers import simulate_table

from foldwise.auto.budget import BudgetAllocator
from foldwise.auto.portfolio import REFERENCE_MODEL, build_portfolio
from foldwise.auto.problem_portfolios import adapt_portfolio
from foldwise.auto.profile import profile_dataset
from foldwise.auto.recipes import WITHIN_QUERY_RECIPE, build_standard_recipes
from foldwise.auto.state import AutoState
from foldwise.features.recipe import RecipeLoader
from foldwise.models.learners import LEARNERS


def build_models(project, table=None, **settings):
    """Return the builder, the profile, and the adapted portfolio by name, for the numeric target `v`."""
    builder = project.write_competition(table, target="v", **settings).create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    models = adapt_portfolio([REFERENCE_MODEL, *build_portfolio(profile, True, 1)], builder.competition)
    assert len({model.name for model in models}) == len(models)
    for model in models:
        LEARNERS[model.kind].parse_settings(model.params, model.name)
    return builder, profile, {model.name: model for model in models}


def test_portfolio_for_ranking_has_rankers_regressors_and_query_features(project):
    table = simulate_table().assign(query=np.arange(400) // 10, v=lambda frame: frame["y"])
    builder, profile, models = build_models(project, table, metric="ndcg@5", query="query")
    losses = {model.params.get("ranking_loss", "lambdarank") for model in models.values() if model.kind == "boost"}
    assert losses == {"lambdarank", "squared"}
    assert not any("clip" in model.options for model in models.values())
    assert models["auto_linear_query"].features == [WITHIN_QUERY_RECIPE]

    recipes = {name: recipe.settings for name, recipe in build_standard_recipes(profile, 1).items()}
    recipe = RecipeLoader(builder.competition, recipes).get_recipe(WITHIN_QUERY_RECIPE)
    split = builder.competition.folds.splits[0]
    assert "x_zscore_in_query" in builder.datasets.get_dataset(recipe, split).get_frame(split.train_rows).columns


def test_portfolio_for_survival_has_each_loss(project):
    table = simulate_table().assign(died=np.arange(400) % 3 // 2)
    models = build_models(project, table, metric="concordance", event="died")[2]
    losses = {model.params.get("survival_loss") for model in models.values()}
    assert losses >= {"kaplan_meier", "cox", "aft", "two_part"}


def test_portfolio_for_absolute_errors_adds_exact_medians(project):
    assert build_models(project, metric="mae")[2]["auto_boost_median"].params["exact_median"]


def test_portfolio_with_training_weights_leaves_out_learners_that_take_none(project):
    table = simulate_table().assign(confidence=np.arange(400) % 3 + 1)
    assert "auto_knn" in build_models(project, table, metric="rmse", score_weight="confidence")[2]
    assert "auto_knn" not in build_models(project, table, metric="rmse", weight="confidence")[2]


def test_portfolio_for_token_sets_uses_no_ngrams(project):
    table = simulate_table()
    table["tags"] = [f"tag{index % 7} tag{index % 11} tag{index % 13}" for index in range(400)]
    _, profile, models = build_models(project, table, metric="rmse", read={"token_sets": ["tags"]})
    recipes = build_standard_recipes(profile, 1)
    used_names = {name for model in models.values() for name in model.features} & recipes.keys()
    assert "auto_items" in used_names
    assert all(step.get("ngrams", 1) == 1 for name in used_names for step in recipes[name].settings["step"])


def test_budget_on_few_queries_stops_early_only_for_regressions(project):
    table = simulate_table().assign(query=np.arange(400) // 10, v=lambda frame: frame["y"])
    builder, profile, models = build_models(project, table, metric="ndcg@5", query="query")
    allocator = BudgetAllocator(builder.competition, AutoState(), time_limit=60, thread_count=1)
    recipes = [build_standard_recipes(profile, 1)["auto_trees"]]
    ranker, regressor = (allocator.allocate_budget(models[name], recipes, 30) for name in ("auto_boost", "auto_scout"))
    assert ranker.settings["params"]["patience"] == 0 < regressor.settings["params"]["patience"]
