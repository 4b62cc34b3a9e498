"""The main loop of `auto`: it keeps the worker processes busy and the blend current until the time limit."""

import logging
import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace
from functools import partial

from foldwise.auto import tasks
from foldwise.auto.blender import Blender, delete_broken_ensembles
from foldwise.auto.core_allocation import distribute_idle_cores, plan_cluster_workers, plan_local_workers
from foldwise.auto.forecast_blender import ForecastBlender
from foldwise.auto.forecast_planner import ForecastPlanner
from foldwise.auto.forecast_profile import ForecastProfile, is_numeric_forecast
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner import Planner
from foldwise.auto.planner_base import BasePlanner, PlannedTask
from foldwise.auto.pretrained_weights import list_pretrained_models, resolve_pretrained_setting
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.second_level import SecondLevel
from foldwise.auto.state import AutoState
from foldwise.auto.summary import AutoSummary, format_summary
from foldwise.auto.table_profile import TablesProfile
from foldwise.auto.weights_downloader import WeightsDownloader
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError, format_names, raise_if_fatal
from foldwise.execution.executor import DeadlineExceededError, ResourceRequest, Task
from foldwise.execution.local_executor import LocalExecutor, ProcessExecutor
from foldwise.execution.thread_planning import Workload
from foldwise.models.cross_validation import run_model
from foldwise.models.runs import Run
from foldwise.utils.system_resources import get_usable_memory

logger = logging.getLogger(__name__)

INTERRUPTED = "interrupted"
_AT_TIME_LIMIT = "at the time limit"
_BASELINE_MODEL = "auto_constant"
_PROFILE_TASK_NAME = "the profile"
# The minimum interval between blends, as a multiple of a blend's duration.
_BLEND_INTERVAL_FACTOR = 15


class AutoController:
    """Runs one call of `auto`. Each model is a task in a worker process, so that it can be killed at the time limit.

    Args:
        builder: The workspace, and the cluster if any.
        time_limit: The seconds available.
        start_time: The `time.time()` from which `time_limit` counts.
        allows_pretrained: Whether it may run and blend pretrained models. By default the environment decides.
    """

    def __init__(
        self, builder: Builder, time_limit: float, start_time: float, allows_pretrained: bool | None = None
    ) -> None:
        self._builder, self._competition = builder, builder.competition
        self._allows_pretrained = resolve_pretrained_setting(allows_pretrained)
        address = builder.cluster.scheduler_address if builder.cluster else None
        if address and address.url.startswith("inproc"):
            raise FoldwiseError(f"`auto` uses several processes, so it needs a tcp or tls address, not {address.url}.")
        self._location = tasks.WorkspaceLocation(self._competition.store.root, builder.catalog.data_directory, address)
        self._time_limit, self._deadline = time_limit, start_time + time_limit
        self._is_remote = builder.executor.is_remote
        if self._is_remote:
            self._plan = plan_cluster_workers(builder.executor.get_slot_count(ResourceRequest()))
        else:
            self._plan = plan_local_workers(self._competition, time_limit)
        process_core_count = None if self._is_remote else self._plan.model_core_count
        self._executor = ProcessExecutor(self._location.root, self._plan.process_count, process_core_count)
        self._downloader = WeightsDownloader(self._location.root)
        self._running_tasks: dict[Future, PlannedTask] = {}
        self._failures: dict[str, str] = {}
        self._planner: BasePlanner | None = None
        self._is_forecast = is_numeric_forecast(self._competition)
        self._profile: DatasetProfile | None = None
        self._tables: TablesProfile | None = None

    def run_search(self) -> dict[str, str]:
        """Work until the time limit or Ctrl-C, and return the sections of the summary by title."""
        with self._competition.store.acquire_lock("auto", busy_message="Another `auto` is running in this workspace."):
            with closing(self._executor), closing(self._downloader):
                stop_reason = self._run_until_stopped()
                unavailable_weights = self._downloader.list_unavailable_names()
            for task in self._running_tasks.values():
                self._discard_partial_run(task)
            self._second_level.discard_unused_blend()
            self._state.save(self._competition)
            blender, runs = self._blender, self._model_catalog.runs
            if blender.is_stale(runs, self._is_nested):
                blender.update_blend(runs, self._is_nested)
        assert blender.best_run
        skipped_names = [task.name for task in self._running_tasks.values() if task.run_key]
        if self._planner:
            skipped_names += self._planner.list_skipped_models()
        summary = AutoSummary(
            blender.name,
            blender.best_run,
            blender.get_weights(),
            runs,
            self._state.verdicts,
            self._profile.dropped_columns if self._profile else [],
            skipped_names,
            self._failures | self._builder.catalog.failures.messages,
            stop_reason,
            self._tables,
            unavailable_weights,
        )
        return format_summary(summary, self._competition)

    @property
    def _is_nested(self) -> bool:
        return self._planner is not None and self._planner.nested_fits.is_complete(self._model_catalog.runs)

    def _run_until_stopped(self) -> str:
        """Return the reason for stopping."""
        profile = partial(tasks.profile_workspace, self._location, self._time_limit)
        # The warm-ups are short, so the profile also gets their cores.
        self._submit_task(
            PlannedTask(_PROFILE_TASK_NAME, profile, self._create_planner, core_count=self._plan.core_count)
        )
        for _ in range(self._plan.worker_count - 1):
            self._submit_task(PlannedTask("the warm-up", partial(tasks.warm_up_worker, self._location), lambda _: None))
        catalog = self._builder.catalog
        delete_broken_ensembles(catalog)
        excluded_names = [] if self._allows_pretrained else list_pretrained_models(catalog)
        self._state, self._model_catalog = AutoState.load(self._competition), ModelCatalog(catalog, excluded_names)
        self._blender = (ForecastBlender if self._is_forecast else Blender)(self._builder, self._time_limit)
        self._second_level = SecondLevel(self._builder, self._location, self._blender, self._time_limit)
        if excluded_names:
            logger.info(f"Pretrained models are turned off, so the blend leaves out {format_names(excluded_names)}.")
            # An earlier call's blend and stacks may contain them.
            self._blender.best_run, self._blender.stack_runs = None, {}
        # A baseline gives a valid submission at once, and reveals errors in the sample submission early.
        if not self._model_catalog.runs:
            self._fit_baseline()
        self._blender.update_blend(self._model_catalog.runs)
        try:
            return self._run_main_loop()
        except KeyboardInterrupt:
            logger.info("Interrupted. Blending what has finished; press Ctrl-C again to keep the last blend as it is.")
            return INTERRUPTED

    def _fit_baseline(self) -> None:
        if self._builder.catalog.is_model(_BASELINE_MODEL):
            self._model_catalog.runs[_BASELINE_MODEL] = self._builder.require_run(_BASELINE_MODEL)
            return
        settings = {"kind": "constant"}
        model = self._builder.catalog.models.create_model(_BASELINE_MODEL, settings)
        run = run_model(model, self._competition, self._builder.datasets, LocalExecutor(self._location.root))
        self._model_catalog.save_model(_BASELINE_MODEL, settings, run)

    def _run_main_loop(self) -> str:
        next_blend_time = 0.0
        while (remaining_seconds := self._get_remaining_seconds()) > 0:
            self._downloader.collect_results()
            self._fill_idle_workers(remaining_seconds)
            if not self._running_tasks and not (self._planner and self._planner.is_waiting_for_download):
                is_early = remaining_seconds > 0.15 * self._time_limit
                return "nothing more was worth trying" if is_early else _AT_TIME_LIMIT
            runs = self._model_catalog.runs
            blend_interval = _BLEND_INTERVAL_FACTOR * self._blender.estimate_duration(len(runs))
            is_blend_due = time.time() >= next_blend_time and remaining_seconds > blend_interval / 3
            if is_blend_due and self._blender.is_stale(runs, self._is_nested):
                self._blender.update_blend(runs, self._is_nested)
                self._state.save(self._competition)
                next_blend_time = time.time() + max(blend_interval, self._time_limit / 15)
            futures = [*self._running_tasks, *self._downloader.pending_futures]
            wait(futures, min(self._get_remaining_seconds(), 1), FIRST_COMPLETED)
            for future in [future for future in self._running_tasks if future.done()]:
                self._collect_result(future)
        return _AT_TIME_LIMIT

    def _get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline, less those needed for the final blend."""
        return self._deadline - time.time() - self._blender.estimate_duration(len(self._model_catalog.runs) + 1)

    def _fill_idle_workers(self, remaining_seconds: float) -> None:
        # Tasks are never queued, since the choice of each depends on the results so far.
        selected: list[PlannedTask] = []
        while (idle_core_count := self._count_idle_cores(selected)) >= self._plan.model_core_count:
            has_idle_process = len(self._running_tasks) + len(selected) < self._plan.process_count
            if not has_idle_process or not (task := self._select_next_task(remaining_seconds, idle_core_count)):
                break
            selected.append(task)
        workloads = [task.workload or Workload(len(self._competition.folds.split_ids)) for task in selected]
        core_counts = distribute_idle_cores(workloads, list(map(self._get_core_count, selected)), idle_core_count)
        for task, core_count in zip(selected, core_counts, strict=True):
            self._submit_task(replace(task, core_count=core_count))

    def _get_core_count(self, task: PlannedTask) -> int:
        return task.core_count or self._plan.model_core_count

    def _count_idle_cores(self, selected: list[PlannedTask]) -> int:
        """Return the cores that one more task could have, beside the running tasks and the `selected` ones."""
        if self._is_remote:
            # A cluster queues the fits of all models, so only the number of processes limits them.
            return self._plan.model_core_count
        busy_tasks = [*self._running_tasks.values(), *selected]
        return max(0, self._plan.core_count - sum(map(self._get_core_count, busy_tasks)))

    def _select_next_task(self, remaining_seconds: float, idle_core_count: int) -> PlannedTask | None:
        runs, planner = self._model_catalog.runs, self._planner
        if self._profile and (task := self._second_level.create_task(runs, self._profile, remaining_seconds)):
            return task
        if not planner:
            return None
        weights = self._blender.get_search_weights(runs, runs.get(_BASELINE_MODEL))
        task = planner.select_next_task(remaining_seconds, weights)
        if not task and idle_core_count > self._plan.model_core_count and not planner.has_blocked_models:
            # A model that is too slow or too large for the usual cores may fit on all the idle ones.
            task = planner.select_next_task(remaining_seconds, weights, idle_core_count)
        return task

    def _submit_task(self, task: PlannedTask) -> None:
        # A model that is far slower than estimated must not occupy its worker until the end.
        timeout = max(0.6 * self._time_limit, 2 * task.estimated_seconds, 30) if task.run_key else math.inf
        function = task.function
        if not self._is_remote:
            core_count = self._get_core_count(task)
            memory_bytes = get_usable_memory() * core_count / self._plan.core_count
            function = partial(tasks.run_on_cores, function, core_count, memory_bytes)
        future = self._executor.submit(Task(lambda _: function()), ResourceRequest(), deadline=time.time() + timeout)
        self._running_tasks[future] = task

    def _collect_result(self, future: Future) -> None:
        task = self._running_tasks.pop(future)
        if self._planner:
            self._planner.mark_finished(task)
        try:
            result = future.result()
        except FoldwiseError as error:
            raise_if_fatal(error)
            if task.name == _PROFILE_TASK_NAME:
                raise
            message = "the model timed out." if isinstance(error, DeadlineExceededError) else str(error)
            self._failures[task.name] = message
            self._discard_partial_run(task)
            logger.warning(f"{task.name} failed, and is skipped: {message}")
        else:
            task.on_result(result)

    def _discard_partial_run(self, task: PlannedTask) -> None:
        """Delete the fits of a model without a file, whose settings will differ next time. Other models resume."""
        if task.run_key and not self._builder.catalog.is_model(task.name):
            Run.discard_partial_run(self._competition.store, task.run_key)

    def _create_planner(self, profile: DatasetProfile | ForecastProfile) -> None:
        self._tables = profile.tables
        workspace = self._builder, self._location, self._model_catalog, self._state
        resources = self._time_limit, self._plan.model_core_count, self._plan.worker_count
        if isinstance(profile, ForecastProfile):
            self._planner = ForecastPlanner(*workspace, profile, *resources)
        else:
            self._profile = profile
            self._planner = Planner(*workspace, profile, *resources)
        if self._allows_pretrained:
            self._planner.add_pretrained_models(self._downloader)
