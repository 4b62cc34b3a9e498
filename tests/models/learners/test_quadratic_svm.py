import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC, LinearSVR

from foldwise.models.learner import Examples, Job
from foldwise.models.learners.quadratic_svm import QuadraticSvm


def expand_rows(x, max_entries):
    """Return `x` beside 1.5 times the product of each pair of a row's `max_entries` largest values."""
    largest = np.where(np.argsort(np.argsort(-abs(x))) < max_entries, x, 0)
    return np.column_stack([x, *(1.5 * one * other for one, other in itertools.combinations(largest.T, 2))])


@pytest.mark.parametrize(("task", "max_entries"), [("binary", 40), ("multiclass", 2), ("regression", 40)])
def test_quadratic_svm_matches_liblinear_on_explicit_products(task, max_entries):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 5)) * (rng.random((150, 5)) < 0.7)
    signal, weights = x[:, 0] * x[:, 1] + x[:, 2], rng.uniform(0.5, 2, 150)
    y = {"binary": (signal > 0).astype(int), "multiclass": np.digitize(signal, [-0.5, 0.5])}.get(task)
    y = (signal - signal.mean()) / signal.std() if y is None else y
    learner, matrix = QuadraticSvm(passes=200, max_entries=max_entries), sparse.csr_matrix(x)
    fit_context = Job(
        task, {"binary": 2, "multiclass": 3}.get(task, 0), "rmse" if task == "regression" else "logloss", 0
    )
    actual = learner.fit(Examples(matrix, y, weights), fit_context).predict(matrix)
    expanded, settings = expand_rows(x / np.sqrt(np.square(x).sum(axis=1).mean()), max_entries), {"C": 0.4, "tol": 1e-8}
    if task == "regression":
        expected = LinearSVR(loss="squared_epsilon_insensitive", **settings).fit(expanded, y, weights).predict(expanded)
    else:
        expected = LinearSVC(**settings).fit(expanded, y, weights).decision_function(expanded)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
