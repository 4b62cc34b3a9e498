"""Fitting configurations on a table as `auto` would, and recording their out-of-fold predictions and CPU time."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock
from numba.core import event

from benchmarks.measure import SHARED_DIRECTORY
from benchmarks.portfolio.recordings import (
    REFERENCE_NAME,
    TIME_LIMIT_SECONDS,
    RecordedRun,
    read_metadata,
    write_arrays,
    write_run,
)
from foldwise import Workspace
from foldwise.auto.budget import BudgetAllocator
from foldwise.auto.feature_search import FeatureSearch
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.planner import Planner
from foldwise.auto.portfolio import REFERENCE_MODEL, SELECTED_FEATURES, build_portfolio
from foldwise.auto.portfolio_entry import PortfolioEntry
from foldwise.auto.profile import profile_dataset
from foldwise.auto.recipes import build_standard_recipes
from foldwise.auto.state import AutoState
from foldwise.auto.tasks import WorkspaceLocation
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.models.cross_validation import fit_scored_splits
from foldwise.models.learners.boosting import compute_default_leaf_count
from foldwise.models.resource_estimates import count_outputs_per_target
from foldwise.storage.columns import to_index_array
from foldwise.utils.system_resources import get_usable_memory, set_resource_limits

R = TypeVar("R")

# Plain tables outside TabArena. Each gets the metric that TabArena uses for its type of target.
_OTHER_METRICS = {
    "arena/abalone": "rmsle",
    "arena/bike-sharing": "rmsle",
    "arena/diseases": "map@3",
    "arena/house-prices": "rmsle",
    "arena/otto": "logloss",
    "arena/shelter": "logloss",
    "arena/titanic": "auc",
    "arena/wine": "rmse",
    "arena2/hardness": "rmse",
    "arena2/hazards": "rmse",
}
# Larger tables have enough held-out rows in fewer folds.
_FOLD_COUNTS_BY_MAX_ROWS = {5_000: 5, 12_000: 3, np.inf: 2}


def list_sources() -> dict[str, tuple[Path, str]]:
    """Return the data directory and the metric of each table by name, smallest first."""
    metrics = {SHARED_DIRECTORY / name: metric for name, metric in _OTHER_METRICS.items()}
    for path in SHARED_DIRECTORY.glob("tabarena/*/about.json"):
        metrics[path.parent] = json.loads(path.read_text())["metric"]
    directories = sorted(metrics, key=lambda directory: (directory / "data/train.csv").read_bytes().count(b"\n"))
    return {directory.name: (directory / "data", metrics[directory]) for directory in directories}


class _CompilationTimer(event.Listener):
    """Adds up the CPU seconds that numba spends compiling and loading kernels."""

    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0

    def on_start(self, _: event.Event) -> None:
        if not self._depth:
            self._start_time = time.process_time()
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.process_time() - self._start_time


def measure_cpu_time(function: Callable[[], R]) -> tuple[R, float]:
    """Return the result of `function`, and its CPU seconds without compilation."""
    timer, start_time = _CompilationTimer(), time.process_time()
    with event.install_listener("numba:compiler_lock", timer):
        result = function()
    return result, time.process_time() - start_time - timer.seconds


class Recorder:
    """Records runs on the table `name` under `output_directory`, on one core. Several processes may do so at once.

    The first one creates the table's workspace, and runs the reference model and the feature search in it.

    Attributes:
        builder: The table's workspace.
        profile: The table's profile.
        splits: The folds that are recorded.
    """

    def __init__(self, output_directory: Path, name: str) -> None:
        set_resource_limits(1, get_usable_memory())
        self._directory = output_directory.resolve() / name
        self._directory.mkdir(parents=True, exist_ok=True)
        root, table_path = self._directory / "workspace", self._directory / "table.npz"
        with FileLock(self._directory / "lock"):
            if not table_path.exists():
                shutil.rmtree(root, ignore_errors=True)
                data_directory, metric = list_sources()[name]
                Workspace.write_starter_files(root, data_directory, {"metric": metric})
            self.builder = Builder(Catalog(root))
            self._competition = competition = self.builder.competition
            self.profile = profile = profile_dataset(competition, self.builder.datasets)
            self._is_regression = not competition.target.problem_type.predicts_probabilities
            class_count = count_outputs_per_target(competition)
            self._standard_models = [REFERENCE_MODEL, *build_portfolio(profile, self._is_regression, class_count)]
            fold_count = next(count for rows, count in _FOLD_COUNTS_BY_MAX_ROWS.items() if profile.row_count <= rows)
            self.splits = competition.folds.splits[:fold_count]
            if not table_path.exists():
                self._write_table(table_path, self._search_features())
        state = self._state = AutoState.load(competition)
        self._allocator = BudgetAllocator(competition, state, TIME_LIMIT_SECONDS, 1)
        self._model_catalog = ModelCatalog(self.builder.catalog)
        self._model_catalog.recipe_candidates |= build_standard_recipes(profile, len(competition.target.output_names))
        self._selected_recipes = FeatureSearch(competition, self._model_catalog, state).selected_recipes
        self._default_leaf_count = compute_default_leaf_count(profile.row_count, class_count)

    def record_entry(self, entry: PortfolioEntry, max_seconds: float = np.inf) -> RecordedRun | None:
        """Record `entry` with the rate and rounds that `auto` would give it, unless it is recorded already.

        Return None if it does not apply to the table, does not fit in its time, or is estimated at over `max_seconds`.
        """
        request = json.dumps({key: value for key, value in asdict(entry).items() if value}, sort_keys=True)
        if run := self._find_run(entry.name, request):
            return run
        model = entry.resolve_model(self._standard_models, self._default_leaf_count)
        if not model or not set(model.features) <= {SELECTED_FEATURES, *self._model_catalog.recipe_candidates}:
            return None
        # As in `auto`, the reference model corrects the estimates, but by CPU time, which a busy machine changes less.
        if entry.name != REFERENCE_NAME and (reference := self.record_entry(PortfolioEntry(REFERENCE_NAME))):
            self._state.speeds = {"boost": reference.fit_seconds / reference.estimated_seconds}
        model = replace(model, features=self._expand_features(model.features))
        recipes = self._model_catalog.get_recipe_candidates(model.features)
        config = self._allocator.allocate_budget(model, recipes, model.max_time_fraction * TIME_LIMIT_SECONDS)
        if not config or config.estimated_seconds > max_seconds:
            return None
        return self._record_run(entry.name, request, config.settings, {}, config.estimated_seconds)

    def record_settings(self, name: str, settings: dict, recipes: dict[str, dict] | None = None) -> RecordedRun:
        """Record the model file `settings` as `name`, unless it is recorded already.

        `recipes` are the contents of recipe files by name, which add to or replace those of `auto`.
        """
        request = json.dumps([settings, recipes], sort_keys=True)
        settings = settings | {"features": self._expand_features(settings["features"])}
        return self._find_run(name, request) or self._record_run(name, request, settings, recipes or {}, 0)

    def _expand_features(self, names: list[str]) -> list[str]:
        groups = [self._selected_recipes if name == SELECTED_FEATURES else [name] for name in names]
        return [name for group in groups for name in group]

    def _find_run(self, name: str, request: str) -> RecordedRun | None:
        path = self._directory / "recorded" / f"{name}.npz"
        run = RecordedRun(**read_metadata(path)) if path.exists() else None
        return run if run and run.request == request else None

    def _record_run(
        self, name: str, request: str, settings: dict, recipes: dict[str, dict], estimated_seconds: float
    ) -> RecordedRun:
        builder, splits = self.builder, self.splits
        recipes = {name: recipe.settings for name, recipe in self._model_catalog.recipe_candidates.items()} | recipes
        model = builder.catalog.create_model_loader(recipes).create_model(name, settings)
        model.learner_factory.create_learner().prepare()
        recipe_seconds = measure_cpu_time(lambda: builder.datasets.build_datasets(model.recipe, splits))[1]
        result, fit_seconds = measure_cpu_time(
            lambda: fit_scored_splits(model, splits, self._competition, builder.datasets, builder.executor)
        )
        scale = len(self._competition.folds.splits) / len(splits)
        round_count = float(np.mean(list(result.rounds.values()) or 0))
        run = RecordedRun(
            settings, request, scale * fit_seconds, scale * recipe_seconds, estimated_seconds, round_count
        )
        predictions = np.concatenate([result.fits[split].valid_predictions for split in splits])
        write_run(self._directory, name, run, self._competition.metric.to_additive_scale(predictions))
        return run

    def _search_features(self) -> float:
        """Run the planner's tasks until it starts on the portfolio, store its state, and return their CPU seconds."""
        builder, state, spent_seconds = self.builder, AutoState(), 0.0
        location, model_catalog = WorkspaceLocation(builder.catalog.root), ModelCatalog(builder.catalog)
        planner = Planner(builder, location, model_catalog, state, self.profile, TIME_LIMIT_SECONDS, 1)
        while task := planner.select_next_task(TIME_LIMIT_SECONDS - spent_seconds, {}):
            if task.run_key and not task.name.endswith("_scout"):
                break
            result, seconds = measure_cpu_time(task.function)
            planner.mark_finished(task)
            task.on_result(result)
            state.speeds.clear()
            spent_seconds += seconds
        state.save(self._competition)
        return spent_seconds

    def _write_table(self, path: Path, search_seconds: float) -> None:
        metric, rows = self._competition.metric, [to_index_array(split.valid_rows) for split in self.splits]
        metadata = {
            "row_count": self.profile.row_count,
            "column_count": self.profile.column_count,
            "is_regression": self._is_regression,
            "metric": metric.name,
            "search_seconds": search_seconds,
            "standard_gains": {
                model.name.removeprefix("auto_"): model.expected_gain for model in self._standard_models
            },
        }
        y_true = metric.to_additive_scale(self._competition.target.values[np.concatenate(rows)])
        fold_indices = np.repeat(np.arange(len(rows)), [len(fold_rows) for fold_rows in rows])
        write_arrays(path, metadata, y_true=y_true, fold_indices=fold_indices)
