"""The unit of work: one (model, split, seed) fit. Each saves its result, so that an interrupted run resumes."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from foldwise.execution.executor import Task, TaskContext
from foldwise.models.fitted_model import FitPlan, FittedModel, LossCurves, select_best_rounds
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.per_group import fit_group_models
from foldwise.models.recursive_model import fit_model
from foldwise.storage.atomic import write_atomically, write_text
from foldwise.storage.columns import Column, Frame
from foldwise.storage.pickles import dump_object, load_object


@dataclass(frozen=True)
class SplitData:
    """The rows of one split, as a fit reads them.

    Attributes:
        train: The training rows.
        valid: The held-out rows.
        test: The test rows to predict, which may be none.
        per_column: The category codes of the model's `per` column, indexed like the frames' columns.
    """

    train: LabeledFrame
    valid: LabeledFrame
    test: Frame
    per_column: Column | None = None

    def add_derived_columns(self) -> "SplitData":
        """Return the data with any columns that are cheaper to compute where the fit runs than to send there."""
        return self


@dataclass(frozen=True)
class FitResult:
    """A fit's predictions, with shape (rows, outputs), and each column's fraction of its total gain."""

    valid_predictions: np.ndarray
    test_predictions: np.ndarray
    importances: dict[str, float]


@dataclass(frozen=True)
class FitTask:
    """One fit, whose results are files in a fits directory.

    Attributes:
        name: The stem of its file names.
        plan: The learner, options and seed.
        data: The rows.
        rounds: The number of rounds for each head, once early stopping has chosen them.
        should_save_model: Whether to keep the fitted model as well as its predictions.
        is_model_intermediate: Whether the saved model is one of `Task.intermediate_files`, which a cluster does not
            send back until a later task names it as an output.
        has_probe: Whether early stopping ran on the same rows. `create_training_task` sets it.
    """

    name: str
    plan: FitPlan
    data: SplitData
    rounds: list[int] | None = None
    should_save_model: bool = True
    is_model_intermediate: bool = False
    has_probe: bool = False

    def create_early_stopping_task(self, fits_directory: Path, stdout_path: Path | None) -> Task[None]:
        """Return a task that trains while recording the loss on the held-out rows, for `read_loss_curves`.

        It writes its results into `fits_directory`, and what the learner prints to `stdout_path`.
        """
        output_files, probe_files = (f"{self.name}.curves",), (f"{self.name}.probe",)
        return Task(self._fit_with_early_stopping, fits_directory, (), output_files, stdout_path, probe_files)

    def create_preview_task(self, fits_directory: Path, stdout_path: Path | None) -> Task[None]:
        """Return an early-stopping task that also predicts the held-out rows at its best rounds, for `read_preview`.

        It writes its results into `fits_directory`, and what the learner prints to `stdout_path`.
        """
        output_files, probe_files = (f"{self.name}.curves", f"{self.name}.preview"), (f"{self.name}.probe",)
        return Task(self._predict_at_best_rounds, fits_directory, (), output_files, stdout_path, probe_files)

    def create_training_task(self, fits_directory: Path, stdout_path: Path | None) -> Task[None]:
        """Return a task that fits and predicts, for `read_result`. It reuses the early-stopping fit if it can.

        It writes its results into `fits_directory`, and what the learner prints to `stdout_path`.
        """
        has_probe = bool(self.rounds) and (fits_directory / f"{self.name}.curves").exists()
        model_files = (f"{self.name}.model",) if self.should_save_model else ()
        return Task(
            replace(self, has_probe=has_probe)._fit_and_predict,
            fits_directory,
            input_files=(f"{self.name}.probe",) if has_probe else (),
            output_files=(f"{self.name}.npz",) if self.is_model_intermediate else (*model_files, f"{self.name}.npz"),
            stdout_path=stdout_path,
            intermediate_files=model_files if self.is_model_intermediate else (),
        )

    def read_loss_curves(self, fits_directory: Path) -> LossCurves:
        """Return the curves that the early-stopping task wrote into `fits_directory`."""
        return json.loads((fits_directory / f"{self.name}.curves").read_bytes())

    def read_preview(self, fits_directory: Path) -> np.ndarray:
        """Return the held-out predictions that the preview task wrote into `fits_directory`."""
        return np.load(fits_directory / f"{self.name}.preview")

    def read_result(self, fits_directory: Path) -> FitResult:
        """Return the result that the training task wrote into `fits_directory`."""
        with np.load(fits_directory / f"{self.name}.npz") as arrays:
            return FitResult(arrays["valid"], arrays["test"], json.loads(arrays["importances"].item()))

    def _fit_with_early_stopping(self, task_context: TaskContext) -> None:
        directory, data = task_context.working_directory, self.data.add_derived_columns()
        with self.plan.apply_task_context(task_context) as plan:
            model = fit_model(plan, data.train, eval_set=data.valid)
        with write_atomically(directory / f"{self.name}.probe") as path, path.open("wb") as file:
            dump_object(model, file)
        write_text(directory / f"{self.name}.curves", json.dumps(model.loss_curves))

    def _predict_at_best_rounds(self, task_context: TaskContext) -> None:
        directory = task_context.working_directory
        if not (directory / f"{self.name}.curves").exists() or not (directory / f"{self.name}.probe").exists():
            self._fit_with_early_stopping(task_context)
        rounds = select_best_rounds([self.read_loss_curves(directory)])
        model: FittedModel = load_object(directory / f"{self.name}.probe")
        if model.can_truncate_rounds(rounds):
            model.truncate_rounds(rounds)
        with write_atomically(directory / f"{self.name}.preview") as path, path.open("wb") as file:
            np.save(file, model.predict(self.data.add_derived_columns().valid.frame))

    def _fit_and_predict(self, task_context: TaskContext) -> None:
        # The probe was lost with a worker. A fit for `rounds` could differ from its truncation, so it is repeated.
        if self.has_probe and not (task_context.working_directory / f"{self.name}.probe").exists():
            self._fit_with_early_stopping(task_context)
        directory, data = task_context.working_directory, self.data.add_derived_columns()
        frames = [data.valid.frame, data.test]
        with self.plan.apply_task_context(task_context) as plan, self._open_model_writer(directory) as save_model:
            model = self._load_truncated_model(directory) or fit_model(plan, data.train, self.rounds)
            predictions = [model.predict(frame) for frame in frames]
            importances = json.dumps(model.compute_importances())
            # The file holds the global model, then a (level, model) pair for each value of the `per` column.
            save_model(model)
            del model
            if data.per_column:
                for pair in fit_group_models(plan, data.train, data.per_column, frames, predictions, self.rounds):
                    save_model(pair)
        with write_atomically(directory / f"{self.name}.npz") as path, path.open("wb") as file:
            np.savez(file, valid=predictions[0], test=predictions[1], importances=importances)

    @contextmanager
    def _open_model_writer(self, fits_directory: Path) -> Iterator[Callable[[object], None]]:
        if not self.should_save_model:
            yield lambda _: None
            return
        with write_atomically(fits_directory / f"{self.name}.model") as path, path.open("wb") as file:
            yield partial(dump_object, file=file)

    def _load_truncated_model(self, fits_directory: Path) -> FittedModel | None:
        """Return the early-stopping fit truncated to `rounds`, if it exists and ran at least that many."""
        path = fits_directory / f"{self.name}.probe"
        if not self.rounds or not path.exists():
            return None
        model: FittedModel = load_object(path)
        if not model.can_truncate_rounds(self.rounds):
            return None
        model.truncate_rounds(self.rounds)
        return model
