"""Completing a trial's fits into those of a run. They lack only their predictions for the test rows."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from foldwise.execution.executor import Task, TaskContext
from foldwise.models.fit_task import FitTask
from foldwise.models.group_predictions import predict_with_group_models
from foldwise.storage.atomic import write_atomically
from foldwise.storage.columns import to_numpy_index
from foldwise.storage.pickles import load_objects

_COMPLETED_SUFFIX = ".completed"


@dataclass(frozen=True)
class TrialFits:
    """The fits of a trial that ran every fold.

    Attributes:
        model_key: The key of the trial's model.
        directory: Its fits directory.
        duration: The sum of its fits' durations in seconds.
    """

    model_key: str
    directory: Path
    duration: float

    def create_completion_task(self, fit_task: FitTask) -> Task[None]:
        """Return a task that adds the test predictions of `fit_task` to the result of the trial's fit of that name."""
        input_files = (f"{fit_task.name}.model", f"{fit_task.name}.npz")
        # As an output, the model is fetched from a cluster.
        output_files = (f"{fit_task.name}.model", fit_task.name + _COMPLETED_SUFFIX)
        return Task(partial(_predict_test_rows, fit_task), self.directory, input_files, output_files)

    def move_files(self, completed_tasks: list[FitTask], fits_directory: Path) -> None:
        """Move the fits into a run's `fits_directory`, after the completion task of each of `completed_tasks`."""
        for fit_task in completed_tasks:
            result_path = self.directory / f"{fit_task.name}.npz"
            result_path.unlink()
            # If its model was lost with a worker, the run repeats the fit.
            with suppress(FileNotFoundError):
                result_path.with_suffix(_COMPLETED_SUFFIX).replace(result_path)
        # A run takes a fit with a result as finished, so after a kill it needs the model, and repeats the rest.
        for suffix in (".model", ".npz", ".curves"):
            for path in list(self.directory.glob(f"*{suffix}")):
                with write_atomically(fits_directory / path.name) as temporary_path:
                    shutil.move(path, temporary_path)


def _predict_test_rows(fit_task: FitTask, task_context: TaskContext) -> None:
    directory, name, data = task_context.working_directory, fit_task.name, fit_task.data.add_derived_columns()
    if not (directory / f"{name}.model").exists():
        return
    group_codes = data.per_column.read(to_numpy_index(data.test.rows)) if data.per_column else None
    with fit_task.plan.apply_task_context(task_context):
        fit = load_objects(directory / f"{name}.model")
        fit[0].set_thread_count(task_context.thread_count)
        predictions = predict_with_group_models(fit, data.test, group_codes)
    with np.load(directory / f"{name}.npz") as result:
        arrays = {**result, "test": predictions}
    with write_atomically(directory / (name + _COMPLETED_SUFFIX)) as path, path.open("wb") as file:
        np.savez(file, **arrays)
