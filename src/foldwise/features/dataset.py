"""Building the columns that a recipe produces for a split. Each step's output is cached under a key of its inputs."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split, SplitId
from foldwise.competition.target_scaling import has_large_offset
from foldwise.config.user_code import describe_failure
from foldwise.errors import FatalError, FoldwiseError
from foldwise.execution.blas_threads import limit_blas_threads
from foldwise.execution.executor import Executor, ResourceRequest
from foldwise.features.column_selection import require_column
from foldwise.features.external_outputs import write_external_outputs
from foldwise.features.forecast.runner import ForecastStepRunner
from foldwise.features.forecast.step import ForecastStep
from foldwise.features.recipe import Recipe, StepDefinition
from foldwise.features.run_references import RunFitter, RunReference
from foldwise.features.step import FittedStep, HistoryStep, Outputs, Step, SupervisedStep, coded, raw
from foldwise.features.step_runner import REMOVED_FILE_NAME, StepRunner
from foldwise.features.steps.categories import AsCategory
from foldwise.features.wide_runner import WideStepRunner
from foldwise.features.wide_step import WideStep
from foldwise.storage.columns import CODED_ROLES, Column, Frame, RowIndices, select_rows, to_numpy_index
from foldwise.storage.keys import compute_key
from foldwise.utils.limits import MAX_COLUMNS
from foldwise.utils.progress import track_progress
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.threads import map_in_threads

T = TypeVar("T")


@dataclass(frozen=True)
class Dataset:
    """Feature columns with a value for every row of the table, and the filters that training rows must pass."""

    columns: dict[str, Column]
    filters: tuple[Column, ...] = ()

    def get_frame(self, row_indices: RowIndices) -> Frame:
        """Return the dataset's columns on the table rows `row_indices`."""
        return Frame(self.columns, row_indices)

    def filter_training_rows(self, row_indices: RowIndices) -> RowIndices:
        """Return the `row_indices` that pass every filter."""
        for row_filter in self.filters:
            row_indices = select_rows(row_indices, row_filter.read(to_numpy_index(row_indices)) == 1)
        return row_indices


@dataclass(frozen=True)
class ColumnLineage:
    """The source of a derived column: the step's runner, cache directory and location, and the output's name."""

    runner: StepRunner
    directory: Path
    location: str
    output_name: str


@dataclass(frozen=True)
class StepContext:
    """What an `ExternalStep` receives: the builder `datasets`, the `split`, and the `runs` that its settings name."""

    datasets: "DatasetBuilder"
    split: Split
    runs: tuple[RunReference, ...]


class ExternalStep(Step):
    """A built-in step that is fitted on something other than its input columns, such as another model or file."""

    def list_external_inputs(self, context: StepContext) -> dict[str, Column]:
        """Return the columns from outside the recipe that `transform` reads in `context`."""
        return {}

    def fit_and_transform(self, frame: Frame, context: StepContext) -> tuple[Any, Outputs]:
        """Return the state for `transform` in `context`, and the outputs for `frame`, which has every table row."""
        raise NotImplementedError


class DatasetBuilder:
    """Builds the datasets of `competition`.

    Attributes:
        column_lineages: The lineage of each column built so far, by key.
        run_fitter: Fits the runs that a step reads. The engine sets it.
        step_executor: The cluster that runs the steps, if any. The engine sets it.
    """

    run_fitter: RunFitter
    step_executor: Executor | None = None

    def __init__(self, competition: Competition) -> None:
        self.competition = competition
        self._shared_values: dict[str, Any] = {}
        self._shared_values_lock = threading.Lock()
        self._dataset_cache: dict[tuple[str, str], Dataset] = {}
        self._step_outputs: dict[Path, dict[str, Column]] = {}
        self.column_lineages: dict[str, ColumnLineage] = {}

    def build_datasets(self, recipe: Recipe, splits: Sequence[SplitId]) -> list[Dataset]:
        """Return the dataset of `recipe` for each of `splits`. A step that does not depend on the split runs once."""
        thread_count = self.step_executor.get_slot_count(ResourceRequest()) if self.step_executor else get_cpu_count()
        datasets = map_in_threads(partial(self.get_dataset, recipe), splits, thread_count)
        return list(track_progress(datasets, f"recipe {recipe.name}", len(splits)))

    def get_dataset(self, recipe: Recipe, split: SplitId) -> Dataset:
        """Return the dataset of `recipe` for `split`, running the steps that are not cached."""
        if (recipe.key, split.name) not in self._dataset_cache:
            dataset = self._merge_datasets([self.get_dataset(base, split) for base in recipe.bases])
            for definition in recipe.steps:
                dataset = self._apply_definition(definition, dataset, split)
            if recipe.has_forecast_keys and (forecast := self.competition.forecast):
                dataset = replace(dataset, columns=dataset.columns | forecast.key_columns)
            self._dataset_cache[recipe.key, split.name] = dataset
        return self._dataset_cache[recipe.key, split.name]

    def get_categorical_column(self, name: str, dataset: Dataset, split: SplitId) -> Column:
        """Return the column `name` of `dataset` as a category. `split` is the split that `dataset` was built for."""
        column = require_column(name, dataset.columns)
        if column.role in CODED_ROLES:
            return column
        step_key = compute_key("as codes", AsCategory.revision)
        step, location = AsCategory(columns=[name]), f"the column {name!r}"
        return self._apply_step(step, step_key, location, Dataset({name: column}), split).columns[name]

    def get_shared_value(self, key: str, create_value: Callable[[], T]) -> T:
        """Return the result of `create_value`, which is called once for each `key`."""
        with self._shared_values_lock:
            if key not in self._shared_values:
                self._shared_values[key] = create_value()
            return self._shared_values[key]

    def _merge_datasets(self, bases: list[Dataset]) -> Dataset:
        """Join `bases`. On a name conflict, a modified column overrides the raw one, and a later base an earlier."""
        raw_columns = self.competition.table.features
        columns = dict(bases[0].columns if bases else raw_columns)
        for base in bases[1:]:
            for name, column in base.columns.items():
                if name not in columns or column != raw_columns.get(name):
                    columns[name] = column
        return Dataset(columns, tuple(dict.fromkeys(row_filter for base in bases for row_filter in base.filters)))

    def _apply_definition(self, definition: StepDefinition, dataset: Dataset, split: SplitId) -> Dataset:
        with translate_step_errors(definition.location, self.competition.store.root):
            step = definition.create_step()
            dataset = self._apply_step(step, definition.key, definition.location, dataset, split, definition)
        if definition.baselines:
            # Running the step may have downloaded a resource, whose version is recorded now.
            definition.baselines.find_changes(step.get_resource_versions(self.competition.store))
        return dataset

    def _apply_step(
        self,
        step: Step,
        step_key: str,
        location: str,
        dataset: Dataset,
        split: SplitId,
        definition: StepDefinition | None = None,
    ) -> Dataset:
        competition = self.competition
        runner_class: type[StepRunner] = StepRunner
        if isinstance(step, ForecastStep):
            step, runner_class = step.attach_forecast(competition), ForecastStepRunner
        elif isinstance(step, WideStep) and step.is_wide and not step.runs_user_code:
            runner_class = WideStepRunner
        step = step.bind(dataset.columns)
        inputs = {name: require_column(name, dataset.columns) for name in step.reads()}
        sources = dataset
        if step.reads_query and (query := competition.spec.query):
            sources = Dataset(dataset.columns | {query: competition.table.columns[query]})
        inputs |= {coded(name): self.get_categorical_column(name, sources, split) for name in step.reads_as_codes()}
        inputs |= {raw(name): competition.get_raw_column(name) for name in step.reads_raw()}
        if isinstance(step, ExternalStep):
            context = StepContext(self, competition.folds.get_split(split), definition.runs if definition else ())
            inputs |= step.list_external_inputs(context)
        input_keys = [(name, column.key) for name, column in inputs.items()]
        # A step that reads no values may still drop columns by name.
        names = [] if inputs else list(dataset.columns)
        scope_keys = self._compute_scope_keys(step, dataset, split)
        key = compute_key(step_key, competition.table_key, input_keys, names, scope_keys)
        runner = runner_class(competition, step, inputs, split, Dataset({}, dataset.filters).filter_training_rows)
        write_outputs = partial(runner.write_outputs, list(dataset.columns))
        if isinstance(step, ExternalStep):
            write_outputs = partial(_write_external_step, step, inputs, context)
        elif self.step_executor and not isinstance(step, ForecastStep):
            from foldwise.features.remote_steps import RemoteStep

            remote_step = RemoteStep(runner, self.step_executor, location, definition.code if definition else None)
            write_outputs = partial(remote_step.write_outputs, list(dataset.columns))
        elif isinstance(step, SupervisedStep) or (isinstance(step, FittedStep) and step.fit_on == "train"):
            write_outputs = partial(self._write_beside_other_splits, write_outputs)
        directory = competition.store.get_or_create_cache_entry("steps", key, write_outputs)
        # Many splits share one entry, and a wide one takes long to load.
        if directory not in self._step_outputs or isinstance(step, ForecastStep):
            loaded_outputs = runner.load_outputs(directory)
            for name, column in loaded_outputs.items():
                self.column_lineages[column.key] = ColumnLineage(runner, directory, location, name)
            self._step_outputs[directory] = loaded_outputs
        outputs = self._step_outputs[directory]
        return _update_dataset(dataset, outputs, set(json.loads((directory / REMOVED_FILE_NAME).read_bytes())))

    def _write_beside_other_splits(self, write_outputs: Callable[[Path], object], directory: Path) -> None:
        """Call `write_outputs(directory)` with one split's share of BLAS's threads, for which the splits compete."""
        # scipy has its own BLAS library, which must be loaded to be limited.
        import scipy.linalg  # noqa: F401

        split_count = len(self.competition.folds.all_split_ids)
        with limit_blas_threads(max(get_cpu_count() // split_count, 1)):
            write_outputs(directory)

    def _compute_scope_keys(self, step: Step, dataset: Dataset, split: SplitId) -> list[object]:
        """Return what the output of `step` depends on besides its settings and its input columns."""
        folds = self.competition.folds
        if isinstance(step, ExternalStep):
            return [self.competition.key, folds.compute_train_key(split)]
        if isinstance(step, ForecastStep):
            return [folds.compute_train_key(split), self.competition.metric.uses_log_scale]
        if isinstance(step, SupervisedStep | HistoryStep):
            filter_keys = [row_filter.key for row_filter in dataset.filters]
            metric, target = self.competition.metric, self.competition.target
            keys: list[object] = [folds.compute_train_key(split), metric.uses_log_scale, filter_keys]
            # Release 0.1.0 rounded the outputs for such a target to float32.
            if not target.classes and has_large_offset(metric.to_additive_scale(target.values)):
                keys.append("float64")
            return keys
        if isinstance(step, FittedStep):
            return [folds.compute_train_key(split) if step.fit_on == "train" else folds.compute_visible_key(split)]
        return [] if step.row_by_row else [folds.compute_visible_key(split)]


class StepError(FoldwiseError):
    """An error whose message already starts with a step's location."""


@contextmanager
def translate_step_errors(location: str, root: Path) -> Iterator[None]:
    """Re-raise a non-fatal error as one that names the step's `location` and the failing line under `root`."""
    try:
        yield
    except (StepError, FatalError):
        raise
    except Exception as error:
        message = describe_failure(error, root)
        raise StepError(message if message.startswith(location) else f"{location}: {message}") from error


def _write_external_step(step: ExternalStep, inputs: dict[str, Column], context: StepContext, directory: Path) -> None:
    frame = Frame(inputs, range(context.datasets.competition.table.row_count))
    write_external_outputs(*step.fit_and_transform(frame, context), directory)


def _update_dataset(dataset: Dataset, outputs: dict[str, Column], removed_names: set[str]) -> Dataset:
    columns = {name: column for name, column in dataset.columns.items() if name not in removed_names}
    for name, column in outputs.items():
        if column.role == "category" and name in dataset.columns:
            # A user or item column keeps that role when a step regroups its levels.
            columns[name] = replace(column, side=dataset.columns[name].side)
        elif column.role != "filter":
            columns[name] = column
    if len(columns) > MAX_COLUMNS:
        raise FoldwiseError(f"the step produces {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return Dataset(columns, (*dataset.filters, *(column for column in outputs.values() if column.role == "filter")))
