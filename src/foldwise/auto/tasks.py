"""The tasks of `auto`'s worker processes. Each opens the workspace itself and writes its results to the store."""

import functools
import importlib.util
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from foldwise.auto.feature_candidates import FeatureCandidate
from foldwise.auto.forecast_profile import ForecastProfile, is_numeric_forecast, profile_forecast
from foldwise.auto.portfolio import GPU_LIBRARIES, MIN_GPU_ROW_COUNT
from foldwise.auto.profile import BASE_RECIPE, DatasetProfile, profile_dataset
from foldwise.auto.racing import ModelDroppedError, check_first_fold
from foldwise.auto.residual_screen import ResidualScreener
from foldwise.config import Settings
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.execution.dask_client import DaskConnection, SchedulerAddress
from foldwise.execution.executor import ResourceRequest, Task
from foldwise.models import imported
from foldwise.models.cross_validation import run_model
from foldwise.models.nested_predictions import load_nested_predictions
from foldwise.models.runs import Run
from foldwise.utils.gpu import NoGpuError, find_gpu_enabled_libraries
from foldwise.utils.system_resources import get_cpu_count, measure_cpu_time, set_resource_limits

R = TypeVar("R")


@dataclass(frozen=True)
class WorkspaceLocation:
    """What a worker needs to open the workspace: its `root`, any `--data` directory, and any cluster."""

    root: Path
    data_path: Path | None = None
    cluster_address: SchedulerAddress | None = None


@functools.cache
def _open_workspace(location: WorkspaceLocation) -> Builder:
    cluster = DaskConnection(location.cluster_address) if location.cluster_address else None
    return Builder(Catalog(location.root, location.data_path), cluster).connect_cluster()


@dataclass(frozen=True)
class FitTaskResult:
    """The outcome of `fit_model`.

    Attributes:
        run_key: The key of the stored run.
        duration: The seconds spent fitting, without imports, compilation and recipes. Zero if the run was stored.
        round_count: The mean number of rounds or passes that were trained.
        busy_core_count: The mean number of this machine's cores that the fits used.
    """

    run_key: str
    duration: float
    round_count: float
    busy_core_count: float = 1.0


def run_on_cores(function: Callable[[], R], core_count: int, memory_bytes: float) -> R:
    """Return `function()`, after giving this worker process `core_count` cores and `memory_bytes`."""
    set_resource_limits(core_count, memory_bytes)
    return function()


def profile_workspace(location: WorkspaceLocation, time_limit: float = 60) -> DatasetProfile | ForecastProfile:
    """Profile the dataset of the workspace at `location` and, if it is large enough, detect usable GPUs.

    `time_limit` is the duration of the whole call.
    """
    builder = _open_workspace(location)
    if is_numeric_forecast(builder.competition):
        return profile_forecast(builder.competition, builder.datasets, time_limit)
    profile = profile_dataset(builder.competition, builder.datasets, time_limit)
    if profile.row_count < MIN_GPU_ROW_COUNT:
        return profile
    return replace(profile, gpu_libraries=detect_gpu_libraries(location, GPU_LIBRARIES))


def detect_gpu_libraries(location: WorkspaceLocation, libraries: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of `libraries` that can use a GPU where the workspace at `location` runs its fits."""
    # This machine needs each library too, to validate its settings.
    installed = [library for library in libraries if importlib.util.find_spec(library)]
    task = Task(lambda _: find_gpu_enabled_libraries(installed))
    try:
        return tuple(_open_workspace(location).executor.submit(task, ResourceRequest(uses_gpu=True)).result())
    except NoGpuError:
        return ()


def screen_features(
    location: WorkspaceLocation, profile: DatasetProfile, reference_run_key: str, time_limit: float
) -> list[FeatureCandidate]:
    """Return the feature candidates that explain a model's residuals.

    Args:
        location: The workspace.
        profile: The dataset's profile.
        reference_run_key: The key of the run whose residuals are screened.
        time_limit: The seconds to spend.
    """
    builder = _open_workspace(location)
    competition = builder.competition
    run = Run.find_by_key(competition.store, reference_run_key)
    assert run
    recipe = builder.catalog.recipes.get_recipe(BASE_RECIPE)
    dataset = builder.datasets.get_dataset(recipe, competition.folds.splits[-1])
    return ResidualScreener(competition, profile, dataset, run, time_limit).find_candidates()


def fit_model(
    location: WorkspaceLocation,
    name: str,
    settings: Settings,
    unsaved_recipes: dict[str, Settings],
    check_fold: Callable[[np.ndarray, float], None] | None = None,
) -> FitTaskResult:
    """Cross-validate a model that need not have a file yet, and store its run.

    Args:
        location: The workspace.
        name: The model's name.
        settings: The content of its file.
        unsaved_recipes: The settings of the recipes that have no file yet, by name.
        check_fold: Gets the first fold's predictions and duration, and may raise to end the run.
    """
    from numba.core import event

    builder = _open_workspace(location)
    competition = builder.competition
    model = builder.catalog.create_model_loader(unsaved_recipes).create_model(name, settings)
    if Run.find_by_key(competition.store, model.key):
        return FitTaskResult(model.key, 0, 0)
    if model.spec.kind != imported.IMPORTED_KIND:
        model.learner_factory.create_learner().prepare()
        builder.datasets.build_datasets(model.recipe, competition.folds.splits)
    compile_timer, start_time, start_cpu_time = event.TimingListener(), time.perf_counter(), measure_cpu_time()

    def get_duration() -> float:
        return time.perf_counter() - start_time - (compile_timer.duration if compile_timer.done else 0)

    check = (lambda predictions: check_fold(predictions, get_duration())) if check_fold else None
    with event.install_listener("numba:compiler_lock", compile_timer):
        run = run_model(model, competition, builder.datasets, builder.executor, check)
    busy_core_count = min((measure_cpu_time() - start_cpu_time) / (time.perf_counter() - start_time), get_cpu_count())
    return FitTaskResult(run.key, get_duration(), _count_trained_rounds(run), busy_core_count)


def race_model(
    location: WorkspaceLocation,
    name: str,
    settings: Settings,
    unsaved_recipes: dict[str, Settings],
    rival_keys: list[str],
    deadline: float = math.inf,
) -> FitTaskResult | ModelDroppedError:
    """Call `fit_model` with the same arguments, unless `check_first_fold` fails for `rival_keys` and `deadline`."""
    check = functools.partial(check_first_fold, _open_workspace(location).competition, rival_keys, deadline)
    try:
        # On several cores, the other folds run at the same time as the first.
        return fit_model(location, name, settings, unsaved_recipes, check if get_cpu_count() == 1 else None)
    except ModelDroppedError as error:
        return error


def fit_nested_splits(
    location: WorkspaceLocation, name: str, settings: Settings, unsaved_recipes: dict[str, Settings]
) -> tuple[FitTaskResult, bool]:
    """Call `fit_model` with the same arguments, and then cache the model's nested predictions.

    Return the result of `fit_model`, and whether the nested fits succeeded.
    """
    result, builder = fit_model(location, name, settings, unsaved_recipes), _open_workspace(location)
    competition = builder.competition
    model = builder.catalog.create_model_loader(unsaved_recipes).create_model(name, settings)
    run = Run.find_by_key(competition.store, result.run_key)
    assert run
    try:
        load_nested_predictions(model, run, competition, builder.datasets, builder.executor)
    except FoldwiseError as error:
        raise_if_fatal(error)
        return result, False
    return result, True


def warm_up_worker(location: WorkspaceLocation) -> None:
    """Open the workspace at `location` and do the slow imports, while the dataset is being profiled."""
    _open_workspace(location)
    import sklearn.linear_model  # noqa: F401 (several learners need it, and the import takes a second)


def _count_trained_rounds(run: Run) -> float:
    path = run.directory / "curves.json"
    if not path.exists():
        params = run.record["settings"]["params"]
        return params.get("passes", params.get("rounds", 0))
    return float(np.mean([len(curve) for heads in json.loads(path.read_bytes()).values() for curve in heads]))
