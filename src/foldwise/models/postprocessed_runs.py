"""Applying a post-processor to a run's predictions. Each fold's is fitted to that fold's training targets only."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import cast

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.models.postprocessing import FittedPostprocessor, Postprocessor
from foldwise.models.run_record import RunDetails
from foldwise.models.runs import FITS_DIRECTORY, PredictFunction, Run, RunPredictions
from foldwise.storage.columns import Frame, to_numpy_index
from foldwise.storage.store import Store


def add_postprocessing(
    predict: PredictFunction, postprocessor: Postprocessor | None, competition: Competition
) -> PredictFunction:
    """Return `predict` followed by `postprocessor`, if any, which is first validated against `competition`."""
    if postprocessor is None:
        return predict
    postprocessor.validate_target(competition.target, competition.table.features)

    def predict_and_process(run_directory: Path) -> RunPredictions:
        predictions, table = predict(run_directory), competition.table
        final = fit_final_postprocessor(postprocessor, competition)
        test = final.transform(predictions.test, table.test_frame, competition.target)
        oof = postprocess_oof(predictions.oof, postprocessor, competition)
        return replace(predictions, oof=oof, test=test, unprocessed=predictions)

    return predict_and_process


def find_unprocessed_run(store: Store, unprocessed_key: str) -> Run | None:
    """Return a run in `store` that has the fits of the model `unprocessed_key`, with any post-processing or none."""
    for run in Run.list_stored_runs(store):
        if (run.directory / FITS_DIRECTORY).is_dir() and run.record.get("unprocessed_key", run.key) == unprocessed_key:
            return run
    return None


def copy_unprocessed_run(run: Run, competition: Competition, run_directory: Path) -> RunPredictions:
    """Copy the fits of `run` into `run_directory`, and return its predictions for `competition` as they were fitted."""
    shutil.copytree(run.directory, run_directory, ignore=shutil.ignore_patterns("run.json"), dirs_exist_ok=True)
    details = cast(RunDetails, {key: value for key, value in run.record.items() if key in RunDetails.__annotations__})
    oof, test = run.read_oof(competition, unprocessed=True), run.read_test_predictions(unprocessed=True)
    return RunPredictions(oof, test, details, run.read_fold_samples())


def postprocess_oof(
    oof: OutOfFoldPredictions, postprocessor: Postprocessor | None, competition: Competition
) -> OutOfFoldPredictions:
    """Return `oof` after `postprocessor`, if any, fitted to each fold of `competition`."""
    if postprocessor is None:
        return oof
    target, features = competition.target, competition.table.features
    processed = OutOfFoldPredictions.create_empty(competition)
    for split in competition.folds.splits:
        fitted = postprocessor.fit(target, target.values[to_numpy_index(split.train_rows)], features)
        index = (split.repeat, split.valid_rows)
        processed[index] = fitted.transform(oof[index], Frame(features, split.valid_rows), target)
    return processed


def fit_final_postprocessor(postprocessor: Postprocessor, competition: Competition) -> FittedPostprocessor:
    """Return `postprocessor` for new rows, fitted to all the labels of `competition`."""
    target = competition.target
    return postprocessor.fit(target, target.values[target.labeled_mask], competition.table.features)
