"""Behavior that all rating learners share."""

import pandas as pd
import pytest
from rating_helpers import write_ratings_competition

from foldwise import FoldwiseError
from foldwise.models.learners import LEARNERS


@pytest.mark.parametrize("kind", [kind for kind in LEARNERS if LEARNERS[kind].needs_ratings])
def test_predict_on_new_rows_matches_run_and_uses_baseline_for_unseen_users(project, kind):
    write_ratings_competition(project)
    project.write_model("m", kind)
    project.write_model("base", "baseline")
    project.blend("m")
    test = pd.read_csv(project.root / "competition/test.csv")
    predictions = project.predict("m", test)["rating"]
    assert predictions.tolist() == pytest.approx(project.test_predictions("m")["rating"].tolist())
    assert predictions.between(0.5, 5).all()
    assert project.predict("m", test[5:6])["rating"][5] == pytest.approx(predictions[5])

    actual, expected = (project.predict(name, test.assign(userId=999))["rating"].tolist() for name in ("m", "base"))
    has_separate_biases = kind in ("mf", "svdpp", "bayesian_fm")
    assert actual == pytest.approx(expected, abs=0.75 if has_separate_biases else 1e-9)


def test_blend_of_rating_learners_and_trees_beats_baseline(project):
    write_ratings_competition(project)
    for kind in ("baseline", "bayesian_fm", "boost"):
        project.write_model(kind, kind)
    project.write_ensemble("blend", "weights")
    scores = project.blend().set_index("name")["score"]
    assert scores["blend"] < 0.8 * scores["baseline"]


def test_rating_learner_without_user_and_item_roles_raises(project):
    project.write_competition(target="v", metric="rmse")
    project.write_model("m", "mf")
    with pytest.raises(FoldwiseError, match="roles `user` and `item`"):
        project.model()
