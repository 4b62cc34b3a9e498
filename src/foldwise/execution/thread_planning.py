"""Dividing cores among a batch of equal tasks, so that no core idles while a task could use it."""

from dataclasses import dataclass, replace

from foldwise.execution.executor import ResourceRequest

# More cores are not worth reserving for the last tenth of the speed-up that they give.
_USEFUL_SPEEDUP_FRACTION = 0.9


@dataclass(frozen=True)
class Workload:
    """A batch of equal tasks, such as the fits of a model. They run in waves, whose tasks divide the cores equally.

    Attributes:
        task_count: The number of tasks.
        parallel_fraction: The fraction of a task's duration that its threads divide, as in Amdahl's law.
        min_core_count: The number of cores whose memory one task needs.
    """

    task_count: int
    parallel_fraction: float = 0.0
    min_core_count: int = 1

    def plan_waves(self, core_count: int) -> list[int]:
        """Return the number of tasks in each wave of the fastest schedule on `core_count` cores."""
        max_size = max(1, min(self.task_count, core_count // self.min_core_count))
        schedules = [self._split_tasks(size) for size in range(max_size, 0, -1)]
        return min(schedules, key=lambda sizes: self._estimate_duration(sizes, core_count))

    def estimate_speedup(self, core_count: int) -> float:
        """Return how many times faster the batch finishes on `core_count` cores than on one."""
        return self.task_count / self._estimate_duration(self.plan_waves(core_count), core_count)

    def count_useful_cores(self, max_core_count: int) -> int:
        """Return the fewest cores on which the batch is nearly as fast as on `max_core_count`."""
        min_speedup = _USEFUL_SPEEDUP_FRACTION * self.estimate_speedup(max_core_count)
        counts = range(self.min_core_count, max_core_count)
        return next((count for count in counts if self.estimate_speedup(count) >= min_speedup), max_core_count)

    def _split_tasks(self, wave_size: int) -> list[int]:
        return [min(wave_size, self.task_count - start) for start in range(0, self.task_count, wave_size)]

    def _estimate_duration(self, wave_sizes: list[int], core_count: int) -> float:
        """Return the duration of the waves, in units of one task on one core."""
        return sum(1 - self.parallel_fraction + self.parallel_fraction / (core_count // size) for size in wave_sizes)


def plan_requests(resources: ResourceRequest, task_count: int, slot_count: int) -> list[ResourceRequest]:
    """Return a request for each of `task_count` tasks that need `resources`, on an executor with `slot_count` slots.

    If they can use threads, those of a last, smaller wave wait for the others, and then divide all the cores.
    """
    if not resources.parallel_fraction:
        return [replace(resources, concurrency=min(task_count, slot_count))] * task_count
    wave_sizes = Workload(task_count, resources.parallel_fraction).plan_waves(slot_count)
    return [replace(resources, concurrency=size) for size in wave_sizes for _ in range(size)]
