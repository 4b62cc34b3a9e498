import numpy as np
import pandas as pd
import pytest


def score_losses(project, event_logit_scale, *losses, **params):
    """Return the concordance under each of `losses`, where `a` decides whether an event occurs, and `b` when."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 600)).round(3)
    events = rng.logistic(size=600) < event_logit_scale * a if event_logit_scale else np.ones(600, bool)
    times = np.where(events, np.exp(b), 50 + rng.random(600)).round(4)
    table = pd.DataFrame({"id": range(600), "a": a, "b": b, "v": times, "died": events.astype(int)})
    project.write_competition(table, target="v", metric="concordance", event="died", validation={"folds": 3})
    for loss in losses:
        project.write_model(loss, "boost", params={"survival_loss": loss, "learning_rate": 0.2, "depth": 1} | params)
    builder = project.create_builder()
    return [builder.require_run(loss).score for loss in losses]


@pytest.mark.parametrize("params", [{"patience": 10}, {"patience": 0, "rounds": 60}])
def test_two_part_model_beats_one_regression_when_the_parts_have_different_causes(project, params):
    two_part_score, regression_score = score_losses(project, 3, "two_part", "kaplan_meier", **params)
    assert two_part_score > regression_score + 0.005


def test_two_part_model_without_censored_rows_is_a_regression(project):
    assert score_losses(project, 0, "two_part", rounds=60)[0] > 0.9
