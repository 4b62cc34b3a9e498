"""An edit rebuilds exactly the results that depend on it."""

import json
import shutil

import pytest
from helpers import Project, simulate_table
from store_helpers import build_blend

from foldwise import FoldwiseError
from foldwise.models.fit_task import FitTask


@pytest.fixture
def built_project(project):
    return build_blend(project)


def rerun_blend(project):
    """Run `blend`. Return the names of the new runs, and the number of new step cache entries."""
    old_runs, old_steps = project.list_entries("runs/results"), project.list_entries(".cache/steps")
    project.blend()
    new_runs = project.list_entries("runs/results") - old_runs
    records = [json.loads((project.root / "runs/results" / key / "run.json").read_text()) for key in new_runs]
    return sorted(record["name"] for record in records), len(project.list_entries(".cache/steps") - old_steps)


def test_blend_after_comments_explicit_defaults_renames_and_moves_rebuilds_nothing(built_project, tmp_path):
    root = built_project.root
    built_project.write_file("models/b.toml", '# A note.\nkind = "logistic"\nfeatures = ["raw"]\n[params]\nC = 1\n')
    built_project.write_file("factor.py", "# Squared.\nFACTOR  =  2\n")
    (root / "models/a.toml").rename(root / "models/renamed.toml")
    built_project.write_file("competition/train.csv", (root / "competition/train.csv").read_bytes())
    assert rerun_blend(Project(shutil.move(root, tmp_path / "moved"))) == ([], 0)


def test_blend_after_changed_setting_rebuilds_that_model_and_ensemble(built_project):
    assert set(built_project.board()["name"]) == {"a", "b", "blend"}
    built_project.write_model("b", "logistic", params={"C": 2.0})
    assert "b" not in set(built_project.board()["name"])
    assert rerun_blend(built_project) == (["b", "blend"], 0)


def test_blend_after_edit_to_imported_module_rebuilds_only_its_step(built_project):
    squares = built_project.dataset("counted")["w"]
    built_project.write_file("factor.py", "FACTOR = 4\n")
    assert rerun_blend(built_project) == (["a", "blend"], 1)
    assert built_project.dataset("counted")["w"].tolist() == pytest.approx((squares**2).tolist())


def test_blend_after_changed_data_rebuilds_everything_and_keeps_old_runs(built_project):
    built_project.write_competition(simulate_table(seed=1))
    assert rerun_blend(built_project) == (["a", "b", "blend"], 2)
    built_project.write_competition(simulate_table())
    assert rerun_blend(built_project) == ([], 0)


def test_blend_after_changed_folds_reuses_label_free_steps(built_project):
    built_project.write_competition(validation={"folds": 3})
    assert rerun_blend(built_project) == (["a", "b", "blend"], 0)


def test_cache_when_truncated_or_deleted_changes_no_result(built_project):
    expected = built_project.dataset("counted")
    data_paths = list((built_project.root / ".cache").rglob("0.data"))
    assert len(data_paths) >= 3, "The table and both steps have a first column."
    for path in data_paths:
        path.write_bytes(path.read_bytes()[:10])
    assert built_project.dataset("counted").equals(expected)
    shutil.rmtree(built_project.root / ".cache")
    assert rerun_blend(built_project) == ([], 0)


def test_model_after_interruption_resumes_without_refitting(project, monkeypatch):
    project.write_competition().write_model("m", "logistic")
    original_fit, fit_names = FitTask._fit_and_predict, []

    def fail_last_fold_once(task, *arguments):
        fit_names.append(task.name)
        if task.name.startswith("fold-0-4") and fit_names.count(task.name) == 1:
            raise OSError("No space left on device")
        return original_fit(task, *arguments)

    monkeypatch.setattr(FitTask, "_fit_and_predict", fail_last_fold_once)
    with pytest.raises(FoldwiseError, match="No space"):
        project.model()
    assert project.board().empty
    project.model()
    assert fit_names.count("fold-0-0-seed0") == 1
    assert fit_names.count("fold-0-4-seed0") == 2


def test_model_with_lost_early_stopping_fits_repeats_them(project, monkeypatch):
    project.write_competition(validation={"folds": 2}).write_model("m", "lightgbm", params={"rounds": 20})
    expected, create_task, probe_names = project.oof("m"), FitTask.create_training_task, []
    shutil.rmtree(project.root / "runs/results")

    def lose_probe(task, directory, stdout_path):
        (directory / f"{task.name}.probe").unlink()
        return create_task(task, directory, stdout_path)

    def record_probe(task, context, fit_probe=FitTask._fit_with_early_stopping):
        probe_names.append(task.name)
        fit_probe(task, context)

    monkeypatch.setattr(FitTask, "create_training_task", lose_probe)
    monkeypatch.setattr(FitTask, "_fit_with_early_stopping", record_probe)
    assert project.oof("m").equals(expected)
    assert len(probe_names) == 2 * len(set(probe_names)) == 4
