import pickle

import numpy as np
import pytest
from helpers import simulate_table

from foldwise.auto import tasks
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner import Planner
from foldwise.auto.profile import profile_dataset
from foldwise.auto.racing import ModelDroppedError, can_race_models
from foldwise.auto.state import AutoState
from foldwise.models.runs import Run
from foldwise.utils.system_resources import assign_cpu_count

BOOST_SETTINGS = {"kind": "boost", "params": {"learning_rate": 0.3, "rounds": 40, "patience": 3}}


@pytest.fixture(autouse=True)
def one_core():
    """A model is raced only on one core, which is what `auto` gives it by default."""
    with assign_cpu_count(1):
        yield


def read_oof(project, result):
    competition = project.create_builder().competition
    return Run.find_by_key(competition.store, result.run_key).read_oof(competition).values[0]


@pytest.mark.parametrize("settings", [BOOST_SETTINGS, {"kind": "logistic"}])
def test_race_model_that_wins_stores_same_predictions_as_plain_fit(project, tmp_path, settings):
    other_project = type(project)(tmp_path / "other").write_competition()
    location = tasks.WorkspaceLocation(project.write_competition().root)
    rival = tasks.fit_model(location, "rival", {"kind": "constant"}, {})
    raced = tasks.race_model(location, "model", settings, {}, [rival.run_key])
    plain = tasks.fit_model(tasks.WorkspaceLocation(other_project.root), "model", settings, {})
    assert raced.run_key == plain.run_key
    np.testing.assert_array_equal(read_oof(project, raced), read_oof(other_project, plain))


@pytest.mark.usefixtures("large_table")
def test_race_model_without_signal_fits_one_fold_and_stores_no_run(project):
    location = tasks.WorkspaceLocation(project.write_competition(simulate_table(2_000)).root)
    rival = tasks.fit_model(location, "rival", {"kind": "logistic", "params": {"C": 0.01}}, {})
    recipes = {"noise": {"step": [{"use": "select", "columns": ["z"]}]}}
    result = tasks.race_model(location, "noise", BOOST_SETTINGS | {"features": ["noise"]}, recipes, [rival.run_key])
    assert isinstance(result, ModelDroppedError)
    assert [run.key for run in Run.list_stored_runs(project.create_builder().competition.store)] == [rival.run_key]
    assert len(list(project.root.glob("runs/results/*.partial/fits/*.curves"))) == 1


@pytest.mark.usefixtures("large_table")
def test_race_model_under_weak_signal_drops_nothing(project, monkeypatch):
    monkeypatch.setattr("foldwise.ensembles.signal_strength.MIN_SIGNAL_Z_SCORE", 1_000)
    location = tasks.WorkspaceLocation(project.write_competition(simulate_table(2_000)).root)
    rival = tasks.fit_model(location, "rival", {"kind": "logistic", "params": {"C": 0.01}}, {})
    result = tasks.race_model(location, "constant", {"kind": "constant"}, {}, [rival.run_key])
    assert isinstance(result, tasks.FitTaskResult)


def test_race_model_after_deadline_reports_projected_duration(project):
    location = tasks.WorkspaceLocation(project.write_competition().root)
    result = tasks.race_model(location, "model", BOOST_SETTINGS, {}, [], deadline=0)
    assert pickle.loads(pickle.dumps(result)).projected_seconds > 0


def test_planner_after_dropped_model_leaves_no_file_and_retries_only_if_it_was_slow(project):
    builder = project.write_competition(simulate_table(10_500)).create_builder()
    profile, location = profile_dataset(builder.competition, builder.datasets), tasks.WorkspaceLocation(project.root)
    planner = Planner(builder, location, ModelCatalog(builder.catalog), AutoState(), profile, 60, 1)
    planned_tasks = iter(lambda: planner.select_next_task(60, {}), None)
    task = next(task for task in planned_tasks if task.function.func is tasks.race_model)
    (project.root / f"runs/results/{task.run_key}.partial").mkdir(parents=True)
    task.on_result(ModelDroppedError())
    assert not [*project.root.glob("runs/results/*"), *project.root.glob("models/*")]
    assert task.name not in planner.list_skipped_models()
    task.on_result(ModelDroppedError(projected_seconds=2 * task.estimated_seconds, weight=0.9))
    assert planner.select_next_task(60, {}).name == task.name


def test_can_race_models_on_small_table_is_false(project):
    assert not can_race_models(project.write_competition().create_builder().competition)
