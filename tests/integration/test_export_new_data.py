"""A bundle of a forecast with a side table, on a hidden directory whose history and side rows are newer."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import Project, run_shell


def simulate_sales():
    rng = np.random.default_rng(0)
    days, stores = np.divmod(np.arange(3 * 134), 3)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    sales = rng.poisson(20 * (1 + stores) * (1 + days / 100))
    sales = pd.DataFrame(
        {"id": range(len(days)), "date": dates, "store": [f"s{store}" for store in stores], "y": sales}
    )
    visits = sales[["store", "date"]].sample(600, replace=True, random_state=0).assign(spend=rng.random(600).round(3))
    return sales, visits


@pytest.mark.slow
def test_bundle_reproduces_submission_and_reads_newer_files(tmp_path):
    sales, visits = simulate_sales()
    old_sales, old_visits = sales[:-21], visits[visits.date < sales.date.iloc[-21]]
    project = Project(tmp_path / "workspace")
    project.write_file("competition/visits.csv", old_visits)
    tables = {"visits": {"path": "visits.csv", "on": "store"}}
    project.write_competition(old_sales, 21, metric="rmse", forecast={"time": "date", "series": "store"}, tables=tables)
    steps = [{"use": "rolling"}, {"use": "aggregate_table", "table": "visits"}, {"use": "drop", "columns": "date"}]
    project.write_recipe("history", *steps)
    project.write_model("linear", "ridge", features="history")
    project.write_model("last", "naive")
    project.write_ensemble("both", "mean")
    project.blend("both")
    submission = pd.read_csv(project.root / "submissions/both.csv")
    project.export("both", tmp_path / "bundle")

    hidden = tmp_path / "hidden"
    hidden.mkdir()
    for name, frame in {"train": old_sales, "test": sales[-21:].drop(columns="y"), "visits": visits}.items():
        frame.to_csv(hidden / f"{name}.csv", index=False)
    expected = project.predict("both", hidden / "test.csv", hidden / "train.csv", {"visits": hidden / "visits.csv"})
    without_visits = project.predict("both", hidden / "test.csv", hidden / "train.csv", {"visits": old_visits})
    assert not np.allclose(expected.y, without_visits.y)
    shutil.copyfile(project.root / "competition/test.csv", tmp_path / "test.csv")
    shutil.rmtree(project.root)

    run_shell("python bundle/predict.py test.csv old.csv; python bundle/predict.py hidden new.csv", tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "old.csv"), submission)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new.csv"), expected)
