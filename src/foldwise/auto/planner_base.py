"""What the planners of `auto` share: the user's models, the portfolio, its variants, and saving the results."""

import logging
import math
import random
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from foldwise.auto import tasks
from foldwise.auto.budget import BudgetAllocator, BudgetedConfig
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.nested_fits import NESTED_COST_RATIO, NestedFitTracker
from foldwise.auto.portfolio import PortfolioModel
from foldwise.auto.pretrained_portfolio import PretrainedModel
from foldwise.auto.pretrained_scheduler import PretrainedScheduler
from foldwise.auto.racing import ModelDroppedError
from foldwise.auto.state import AutoState
from foldwise.auto.variants import MIN_TPE_TRIAL_COUNT, sample_variant, suggest_variant
from foldwise.auto.weights_downloader import WeightsDownloader
from foldwise.config import Settings
from foldwise.engine.builder import Builder, log_run
from foldwise.ensembles.cross_fit_plans import are_runs_prone_to_bias
from foldwise.errors import FoldwiseError
from foldwise.execution.thread_planning import Workload
from foldwise.models.learner import Learner
from foldwise.models.learners import LEARNERS
from foldwise.models.runs import Run
from foldwise.scaffold.templates import is_unmodified_template
from foldwise.utils.gpu import Device, list_visible_gpus

logger = logging.getLogger(__name__)

# Runtime estimates are imprecise, and a model that is still running at the deadline is discarded.
SAFETY_FACTOR = 0.8
_MAX_SEED_COUNT = 10
# A faster model is not worth the check of its first fold.
_MIN_RACED_SECONDS = 1.0
# A model that was too slow, but had this much weight on its first fold, starts again before any other.
_MIN_RETRY_WEIGHT = 0.5
_GPU_CHECK_TASK_NAME = "the GPU check"

SizedModel = tuple[PortfolioModel, BudgetedConfig]


@dataclass(frozen=True)
class PlannedTask:
    """A unit of work for one worker.

    Attributes:
        name: The model's name, or a label for other work.
        function: Runs in the worker process.
        on_result: Receives its result in the main process.
        estimated_seconds: The estimated duration, or 0 if it is unknown.
        run_key: The key of the run that it stores, if it fits a model.
        uses_gpu: Whether it needs the GPU, which runs one task at a time.
        workload: The fits that it runs at once, if they are known.
        core_count: The cores that it reserves. By default, those of one model.
    """

    name: str
    function: Callable[[], Any]
    on_result: Callable[[Any], None]
    estimated_seconds: float = 0.0
    run_key: str = ""
    uses_gpu: bool = False
    workload: Workload | None = None
    core_count: int | None = None


class BasePlanner:
    """Selects tasks, and saves the models that they fit. A subclass sets `_portfolio` and implements `_generate_tasks`.

    Args:
        builder: The workspace.
        location: How a worker opens the workspace.
        model_catalog: Receives the generated recipes and the finished models.
        state: The measurements and decisions so far. It is updated as tasks finish.
        time_limit: The duration of the whole call, in seconds.
        thread_count: The number of cores that each model gets.
        worker_count: The number of tasks that run at once.

    Attributes:
        nested_fits: The models that have nested predictions.
        max_model_count: More models would overfit the folds, and clutter the workspace with files.
    """

    max_model_count: ClassVar[int] = 80

    def __init__(
        self,
        builder: Builder,
        location: tasks.WorkspaceLocation,
        model_catalog: ModelCatalog,
        state: AutoState,
        time_limit: float,
        thread_count: int,
        worker_count: int,
    ) -> None:
        self._catalog, self._location, self._model_catalog = builder.catalog, location, model_catalog
        self._state, self._time_limit, self._worker_count = state, time_limit, worker_count
        self._competition = competition = builder.competition
        self._thread_count = thread_count
        self._allocator = BudgetAllocator(competition, state, time_limit, thread_count, builder.executor.is_remote)
        self._portfolio: list[PortfolioModel] = []
        self._started_names: set[str] = {*model_catalog.runs, *model_catalog.excluded_names}
        self._pretrained: PretrainedScheduler | None = None
        self._gpu_pretrained_models: list[PretrainedModel] = []
        # A raced model is compared with those of these runs that have finished when its first fold has.
        self._started_keys = [run.key for run in model_catalog.runs.values()]
        self._is_gpu_busy = self._can_race = False
        self._deadline = math.inf
        self._retried_names: set[str] = set()
        self.nested_fits = NestedFitTracker(competition, worker_count)
        unfitted_names = [name for name in self._catalog.model_names if name not in model_catalog.runs]
        self._user_models = [name for name in unfitted_names if not is_unmodified_template(competition, name)]

    @property
    def is_waiting_for_download(self) -> bool:
        """Whether the last call of `select_next_task` passed over a model whose weights were being downloaded."""
        return self._pretrained is not None and self._pretrained.is_waiting

    @property
    def has_blocked_models(self) -> bool:
        """Whether some models cannot start until a running task finishes."""
        return False

    def add_pretrained_models(self, downloader: WeightsDownloader) -> None:
        """Also plan the pretrained models whose extras are installed. `downloader` gets their weights."""
        resources = self._time_limit, self._worker_count
        self._pretrained = PretrainedScheduler(self._competition, self._model_catalog, downloader, *resources)
        if self._location.cluster_address or list_visible_gpus():
            # Only torch knows whether it can use a GPU, so these wait until a worker has asked it.
            self._gpu_pretrained_models = self._build_pretrained_models("gpu")
        else:
            self._pretrained.models = self._build_pretrained_models("cpu")

    def list_skipped_models(self) -> list[str]:
        """Return the names of the user's and the portfolio's models that were not started."""
        pretrained_names = self._pretrained.list_skipped_names() if self._pretrained else []
        names = dict.fromkeys([*self._user_models, *pretrained_names, *(model.name for model in self._portfolio)])
        return [name for name in names if name not in self._started_names]

    def select_next_task(
        self, remaining_seconds: float, weights: dict[str, float], core_count: int | None = None
    ) -> PlannedTask | None:
        """Return the task with the highest priority, and count it as started. Return None if none can start now.

        Args:
            remaining_seconds: The time within which the task must finish.
            weights: Each model's weight in the current blend.
            core_count: The cores for which a model is sized, if not `thread_count`.
        """
        self._allocator.thread_count = core_count or self._thread_count
        self._deadline = time.time() + remaining_seconds
        if self._pretrained:
            self._pretrained.is_waiting = False
        for task in self._generate_tasks(remaining_seconds * SAFETY_FACTOR, weights):
            if not (task.uses_gpu and self._is_gpu_busy):
                self._started_names.add(task.name)
                self._started_keys += [task.run_key] if task.run_key else []
                self._is_gpu_busy |= task.uses_gpu
                if self._pretrained:
                    self._pretrained.mark_started(task.name, task.estimated_seconds)
                return task
        return None

    def mark_finished(self, task: PlannedTask) -> None:
        """Record that `task` has ended, whether or not it succeeded."""
        self._is_gpu_busy &= not task.uses_gpu
        if self._pretrained:
            self._pretrained.mark_finished(task.name)

    def _build_pretrained_models(self, device: Device) -> list[PretrainedModel]:
        """Return the pretrained models that suit the competition on `device`, and register their recipes."""
        raise NotImplementedError

    def _handle_gpu_check(self, gpu_libraries: tuple[str, ...]) -> None:
        assert self._pretrained
        self._pretrained.models = self._gpu_pretrained_models if gpu_libraries else self._build_pretrained_models("cpu")

    def _generate_pretrained_tasks(self, remaining_seconds: float) -> Iterator[PlannedTask]:
        if self._gpu_pretrained_models and _GPU_CHECK_TASK_NAME not in self._started_names:
            check = partial(tasks.detect_gpu_libraries, self._location, ("torch",))
            yield PlannedTask(_GPU_CHECK_TASK_NAME, check, self._handle_gpu_check)
        if self._pretrained:
            excluded_names = self._started_names.union(self._user_models)
            for name, config in self._pretrained.generate_configs(
                excluded_names, remaining_seconds, self._allocate_budget
            ):
                yield self._create_fit_task(name, config)

    def _generate_tasks(self, remaining_seconds: float, weights: dict[str, float]) -> Iterator[PlannedTask]:
        """Yield the tasks that can start now, most valuable first. The arguments are `select_next_task`'s."""
        raise NotImplementedError

    def _generate_user_model_tasks(self, remaining_seconds: float) -> Iterator[PlannedTask]:
        models = self._catalog.models
        for name in [name for name in self._user_models if name not in self._started_names]:
            try:
                model = models.get_model(name)
                learner = model.learner_factory.create_learner() if model.spec.kind in LEARNERS else None
                config = self._estimate_runtime(models.read_settings(name), model.spec.features, learner)
            except FoldwiseError:
                continue
            is_feasible = config.estimated_seconds <= remaining_seconds
            if is_feasible and (not self._pretrained or self._pretrained.request_weights(model)):
                yield self._create_fit_task(name, config)

    def _generate_portfolio_tasks(
        self, models: list[PortfolioModel], remaining_seconds: float, weights: dict[str, float]
    ) -> Iterator[PlannedTask]:
        excluded_names = self._started_names.union(self._user_models)
        models = [model for model in models if model.name not in excluded_names]
        feasible = [(model, config) for model in models if (config := self._allocate_budget(model, remaining_seconds))]
        ordered = self._order_models(feasible, remaining_seconds, weights)
        for model, config in sorted(ordered, key=lambda pair: pair[0].name not in self._retried_names):
            yield self._create_fit_task(model.name, config, is_raced=True)

    def _order_models(
        self, models: list[SizedModel], remaining_seconds: float, weights: dict[str, float]
    ) -> list[SizedModel]:
        """Return `models` in the order in which they should start. The other arguments are `select_next_task`'s."""
        return sorted(models, key=lambda pair: -self._compute_priority(*pair))

    def _compute_priority(self, model: PortfolioModel, config: BudgetedConfig) -> float:
        duration = config.estimated_seconds
        if model.is_required:
            duration = min(duration, 0.1 * self._time_limit)
        return compute_hand_set_priority(model.expected_gain, duration, self._time_limit)

    def _generate_variant_tasks(
        self, models: list[PortfolioModel], remaining_seconds: float, weights: dict[str, float]
    ) -> Iterator[PlannedTask]:
        """Yield variants of `models`, favoring families with much blend weight and few members."""
        parents = [model for model in models if model.name in self._model_catalog.runs]
        if not parents or len(self._model_catalog.runs) >= self.max_model_count:
            return
        odds = []
        for parent in parents:
            family_weight = max(self._sum_family_weights(parent, weights), 0)
            odds.append((0.004 + family_weight) / len(self._list_family(parent)) ** 2)
        is_nested = self.nested_fits.is_active
        fit_seconds = remaining_seconds / (1 + NESTED_COST_RATIO) if is_nested else remaining_seconds
        # Fast variants average several seeds, so that the time lasts as long as the number of models does.
        seconds_per_model = fit_seconds * self._worker_count / (self.max_model_count - len(self._model_catalog.runs))
        for _ in range(2 * len(parents)):
            self._state.variations += 1
            model = self._create_variant(random.Random(self._state.variations).choices(parents, odds)[0])
            if not self._catalog.is_model(model.name) and (config := self._allocate_budget(model, fit_seconds)):
                seed_count = min(int(seconds_per_model / config.estimated_seconds), _MAX_SEED_COUNT)
                if seed_count > 1 and LEARNERS[model.kind].round_type:
                    options = model.options | {"seed": _MAX_SEED_COUNT * model.options["seed"], "seeds": seed_count}
                    config = self._allocate_budget(replace(model, options=options), fit_seconds) or config
                yield self._create_fit_task(model.name, config, is_nested=is_nested, is_raced=True)

    def _list_family(self, parent: PortfolioModel) -> list[str]:
        """Return the names of `parent` and of its variants that have started."""
        return sorted(name for name in self._started_names if re.fullmatch(rf"{parent.name}(_\d+|_bagged)?", name))

    def _sum_family_weights(self, parent: PortfolioModel, weights: dict[str, float]) -> float:
        return sum(weights.get(name, 0) for name in self._list_family(parent))

    def _create_variant(self, parent: PortfolioModel) -> PortfolioModel:
        competition, runs = self._competition, self._model_catalog.runs
        family_runs = [runs[name] for name in self._list_family(parent) if name in runs]
        # With few rows or a weak signal, a search that follows the scores would overfit the folds.
        if len(family_runs) < MIN_TPE_TRIAL_COUNT or are_runs_prone_to_bias(competition, family_runs):
            return sample_variant(parent, self._state.variations, competition.table.labeled_row_count)
        convert_to_error = competition.metric.convert_to_error
        trials = [(run.record["settings"]["params"], convert_to_error(run.score)) for run in family_runs]
        return suggest_variant(parent, self._state.variations, trials)

    def _estimate_runtime(
        self, settings: Settings, recipe_names: list[str], learner: Learner | None = None
    ) -> BudgetedConfig:
        recipes = self._model_catalog.get_recipe_candidates(recipe_names)
        return self._allocator.estimate_fixed_config(settings, recipes, learner)

    def _allocate_budget(self, model: PortfolioModel, remaining_seconds: float) -> BudgetedConfig | None:
        recipes = self._model_catalog.get_recipe_candidates(model.features)
        time_limit = min(remaining_seconds, model.max_time_fraction * max(self._time_limit, 20))
        return self._allocator.allocate_budget(model, recipes, time_limit)

    def _create_fit_task(
        self,
        name: str,
        config: BudgetedConfig,
        should_save: Callable[[Run], bool] = lambda _: True,
        is_nested: bool = False,
        is_raced: bool = False,
    ) -> PlannedTask:
        settings, run_key = config.settings, self._model_catalog.create_model(name, config.settings).key
        arguments = self._location, name, settings, self._model_catalog.get_unsaved_recipes()
        function: Callable[[], Any] = partial(tasks.fit_model, *arguments)
        core_count = self._allocator.thread_count
        if config.workload:
            core_count = config.workload.count_useful_cores(core_count)
        on_result = partial(self._handle_fit_result, name, config, core_count, should_save)
        if is_nested:
            function = partial(tasks.fit_nested_splits, *arguments)
            on_result = partial(self._handle_nested_result, name, on_result)
        elif is_raced and self._can_race and config.estimated_seconds >= _MIN_RACED_SECONDS:
            function = partial(tasks.race_model, *arguments, list(self._started_keys), self._deadline)
            on_result = partial(self._handle_race_result, name, config, run_key, on_result)
        uses_gpu = settings.get("params", {}).get("device") == "gpu"
        seconds = config.estimated_seconds
        return PlannedTask(name, function, on_result, seconds, run_key, uses_gpu, config.workload, core_count)

    def _handle_race_result(
        self,
        name: str,
        config: BudgetedConfig,
        run_key: str,
        handle_fit: Callable[[tasks.FitTaskResult], None],
        result: tasks.FitTaskResult | ModelDroppedError,
    ) -> None:
        if isinstance(result, tasks.FitTaskResult):
            handle_fit(result)
            return
        Run.discard_partial_run(self._competition.store, run_key)
        if not result.projected_seconds:
            logger.info(f"{name}: dropped, since its first fold adds nothing to the finished models")
            return
        # With a corrected estimate, a smaller version may still fit.
        logger.info(f"{name}: stopped after its first fold, since the others would not finish in time")
        kind, factor = config.settings["kind"], result.projected_seconds / config.estimated_seconds
        self._state.update_runtime_ratio(kind, factor * self._state.get_runtime_ratio(kind))
        self._started_names.discard(name)
        if result.weight >= _MIN_RETRY_WEIGHT:
            self._retried_names.add(name)

    def _handle_nested_result(
        self, name: str, handle_fit: Callable[[tasks.FitTaskResult], None], result: tuple[tasks.FitTaskResult, bool]
    ) -> None:
        fit_result, is_nested = result
        handle_fit(fit_result)
        self.nested_fits.record_result(name, is_nested)

    def _handle_fit_result(
        self,
        name: str,
        config: BudgetedConfig,
        core_count: int,
        should_save: Callable[[Run], bool],
        result: tasks.FitTaskResult,
    ) -> None:
        run, kind = Run.find_by_key(self._competition.store, result.run_key), config.settings["kind"]
        assert run
        log_run(name, run)
        # The estimate is for `core_count` cores, and the task may have got idle ones too.
        speedup = self._model_catalog.speedups[name] = max(1, result.busy_core_count / core_count)
        self.nested_fits.durations[name] = speedup * result.duration
        if (estimate := config.uncorrected_estimate) and result.duration > 0:
            estimated_seconds = estimate.fixed_seconds + estimate.seconds_per_round * result.round_count
            self._state.update_runtime_ratio(kind, speedup * result.duration / estimated_seconds)
            if kind == "mlp":
                self._state.passes = (self._state.passes + result.round_count) / 2
            self._record_measurements(name, config, run)
        if should_save(run):
            self._model_catalog.save_model(name, config.settings, run)

    def _record_measurements(self, name: str, config: BudgetedConfig, run: Run) -> None:
        """Update the state with whatever else the `run` of the model `name` with `config` has measured."""


def compute_hand_set_priority(gain: float, seconds: float, time_limit: float) -> float:
    """Return `gain` per second. A fraction of `time_limit` is added to `seconds`, or fast, weak models would win."""
    return gain / (seconds + 0.2 * time_limit)
