from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from helpers import Project

from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.search.interactions import CrossSamplingConfig

TIME_VALIDATION = {"scheme": "time", "column": "when", "window": 4_000, "folds": 1}
PLANTED_CROSSES = {"a & d", "b & c"}


def simulate_click_log(has_interactions, row_count=20_000):
    rng = np.random.default_rng(0)
    codes, main_effects = rng.integers(0, 6, (6, row_count)), rng.normal(0, 0.4, (6, 6))
    log_odds = np.take_along_axis(main_effects, codes, 1).sum(axis=0)
    if has_interactions:
        pair_effects = rng.normal(0, 0.7, (2, 6, 6))
        log_odds += pair_effects[0][codes[0], codes[3]] + pair_effects[1][codes[1], codes[2]]
    columns = {name: [f"{name}{code}" for code in column] for name, column in zip("abcdef", codes, strict=True)}
    y = (rng.logistic(size=row_count) < log_odds).astype(int)
    return pd.DataFrame({"id": range(row_count), **columns, "when": range(row_count), "y": y})


def write_workspace(project, frame, validation=TIME_VALIDATION, **params):
    project.write_competition(frame, 0, validation=validation)
    project.write_recipe("categories", {"use": "drop", "columns": "when"})
    project.write_model("m", "ftrl", features="categories", params=params)
    return project


@pytest.mark.parametrize("validation", [TIME_VALIDATION, {"folds": 3}])
def test_search_with_planted_crosses_selects_them_and_writes_better_models(project, validation):
    write_workspace(project, simulate_click_log(has_interactions=True), validation)
    assert set(project.search("categories", "m", crosses=3)["adds"]) == PLANTED_CROSSES
    leaderboard = project.model().set_index("name")
    assert leaderboard.index[0] == "m_search2"
    assert leaderboard["tried"]["m_search2"] > 0


# With the lower learning rate the model underfits, so that any cross helps it to learn the main effects.
@pytest.mark.parametrize("alpha", [0.005, 0.1])
def test_search_at_any_learning_rate_selects_crosses_only_if_planted(project, alpha):
    write_workspace(project, simulate_click_log(has_interactions=False), alpha=alpha)
    assert project.search("categories", "m", crosses=3).empty
    assert project.list_entries("models") == {"m.toml"}
    write_workspace(project, simulate_click_log(has_interactions=True), alpha=alpha)
    assert set(project.search("categories", "m", crosses=3)["adds"]) == PLANTED_CROSSES


def test_search_under_time_validation_ignores_crosses_in_scored_rows(project):
    frame, planted = simulate_click_log(has_interactions=False), simulate_click_log(has_interactions=True)
    frame[16_000:] = planted[16_000:]
    assert write_workspace(project, frame).search("categories", "m", crosses=3).empty
    # The same rows are enough to find the crosses, once they are training rows.
    frame = pd.concat([planted[16_000:], planted[:1_000]]).assign(when=range(5_000))
    write_workspace(project, frame, TIME_VALIDATION | {"window": 1_000})
    assert set(project.search("categories", "m", crosses=3)["adds"]) == PLANTED_CROSSES


def test_search_when_resumed_equals_uninterrupted_search(project, tmp_path):
    frame = simulate_click_log(has_interactions=True)
    expected = write_workspace(Project(tmp_path / "uninterrupted"), frame).search("categories", "m", crosses=1)
    assert set(expected["adds"]) == PLANTED_CROSSES
    assert len(write_workspace(project, frame).search("categories", "m", trials=4, crosses=1)) < 2
    pd.testing.assert_frame_equal(project.search("categories", "m", crosses=1), expected)


def test_sampling_config_with_added_field_keeps_released_key_settings():
    class ExtendedConfig(CrossSamplingConfig):
        max_levels: Annotated[int, ADDED_AFTER_RELEASE] = 0

    expected = {"columns": ["category"], "crosses": 3, "order": 2, "seed": 0}
    assert ExtendedConfig(columns=["category"], crosses=3).dump_key_settings() == expected
    assert ExtendedConfig(columns=["category"], crosses=3, max_levels=9).dump_key_settings() != expected
