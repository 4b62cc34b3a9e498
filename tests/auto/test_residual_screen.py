import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd

from foldwise.auto import residual_screen
from foldwise.auto.profile import BASE_RECIPE, profile_dataset
from foldwise.features.recipe import RecipeLoader


def simulate_noise(row_count=4_000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 2, (row_count, 6)).round(4), columns=list("abcdef"))
    frame["size"] = rng.integers(0, 300, row_count)
    for name in "pqr":
        frame[name] = rng.choice(list("stuvwxyz"), row_count)
    return frame.assign(v=rng.normal(size=row_count))


def screen_features(project, frame, time_limit=600):
    """Return the steps of each candidate that the residuals of boosted stumps suggest, by name."""
    project.write_competition(frame.assign(id=range(len(frame))), target="v", metric="rmse")
    project.write_model("reference", "boost", params={"learning_rate": 0.2, "depth": 1})
    builder = project.create_builder()
    competition = builder.competition
    profile = profile_dataset(competition, builder.datasets)
    recipe = RecipeLoader(competition, {BASE_RECIPE: profile.base_recipe}).get_recipe(BASE_RECIPE)
    dataset = builder.datasets.get_dataset(recipe, competition.folds.splits[0])
    run = builder.require_run("reference")
    candidates = residual_screen.ResidualScreener(competition, profile, dataset, run, time_limit).find_candidates()
    assert all(candidate.is_significant for candidate in candidates)
    return {candidate.name: candidate.recipe.settings["step"] for candidate in candidates}


def test_screener_with_planted_features_finds_them(project):
    frame = simulate_noise()
    size_effects = np.random.default_rng(1).normal(size=300)
    frame["v"] += 2 * (abs(frame["a"] / frame["b"] - 1) < 0.1) + size_effects[frame["size"]]
    frame["v"] += 2 * (frame["p"] == frame["q"])
    steps = screen_features(project, frame)
    assert steps["auto_values"][0]["columns"][0] == "size"
    assert any(sorted(pair) == ["a", "b"] for step in steps["auto_ratios"] for pair in step["pairs"])
    assert ["p", "q"] in [sorted(cross) for cross in steps["auto_interactions"][0]["sets"]]


def test_screener_on_noise_finds_nothing(project):
    assert screen_features(project, simulate_noise()) == {}


def test_screener_at_time_limit_stops_scoring_features(project, monkeypatch):
    scored_groups = []
    monkeypatch.setattr(residual_screen, "compute_group_residual_z_score", lambda x, _: scored_groups.append(x) or 0)
    # Each reading of this clock takes one second, so that a third of a 9 s limit allows two features of each kind.
    monkeypatch.setattr(residual_screen, "time", SimpleNamespace(time=itertools.count().__next__))
    screen_features(project, simulate_noise(500), time_limit=9)
    assert len(scored_groups) == 3 * 2
    screen_features(project, simulate_noise(500), time_limit=600)
    assert len(scored_groups) > 70
