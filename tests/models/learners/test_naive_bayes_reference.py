import numpy as np
import pytest
from scipy import sparse
from sklearn.naive_bayes import ComplementNB, MultinomialNB

from foldwise.models import Examples, Job
from foldwise.models.learners import LEARNERS


@pytest.mark.parametrize(("kind", "reference"), [("multinomial_nb", MultinomialNB), ("complement_nb", ComplementNB)])
def test_naive_bayes_with_weights_matches_scikit_learn(kind, reference):
    rng = np.random.default_rng(0)
    x = sparse.csr_matrix(rng.poisson(0.5, (90, 12)), dtype=np.float32)
    y, weights = np.arange(90) % 3, rng.random(90)
    actual = LEARNERS[kind](smoothing=0.5).fit(Examples(x, y, weights), Job("multiclass", 3, "logloss", 0)).predict(x)
    expected = reference(alpha=0.5).fit(x, y, weights).predict_joint_log_proba(x)
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), atol=1e-4)
