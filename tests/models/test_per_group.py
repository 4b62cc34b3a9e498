import numpy as np
import pytest
from helpers import simulate_table
from model_helpers import SCHEMES, write_mean_model


def test_per_with_rare_and_unseen_levels_uses_global_model_only_for_those(project):
    frame = simulate_table()
    frame.loc[[5, 6, 390], "colour"] = "pink"
    frame.loc[391, "colour"] = "unseen"
    project.write_competition(frame, target="v", metric="rmse", validation=SCHEMES["time"])
    write_mean_model(project, "m", per="colour", per_min_rows=10)
    train = frame[:300]
    expected = frame["colour"][300:].map(train.groupby("colour")["v"].mean().drop("pink")).fillna(train["v"].mean())
    np.testing.assert_allclose(project.test_predictions("m")["v"], expected)


@pytest.mark.parametrize("kind", ["ftrl", "lightgbm"])
def test_per_with_opposite_slopes_by_group_beats_global_model(project, kind):
    frame = simulate_table(3_000)
    frame["group"] = (frame["z"] > 0).astype(int)
    frame["y"] = (frame["x"] > 0).astype(int) ^ frame["group"]
    project.write_competition(frame, metric="auc")
    params = {"num_leaves": 2, "patience": 0, "rounds": 30} if kind == "lightgbm" else {}
    project.write_model("global", kind, params=params)
    project.write_model("grouped", kind, params=params, per="group", per_min_rows=100)
    assert project.read_run_record("global")["score"] < 0.6
    assert project.read_run_record("grouped")["score"] > 0.95
