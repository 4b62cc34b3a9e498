"""The second level, on a simulated target that one model predicts in each half of the rows."""

import numpy as np
import pandas as pd
import pytest
from prediction_helpers import assert_predict_matches_submission

from foldwise.auto.blender import Blender, delete_broken_ensembles
from foldwise.auto.profile import profile_dataset
from foldwise.auto.second_level import SecondLevel
from foldwise.auto.tasks import WorkspaceLocation


def create_second_level(project, metric="rmse"):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 3)).round(3), columns=["left", "right", "side"])
    scores = table["left"].where(table["side"] > 0, table["right"]) + rng.normal(0, 0.1, 900)
    targets = {"rmse": scores, "rmsle": np.expm1(5 + scores), "logloss": np.digitize(scores, [-0.5, 0.5])}
    project.write_competition(table.assign(id=table.index, y=targets[metric]), metric=metric, validation={"folds": 2})
    for name, column in {"first": "left", "other": "right", "third": "side"}.items():
        project.write_recipe(name, {"use": "select", "columns": column})
        project.write_model(name, "logistic" if metric == "logloss" else "ridge", features=name)
    builder = project.create_builder()
    runs, blender = {name: builder.require_run(name) for name in builder.catalog.model_names}, Blender(builder)
    level = SecondLevel(builder, WorkspaceLocation(project.root), blender, time_limit=1_000)
    return level, blender, runs, profile_dataset(builder.competition, builder.datasets)


@pytest.mark.usefixtures("large_table")
@pytest.mark.parametrize("metric", ["rmsle", "logloss"])
def test_stack_joins_the_blend_lowers_its_loss_and_is_rebuilt_from_files(project, metric):
    level, blender, runs, profile = create_second_level(project, metric)
    assert level.create_task(runs, profile, remaining_seconds=900) is None
    task = level.create_task(runs, profile, remaining_seconds=300)
    first_score = blender.best_run.score
    task.on_result(task.function())
    level.discard_unused_blend()
    assert level.create_task(runs, profile, remaining_seconds=200) is None
    assert blender.is_stale(runs)
    blender.update_blend(runs)
    assert blender.best_run.score < 0.8 * first_score
    assert blender.get_search_weights(runs, None).keys() == runs.keys()
    assert project.create_builder().catalog.find_run("auto").key == blender.best_run.key
    assert_predict_matches_submission(project, "auto")


@pytest.mark.usefixtures("large_table")
def test_unfinished_stack_leaves_no_file(project):
    level, _, runs, profile = create_second_level(project)
    assert level.create_task(runs, profile, remaining_seconds=300)
    level.discard_unused_blend()
    assert project.list_entries("ensembles") == {"auto.toml"}


@pytest.mark.usefixtures("large_table")
def test_deleted_model_removes_generated_ensembles_that_depend_on_it(project):
    level, blender, runs, profile = create_second_level(project)
    task = level.create_task(runs, profile, remaining_seconds=300)
    task.on_result(task.function())
    blender.update_blend(runs)
    project.write_ensemble("auto_mine", "mean", members=["first", "third"])
    delete_broken_ensembles(project.create_builder().catalog)
    assert len(project.list_entries("ensembles")) == 4
    (project.root / "models/third.toml").unlink()
    delete_broken_ensembles(project.create_builder().catalog)
    assert project.list_entries("ensembles") == {"auto_mine.toml"}


def test_small_table_has_no_second_level(project):
    level, _, runs, profile = create_second_level(project)
    assert level.create_task(runs, profile, remaining_seconds=300) is None


@pytest.mark.usefixtures("large_table")
def test_weak_signal_has_no_second_level(project, monkeypatch):
    monkeypatch.setattr("foldwise.ensembles.signal_strength.MIN_SIGNAL_Z_SCORE", 1_000)
    level, _, runs, profile = create_second_level(project)
    assert level.create_task(runs, profile, remaining_seconds=300) is None
