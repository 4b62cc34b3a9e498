"""Building datasets, runs and submissions from a catalog's definitions, together with whatever they depend on."""

import logging
import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from foldwise.engine.catalog import Catalog, Row, require_names
from foldwise.engine.nested_predictions import NestedPredictionLoader
from foldwise.engine.run_fitter import CachedRunFitter
from foldwise.ensembles.runner import run_ensemble
from foldwise.errors import FoldwiseError, format_names
from foldwise.execution.executor import Executor, ResourceRequest
from foldwise.execution.local_executor import LocalExecutor
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.recipe import RAW_RECIPE_NAME
from foldwise.models.cross_validation import run_model
from foldwise.models.library_changes import warn_of_library_changes
from foldwise.models.run_history import is_run_reference
from foldwise.models.runs import Run
from foldwise.submissions.writer import SubmissionWriter
from foldwise.utils.threads import map_in_threads

if TYPE_CHECKING:
    from foldwise.execution.dask_client import DaskConnection

logger = logging.getLogger(__name__)

_MAX_CONCURRENT_MODELS = 32


class Builder:
    """Builds what a command requests. A failing definition is recorded in `catalog.failures`, and the rest continue.

    Args:
        catalog: The definitions to build.
        cluster: The Dask cluster that runs the fits and the steps. By default they run on this machine.
    """

    def __init__(self, catalog: Catalog, cluster: "DaskConnection | None" = None) -> None:
        self.catalog = catalog
        self.competition = catalog.competition
        self.cluster = cluster
        self.datasets = DatasetBuilder(self.competition)
        # With a cycle, the workspace would stay marked as in use until a garbage collection.
        builder = weakref.proxy(self)
        self.datasets.run_fitter = CachedRunFitter(
            self.datasets, lambda: builder.executor, lambda name: builder._require_dependency(name)
        )
        self.submissions = SubmissionWriter(self.competition)
        self.executor: Executor = LocalExecutor(catalog.root)
        if cluster:
            from foldwise.execution.dask_executor import DaskExecutor

            self.executor = DaskExecutor(cluster, self.competition.store)

    def connect_cluster(self) -> "Builder":
        """Connect to the cluster, if any, so that its errors are raised even when nothing needs fitting.

        Steps run on the cluster only after this call, so that a command such as `predict` works without it.
        """
        if self.cluster:
            self.cluster.ensure_connected()
            self.datasets.step_executor = self.executor
        return self

    def build_features(self, names: Sequence[str]) -> list[Row]:
        """Build the recipes in `names`, or all, and return the name and column count of each that succeeded."""
        directory = self.catalog.recipes.directory
        defined_names = directory.list_names()
        selected = require_names(names, [*defined_names, RAW_RECIPE_NAME], "recipe") or defined_names
        self.competition.folds  # noqa: B018 (an error in the data is raised once, not recorded for every file)
        rows = [
            self.catalog.failures.try_call(directory.get_relative_path(name), partial(self._build_recipe, name))
            for name in selected or [RAW_RECIPE_NAME]
        ]
        return [row for row in rows if row]

    def build_models(self, names: Sequence[str]) -> list[str]:
        """Run the models in `names`, or all, and return their names."""
        defined_names = self.catalog.model_names
        if not defined_names:
            raise FoldwiseError("There are no models yet. Add a file such as models/lightgbm.toml.")
        selected = require_names(names, defined_names, "model") or defined_names
        self._run_models(selected)
        return selected

    def write_submissions(self, names: Sequence[str]) -> None:
        """Run the ensembles or models in `names`, or all the ensembles, and write a submission for each."""
        selected = self.catalog.validate_names(names) or self.catalog.ensemble_names
        if not selected:
            raise FoldwiseError("There are no ensembles yet. Add a file such as ensembles/blend.toml, or name a model.")
        for name in selected:
            if (run := self.build_run(name)) and self.competition.has_test:
                path = self.submissions.write_submission(name, run)
                logger.info(f"Submission: {path.relative_to(self.catalog.root).as_posix()}")
        if not self.competition.has_test:
            logger.info("There is no test file, so no submission was written.")

    def build_run(self, name: str, ancestors: tuple[str, ...] = ()) -> Run | None:
        """Return the current run of a model or ensemble, fitting it if it is not stored, or None if that fails.

        Args:
            name: A model, an ensemble or a NAME@key reference.
            ancestors: The ensembles being built that contain `name`, for cycle detection.
        """
        catalog = self.catalog
        if not catalog.is_built(name):
            self.competition.folds  # noqa: B018 (as in `build_features`)
            run = catalog.failures.try_call(catalog.get_source(name), partial(self._get_or_fit_run, name, ancestors))
            catalog.record_built_run(name, run)
        return catalog.find_run(name)

    def require_run(self, name: str) -> Run:
        """Return the result of `build_run(name)`, raising every failure recorded so far."""
        self.catalog.validate_names([name])
        run = self.build_run(name)
        self.catalog.failures.raise_if_any()
        assert run
        return run

    def _build_recipe(self, name: str) -> Row:
        folds = self.competition.folds
        splits = folds.all_split_ids
        columns = self.datasets.build_datasets(self.catalog.recipes.get_recipe(name), splits)[-1].columns.values()
        return {"name": name, "columns": sum(column.size if column.role == "sparse" else 1 for column in columns)}

    def _run_models(self, names: list[str]) -> None:
        """Run models one at a time locally, and several at a time on a cluster with more slots than folds."""
        concurrency = 1
        if self.executor.is_remote:
            slots_per_model = len(self.competition.folds.split_ids)
            models_to_fill = math.ceil(self.executor.get_slot_count(ResourceRequest()) / slots_per_model)
            concurrency = min(1 + models_to_fill, _MAX_CONCURRENT_MODELS)
        try:
            list(map_in_threads(self.build_run, names, concurrency))
        except BaseException:
            self.executor.cancel_tasks()
            raise

    def _get_or_fit_run(self, name: str, ancestors: tuple[str, ...]) -> Run:
        if is_run_reference(name):
            return self.catalog.history.get_compatible_run(name)
        if self.catalog.is_model(name):
            return self._get_or_fit_model(name)
        return self._get_or_fit_ensemble(name, ancestors)

    def _get_or_fit_model(self, name: str) -> Run:
        model, history = self.catalog.models.get_model(name), self.catalog.history
        if run := Run.find_by_key(self.competition.store, model.key):
            warn_of_library_changes(name, run)
            return run
        for dependency in model.list_dependencies():
            self._require_dependency(dependency)
        previous_runs = [] if self.competition.is_quick else history.list_runs(name)
        if previous_runs and all(map(history.describe_mismatch, previous_runs)):
            reason = history.describe_mismatch(previous_runs[0])
            logger.info(f"{name} is fitted again. Its stored run cannot be used: {reason}.")
        run = run_model(model, self.competition, self.datasets, self.executor)
        log_run(name, run)
        return run

    def _require_dependency(self, name: str) -> Run:
        if run := self.build_run(name):
            return run
        raise FoldwiseError(f"the model reads the predictions of {name!r}, which failed.")

    def _get_or_fit_ensemble(self, name: str, ancestors: tuple[str, ...]) -> Run:
        ensemble = self.catalog.get_ensemble(name, ancestors)
        self._run_models([member for member in ensemble.members if self.catalog.is_model(member)])
        ancestors = (*ancestors, name)
        member_runs = {member: run for member in ensemble.members if (run := self.build_run(member, ancestors))}
        if failed_members := [member for member in ensemble.members if member not in member_runs]:
            remedy = f"Fix it, or exclude it with {'!' + failed_members[0]!r} in members."
            raise FoldwiseError(f"members: the ensemble needs {format_names(failed_members)}, which failed. {remedy}")
        if run := self.catalog.find_ensemble_run(ensemble, member_runs):
            return run
        loader = NestedPredictionLoader(self.catalog, self.datasets, self.executor)
        run = run_ensemble(ensemble, member_runs, self.competition, self.executor, loader.load_member_stores)
        log_run(name, run)
        return run


def log_run(name: str, run: Run) -> None:
    """Log the score and duration of `run`, which has just finished, under `name`."""
    logger.info(f"{name}: {run.record['metric']} {run.score:.5f} in {run.record['seconds']:.1f} s")
