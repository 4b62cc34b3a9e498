"""Properties of the learners that have their own numba kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from property_testing import deterministic, random_generators

from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.features.views import HashedView
from foldwise.models import Examples, Job
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learners import LEARNERS
from foldwise.models.spec import FitOptions
from foldwise.storage.columns import Column, Frame

RATING_KINDS = ["baseline", "user_knn", "item_knn", "slope_one", "mf", "svdpp", "nmf", "bayesian_fm"]
KINDS_BY_TASK = {
    "binary": ["boost", "mlp", "realmlp", "ftrl", "fm", "ffm", "sparse_mlp"],
    "regression": ["boost", "mlp", *RATING_KINDS],
}


def generate_frame(rng, row_count):
    numbers = rng.normal(size=row_count) * 10.0 ** rng.integers(-5, 6)
    numbers[rng.random(row_count) < rng.choice([0, 0.3, 1])] = np.nan
    columns = {}
    for role, level_count in {"user": rng.integers(2, 30), "item": rng.integers(2, 300)}.items():
        codes = rng.integers(0, level_count, row_count).astype(np.uint16)
        columns[role] = Column("category", "", codes, "uint16", int(level_count), side=role)
    return Frame(columns | {"x": Column.from_numbers(numbers)}, range(row_count))


def fit_model(task, kind, data, thread_count):
    learner = LEARNERS[kind](**{key: 3 for key in ("rounds", "passes") if key in LEARNERS[kind].model_fields})
    job = Job(task, 2, "rmse", 7, thread_count)
    return FittedModel(FitPlan(lambda: learner, FitOptions(), PROBLEM_TYPES[task], 1, False, job), data)


@pytest.mark.parametrize(("task", "kind"), [(task, kind) for task, kinds in KINDS_BY_TASK.items() for kind in kinds])
@given(rng=random_generators, row_count=st.integers(2, 150))
@settings(deterministic, max_examples=15)
def test_kernel_predictions_are_finite_and_independent_of_threads_and_batch(task, kind, rng, row_count):
    frame = generate_frame(rng, row_count)
    y_true = rng.integers(0, 2, (row_count, 1)) + (1.0 if task == "regression" else 0)
    serial_model, parallel_model = (fit_model(task, kind, LabeledFrame(frame, y_true), count) for count in (1, 3))
    predictions = serial_model.predict(frame)
    assert np.isfinite(predictions).all()
    np.testing.assert_array_equal(parallel_model.predict(frame), predictions)
    subset = rng.permutation(row_count)[: 1 + row_count // 2]
    np.testing.assert_allclose(serial_model.predict(frame.take(subset)), predictions[subset], rtol=1e-4, atol=1e-5)


@given(random_generators, st.integers(2, 150))
@deterministic
def test_ftrl_with_flipped_labels_predicts_the_complement(rng, row_count):
    frame, labels = generate_frame(rng, row_count), rng.integers(0, 2, row_count)
    view = HashedView(18, None)
    view.fit(frame)
    x, job = view.apply(frame), Job("binary", 2, "logloss", 0)
    original, flipped = (LEARNERS["ftrl"](l1=0.0).fit(Examples(x, y), job).predict(x) for y in (labels, 1 - labels))
    np.testing.assert_allclose(original, 1 - flipped, atol=1e-5)
