import pytest

from foldwise.execution import local_executor
from foldwise.execution.thread_planning import Workload
from foldwise.models.learners.mlp import Mlp


@pytest.mark.parametrize(
    ("workload", "core_count", "expected"),
    [
        (Workload(5, 0.95), 2, [2, 2, 1]),
        (Workload(5, 0.95), 8, [4, 1]),
        (Workload(5, 0.5), 16, [5]),
        (Workload(5, 0.0), 8, [5]),
        (Workload(5, 0.0, min_core_count=3), 8, [2, 2, 1]),
        (Workload(0, 0.9), 4, []),
    ],
)
def test_plan_waves_returns_fastest_schedule(workload, core_count, expected):
    assert workload.plan_waves(core_count) == expected


def test_count_useful_cores_of_serial_tasks_is_at_most_their_count():
    assert Workload(5).estimate_speedup(16) == 5
    assert Workload(5).count_useful_cores(16) == 5
    assert Workload(5).count_useful_cores(4) == 3
    assert Workload(1, 0.98).count_useful_cores(16) > 12


@pytest.mark.parametrize(
    ("settings", "core_count", "parallel_fraction", "expected"),
    [
        ({}, 2, 0.9, [1, 1, 1, 1, 2]),
        ({}, 16, 0.9, [3] * 5),
        ({}, 2, None, [1] * 5),
        ({}, 16, 0.0, [1] * 5),
        ({"validation": {"scheme": "holdout"}}, 16, 0.9, [8, 8]),
    ],
)
def test_model_gives_idle_cores_to_fits_that_use_threads(
    project, monkeypatch, settings, core_count, parallel_fraction, expected
):
    thread_counts, run_epochs = [], Mlp.run_epochs

    def record_thread_count(self, state, fit_context):
        thread_counts.append(fit_context.threads)
        return run_epochs(self, state, fit_context)

    monkeypatch.setattr(local_executor, "get_cpu_count", lambda: core_count)
    monkeypatch.setattr(Mlp, "run_epochs", record_thread_count)
    monkeypatch.setattr(Mlp, "estimate_parallel_fraction", lambda *_: parallel_fraction)
    project.write_competition(**settings).write_model("m", "mlp", params={"rounds": 1, "patience": 0, "hidden": [4]})
    project.model("m")
    assert thread_counts == expected
