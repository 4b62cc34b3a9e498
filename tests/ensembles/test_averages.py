import numpy as np
import pytest
from model_helpers import write_complementary_models
from scipy.special import expit, logit
from scipy.stats import spearmanr


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({}, lambda a, b: (a + b) / 2),
        ({"weights": [3, 1]}, lambda a, b: 0.75 * a + 0.25 * b),
        ({"space": "logit"}, lambda a, b: expit((logit(a) + logit(b)) / 2)),
        ({"space": "geometric"}, lambda a, b: np.sqrt(a * b)),
    ],
)
def test_mean_in_each_space_matches_formula(project, settings, formula):
    write_complementary_models(project)
    project.write_ensemble("e", "mean", members=["x", "colour"], **settings)
    for read_predictions in (project.oof, project.test_predictions):
        expected = formula(read_predictions("x"), read_predictions("colour"))
        np.testing.assert_allclose(read_predictions("e"), expected, atol=1e-6)


def test_mean_in_rank_space_orders_by_mean_rank_and_gives_probabilities(project):
    write_complementary_models(project)
    project.write_ensemble("e", "mean", space="rank")
    assert spearmanr(project.oof("e"), project.oof("x").rank() + project.oof("colour").rank()).statistic > 0.9999
    assert project.read_run_record("e")["score"] < project.read_run_record("colour")["score"]


def test_vote_of_three_members_follows_majority(project):
    project.write_competition(metric="accuracy")
    kinds = ("logistic", "knn", "naive_bayes")
    for kind in kinds:
        project.write_model(kind, kind)
    project.write_ensemble("e", "vote")
    vote_counts = sum((project.oof(kind)["y"] > 0.5).astype(int) for kind in kinds)
    assert set(vote_counts) == {0, 1, 2, 3}
    assert ((project.oof("e")["y"] > 0.5) == (vote_counts >= 2)).all()
