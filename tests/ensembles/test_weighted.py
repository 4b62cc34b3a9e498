import numpy as np
import pandas as pd
from helpers import simulate_table


def test_weights_for_two_targets_under_rmsle_are_separate_and_on_log_scale(project):
    frame = simulate_table()
    frame["u"] = np.exp(frame["z"] + 4)
    project.write_competition(frame, target=["v", "u"], metric="rmsle")
    for name in ("x", "z"):
        project.write_recipe(name, {"use": "select", "columns": name})
        project.write_model(name, "ridge", features=name)
    project.write_ensemble("weighted", "hill_climb")
    project.write_ensemble("unweighted", "mean")
    record = project.read_run_record("weighted")
    weights = pd.DataFrame([entry["weights"] for entry in record["weighting"]], ["v", "u"], list(record["members"]))
    assert min(weights.loc["v", "x"], weights.loc["u", "z"]) > 0.85
    expected = (np.log1p(project.oof("x")) + np.log1p(project.oof("z"))) / 2
    np.testing.assert_allclose(np.log1p(project.oof("unweighted")), expected)
