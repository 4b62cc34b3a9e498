"""Cross-validating a model on its recipe's datasets, and storing the result as a run."""

import json
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions, compute_fold_scores
from foldwise.competition.split import Split
from foldwise.errors import FoldwiseError, format_names
from foldwise.execution.executor import Executor
from foldwise.execution.output_capture import STDOUT_FILENAME
from foldwise.execution.versions import get_library_versions
from foldwise.features.dataset import DatasetBuilder
from foldwise.models import runs
from foldwise.models.averaging_gain import sample_fold_predictions
from foldwise.models.composite_models import average_predictions
from foldwise.models.fit_inputs import estimate_resources, get_refit_id
from foldwise.models.fit_task import FitResult, SplitData
from foldwise.models.fold_loop import FitEnvironment, FoldLoop, FoldLoopResult, TrialOptions
from foldwise.models.imported import ImportedPredictions
from foldwise.models.nested_splits import can_nest_folds, create_nested_splits
from foldwise.models.postprocessed_runs import (
    add_postprocessing,
    copy_unprocessed_run,
    find_unprocessed_run,
    postprocess_oof,
)
from foldwise.models.run_record import RunDetails
from foldwise.models.runs import FITS_DIRECTORY, PredictFunction, Run, RunPredictions
from foldwise.models.spec import Model
from foldwise.models.split_data import SplitDataLoader
from foldwise.models.trial_fits import TrialFits
from foldwise.storage.atomic import write_text
from foldwise.storage.temporary_files import create_temporary_directory

# On more rows, a calibrator's few parameters gain too little from the scored fold to be worth the nested fits.
_MAX_NESTED_CALIBRATION_ROWS = 2_500

FirstFoldCheck = Callable[[np.ndarray], None]


def run_model(
    model: Model,
    competition: Competition,
    dataset_builder: DatasetBuilder,
    executor: Executor,
    check_first_fold: FirstFoldCheck | None = None,
    trial_fits: TrialFits | None = None,
) -> Run:
    """Return the stored run of a model, first fitting it if there is none.

    Args:
        model: The model's definition.
        competition: The table, target, metric and folds.
        dataset_builder: Builds the datasets of the model's recipe.
        executor: Runs the fits.
        check_first_fold: Gets the first fold's predictions before the other folds start. It may raise to end the run.
        trial_fits: The fits of a trial of the same model, which are moved into the run instead of being repeated.
    """
    if run := Run.find_by_key(competition.store, model.key):
        return run
    learner, start_time = model.learner_factory.create_learner(), time.perf_counter()
    if isinstance(learner, ImportedPredictions):
        if options := model.spec.fit_options.model_dump(exclude_defaults=True):
            raise FoldwiseError(f"imported predictions are not fitted, so remove the option {format_names(options)}.")
        predict: PredictFunction = partial(learner.load_predictions, competition)
    elif model.unprocessed_key and (fitted_run := find_unprocessed_run(competition.store, model.unprocessed_key)):
        predict = partial(copy_unprocessed_run, fitted_run, competition)
    else:
        validator = _CrossValidator(model, competition, dataset_builder)
        predict = partial(validator.cross_validate, executor, check_first_fold=check_first_fold, trial_fits=trial_fits)
    predict, metadata = add_postprocessing(predict, model.postprocessor, competition), model.get_metadata()
    metadata["recipe_seconds"] = round(time.perf_counter() - start_time, 3)
    return Run.get_or_create(competition, model.key, metadata, model.get_source_files(), predict)


def ensure_fitted_models(
    model: Model, run: Run, competition: Competition, dataset_builder: DatasetBuilder, executor: Executor
) -> Path:
    """Return the directory of the fitted models of `run`, refitting them if they were deleted or not copied.

    `model`, `competition`, `dataset_builder` and `executor` are as for `run_model`.
    """
    with competition.store.acquire_lock(run.key):
        if not (run.directory / FITS_DIRECTORY).is_dir():
            with create_temporary_directory(run.directory) as directory:
                _CrossValidator(model, competition, dataset_builder).cross_validate(executor, directory)
                runs.delete_intermediate_files(directory / FITS_DIRECTORY)
                (directory / FITS_DIRECTORY).rename(run.directory / FITS_DIRECTORY)
    return run.directory / FITS_DIRECTORY


def compute_trial_scores(
    model: Model,
    competition: Competition,
    dataset_builder: DatasetBuilder,
    executor: Executor,
    trial: TrialOptions,
    directory: Path | None = None,
) -> list[float]:
    """Return the fold scores that a run of `model` would have, without storing it or predicting the test rows.

    `trial` sets pruning and a deadline, and the fits stay in `directory` if it is given. `competition`,
    `dataset_builder` and `executor` are as for `run_model`.
    """
    validator = _CrossValidator(model, competition, dataset_builder, trial)
    with nullcontext(directory) if directory else create_temporary_directory() as fits_directory:
        fits_directory.mkdir(exist_ok=True)
        oof = validator.assemble_oof(validator.fit_splits(executor, fits_directory).fits)
    return compute_fold_scores(competition, postprocess_oof(oof, model.postprocessor, competition))


def predict_nested_splits(
    model: Model,
    splits: Sequence[Split],
    rounds: list[int] | None,
    competition: Competition,
    dataset_builder: DatasetBuilder,
    executor: Executor,
) -> list[np.ndarray]:
    """Return the uncalibrated predictions of `model` after `rounds` for the held-out rows of each of `splits`.

    `competition`, `dataset_builder` and `executor` are as for `run_model`.
    """
    validator = _CrossValidator(model, competition, dataset_builder, TrialOptions(), splits)
    with create_temporary_directory() as directory:
        return validator.predict_uncalibrated(executor, directory, rounds)


def fit_scored_splits(
    model: Model, splits: Sequence[Split], competition: Competition, dataset_builder: DatasetBuilder, executor: Executor
) -> FoldLoopResult:
    """Fit `model` on `splits`, which are two or more folds of one repeat, as a run would, and store nothing.

    `competition`, `dataset_builder` and `executor` are as for `run_model`.
    """
    validator = _CrossValidator(model, competition, dataset_builder, scored_splits=splits)
    with create_temporary_directory() as directory:
        return validator.fit_splits(executor, directory)


class _CrossValidator:
    """Construction builds the datasets and validates the learner against them, before any fit starts."""

    def __init__(
        self,
        model: Model,
        competition: Competition,
        dataset_builder: DatasetBuilder,
        trial: TrialOptions | None = None,
        scored_splits: Sequence[Split] = (),
    ) -> None:
        self._model, self._competition, self._is_trial = model, competition, trial is not None
        self._loader = SplitDataLoader(model, dataset_builder)
        self._learner, plan = self._loader.learner, self._loader.plan
        refit_id = None if self._is_trial else get_refit_id(plan.options, competition)
        refit_split = competition.folds.get_split(refit_id) if refit_id else None
        is_calibrated = plan.get_calibration_method(self._learner) and not scored_splits
        is_nested = is_calibrated and can_nest_folds(competition, _MAX_NESTED_CALIBRATION_ROWS)
        nested_splits = create_nested_splits(competition.folds) if is_nested else []
        splits = list(scored_splits or competition.folds.splits)
        self._loop = FoldLoop(competition, plan, splits, refit_split, trial, nested_splits=nested_splits)
        self._loader.prepare_splits(self._loop.splits)
        self._resources = estimate_resources(model, competition, dataset_builder)

    def cross_validate(
        self,
        executor: Executor,
        run_directory: Path,
        check_first_fold: FirstFoldCheck | None = None,
        trial_fits: TrialFits | None = None,
    ) -> RunPredictions:
        versions = get_library_versions(self._learner.libraries)
        directory = _prepare_fits_directory(run_directory / FITS_DIRECTORY, versions)
        environment = self._create_environment(executor, directory, run_directory / STDOUT_FILENAME)
        reused_seconds = 0.0
        if trial_fits:
            self._loop.reuse_trial_fits(environment, trial_fits)
            concurrency = min(executor.get_slot_count(self._resources), len(self._loop.splits))
            reused_seconds = trial_fits.duration / concurrency
        result = self._loop.fit_splits(environment, check_first_fold)
        details = RunDetails(libraries=versions)
        if result.rounds:
            details["rounds"] = {split.name: counts for split, counts in result.rounds.items()}
            curves = {split.name: curves_by_seed[0] for split, curves_by_seed in result.loss_curves.items()}
            write_text(run_directory / "curves.json", json.dumps(curves))
        if result.calibrators:
            details["calibrators"] = {split.name: asdict(fitted) for split, fitted in result.calibrators.items()}
            uncalibrated_oof = self.assemble_oof(result.uncalibrated_fits)
            runs.write_oof(run_directory / runs.UNCALIBRATED_FILE_NAME, uncalibrated_oof, self._competition)
        final_fits = [result.fits[split] for split in self._loop.final_splits]
        details["importances"] = _average_importances(final_fits)
        metric, fold_tests = self._competition.metric, [fit.test_predictions for fit in final_fits]
        test_predictions = average_predictions(fold_tests, metric.uses_log_scale, metric.averages_by_median)
        fold_samples = sample_fold_predictions(fold_tests)
        oof = self.assemble_oof(result.fits)
        return RunPredictions(oof, test_predictions, details, fold_samples, reused_seconds=reused_seconds)

    def fit_splits(self, executor: Executor, directory: Path) -> FoldLoopResult:
        return self._loop.fit_splits(self._create_environment(executor, directory))

    def predict_uncalibrated(self, executor: Executor, directory: Path, rounds: list[int] | None) -> list[np.ndarray]:
        environment = self._create_environment(executor, directory)
        environment = replace(environment, progress_label=f"{environment.progress_label}, nested")
        return self._loop.predict_uncalibrated(environment, rounds)

    def assemble_oof(self, fits: dict[Split, FitResult]) -> OutOfFoldPredictions:
        oof = OutOfFoldPredictions.create_empty(self._competition)
        for split in self._competition.folds.splits:
            oof[split.repeat, split.valid_rows] = fits[split].valid_predictions
        return oof

    def _create_environment(
        self, executor: Executor, directory: Path, stdout_path: Path | None = None
    ) -> FitEnvironment:
        label = f"model {self._model.name}"
        return FitEnvironment(self._load_split_data, executor, self._resources, directory, label, stdout_path)

    def _load_split_data(self, split: Split) -> SplitData:
        predicts_test = not self._is_trial and split in self._loop.final_splits
        # A quick run has no refit, and predicts no test rows.
        predicts_test &= self._competition.folds.is_cross_validated or split.kind == "refit"
        return self._loader.load_split_data(
            split, self._competition.table.test_frame.rows if predicts_test else range(0)
        )


def _average_importances(fits: list[FitResult]) -> dict[str, float]:
    fits = [fit for fit in fits if fit.importances]
    names = dict.fromkeys(name for fit in fits for name in fit.importances)
    return {name: sum(fit.importances.get(name, 0) for fit in fits) / len(fits) for name in names}


def _prepare_fits_directory(fits_directory: Path, versions: dict[str, str]) -> Path:
    """Create `fits_directory`, discarding any partial results that other library versions left in it."""
    versions_path, versions_text = fits_directory / "versions.json", json.dumps(versions)
    if not versions_path.is_file() or versions_path.read_text("utf-8") != versions_text:
        shutil.rmtree(fits_directory, ignore_errors=True)
        write_text(versions_path, versions_text)
    return fits_directory
