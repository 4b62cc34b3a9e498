import logging
import tomllib

import numpy as np
import pandas as pd
import pytest

from foldwise.auto import stepwise_screen
from foldwise.auto.feature_candidates import FeatureCandidateGenerator
from foldwise.auto.forecast_profile import profile_forecast
from foldwise.auto.portfolio import REFERENCE_MODEL, SELECTED_FEATURES, build_portfolio
from foldwise.auto.profile import profile_dataset
from foldwise.auto.recipes import COMPACT_RECIPE, build_standard_recipes
from foldwise.auto.table_portfolio import adapt_to_side_tables
from foldwise.auto.table_profile import TablesProfile

ROW_COUNT, TEST_ROW_COUNT = 700, 100


def write_competition(project, main, side_tables, **settings):
    """Write `main` with `side_tables`, which maps each name to a frame and its settings."""
    tables = {}
    for name, (frame, table_settings) in side_tables.items():
        project.write_file(f"competition/{name}.csv", frame)
        tables[name] = {"path": f"{name}.csv", "on": "id"} | table_settings
    return project.write_competition(main, TEST_ROW_COUNT, metric="auc", tables=tables, **settings)


def create_profile(project):
    builder = project.create_builder()
    return profile_dataset(builder.competition, builder.datasets, time_limit=3_600)


def read_steps(project):
    return tomllib.loads((project.root / "features/auto_tables.toml").read_text())["step"]


def score_side_features(project):
    project.write_model("linear", "logistic", features=["auto_tables"], params={"C": 0.02})
    return project.create_builder().build_run("linear").score


def simulate_events(rng, column_count=1):
    values = rng.normal(size=(6 * ROW_COUNT, column_count)).round(3)
    events = pd.DataFrame(values).add_prefix("x")
    return events.assign(id=rng.integers(ROW_COUNT, size=len(events)), kind=rng.choice(list("abcde"), len(events)))


def create_main_table(rng, signal):
    signal = pd.Series(signal).reindex(range(ROW_COUNT))
    log_odds = 3 * ((signal - signal.mean()) / signal.std()).fillna(0)
    y_true = (rng.logistic(size=ROW_COUNT) < log_odds).astype(int)
    return pd.DataFrame({"id": range(ROW_COUNT), "size": rng.normal(size=ROW_COUNT).round(2), "y": y_true})


@pytest.mark.parametrize("is_control", [False, True])
def test_noise_table_with_thousands_of_candidates_scores_chance_unless_tests_are_uncorrected(
    project, monkeypatch, caplog, is_control
):
    if is_control:
        # This keeps the columns that are most correlated with the labels of all folds.
        monkeypatch.setattr(stepwise_screen, "_CONTRASTS", stepwise_screen._CONTRASTS[-2:-1])
        monkeypatch.setattr(stepwise_screen, "FAMILY_WISE_ERROR_RATE", 100.0)
    rng = np.random.default_rng(0)
    main = create_main_table(rng, rng.normal(size=ROW_COUNT))
    write_competition(project, main, {"events": (simulate_events(rng, column_count=200), {})})
    with caplog.at_level(logging.INFO, "foldwise"):
        create_profile(project)
    (record,) = [record for record in caplog.records if record.message.startswith("Screened")]
    assert int(record.message.split()[1].replace(",", "")) > 2_000
    score = score_side_features(project)
    assert score > 0.62 if is_control else abs(score - 0.5) < 0.06


def test_recipe_keeps_filtered_statistic_that_decides_target(project):
    rng = np.random.default_rng(0)
    events = simulate_events(rng, column_count=3)
    main = create_main_table(rng, events[events["kind"] == "c"].groupby("id")["x1"].mean())
    write_competition(project, main, {"events": (events, {})})
    profile = create_profile(project)
    assert "events_x1_mean_for_kind=c" in profile.tables.column_names["events"]
    assert "events_x1_mean_for_kind=c" in profile.numeric_cardinalities
    assert score_side_features(project) > 0.75


def test_recipe_has_numbers_in_labels_and_columns_of_lookups_at_any_hop(project):
    rng = np.random.default_rng(0)
    numbers = rng.integers(300, size=4 * ROW_COUNT)
    lines = pd.DataFrame({"id": rng.integers(ROW_COUNT, size=len(numbers)), "part": [f"part {n}" for n in numbers]})
    parts = pd.DataFrame({"part": [f"part {n}" for n in range(300)], "mass": rng.random(300).round(3)})
    main = create_main_table(rng, pd.Series(numbers).groupby(lines["id"]).max())
    details = pd.DataFrame({"id": range(ROW_COUNT), "note": rng.choice(["old", "new"], ROW_COUNT)})
    details["position"] = np.where(details["id"] < ROW_COUNT - TEST_ROW_COUNT, rng.random(ROW_COUNT), np.nan)
    side_tables = {"lines": (lines, {}), "parts": (parts, {"on": "part", "parent": "lines"}), "details": (details, {})}
    profile = create_profile(write_competition(project, main, side_tables))
    names = profile.tables.column_names
    assert {"lines_part_number_max", "lines_count", "lines_part_text"} <= set(names["lines"])
    assert "parts_mass_mean" in names["parts"]
    assert names["details"] == ["details_note"]
    assert profile.has_only_token_sets
    assert build_standard_recipes(profile, 1)["auto_items"].settings["base"] == "auto_tables"
    candidate = next(FeatureCandidateGenerator(profile, 1).generate_from_profile())
    steps = [*read_steps(project), *candidate.recipe.settings["step"]]
    assert "lines_part_target_mean" in project.build_dataset(*steps)


@pytest.mark.parametrize("has_cutoff", [False, True])
def test_recipe_shares_side_features_within_groups_only_without_cutoffs(project, has_cutoff):
    rng = np.random.default_rng(0)
    events = simulate_events(rng)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=len(events)), "D")
    main = create_main_table(rng, events.groupby("id")["x0"].mean())
    main = main.assign(shop=[f"s{n}" for n in rng.integers(30, size=ROW_COUNT)], date=days[:ROW_COUNT])
    write_competition(project, main, {"events": (events.assign(day=days), {"cutoff": has_cutoff})})
    names = create_profile(project).numeric_cardinalities
    assert "size_mean_by_shop" in names
    assert any(name.startswith("events_") and name.endswith("_by_shop") for name in names) != has_cutoff


def test_profile_uses_edited_recipe_and_warns_of_base_recipe_without_tables(project, caplog):
    rng = np.random.default_rng(0)
    write_competition(
        project, create_main_table(rng, rng.normal(size=ROW_COUNT)), {"events": (simulate_events(rng), {})}
    )
    project.write_recipe("auto_tables", {"use": "aggregate_table", "table": "events", "stats": ["count"]})
    assert create_profile(project).tables.column_names == {"events": ["events_count"]}
    project.write_recipe("auto_base")
    assert create_profile(project).tables is None
    assert 'set base = "auto_tables"' in caplog.text


def test_gain_shares_credit_derived_columns_to_their_tables():
    profile = TablesProfile({"log": ["log_set"], "log_set": ["log_set_count_7d"], "unused": []})
    importances = {"log_set_te_1": 1.0, "log_set_count_7d": 2.0, "size": 1.0}
    assert profile.compute_gain_shares(importances) == {"log": 0.25, "log_set": 0.5, "unused": 0.0}


def test_recipe_drops_id_that_is_declared_as_category(project):
    rng = np.random.default_rng(0)
    main, events = create_main_table(rng, rng.normal(size=ROW_COUNT)), simulate_events(rng)
    main["id"], events["id"] = "case " + main["id"].astype(str), "case " + events["id"].astype(str)
    profile = create_profile(write_competition(project, main, {"events": (events, {})}, columns={"id": "category"}))
    names = [*profile.numeric_cardinalities, *profile.category_cardinalities]
    assert "events_count" in names
    assert not [name for name in names if name.startswith("id")]


def test_wide_portfolio_uses_only_generated_recipes_and_selects_columns_in_each_fold(project):
    rng = np.random.default_rng(0)
    details = pd.DataFrame(rng.normal(size=(ROW_COUNT, 100)).round(2)).add_prefix("x").assign(id=range(ROW_COUNT))
    write_competition(project, create_main_table(rng, details["x7"]), {"details": (details, {})})
    profile = create_profile(project)
    recipes = build_standard_recipes(profile, 1)
    models = adapt_to_side_tables([REFERENCE_MODEL, *build_portfolio(profile, False, 1)], profile, 1)
    assert len({model.name for model in models}) == len(models)
    assert {name for model in models for name in model.features} <= {*recipes, SELECTED_FEATURES}
    assert any(model.features == [COMPACT_RECIPE] for model in models)
    dataset = project.build_dataset(*read_steps(project), *recipes[COMPACT_RECIPE].settings["step"])
    assert "details_x7" in dataset
    assert len(dataset.columns) == 70


def test_forecast_profile_aggregates_child_with_few_features(project):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=110)
    main = pd.DataFrame({"day": days.repeat(10), "shop": [f"s{n}" for n in range(10)] * len(days)})
    main = main.assign(id=range(len(main)), y=rng.poisson(20, len(main)))
    bookings = main[["shop", "day"]].sample(2_000, replace=True, random_state=0).assign(guests=rng.poisson(4, 2_000))
    project.write_file("competition/bookings.csv", bookings)
    tables, forecast = {"bookings": {"path": "bookings.csv", "on": "shop"}}, {"time": "day", "series": "shop"}
    builder = project.write_competition(main, 100, metric="rmse", tables=tables, forecast=forecast).create_builder()
    profile = profile_forecast(builder.competition, builder.datasets, time_limit=3_600)
    assert profile.source_recipe == "auto_tables"
    assert "bookings_count" in profile.tables.column_names["bookings"]
    assert len(profile.tables.column_names["bookings"]) <= 30
