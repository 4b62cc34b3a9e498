"""How `auto` divides the cores among its tasks."""

import math
from dataclasses import dataclass

from foldwise.competition.competition import Competition
from foldwise.execution.thread_planning import Workload
from foldwise.models.learners import LEARNERS
from foldwise.models.resource_estimates import DataShape
from foldwise.utils.system_resources import get_cpu_count, get_usable_memory

# A portfolio has about this many models that are worth running at once.
_MAX_CONCURRENT_MODELS = 32
# However large the table is, the blend needs several kinds of model.
_MIN_CONCURRENT_MODELS = 4
# The libraries and the compiled kernels of one worker process.
_WORKER_MEMORY_BYTES = 6e8
# A model gets the cores on which this many rounds of boosting, on all rows, take this fraction of the time limit.
_TYPICAL_ROUND_COUNT, _TYPICAL_TIME_FRACTION = 500, 0.25
_TYPICAL_FITS_PER_MODEL = 5


@dataclass(frozen=True)
class WorkerPlan:
    """The limits on the tasks that run at once.

    Attributes:
        core_count: The cores of all tasks together: this machine's, or a cluster's slots.
        model_core_count: The cores for which a model is sized.
        process_count: The maximum number of worker processes, each of which runs one task.
    """

    core_count: int
    model_core_count: int
    process_count: int

    @property
    def worker_count(self) -> int:
        """The number of tasks that run at once if each has `model_core_count` cores."""
        return min(self.core_count // self.model_core_count, self.process_count)


def plan_local_workers(competition: Competition, time_limit: float) -> WorkerPlan:
    """Return the plan for `competition` on this machine. A model gets one core, unless `time_limit` needs more."""
    core_count = get_cpu_count()
    process_count = max(1, min(core_count, _MAX_CONCURRENT_MODELS, int(get_usable_memory() / _WORKER_MEMORY_BYTES)))
    model_core_count = math.ceil(core_count / process_count)
    if (max_core_count := core_count // _MIN_CONCURRENT_MODELS) > model_core_count:
        model_core_count = max(model_core_count, min(_count_needed_cores(competition, time_limit), max_core_count))
    return WorkerPlan(core_count, model_core_count, process_count)


def plan_cluster_workers(slot_count: int) -> WorkerPlan:
    """Return the plan for a cluster with `slot_count` slots."""
    # Each model also needs a local process, which assembles its folds.
    models_to_fill = math.ceil(slot_count / _TYPICAL_FITS_PER_MODEL)
    process_count = min(slot_count, 1 + models_to_fill, 4 * get_cpu_count(), _MAX_CONCURRENT_MODELS)
    return WorkerPlan(slot_count, slot_count // process_count, process_count)


def distribute_idle_cores(workloads: list[Workload], core_counts: list[int], idle_core_count: int) -> list[int]:
    """Return `core_counts`, each raised by as much of `idle_core_count` as its entry of `workloads` can use."""
    new_counts: list[int] = []
    for workload, core_count in zip(workloads, core_counts, strict=True):
        share = math.ceil(idle_core_count / (len(workloads) - len(new_counts)))
        new_counts.append(max(core_count, workload.count_useful_cores(core_count + share)))
        idle_core_count -= new_counts[-1] - core_count
    return new_counts


def _count_needed_cores(competition: Competition, time_limit: float) -> int:
    """Return the cores whose time and memory a typical model of `competition` needs within `time_limit`."""
    table = competition.table
    shape = DataShape.from_frame(table.labeled_frame.select(table.features), competition)
    resources = LEARNERS["boost"].model_construct().estimate_resources(shape)
    assert resources.runtime
    fit_seconds = resources.runtime.fixed_seconds + _TYPICAL_ROUND_COUNT * resources.runtime.seconds_per_round
    seconds = fit_seconds * len(competition.folds.split_ids) * len(competition.target.names)
    memory_core_count = resources.memory_bytes / get_usable_memory() * get_cpu_count()
    return math.ceil(max(seconds / (_TYPICAL_TIME_FRACTION * time_limit), memory_core_count))
