import numpy as np
import pytest
from helpers import simulate_table
from model_helpers import MEAN_LEARNER_SOURCE, write_complementary_models


@pytest.mark.parametrize(
    "ensemble", [{"method": "hill_climb"}, {"method": "weights"}, {"method": "stack", "kind": "logistic"}]
)
def test_cross_fit_with_one_bad_member_beats_every_member(project, ensemble):
    write_complementary_models(project)
    project.write_model("bad", "knn", params={"k": 1}, features="colour")
    project.write_ensemble("e", **ensemble)
    assert project.blend()["name"][0] == "e"


@pytest.mark.parametrize("ensemble", [{"method": "hill_climb"}, {"method": "stack", "kind": "linear_svm"}])
def test_cross_fit_under_time_validation_reads_no_later_window_after_the_first(project, ensemble):
    frame = simulate_table(500).assign(order=range(500))
    validation = {"scheme": "time", "column": "order", "window": 80, "folds": 3}
    write_complementary_models(project, frame, validation=validation)
    project.write_ensemble("e", **ensemble)
    before = project.oof("e")
    frame.loc[320:, "y"] = 1 - frame["y"][320:]
    after = project.write_competition(frame, validation=validation).oof("e")
    np.testing.assert_array_equal(before[80:], after[80:])
    assert not np.allclose(before[:80], after[:80])


@pytest.mark.parametrize(
    "validation",
    [
        {"scheme": "time", "column": "when", "window": "3d", "folds": 2},
        {"scheme": "time", "column": "when", "window": "3d", "folds": 1},
        {"scheme": "holdout", "repeats": 2},
    ],
)
def test_hill_climb_that_submits_one_member_has_its_score(project, validation):
    project.write_competition(target="v", metric="rmse", validation=validation)
    project.write_model("good", "ridge")
    project.write_file("models/custom.py", MEAN_LEARNER_SOURCE.replace("self.mean)", "1e4)"))
    project.write_model("bad", "custom.py:Mean")
    project.write_ensemble("e", "hill_climb")
    scores = project.blend().set_index("name")["score"]
    assert project.test_predictions("e").equals(project.test_predictions("good"))
    assert scores["e"] == pytest.approx(scores["good"])
