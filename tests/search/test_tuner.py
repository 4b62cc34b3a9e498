import random
import re
import shutil
import time
import tomllib

import pytest
from concurrency_helpers import PeakUsageTracker
from helpers import Project, simulate_table
from study_helpers import read_trial_outcomes, read_trials

from foldwise import FoldwiseError
from foldwise.execution import local_executor
from foldwise.models import learner
from foldwise.models.curve_pruning import CurvePruner


def test_tuned_file_without_stored_runs_reproduces_best_score(project):
    project.write_competition().write_model("m", "lightgbm", params={"learning_rate": 0.2})
    row = project.tune("m", trials=12).iloc[0]
    states = [trial.state.name for trial in read_trials(project)]
    assert (row["name"], row["tried"], len(states)) == ("m_tuned", 12, 12)
    assert "PRUNED" in states
    best_score = min(trial.value for trial in read_trials(project) if trial.state.name == "COMPLETE")
    assert best_score <= project.read_run_record("m")["score"]
    for directory in ("runs", ".cache"):
        shutil.rmtree(project.root / directory)
    (project.root / "models/m.toml").unlink()
    assert project.read_run_record("m_tuned")["score"] == row["score"] == best_score


def test_tune_with_grid_over_recipe_setting_writes_new_recipes(project):
    project.write_competition().write_recipe("coarse", {"use": "bins", "columns": "x", "edges": [9.0]})
    project.write_recipe("top", base="coarse")
    tune = {"features.coarse.1.edges": [[9.0], [-0.5, 0.5]], "params": {"C": [1e-4, 1.0]}}
    project.write_model("m", "logistic", features="top", tune=tune)
    assert list(project.tune("m", keep=2)["name"]) == ["m_tuned", "m_tuned2"]
    assert len(read_trials(project)) == 5
    written = tomllib.loads((project.root / "models/m_tuned.toml").read_text())
    assert (written["features"], written["params"]) == ("top_m_tuned", {"C": 1.0})
    assert project.dataset("top_m_tuned")["x"].nunique() == 3
    assert project.dataset("top")["x"].nunique() == 1


def test_tune_on_any_core_count_and_after_losing_trials_gives_same_study(project, tmp_path, monkeypatch):
    project.write_competition(metric="auc").write_model("m", "lightgbm", params={"rounds": 15})
    parallel = Project(shutil.copytree(project.root, tmp_path / "parallel"))
    monkeypatch.setattr(local_executor, "get_cpu_count", lambda: 1)
    project.tune("m", trials=24)
    expected, call_task = read_trial_outcomes(project), local_executor._call_task
    assert {state.name for state, *_ in expected.values()} == {"COMPLETE", "PRUNED"}

    def call_after_random_delay(task, context):
        time.sleep(random.random() ** 4 / 10)
        return call_task(task, context)

    monkeypatch.setattr(local_executor, "get_cpu_count", lambda: 16)
    monkeypatch.setattr(local_executor, "_call_task", call_after_random_delay)
    parallel.tune("m", trials=17)
    # As after a kill, some trials are missing although later ones are stored.
    (journal,) = (parallel.root / "runs/studies").iterdir()
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(line for line in lines if not re.search(r'"trial": ?(3|12|15)\b', line)))
    assert len(read_trial_outcomes(parallel)) == 14
    parallel.tune("m", trials=24)
    assert read_trial_outcomes(parallel) == expected
    assert (parallel.root / "models/m_tuned.toml").read_text() == (project.root / "models/m_tuned.toml").read_text()


def test_tune_uses_every_core_and_no_more(project, monkeypatch):
    project.write_competition().write_model("m", "logistic")
    tracker, call_task = PeakUsageTracker(), local_executor._call_task

    def call_and_track(task, context):
        tracker.hold_amount(context.thread_count, 0.02)
        return call_task(task, context)

    monkeypatch.setattr(local_executor, "get_cpu_count", lambda: 3)
    monkeypatch.setattr(local_executor, "_call_task", call_and_track)
    project.tune("m", trials=12)
    assert tracker.peak == 3


def test_tune_with_changed_space_or_data_starts_new_study(project):
    project.write_competition().write_model("m", "logistic")
    project.tune("m", trials=2)
    project.write_model("m", "logistic", tune={"params.C": {"low": 1.0, "high": 2.0}})
    project.tune("m", trials=2)
    project.write_competition(simulate_table(seed=1)).tune("m", trials=2)
    assert len(project.list_entries("runs/studies")) == 3


def test_tune_with_edited_output_file_writes_new_name(project):
    project.write_competition().write_model("m", "logistic")
    project.tune("m", trials=2)
    assert project.tune("m", trials=3)["name"][0] == "m_tuned"
    edited = (project.root / "models/m_tuned.toml").read_text() + "# edited\n"
    project.write_file("models/m_tuned.toml", edited)
    assert project.tune("m", trials=4)["name"][0] == "m_tuned_2"
    assert (project.root / "models/m_tuned.toml").read_text() == edited


def test_tune_with_fit_past_deadline_discards_it(project):
    project.write_competition().write_model("m", "lightgbm", params={"rounds": 10**7, "patience": 0})
    with pytest.raises(FoldwiseError, match="time ran out"):
        project.tune("m", time=0.5)


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"params.CC": [1.0]}, "params.CC: unknown key. Did you mean 'C'"),
        ({"params.C": 1.0}, "give a list of choices"),
        ({"params.C": {"low": 0, "high": 1, "log": True}}, "log=true needs low > 0"),
        ({"features.raw.1.below": [1]}, "no recipe 'raw'"),
    ],
)
def test_tune_with_invalid_space_fails_before_any_trial(project, tune, message):
    project.write_competition().write_model("m", "logistic", tune=tune)
    with pytest.raises(FoldwiseError, match=message):
        project.tune("m")
    assert not project.list_entries("runs/studies")


def test_tune_with_subprocess_learner_prunes_trials(project):
    project.write_competition()
    space = {"params.max_depth": {"low": 1, "high": 20}}
    project.write_model("tree", "sklearn.tree.DecisionTreeClassifier", tune=space)
    assert project.tune("tree", trials=8)["score"][0] < project.read_run_record("tree")["score"]
    assert "PRUNED" in [trial.state.name for trial in read_trials(project)]


def test_tune_stops_hopeless_fits_without_changing_the_study(project, tmp_path, monkeypatch):
    space = {"params.lambda_l2": {"low": 1.0, "high": 1e3, "log": True}}
    project.write_competition(validation={"folds": 2})
    project.write_model("m", "lightgbm", params={"learning_rate": 0.3, "rounds": 150, "patience": 150}, tune=space)
    remote = Project(shutil.copytree(project.root, tmp_path / "remote"))
    losses, should_stop = [], learner.Watcher.should_stop
    monkeypatch.setattr(learner.Watcher, "should_stop", lambda self, loss: losses.append(0) or should_stop(self, loss))
    monkeypatch.setattr(local_executor, "get_cpu_count", lambda: 1)
    project.tune("m", trials=8)
    pruned_round_count = len(losses)
    # A fit on a cluster may start before any threshold is known.
    monkeypatch.setattr(learner, "create_curve_pruner", lambda: None)
    remote.tune("m", trials=8)
    assert pruned_round_count < len(losses) - pruned_round_count - 100
    assert read_trial_outcomes(remote) == read_trial_outcomes(project)


def test_tune_with_several_heads_stops_no_fit(project, monkeypatch):
    frame = simulate_table().assign(w=lambda frame: frame.x * frame.z)
    project.write_competition(frame, target=["v", "w"], metric="rmse", validation={"folds": 2})
    project.write_model("m", "lightgbm", params={"rounds": 3})
    monkeypatch.setattr(CurvePruner, "should_prune", lambda *_: pytest.fail("A head was compared with the threshold."))
    project.tune("m", trials=2)


def test_tune_with_keep_above_the_complete_trial_count_adds_pruned_trials(project):
    project.write_competition(validation={"folds": 2}).write_model("m", "logistic")
    assert len(project.tune("m", trials=5, keep=5)) == 5
    assert "PRUNED" in [trial.state.name for trial in read_trials(project)]


@pytest.mark.parametrize(("alphas", "is_first_best"), [([1e6, 1e7], True), ([0.1, 1.0], False)])
def test_tune_says_whether_no_trial_beat_the_untuned_model(project, capsys, alphas, is_first_best):
    project.write_competition(target="v", metric="rmse").write_model(
        "m", "ridge", params={"alpha": 1e4}, tune={"params.alpha": alphas}
    )
    project.tune("m", trials=3)
    assert ("No trial beat the first" in capsys.readouterr().err) == is_first_best
