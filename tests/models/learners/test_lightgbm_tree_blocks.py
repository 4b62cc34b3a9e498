"""The `lightgbm` learner predicts with one block of trees at a time."""

import numpy as np
import pytest

from foldwise.features.views import Table
from foldwise.models import Examples, Job
from foldwise.models.learners import LEARNERS


@pytest.mark.parametrize(("task", "class_count"), [("binary", 2), ("multiclass", 3), ("regression", 0)])
def test_predict_by_tree_blocks_matches_booster(task, class_count):
    x = Table(np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32), [])
    y = np.digitize(x.matrix[:, 0], [0, 1][: class_count - 1])
    model = LEARNERS["lightgbm"](rounds=150).fit(Examples(x, y), Job(task, class_count, "logloss", 0))
    np.testing.assert_allclose(model.predict(x), model.booster.predict(x.matrix), atol=1e-12)
