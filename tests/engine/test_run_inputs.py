"""The `predictions` step and `offset`."""

import shutil

import numpy as np
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES
from noise_tables import CHANCE_CORRELATION, compute_oof_correlation, write_noise_competition

from foldwise.errors import FoldwiseError

FEW_ROUNDS = {"rounds": 20, "patience": 3, "learning_rate": 0.3}


def assert_predict_matches_test_predictions(project, name):
    actual = project.predict(name, project.root / "competition/test.csv")
    expected = project.read_submission(name)
    np.testing.assert_allclose(actual.iloc[:, 1:].astype(float), expected.iloc[:, 1:].astype(float), rtol=1e-4)


def write_split_signal(project, **settings):
    """Write a model "base" that sees only `x`, and a recipe "colour" with the rest of the signal."""
    project.write_competition(**{"validation": SCHEMES["kfold"]} | settings)
    for name in ("x", "colour"):
        project.write_recipe(name, {"use": "select", "columns": name})
    project.write_model("base", "ridge" if settings.get("target") == "v" else "logistic", features="x")


def test_residual_model_on_noise_stays_at_chance_unless_it_reads_stored_predictions(project):
    frame = write_noise_competition(project)
    project.write_recipe("nested", {"use": "predictions", "runs": "base"})
    project.write_model("residual", "ridge", features="nested", offset="base", params={"alpha": 0.01})
    assert abs(compute_oof_correlation(project, "residual", frame)) < CHANCE_CORRELATION

    stored = {"use": "predictions", "runs": "base", "nested": False}
    project.write_recipe("stored", stored, {"use": "expression", "add": {"start": "base_pred + 0"}})
    project.write_model("control", "ridge", features="stored", offset_column="start", params={"alpha": 0.01})
    assert compute_oof_correlation(project, "control", frame) > 2 * CHANCE_CORRELATION


@pytest.mark.parametrize("scheme", ["kfold", "time"])
def test_offset_under_rmsle_adds_the_missing_signal_and_is_replayed(project, scheme):
    write_split_signal(project, target="v", metric="rmsle", validation=SCHEMES[scheme])
    project.write_model("residual", "ridge", features="colour", offset="base")
    # The noise of log(v) has a standard deviation of 0.35.
    assert project.read_run_record("residual")["score"] < 0.39
    assert project.read_run_record("base")["score"] > 0.45
    assert_predict_matches_test_predictions(project, "residual")


def test_offset_under_smape_is_fitted_on_the_log_scale_of_the_metric(project):
    frame = simulate_table()
    frame["v"] = np.exp(2 * frame["x"] + (frame["colour"] == "red"))
    write_split_signal(project, frame=frame, target="v", metric="smape", validation=SCHEMES["holdout"])
    project.write_model("residual", "ridge", features="colour", offset="base")
    assert project.read_run_record("residual")["score"] < 0.25 * project.read_run_record("base")["score"]


@pytest.mark.parametrize(("kind", "class_count"), [("boost", 2), ("boost", 3), ("lightgbm", 3)])
def test_offset_for_classification_starts_from_the_log_odds(project, kind, class_count):
    frame = simulate_table()
    frame["y"] = frame["v"].rank().sub(1) * class_count // len(frame)
    write_split_signal(project, frame=frame)
    project.write_model(
        "unchanged", kind, features="colour", offset="base", params={"learning_rate": 1e-6, "rounds": 2}
    )
    np.testing.assert_allclose(project.oof("unchanged"), project.oof("base"), atol=1e-3)
    project.write_model("residual", kind, features="colour", offset="base", params=FEW_ROUNDS)
    assert project.read_run_record("residual")["score"] < 0.85 * project.read_run_record("base")["score"]


def test_predictions_of_a_stack_are_replayed_after_the_cache_is_deleted(project):
    write_split_signal(project, validation=SCHEMES["holdout"])
    project.write_ensemble("stack", "stack", kind="logistic", members=["base"], passthrough="colour")
    project.write_recipe("level2", {"use": "predictions", "runs": "stack"}, {"use": "select", "columns": "*_pred"})
    project.write_model("top", "logistic", features="level2")
    assert project.read_run_record("top")["score"] < 0.85 * project.read_run_record("base")["score"]
    shutil.rmtree(project.root / ".cache")
    assert_predict_matches_test_predictions(project, "top")


def test_model_key_follows_the_content_of_its_source_but_not_its_name(project):
    write_split_signal(project)

    def compute_key(source):
        project.write_model("residual", "lightgbm", offset=source)
        return project.create_builder().catalog.models.get_model("residual").key

    project.write_model("renamed", "logistic", features="x", postprocess={"use": "clip", "min": 0.1})
    project.write_model("changed", "logistic", features="x", params={"C": 0.5})
    assert compute_key("base") == compute_key("renamed") != compute_key("changed")


@pytest.mark.parametrize(
    ("source", "message"),
    [("blend", "blend > residual > blend"), ("bsae", "no model or ensemble 'bsae'"), ("broken", "which failed")],
)
def test_offset_with_invalid_source_raises(project, source, message):
    write_split_signal(project)
    project.write_model("broken", "ridge")
    project.write_ensemble("blend", "mean", members=["base", "res*"])
    project.write_model("residual", "lightgbm", offset=source)
    with pytest.raises(FoldwiseError, match=message):
        project.model("residual")


def test_predictions_of_an_earlier_run_require_nested_false(project):
    write_split_signal(project)
    reference = f"base@{project.create_builder().require_run('base').key}"
    with pytest.raises(FoldwiseError, match="nested = false"):
        project.build_dataset({"use": "predictions", "runs": reference})
    dataset = project.build_dataset({"use": "predictions", "runs": reference, "nested": False, "link": False})
    np.testing.assert_allclose(dataset[f"{reference}_pred"][:300], project.oof("base")["y"])
