"""Aggregates of new main rows, from stored and from new side rows."""

import numpy as np
import pandas as pd
import pytest
from aggregation_reference import DAY, START, simulate_tables, write_tables
from helpers import Project
from prediction_helpers import assert_predict_matches_submission

STEPS = [
    {"table": "orders", "stats": ["count", "mean", "mode", "set", "since_last"], "windows": ["all", "20d"]},
    {"table": "items", "by": "products.aisle", "add": {"load": 'price * "products.mass"'}, "columns": "load"},
    {"table": "items", "stats": "count", "rollup": "mean"},
    {"table": "items", "stats": "target_mean"},
    {"table": "alerts", "stats": "max"},
]


def write_model(project, tables):
    write_tables(project, tables, validation={"scheme": "kfold", "folds": 2})
    project.write_recipe("aggregates", *({"use": "aggregate_table"} | step for step in STEPS))
    project.write_model("m", "logistic", features="aggregates")
    return project


@pytest.fixture(scope="module")
def tables():
    """Tables in which the test rows, and only they, follow day 60."""
    tables = simulate_tables()
    tables["main"].loc[45:, "date"] = START + 70 * DAY
    return tables


@pytest.fixture(scope="module")
def trained(tables, tmp_path_factory):
    return write_model(Project(tmp_path_factory.mktemp("aggregates")), tables)


def test_predict_reproduces_submission(trained):
    assert_predict_matches_submission(trained, "m")


def test_predict_with_new_side_rows_equals_model_that_stored_them(trained, tables, project):
    orders = pd.DataFrame({"order": ["n1", "n2"], "customer": ["c1", "c11"], "placed": START + 65 * DAY})
    orders = orders.assign(amount=[9.0, 2.5], status="paid")
    items = pd.DataFrame({"order": ["n1", "n2", "n2"], "shipped": START + 66 * DAY, "quantity": 2, "product": "p1"})
    new_tables, rows = {"orders": orders, "items": items.assign(price=3.0)}, tables["main"][45:].drop(columns="y")
    write_model(project, tables | {name: pd.concat([tables[name], new]) for name, new in new_tables.items()})
    expected = project.predict("m", rows)["y"]
    assert not np.allclose(trained.predict("m", rows)["y"], expected)
    np.testing.assert_allclose(trained.predict("m", rows, tables=new_tables)["y"], expected, rtol=1e-5)
