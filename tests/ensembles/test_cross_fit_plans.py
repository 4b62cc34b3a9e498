"""A row's label must have no effect on its cross-fitted prediction. The controls fit to the other folds, and leak."""

import numpy as np
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError

ROW_COUNT = 120
ENSEMBLES = {
    "weights": {"method": "weights"},
    "hill_climb": {"method": "hill_climb"},
    "pool": {"method": "pool"},
    "stack": {"method": "stack", "kind": "logistic"},
    "second_level": {"method": "pool", "members": ["stack", "mean"]},
}


def write_workspace(project, fold_count=4, flipped_rows=()):
    frame = simulate_table(ROW_COUNT).assign(fold=np.arange(ROW_COUNT) % fold_count).drop(columns="when")
    frame.loc[list(flipped_rows), "y"] ^= 1
    project.write_competition(frame, test_row_count=0, validation={"scheme": "file", "column": "fold"})
    project.write_recipe("x", {"use": "select", "columns": "x"})
    project.write_recipe("encoded", {"use": "target_encode", "columns": "colour"}, {"use": "drop", "columns": "x"})
    project.write_model("linear", "logistic", features="x")
    project.write_model("calibrated", "linear_svm", features="encoded")
    project.write_ensemble("mean", "mean")
    for name, settings in ENSEMBLES.items():
        project.write_ensemble(name, **settings)
    return project


def find_leaking_runs(project, names, fold_count=4):
    """Return those of `names` whose predictions for fold 0 change when some of that fold's labels are flipped."""
    fold_rows, predictions = range(0, ROW_COUNT, fold_count), []
    for flipped_rows in ((), fold_rows[::3]):
        builder = write_workspace(project, fold_count, flipped_rows).create_builder()
        predictions.append({name: builder.require_run(name).read_oof(builder.competition).values[0] for name in names})
    return [name for name in names if not np.allclose(*(run[name][fold_rows] for run in predictions), atol=1e-5)]


def test_nested_fits_keep_a_folds_labels_out_of_its_predictions(project):
    assert find_leaking_runs(project, ["calibrated", *ENSEMBLES]) == []


def test_nested_fits_on_more_folds_than_groups_keep_a_folds_labels_out(project):
    assert find_leaking_runs(project, ["pool"], fold_count=6) == []


@pytest.mark.usefixtures("large_table")
def test_control_without_nested_blend_fits_leaks(project):
    assert find_leaking_runs(project, ["weights", "pool", "stack"]) == ["weights", "pool", "stack"]


def test_control_without_nested_calibration_leaks(project, monkeypatch):
    monkeypatch.setattr("foldwise.models.cross_validation._MAX_NESTED_CALIBRATION_ROWS", 0)
    assert find_leaking_runs(project, ["calibrated"]) == ["calibrated"]


def test_blend_with_an_import_is_fitted_to_its_own_fold_only(project):
    oof = write_workspace(project).oof("linear").rename_axis("id").reset_index().assign(fold=np.arange(ROW_COUNT) % 4)
    project.import_("imported", oof)
    project.write_ensemble("e", "pool", members=["linear", "imported"])
    before = project.oof("e").to_numpy()
    is_other_fold = np.arange(ROW_COUNT) % 4 != 0
    project.import_("changed", oof.assign(y=oof["y"].mask(is_other_fold, 1 - oof["y"])))
    project.write_ensemble("e", "pool", members=["linear", "changed"])
    after = project.oof("e").to_numpy()
    np.testing.assert_allclose(before[~is_other_fold], after[~is_other_fold], atol=1e-4)
    assert not np.allclose(before, after, atol=1e-2)
    assert not project.list_entries(".cache/nested")


def test_nested_setting_changes_the_score_and_not_the_submission(project):
    project.write_competition(validation={"folds": 4})
    project.write_model("linear", "logistic")
    project.write_model("bayes", "naive_bayes")
    project.write_ensemble("within", "pool", nested=False)
    project.write_ensemble("nested", "pool")
    within = project.test_predictions("within")
    assert not project.list_entries(".cache/nested")
    assert within.equals(project.test_predictions("nested"))
    assert len(project.list_entries(".cache/nested")) == 2
    assert project.read_run_record("within")["score"] != project.read_run_record("nested")["score"]


def test_blend_with_a_failed_glob_member_writes_nothing(project):
    project.write_competition(validation={"folds": 2}).write_ensemble("e", "mean")
    project.write_model("linear", "logistic")
    project.write_model("broken", "ridge", features="absent")
    with pytest.raises(FoldwiseError, match=r"the ensemble needs .*broken.*'!broken'"):
        project.blend()
    assert not (project.root / "submissions/e.csv").exists()
    assert len(project.list_entries("runs/results")) == 1
