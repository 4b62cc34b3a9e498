import numpy as np
import pytest
from helpers import simulate_table

from foldwise.auto.blender import Blender


def build_runs(project, fold_count=2, **metric):
    project.write_competition(simulate_table(), validation={"folds": fold_count}, **metric)
    project.write_recipe("noise", {"use": "select", "columns": "z"})
    project.write_model("constant", "constant")
    project.write_model("signal", "logistic")
    project.write_model("noise", "logistic", features="noise")
    builder = project.create_builder()
    return Blender(builder), {name: builder.require_run(name) for name in ("constant", "signal", "noise")}


@pytest.mark.usefixtures("large_table")
def test_blender_keeps_an_earlier_blend_only_if_it_is_clearly_better(project):
    blender, runs = build_runs(project)
    blender.update_blend({"signal": runs["signal"]})
    first_run = blender.best_run
    blender.update_blend({"noise": runs["noise"]})
    assert blender.best_run is first_run
    blender.update_blend({"signal": runs["signal"], "constant": runs["constant"]})
    assert set(blender.best_run.record["members"]) == {"signal", "constant"}


def test_blender_on_a_small_table_tries_one_method_and_varies_only_members_that_beat_the_baseline(project):
    blender, runs = build_runs(project, metric="auc")
    blender.update_blend(runs)
    assert len(project.list_entries("runs/results")) == len(runs) + 1
    assert np.isclose(sum(blender.get_weights().values()), 1)
    assert list(blender.get_search_weights(runs, runs["constant"])) == ["signal"]
    blender.update_blend({"noise": runs["noise"]})
    assert list(blender.get_weights()) == ["noise"]


def test_blender_with_nested_predictions_changes_the_score_but_not_the_weights(project):
    blender, runs = build_runs(project, fold_count=4)
    blender.update_blend(runs)
    within_fold_run = blender.best_run
    assert blender.is_stale(runs, is_nested=True)
    blender.update_blend(runs, is_nested=True)
    assert blender.best_run.score != within_fold_run.score
    assert blender.get_weights() == within_fold_run.member_weights
    assert project.create_builder().catalog.find_run("auto").key == blender.best_run.key


def test_blender_with_a_slow_custom_metric_fits_weights_to_the_surrogate(project):
    project.write_file("competition/metric.py", "def score(y_true, y_pred):\n    return abs(0.5 - y_pred).mean()\n")
    metric = {"use": "metric.py:score", "better": "lower", "needs": "probability"}
    blender, runs = build_runs(project, metric=metric)
    blender.update_blend(runs)
    limited_blender = Blender(project.create_builder(), time_limit=1e-6)
    limited_blender.update_blend(runs)
    assert limited_blender.best_run.record["settings"]["surrogate"]
    assert not blender.best_run.record["settings"]["surrogate"]
    assert blender.get_weights()["signal"] < 0.5 < limited_blender.get_weights()["signal"]


@pytest.mark.parametrize(
    ("class_count", "is_negative", "has_offsets"), [(2, False, True), (3, True, True), (25, False, False)]
)
def test_pool_settings_on_a_small_table_follow_the_class_count(project, class_count, is_negative, has_offsets):
    project.write_competition(simulate_table().assign(y=np.arange(400) % class_count), validation={"folds": 2})
    project.write_model("first", "constant")
    project.write_model("second", "constant", seed=1)
    builder = project.create_builder()
    blender = Blender(builder)
    blender.update_blend({name: builder.require_run(name) for name in ("first", "second")})
    settings = blender.best_run.record["settings"]
    assert (settings["negative"], settings["offsets"]) == (is_negative, has_offsets)
