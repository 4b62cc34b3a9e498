import numpy as np
from helpers import simulate_table


def test_fitted_threshold_on_a_rare_class_improves_f1(project):
    frame = simulate_table(3_000)
    project.write_competition(frame.assign(y=(frame["v"] > 70).astype(int), x=frame["x"].round()), metric="f1")
    project.write_model("m", "logistic", params={"C": 0.01})
    record = project.read_run_record("m")
    assert record["decision"]["cuts"][0][0] < 0.35
    assert record["score"] > 0.3


def test_fitted_cuts_on_shrunken_ordinal_predictions_recover_every_class(project):
    frame = simulate_table(2_000)
    project.write_competition(frame.assign(y=np.digitize(frame["v"], [10, 16, 25, 40]) + 3), metric="qwk")
    project.write_model("m", "ridge", params={"alpha": 20_000.0})
    assert project.read_run_record("m")["score"] > 0.7
    assert set(project.read_submission("m")["y"]) == set("34567")
