import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table
from model_helpers import write_complementary_models, write_mean_model
from sklearn.metrics import roc_auc_score

from foldwise.models.fit_task import FitTask

# `period` has the same value in every row of the last window.
SCHEMES = {
    "repeated_kfold": {"scheme": "kfold", "folds": 3, "repeats": 2},
    "group": {"scheme": "group", "column": "shop", "folds": 3},
    "repeated_holdout": {"scheme": "holdout", "share": 0.4, "repeats": 2},
    "time": {"scheme": "time", "column": "order", "window": 200, "folds": 2},
    "single_time": {"scheme": "time", "column": "period", "window": 1, "folds": 1},
}
LEARNERS = {
    "early_stopping": {"kind": "lightgbm", "params": {"rounds": 40, "patience": 5, "learning_rate": 0.2}},
    "decision_scores": {"kind": "linear_svm"},
}


def simulate_shuffled_table():
    """Return 900 train rows that are not in time order, followed by 100 test rows."""
    order = np.concatenate([np.random.default_rng(0).permutation(900), np.arange(900, 1_000)])
    return simulate_table(1_000).assign(order=order, period=order // 300, shop=order % 30)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_stack_under_any_scheme_predicts_its_submission_and_beats_members(project, scheme):
    frame = simulate_shuffled_table()
    write_complementary_models(project, frame, metric="auc", validation=SCHEMES[scheme])
    for name, learner in LEARNERS.items():
        project.write_ensemble(name, "stack", **learner)
    y_test = frame["y"][900:].to_numpy()
    best_member_auc = max(roc_auc_score(y_test, project.test_predictions(name)["y"]) for name in ("x", "colour"))
    for name in LEARNERS:
        submission = project.read_submission(name)["y"].astype(float)
        predictions = project.predict(name, project.root / "competition/test.csv")["y"]
        np.testing.assert_allclose(predictions, submission, atol=1e-5)
        assert roc_auc_score(y_test, submission) > best_member_auc
        assert project.read_run_record(name)["score"] > 0.8


@pytest.mark.parametrize("scheme", ["repeated_kfold", "group"])
def test_stack_of_one_member_with_logistic_has_member_auc_in_each_fold(project, scheme):
    validation = SCHEMES[scheme] | {"folds": 4}
    write_complementary_models(project, simulate_shuffled_table(), metric="auc", validation=validation)
    project.write_ensemble("e", "stack", kind="logistic", members="x")
    assert project.read_run_record("e")["fold_scores"] == pytest.approx(project.read_run_record("x")["fold_scores"])
    assert not np.allclose(project.oof("e"), project.oof("x"), atol=1e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_stack_under_any_scheme_predicts_test_from_all_oof_rows(project, scheme):
    project.write_competition(simulate_shuffled_table(), target="v", metric="rmse", validation=SCHEMES[scheme])
    write_mean_model(project, "m")
    project.write_ensemble("e", "stack", kind="../models/custom.py:Mean")
    competition = project.create_builder().competition
    oof_rows = [competition.folds.get_oof_rows(repeat) for repeat in range(competition.folds.repeat_count)]
    expected = competition.target.values[np.concatenate(oof_rows)].mean()
    np.testing.assert_allclose(project.test_predictions("e")["v"], expected)


def test_stack_with_single_oof_time_scores_member_mean(project):
    write_complementary_models(project, simulate_shuffled_table(), validation=SCHEMES["single_time"])
    project.write_ensemble("e", "stack", kind="logistic")
    pd.testing.assert_frame_equal(project.oof("e"), (project.oof("x") + project.oof("colour")) / 2, atol=1e-6)


def test_stack_with_too_few_rows_for_an_inner_split_scores_member_mean(project):
    validation = {"scheme": "time", "column": "order", "window": 8, "folds": 1}
    write_complementary_models(project, simulate_table().assign(order=range(400)), validation=validation)
    project.write_ensemble("e", "stack", kind="linear_svm")
    pd.testing.assert_frame_equal(project.oof("e"), (project.oof("x") + project.oof("colour")) / 2, atol=1e-6)


@pytest.mark.parametrize("scheme", ["repeated_kfold", "group", "repeated_holdout", "time"])
def test_stack_stops_early_on_rows_that_the_scheme_separates_from_its_training_rows(project, scheme, monkeypatch):
    frame, row_pairs, create_task = simulate_shuffled_table(), [], FitTask.create_early_stopping_task

    def record_rows(task, *arguments):
        row_pairs.append([frame.iloc[data.metadata.row_indices] for data in (task.data.train, task.data.valid)])
        return create_task(task, *arguments)

    monkeypatch.setattr(FitTask, "create_early_stopping_task", record_rows)
    write_complementary_models(project, frame.assign(one=1), weight="one", validation=SCHEMES[scheme])
    project.write_ensemble("e", "stack", kind="lightgbm", members="x", params={"rounds": 2})
    project.blend()
    assert row_pairs
    column = "shop" if scheme == "group" else "id"
    for train, valid in row_pairs:
        assert set(train[column]).isdisjoint(valid[column])
        assert scheme != "time" or train["order"].max() < valid["order"].min()


def test_stack_with_passthrough_or_stacked_members_beats_single_member_stack(project):
    write_complementary_models(project, validation={"folds": 3})
    project.write_ensemble("single", "stack", kind="logistic", members="x")
    project.write_ensemble("passthrough", "stack", kind="logistic", members="x", passthrough="colour")
    project.write_ensemble("second_level", "stack", kind="logistic", members=["single", "passthrough"])
    scores = project.blend().set_index("name")["score"]
    assert max(scores["passthrough"], scores["second_level"]) < scores["single"] - 0.05


def test_residual_stack_that_learns_nothing_predicts_its_first_member(project):
    write_complementary_models(project, validation={"folds": 2})
    params = {"rounds": 1, "patience": 0, "learning_rate": 1e-6}
    for members in (["x", "colour"], ["colour", "x"]):
        project.write_ensemble("stack", "stack", kind="boost", members=members, residual=True, params=params)
        expected = project.test_predictions(members[0])["y"]
        np.testing.assert_allclose(project.test_predictions("stack")["y"], expected, atol=1e-3)
