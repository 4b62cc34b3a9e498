"""With random labels, every score must be at chance level. Each test has a control that leaks and so beats chance."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from learner_params import SMALL_TABLE_PARAMS
from sklearn.metrics import roc_auc_score

from foldwise.competition.folds import Folds
from foldwise.competition.split import SplitId
from foldwise.features.step_runner import StepRunner
from foldwise.models.fold_loop import FoldLoop

ROW_COUNT = 1_500
TIME_VALIDATION = {"scheme": "time", "column": "when", "window": 300, "folds": 2}
TIME_SCORED_ROW_COUNT = 600


def simulate_noise(number_count=3, row_count=ROW_COUNT):
    """Return `number_count` numeric and four high-cardinality columns, all independent of the binary target."""
    rng = np.random.default_rng(0)
    columns = {f"n{index}": rng.normal(size=row_count).round(3) for index in range(number_count)}
    for index in range(4):
        columns[f"c{index}"] = [f"v{code}" for code in rng.integers(0, row_count // 3, row_count)]
    columns |= {"when": np.arange(row_count), "y": rng.integers(0, 2, row_count)}
    return pd.DataFrame({"id": range(row_count), **columns})


def is_at_chance(auc, row_count=ROW_COUNT):
    """Return whether `auc` is within three standard errors of 0.5."""
    return abs(auc - 0.5) < 3 / np.sqrt(3 * row_count)


def read_score(project, name="m"):
    return project.read_run_record(name)["score"]


def rescore_without_cache(project):
    for directory in (".cache", "runs"):
        shutil.rmtree(project.root / directory)
    return read_score(project)


def leak_all_labels_to_steps(monkeypatch):
    fit_on_labels = StepRunner._fit_on_labels

    def fit_on_all_labels(runner, step, _):
        return fit_on_labels(runner, step, range(len(runner.competition.target.values)))

    monkeypatch.setattr(StepRunner, "_fit_on_labels", fit_on_all_labels)


def leak_current_row_to_history(monkeypatch):
    def count_rows_up_to(runner, times):
        folds = runner.competition.folds
        return np.searchsorted(folds.get_times(folds.get_visible_rows(runner.split_id)), times, "right")

    monkeypatch.setattr(StepRunner, "compute_history_lengths", count_rows_up_to)


def leak_scored_fold_to_reference_splits(monkeypatch):
    monkeypatch.setattr(FoldLoop, "_get_reference_splits", lambda self, split: [split])


def leak_scored_rows_to_blends(monkeypatch):
    def create_in_sample_split(_, fold):
        return [replace(fold, train_rows=fold.valid_rows)]

    monkeypatch.setattr("foldwise.ensembles.cross_fit_plans._divide_fold", create_in_sample_split)


@pytest.mark.parametrize(
    ("validation", "scored_row_count"),
    [({}, ROW_COUNT), ({"scheme": "group", "column": "c0"}, ROW_COUNT), (TIME_VALIDATION, TIME_SCORED_ROW_COUNT)],
)
def test_target_encode_on_random_labels_scores_at_chance(project, monkeypatch, validation, scored_row_count):
    project.write_competition(simulate_noise(), 0, metric="auc", validation=validation)
    project.write_recipe("encoded", {"use": "cross"}, {"use": "target_encode", "replace": True})
    project.write_model("m", "lightgbm", features="encoded")
    assert is_at_chance(read_score(project), scored_row_count)
    leak_all_labels_to_steps(monkeypatch)
    assert rescore_without_cache(project) > 0.9


def test_target_encode_on_training_row_excludes_its_label(project, monkeypatch):
    noise = simulate_noise()

    def compute_training_auc():
        encoded = project.dataset("encoded")["c1_te"]
        return roc_auc_score(noise["y"][encoded.index], encoded)

    project.write_competition(noise, 0).write_recipe("encoded", {"use": "target_encode"})
    assert abs(compute_training_auc() - 0.5) < 0.07
    monkeypatch.setattr(Folds, "iter_cross_fit_splits", lambda self, row_indices: [(row_indices, row_indices)])
    # A different setting avoids the cached output.
    project.write_recipe("encoded", {"use": "target_encode", "smoothing": 9.0})
    assert compute_training_auc() > 0.75


def test_mass_features_on_random_labels_score_at_chance(project, monkeypatch):
    project.write_competition(simulate_noise(), 0, metric="auc", validation={"folds": 3})
    encode = {"use": "cross_encode", "columns": ["n?", "c?"], "orders": [1, 2, 3], "random": 60, "quantiles": [0.5]}
    project.write_recipe("mass", {"use": "arithmetic", "random": 20}, encode, {"use": "drop", "columns": "category"})
    params = {"random_cuts": True, "column_share": 0.2, "column_focus": 0.5, "rounds": 50}
    project.write_model("m", "boost", features="mass", params=params)
    assert is_at_chance(read_score(project))
    # The control fits the encodings, and nothing else, on the scored rows too.
    monkeypatch.setattr(StepRunner, "_train_rows", range(ROW_COUNT))
    monkeypatch.setattr(Folds, "iter_cross_fit_splits", lambda self, row_indices: [(row_indices, row_indices)])
    assert rescore_without_cache(project) > 0.9


def test_past_rate_on_random_labels_scores_at_chance(project, monkeypatch):
    project.write_competition(simulate_noise(), 0, metric="auc", validation=TIME_VALIDATION)
    project.write_recipe("past", {"use": "past_rate"}, {"use": "select", "columns": "*_rate"})
    project.write_model("m", "logistic", features="past")
    assert is_at_chance(read_score(project), TIME_SCORED_ROW_COUNT)
    leak_all_labels_to_steps(monkeypatch)
    leak_current_row_to_history(monkeypatch)
    assert rescore_without_cache(project) > 0.8


@pytest.mark.parametrize("step", [{"use": "select_best", "leaves": 2}, {"use": "select_correlated"}])
def test_selection_on_random_labels_scores_at_chance(project, monkeypatch, step):
    project.write_competition(simulate_noise(number_count=600, row_count=300), 0, metric="auc")
    steps = [{"use": "drop", "columns": "category"}, step | {"keep": 25}]
    project.write_recipe("best", *steps)
    project.write_model("m", "logistic", features="best")
    assert is_at_chance(read_score(project), 300)
    leak_all_labels_to_steps(monkeypatch)
    assert rescore_without_cache(project) > 0.65


def test_calibration_on_random_labels_scores_at_chance(project, monkeypatch):
    min_chance_log_loss = np.log(2) - 0.005
    project.write_competition(simulate_noise(row_count=600), 0, validation={"folds": 10})
    project.write_model("m", "knn", calibrate="isotonic")
    assert read_score(project) > min_chance_log_loss
    leak_scored_fold_to_reference_splits(monkeypatch)
    monkeypatch.setattr("foldwise.models.cross_validation._MAX_NESTED_CALIBRATION_ROWS", 0)
    assert rescore_without_cache(project) < min_chance_log_loss


def test_early_stopping_on_random_labels_scores_at_chance(project, monkeypatch):
    project.write_competition(simulate_noise(number_count=10), 0, metric="auc", validation={"folds": 15})
    project.write_model("m", "lightgbm", params={"learning_rate": 0.5, "rounds": 60})
    assert is_at_chance(read_score(project))
    leak_scored_fold_to_reference_splits(monkeypatch)
    assert rescore_without_cache(project) > 0.55


@pytest.mark.parametrize(
    ("ensemble", "key_change"),
    [({"method": "hill_climb"}, {"steps": 51}), ({"method": "stack", "kind": "logistic"}, {"seed": 1})],
)
def test_blend_of_30_random_models_scores_at_chance(project, monkeypatch, ensemble, key_change):
    project.write_competition(simulate_noise(row_count=600), 0, metric="auc", validation={"folds": 3})
    folds, rng = project.folds(), np.random.default_rng(1)
    for index in range(30):
        project.import_(f"m{index}", folds.assign(y=rng.random(600)))
    project.write_ensemble("blend", **ensemble)
    assert is_at_chance(read_score(project, "blend"), 600)
    leak_scored_rows_to_blends(monkeypatch)
    project.write_ensemble("blend", **ensemble, **key_change)
    assert read_score(project, "blend") > 0.6


@pytest.mark.parametrize("kind", ["lightgbm", "random_forest", "mlp", "ftrl"])
def test_learner_on_file_sorted_by_target_scores_as_if_unsorted(project, kind):
    """Category codes follow file order, so a learner that read them as numbers would recover the target.

    The baseline is the same rows unsorted, since a noise sample has spurious patterns in any order.
    """
    frame = simulate_noise().drop(columns="when")
    frame["name"] = [f"row{row}" for row in np.random.default_rng(1).permutation(ROW_COUNT)]
    project.write_competition(frame, 0, metric="auc").write_model("m", kind, params=SMALL_TABLE_PARAMS.get(kind, {}))
    unsorted_auc = read_score(project)
    # The default sort orders ties differently on different processors.
    frame = frame.sort_values("y", kind="stable")
    project.write_competition(frame, 0, metric="auc")
    assert is_at_chance(0.5 + rescore_without_cache(project) - unsorted_auc)
    codes = project.create_builder().competition.table.labeled_frame.values("name")
    assert roc_auc_score(frame["y"], codes) == 1


def test_visible_rows_of_time_fold_exclude_later_rows(project):
    project.write_competition(simulate_noise(), validation=TIME_VALIDATION)
    folds = project.create_builder().competition.folds
    assert [len(folds.get_visible_rows(split)) for split in (*folds.splits, SplitId("refit"))] == [1_100, 1_400, 1_500]
