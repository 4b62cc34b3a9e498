"""A run of release 0.1.0 is outdated only if a fault of that release affected it."""

import json

import numpy as np
import pytest
from helpers import simulate_table

TABLE = simulate_table(60)
REGRESSION = {"target": "v", "metric": "rmse"}
SQUARED_LOG = {"objective": "reg:squaredlogerror", "rounds": 2, "patience": 0}
FAST = {"rounds": 3, "patience": 1}


@pytest.mark.parametrize(
    ("kind", "params", "columns", "settings", "is_outdated"),
    [
        ("ridge", {}, {}, REGRESSION, False),
        ("ridge", {}, {"v": TABLE.v + 1.7e9}, REGRESSION, True),
        ("ridge", {}, {"v": TABLE.v * 1e-9}, REGRESSION, True),
        ("boost", FAST, {"v": TABLE.v + 1.7e9}, REGRESSION, False),
        ("logistic", {}, {"w": 1.1}, {"weight": "w"}, False),
        ("logistic", {}, {"w": 0.001}, {"weight": "w"}, True),
        ("boost", FAST, {"w": 0.001}, {"weight": "w"}, False),
        ("decision_tree", {}, {"z": 987654321 + np.arange(60) % 4}, {}, True),
        ("lightgbm", FAST, {"z": 987654321 + np.arange(60) % 4}, {}, False),
        ("lightgbm", FAST | {"objective": "regression", "subsample": 0.9}, {}, REGRESSION, False),
        ("lightgbm", FAST | {"objective": "quantile"}, {}, REGRESSION, True),
        ("xgboost", SQUARED_LOG, {}, REGRESSION, False),
        ("xgboost", SQUARED_LOG, {}, REGRESSION | {"metric": "rmsle"}, True),
    ],
)
def test_release_run_is_outdated_only_if_affected(project, kind, params, columns, settings, is_outdated):
    project.write_competition(TABLE.assign(**columns), 0, validation={"folds": 2}, **settings)
    project.write_model("model", kind, params=params)
    project.model()
    run = project.create_builder().require_run("model")
    record = json.loads((run.directory / "run.json").read_bytes())
    del record["fit_revision"]
    (run.directory / "run.json").write_text(json.dumps(record))

    assert (project.create_builder().catalog.find_run("model") is None) == is_outdated
    project.model()
    assert (project.create_builder().require_run("model").key != run.key) == is_outdated
