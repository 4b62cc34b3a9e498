import numpy as np
import pytest
from helpers import simulate_table


def test_compare_finds_slice_where_models_differ(project):
    frame = simulate_table(4_000).drop(columns="when")
    noise = np.random.default_rng(1).normal(size=len(frame))
    frame["v"] = frame["x"] + 3 * frame["z"] * (frame["colour"] == "red") + noise
    project.write_competition(frame, target="v", metric="rmse")
    project.write_model("linear", "ridge")
    project.write_model("trees", "boost")
    comparison = project.compare("linear", "trees")
    assert comparison.verdict == "trees is better."
    assert "colour: red" in [row["slice"] for row in comparison.slices]
    assert np.mean([row["difference"] for row in comparison.folds]) == pytest.approx(comparison.difference.value)
    assert project.board()["tied"].tolist() == [True, False]
