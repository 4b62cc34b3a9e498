import numpy as np
import pytest
from text_pair_helpers import simulate_phrase_pairs

from foldwise.auto.portfolio import build_portfolio
from foldwise.auto.profile import profile_dataset
from foldwise.auto.recipes import build_standard_recipes
from foldwise.auto.tasks import WorkspaceLocation, fit_model
from foldwise.models.runs import Run

TEXT_ROLES = {"anchor": "text", "phrase": "text"}


def profile_table(project, frame, time_limit=60, **settings):
    builder = project.write_competition(frame, **settings).create_builder()
    return profile_dataset(builder.competition, builder.datasets, time_limit)


def list_step_names(profile):
    return [step["use"] for step in profile.base_recipe["step"]]


def test_profile_of_phrase_pairs_gives_models_that_generalize_to_new_groups(project):
    frame = simulate_phrase_pairs(group_size=20).assign(context=np.tile(["x", "y"], 500))
    validation = {"scheme": "group", "column": "anchor", "folds": 2}
    profile = profile_table(project, frame, columns=TEXT_ROLES, validation=validation, metric="auc")
    assert profile.text_pairs == [("anchor", "phrase")]
    assert [group.by for group in profile.text_groups] == [("anchor",), ("anchor", "context")]
    assert {"text_similarity", "edit_similarity", "group_similarity", "within_group"} <= set(list_step_names(profile))
    recipes = {name: recipe.settings for name, recipe in build_standard_recipes(profile, 1).items()}
    model = next(model for model in build_portfolio(profile, False, 1) if model.name == "auto_linear_pairs")
    settings = {"kind": model.kind, "features": model.features, "params": model.params}
    run_key = fit_model(WorkspaceLocation(project.root), model.name, settings, recipes).run_key
    assert Run.find_by_key(project.create_builder().competition.store, run_key).score > 0.9


def test_profile_pairs_a_text_with_a_category_only_if_they_share_words(project):
    frame = simulate_phrase_pairs()
    frame["other"] = frame["anchor"].to_numpy()[::-1]
    profile = profile_table(project, frame, columns={"phrase": "text"}, query="anchor")
    assert profile.text_pairs == [("phrase", "anchor")]
    assert [(group.by, group.column) for group in profile.text_groups] == [(("anchor",), "phrase")]


def test_profile_of_texts_whose_overlap_is_unrelated_to_the_target_keeps_the_text_portfolio(project):
    frame = simulate_phrase_pairs(200)
    assert not profile_table(project, frame, columns=TEXT_ROLES).is_text_only
    assert profile_table(project, frame.assign(y=frame.index % 2), columns=TEXT_ROLES).is_text_only


def test_profile_under_a_short_time_limit_compares_only_words(project):
    names = list_step_names(profile_table(project, simulate_phrase_pairs(), 0.002, columns=TEXT_ROLES))
    assert "text_similarity" in names
    assert "edit_similarity" not in names


def test_profile_of_texts_too_long_for_the_time_limit_compares_their_lengths_and_starts(project):
    frame = simulate_phrase_pairs()
    frame = frame.assign(**{name: (frame[name] + " ") * 300 for name in TEXT_ROLES})
    steps = profile_table(project, frame, 0.2, columns=TEXT_ROLES).base_recipe["step"]
    assert [step["max_characters"] for step in steps if step["use"] == "text_similarity"] == [500]
    assert {"anchor_characters/phrase_characters", "anchor_phrase_word_cosine"} <= set(project.build_dataset(*steps))


@pytest.mark.parametrize("separator", [", ", " "])
def test_portfolio_has_list_models_only_for_delimited_items(project, separator):
    frame = simulate_phrase_pairs()
    frame["items"] = frame.pop("anchor") + separator + frame.pop("phrase").str.replace(" ", separator) + separator + "x"
    profile = profile_table(project, frame, columns={"items": "text"})
    models = build_portfolio(profile, False, 1)
    assert any(model.kind == "quadratic_svm" for model in models) == (separator == ", ")
    assert {name for model in models for name in model.features} <= {"searched", *build_standard_recipes(profile, 1)}
