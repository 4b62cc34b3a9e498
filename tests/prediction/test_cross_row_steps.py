"""`predict` with steps that read across rows, and with models that had no test file."""

import json
import logging

import pandas as pd
import pytest
from helpers import simulate_table

CODE = """
def center(frame):
    return frame.assign(x=frame.x - frame.x.mean()).sort_values("z").reset_index(drop=True)

def add_lag(frame):
    return {"lag": frame.x.shift()}
"""
CENTERING_STEPS = [{"use": "custom.py:center"}, {"use": "expression", "add": {"x": "x - AVG(x)"}}]


def write_ridge_project(project, step):
    frame = simulate_table().drop(columns="when")
    project.write_competition(frame, target="v", metric="rmse", validation={"folds": 2})
    project.write_file("features/custom.py", CODE)
    project.write_recipe("made", step)
    project.write_model("m", "ridge", features="made")
    return pd.read_csv(project.root / "competition/test.csv")


@pytest.mark.parametrize("step", CENTERING_STEPS, ids=["function", "expression"])
def test_predict_with_a_shared_statistic_is_independent_of_the_batch(project, step):
    test = write_ridge_project(project, step)
    rows = test[:3].assign(x=[test["x"][0], 0.1234567, 1e4])
    together = project.predict("m", rows)["v"].tolist()
    assert together[0] == pytest.approx(project.test_predictions("m")["v"].iloc[0])
    assert together[1] == pytest.approx(project.predict("m", rows[1:2])["v"].iloc[0])


def test_predict_with_a_lag_reads_the_preceding_new_row(project):
    test = write_ridge_project(project, {"use": "custom.py:add_lag", "columns": "x"})
    rows = test[:2].assign(x=[1e3, test["x"][1]])
    assert project.predict("m", rows)["v"].iloc[1] != pytest.approx(project.test_predictions("m")["v"].iloc[1])


@pytest.mark.parametrize("has_stored_refit", [True, False])
def test_predict_without_a_test_file_uses_the_latest_rows(project, has_stored_refit):
    frame = simulate_table().assign(v=lambda rows: rows.index * 1.0)
    project.write_competition(frame, 0, target="v", metric="rmse", validation={"scheme": "time", "column": "when"})
    project.write_model("m", "constant")
    run = project.create_builder().require_run("m")
    if not has_stored_refit:
        next(run.directory.glob("fits/refit*.model")).unlink()
    assert project.predict("m", frame[:1])["v"].iloc[0] == pytest.approx(frame["v"].mean())
    assert project.status()["state"].tolist() == ["current"]


def test_predict_after_a_library_upgrade_warns_and_keeps_the_run(project, caplog, monkeypatch):
    test = write_ridge_project(project, {"use": "scale"})
    path = project.create_builder().require_run("m").directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"libraries": {"numpy": "1.0"}}))
    monkeypatch.setattr(logging.getLogger("foldwise"), "propagate", True)
    project.predict("m", test)
    assert "m uses a stored run made with numpy 1.0" in caplog.text
    assert len(project.list_entries("runs/results")) == 1
