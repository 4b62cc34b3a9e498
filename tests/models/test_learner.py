"""The derived properties of `Job`, and the learners' resource estimates."""

from dataclasses import replace

import pytest

from foldwise.models import Job, Learner
from foldwise.models.learners import LEARNERS
from foldwise.models.resource_estimates import DataShape

SHAPE = DataShape(10_000, 2_000, 1, False, 20, 5, 100, 0, 0)
KINDS_WITH_UNKNOWN_RUNTIME = {"decision_tree", "adaboost", "naive_bayes", "pnn", "vw", "slope_one", "nmf"}


@pytest.mark.parametrize(
    ("fit_context", "expected"),
    [
        (Job("binary", 2, "auc", 0), ("logistic", 1, True)),
        (Job("multiclass", 2, "auc", 0), ("softmax", 2, False)),
        (Job("regression", 0, "rmse", 0), ("squared", 1, False)),
        (Job("regression", 0, "mae", 0), ("absolute", 1, False)),
    ],
)
def test_job_for_each_task_derives_objective_and_output_count(fit_context, expected):
    assert (fit_context.objective, fit_context.output_count, fit_context.stops_on_auc) == expected


@pytest.mark.parametrize("kind", LEARNERS)
def test_estimate_resources_with_more_rows_increases(kind):
    learner = LEARNERS[kind]()
    small, large = (learner.estimate_resources(shape) for shape in (SHAPE, replace(SHAPE, train_row_count=100_000)))
    assert 0 < small.memory_bytes < large.memory_bytes
    assert (small.runtime is None) == (kind in KINDS_WITH_UNKNOWN_RUNTIME)
    if small.runtime:
        assert 0 < small.runtime.fixed_seconds < large.runtime.fixed_seconds
        assert (small.runtime.seconds_per_round > 0) == (learner.round_type is not None)


def test_estimate_resources_for_user_learner_has_memory_but_no_runtime():
    estimate = Learner().estimate_resources(SHAPE)
    assert estimate.memory_bytes > 4 * SHAPE.train_row_count * SHAPE.dense_width
    assert estimate.runtime is None


def test_estimate_resources_on_gpu_has_slower_startup_and_faster_rounds():
    cpu, gpu = (LEARNERS["catboost"](device=device).estimate_resources(SHAPE).runtime for device in ("cpu", "gpu"))
    assert gpu.fixed_seconds > cpu.fixed_seconds
    assert gpu.seconds_per_round < cpu.seconds_per_round


def test_estimate_resources_with_non_numeric_library_param_uses_default():
    learner_class = LEARNERS["lightgbm"]
    default_estimate = learner_class().estimate_resources(SHAPE)
    assert learner_class(max_bin="63").estimate_resources(SHAPE) == default_estimate
    assert learner_class(max_bin=63).estimate_resources(SHAPE) != default_estimate
