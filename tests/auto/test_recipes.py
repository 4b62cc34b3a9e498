import re

import numpy as np
import pytest
from helpers import simulate_table

from foldwise.auto.feature_candidates import FeatureCandidateGenerator
from foldwise.auto.profile import DatasetProfile, profile_dataset
from foldwise.auto.recipes import build_standard_recipes
from foldwise.features.recipe import RecipeLoader
from foldwise.features.steps import STEPS


def test_generated_recipes_for_mixed_columns_use_only_public_steps():
    cardinalities = {"a": 99, "b": 99, "c": 5}
    profile = DatasetProfile({"step": []}, 1_000, {"n": 500}, [], cardinalities, [], {"t": 80.0}, [], False)
    candidates = FeatureCandidateGenerator(profile, 1).generate_from_profile()
    recipes = [*build_standard_recipes(profile, 1).values(), *(candidate.recipe for candidate in candidates)]
    step_names = {step["use"] for recipe in recipes for step in recipe.settings["step"]}
    assert {"target_encode", "cross", "tfidf", "svd"} <= step_names <= set(STEPS)


def test_standard_recipes_with_columns_named_like_roles_select_by_role(project):
    frame = simulate_table().rename(columns={"x": "number", "z": "time", "colour": "category"})
    for name in ("text", "title"):
        frame[name] = [f"some words of {name} {row}" for row in range(len(frame))]
    builder = project.write_competition(frame).create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    settings = {name: recipe.settings for name, recipe in build_standard_recipes(profile, 1).items()}
    recipe = RecipeLoader(builder.competition, settings).get_recipe("auto_bins")
    dataset = builder.datasets.get_dataset(recipe, builder.competition.folds.splits[0])
    assert "time_bin" in dataset.columns
    assert [name for name, column in dataset.columns.items() if column.role == "text"] == []


@pytest.mark.parametrize(("extra_column_count", "class_count"), [(2, 2), (50, 3)])
def test_mass_recipes_add_about_the_estimated_number_of_columns(project, extra_column_count, class_count):
    frame, rng = simulate_table(), np.random.default_rng(0)
    extra_columns = {f"a-{index}": rng.integers(0, 5 + 9 * index, 400) / 2 for index in range(extra_column_count)}
    frame = frame.assign(**extra_columns, shop=[f"s{row % 40}" for row in frame.index], y=frame.index % class_count)
    # Columns that are named after roles must not disable the selection.
    frame = frame.rename(columns={"z": "number", "colour": "category"})
    builder = project.write_competition(frame).create_builder()
    competition = builder.competition
    profile = profile_dataset(competition, builder.datasets)
    recipes = build_standard_recipes(profile, len(competition.target.output_names))
    loader = RecipeLoader(competition, {name: recipe.settings for name, recipe in recipes.items()})

    def list_columns(*names):
        return set(builder.datasets.get_dataset(loader.merge_recipes(names, ""), competition.folds.splits[0]).columns)

    for name in ("auto_formulas", "auto_groups", "auto_encodings"):
        added_names = list_columns("auto_trees", name) - list_columns("auto_trees")
        assert 0.5 * recipes[name].numbers <= len(added_names) <= recipes[name].numbers
        assert "shop" not in added_names
        # Exact crosses are encoded before the selection.
        pattern = r"a-\d+" if name == "auto_formulas" else r"a-\d+_(?:bin|level)"
        assert len({source for added in added_names for source in re.findall(pattern, added)}) <= 24
