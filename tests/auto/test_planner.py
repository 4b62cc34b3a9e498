import pytest

from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner import Planner
from foldwise.auto.profile import profile_dataset
from foldwise.auto.state import AutoState
from foldwise.auto.tasks import WorkspaceLocation, fit_model
from foldwise.models.runs import Run


def test_planner_with_remaining_time_selects_only_tasks_that_fit(project):
    builder = project.write_competition().create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    location, model_catalog = WorkspaceLocation(project.root), ModelCatalog(builder.catalog)
    planner = Planner(builder, location, model_catalog, AutoState(), profile, time_limit=60, thread_count=1)
    assert planner.select_next_task(0, {}) is None

    short_tasks = list(iter(lambda: planner.select_next_task(0.2, {}), None))
    long_tasks = list(iter(lambda: planner.select_next_task(60, {}), None))
    assert 0 < max(task.estimated_seconds for task in short_tasks) <= 0.2
    assert max(task.estimated_seconds for task in long_tasks) > 0.2


@pytest.mark.slow
def test_planner_with_long_limit_follows_portfolio_with_bagged_scaled_and_seeded_variants(project):
    builder = project.write_competition().create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    location, model_catalog = WorkspaceLocation(project.root), ModelCatalog(builder.catalog)
    settings = {"kind": "boost", "params": {"rounds": 2}}
    for name in ("auto_scout", "auto_boost"):
        run = Run.find_by_key(builder.competition.store, fit_model(location, name, settings, {}).run_key)
        model_catalog.save_model(name, settings, run)
    planner = Planner(builder, location, model_catalog, AutoState(), profile, time_limit=3_600, thread_count=1)
    planner.nested_fits.record_result("auto_boost", is_nested=False)
    settings_by_name = {}
    while not any(name[-1].isdigit() for name in settings_by_name):
        task = planner.select_next_task(3_000, {"auto_boost": 1.0})
        planner.mark_finished(task)
        settings_by_name[task.name] = task.function.args[2]
    *_, bagged_name, scaled_name, variant_name = settings_by_name
    assert bagged_name == "auto_boost_bagged"
    assert settings_by_name[bagged_name]["seeds"] > 1
    assert scaled_name == "auto_boost_scaled"
    assert settings_by_name[scaled_name]["params"]["learning_rate"] == 0.01
    assert settings_by_name[variant_name]["seeds"] > 1
