import pytest
from helpers import simulate_table


@pytest.mark.parametrize("method", ["platt", "isotonic"])
def test_calibration_of_underconfident_model_lowers_log_loss(project, method):
    project.write_competition(simulate_table(2_000)).write_model("uncalibrated", "logistic", params={"C": 1e-4})
    project.write_file("models/calibrated.toml", {"extends": "uncalibrated", "calibrate": method})
    assert project.read_run_record("uncalibrated")["score"] > 0.6
    assert project.read_run_record("calibrated")["score"] < 0.5


def test_calibration_of_decision_scores_is_automatic(project):
    project.write_competition(simulate_table(1_000), validation={"folds": 3})
    project.write_model("svm", "vw", params={"loss": "hinge"})
    assert project.oof("svm")["y"].between(0, 1, inclusive="neither").all()
    assert project.read_run_record("svm")["score"] < 0.6
