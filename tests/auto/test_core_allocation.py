import time
from concurrent.futures import Future

import pytest

from foldwise.auto import budget, controller, core_allocation, tasks
from foldwise.auto.blender import Blender
from foldwise.auto.core_allocation import distribute_idle_cores, plan_local_workers
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.profile import profile_dataset
from foldwise.auto.recipes import RecipeCandidate
from foldwise.auto.second_level import SecondLevel
from foldwise.auto.state import AutoState
from foldwise.execution.thread_planning import Workload
from foldwise.utils import system_resources


def set_machine(monkeypatch, core_count, memory_bytes=64e9):
    for module in (core_allocation, budget):
        monkeypatch.setattr(module, "get_cpu_count", lambda: core_count)
        monkeypatch.setattr(module, "get_usable_memory", lambda: memory_bytes)


@pytest.mark.parametrize(
    ("core_count", "memory_bytes", "time_limit", "expected"),
    [
        (16, 64e9, 60, (16, 1)),
        (64, 256e9, 60, (32, 2)),
        (16, 2.5e9, 60, (4, 4)),
        (16, 64e9, 1e-3, (4, 4)),
        (4, 64e9, 1e-3, (4, 1)),
        (2, 1e8, 60, (1, 2)),
    ],
)
def test_plan_uses_every_core(project, monkeypatch, core_count, memory_bytes, time_limit, expected):
    set_machine(monkeypatch, core_count, memory_bytes)
    plan = plan_local_workers(project.write_competition().create_builder().competition, time_limit)
    assert (plan.worker_count, plan.model_core_count) == expected


def test_distribute_idle_cores_passes_on_those_that_a_task_cannot_use():
    assert distribute_idle_cores([Workload(1), Workload(5), Workload(1, 1.0)], [1, 1, 1], 13) == [1, 5, 9]
    assert distribute_idle_cores([Workload(5, 0.9)] * 2, [4, 1], 0) == [4, 1]


def test_budget_on_more_cores_allows_more_time_and_memory(project, monkeypatch):
    competition = project.write_competition(validation={"scheme": "holdout"}).create_builder().competition
    recipes = [RecipeCandidate({}, numbers=2_000)]
    model = PortfolioModel("mlp", "mlp", ["raw"], 1, params={"batch_size": 256, "rounds": 10})

    def allocate_model(core_count):
        return budget.BudgetAllocator(competition, AutoState(), 600, core_count).allocate_budget(model, recipes, 600)

    set_machine(monkeypatch, 16)
    assert allocate_model(8).estimated_seconds < allocate_model(1).estimated_seconds / 3
    set_machine(monkeypatch, 16, 16 * 3e6)
    assert "train_share" not in allocate_model(8).settings
    assert not allocate_model(1) or "train_share" in allocate_model(1).settings


def create_controller(project, monkeypatch, submit_task):
    """Return a controller whose profile has finished, and which passes its tasks to `submit_task`."""
    builder = project.create_builder()
    auto = controller.AutoController(builder, 60, time.time(), allows_pretrained=False)
    monkeypatch.setattr(auto._executor, "submit", lambda task, *_, **__: submit_task(task))
    auto._state, auto._model_catalog, auto._blender = AutoState(), ModelCatalog(builder.catalog), Blender(builder)
    auto._second_level = SecondLevel(builder, auto._location, auto._blender, 60)
    auto._create_planner(profile_dataset(builder.competition, builder.datasets))
    return auto


def run_inline(task):
    future = Future()
    future.set_result(task.function(None))
    return future


@pytest.mark.parametrize("core_count", [2, 16])
def test_controller_fills_cores_without_exceeding_them(project, monkeypatch, core_count):
    set_machine(monkeypatch, core_count)
    auto = create_controller(project.write_competition(), monkeypatch, lambda _: Future())

    auto._fill_idle_workers(60)

    assert 0.8 * core_count < sum(task.core_count for task in auto._running_tasks.values()) <= core_count


def test_task_with_idle_cores_runs_on_them_and_is_measured_as_on_its_own(project, monkeypatch):
    set_machine(monkeypatch, 16)
    # Restores the limits that the task sets for its process.
    monkeypatch.setattr(system_resources, "_resource_limits", None)
    project.write_competition().write_model("user", "mlp", params={"rounds": 1, "hidden": [4]})
    auto = create_controller(project, monkeypatch, run_inline)
    monkeypatch.setattr(auto._planner, "_generate_tasks", lambda *_: auto._planner._generate_user_model_tasks(60))
    cpu_times = iter([0, 1e6])
    monkeypatch.setattr(tasks, "measure_cpu_time", lambda: next(cpu_times))

    auto._fill_idle_workers(60)
    (future,) = auto._running_tasks
    auto._collect_result(future)

    assert system_resources.get_cpu_count() == 5
    assert auto._model_catalog.estimate_seconds("user") == 5 * auto._model_catalog.runs["user"].record["seconds"]
