import numpy as np

from foldwise.features.views import Table
from foldwise.models.learner import Examples, Job
from foldwise.models.learners import lightgbm


def test_fast_auc_gives_the_curve_of_lightgbms_own(monkeypatch):
    rng = np.random.default_rng(0)
    # Rounding gives tied predictions.
    matrix = rng.normal(size=(2, 2_000, 3)).round().astype(np.float32)
    train, valid = (Examples(Table(x, []), (x.sum(axis=1) + rng.normal(size=len(x)) > 1) * 1) for x in matrix)
    learner, context, calls = lightgbm.LightGbm(), Job("binary", 2, "auc", 0), []
    create_metric = lightgbm._create_auc_metric
    monkeypatch.setattr(lightgbm, "_create_auc_metric", lambda labels: calls.append(None) or create_metric(labels))
    curve = learner.fit_rounds(train, context, 20, valid).curve
    monkeypatch.setattr(lightgbm, "_MIN_FAST_AUC_ROWS", np.inf)
    assert learner.fit_rounds(train, context, 20, valid).curve == curve
    assert len(calls) == 1
