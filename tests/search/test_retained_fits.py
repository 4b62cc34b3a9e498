"""The run of a tuned model is made from its trial's fits."""

import shutil

import pytest
from helpers import simulate_table
from optuna.trial import TrialState

from foldwise.models import fit_task
from foldwise.models.trial_fits import TrialFits
from foldwise.search.retained_fits import RetainedFits
from foldwise.search.study import TrialRecord
from foldwise.search.tuner import Tuner

BOOSTER = {"kind": "lightgbm", "params": {"learning_rate": 0.3, "patience": 3}, "tune": {"params.num_leaves": [3]}}
LINEAR = {"kind": "logistic", "params": {"C": 1e-4}, "tune": {"params.C": [1.0]}}
# The model, the validation settings, and the number of fits that no trial makes.
CASES = {
    "early_stopping": (BOOSTER | {"seeds": 2}, {"folds": 3}, 0),
    "groups_and_calibration": (LINEAR | {"per": "colour", "per_min_rows": 10, "calibrate": "platt"}, {"folds": 4}, 0),
    "time": (BOOSTER, {"scheme": "time", "column": "when", "folds": 2}, 1),
}


def tune_and_count_final_fits(project, monkeypatch):
    """Tune the model `m`, and return the number of fits after the last trial."""
    fit_model, write_model, calls = fit_task.fit_model, Tuner._write_tuned_model, []
    with monkeypatch.context() as patch:
        patch.setattr(fit_task, "fit_model", lambda *args, **kwargs: calls.append(None) or fit_model(*args, **kwargs))
        patch.setattr(Tuner, "_write_tuned_model", lambda *args: calls.clear() or write_model(*args))
        project.tune("m")
    return len(calls)


def read_run(project):
    run = project.create_builder().require_run("m_tuned")
    record = {key: value for key, value in run.record.items() if key not in ("seconds", "recipe_seconds", "finished")}
    # What a learner prints in a trial goes to the terminal.
    names = {path.name for path in run.directory.iterdir()} - {"run.json", "printout.txt", "fits"}
    fit_names = sorted(path.name for path in (run.directory / "fits").iterdir())
    predictions = project.predict("m_tuned", simulate_table(20, seed=1)).to_dict()
    return record, {name: (run.directory / name).read_bytes() for name in names}, fit_names, predictions


def assert_run_equals_fresh_run(project):
    reused = read_run(project)
    shutil.rmtree(project.root / "runs/results")
    assert reused == read_run(project)


@pytest.mark.parametrize("case", CASES)
def test_tuned_run_repeats_no_fit_and_equals_a_fresh_run(project, monkeypatch, case):
    settings, validation, expected_count = CASES[case]
    project.write_competition(validation=validation).write_model("m", **settings)
    assert tune_and_count_final_fits(project, monkeypatch) == expected_count
    assert_run_equals_fresh_run(project)


def test_tuned_run_repeats_a_fit_whose_model_was_lost(project, monkeypatch):
    project.write_competition(validation={"folds": 3}).write_model("m", **LINEAR)
    find_fits = RetainedFits.find_fits

    def find_fits_and_delete_model(self, model_key) -> TrialFits | None:
        if fits := find_fits(self, model_key):
            next(fits.directory.glob("*.model")).unlink()
        return fits

    monkeypatch.setattr(RetainedFits, "find_fits", find_fits_and_delete_model)
    assert tune_and_count_final_fits(project, monkeypatch) == 1
    assert_run_equals_fresh_run(project)


def test_retained_fits_are_those_of_the_best_distinct_models(tmp_path):
    retained = RetainedFits(tmp_path, keep_count=2)
    for number, (error, model_key) in enumerate([(3, "a"), (1, "b"), (1, "b"), (2, "c"), (4, "d")]):
        trial = TrialRecord(number, {}, TrialState.COMPLETE, error=error)
        retained.get_trial_directory(trial).mkdir()
        retained.add_fits(trial, model_key)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "3"]
