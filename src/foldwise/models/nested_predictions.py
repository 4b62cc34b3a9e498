"""A model's predictions from its nested splits. They are fitted when a blend first needs them, and cached."""

from pathlib import Path

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.execution.executor import Executor
from foldwise.features.dataset import DatasetBuilder
from foldwise.models.calibration import fit_calibrator
from foldwise.models.cross_validation import predict_nested_splits
from foldwise.models.fold_loop import compute_median_rounds
from foldwise.models.nested_splits import count_fold_groups, create_nested_splits, gather_outside_predictions
from foldwise.models.runs import Run
from foldwise.models.spec import Model
from foldwise.storage.keys import compute_key

# Increment this when the same run would get other nested predictions.
_REVISION = 1
_FILE_NAME = "predictions.npz"


def load_nested_predictions(
    model: Model, run: Run, competition: Competition, dataset_builder: DatasetBuilder, executor: Executor
) -> list[OutOfFoldPredictions]:
    """Return, for each fold group, predictions for all held-out rows by fits that did not train on that group.

    The group's own rows have their predictions in `run`, which is the stored run of `model`. `competition`,
    `dataset_builder` and `executor` are as for `run_model`.
    """
    folds, splits = competition.folds, create_nested_splits(competition.folds)

    def write_entry(directory: Path) -> None:
        rounds = compute_median_rounds(run.record.get("rounds", {}))
        arrays = predict_nested_splits(model, splits, rounds, competition, dataset_builder, executor)
        np.savez(directory / _FILE_NAME, *arrays)

    directory = competition.store.get_or_create_cache_entry("nested", compute_key(_REVISION, run.key), write_entry)
    with np.load(directory / _FILE_NAME) as arrays:
        predictions = {split: arrays[f"arr_{index}"] for index, split in enumerate(splits)}
    own_oof, results = run.read_oof(competition, unprocessed=True), []
    stored_calibrator = next(iter(run.record.get("calibrators", {}).values()), None)
    for group in range(count_fold_groups(folds)):
        oof = OutOfFoldPredictions(own_oof.row_indices, [values.copy() for values in own_oof.values])
        for repeat in range(folds.repeat_count):
            rows, values = gather_outside_predictions(folds, predictions, repeat, group)
            if stored_calibrator:
                method, from_margins = stored_calibrator["method"], stored_calibrator["from_margins"]
                calibrator = fit_calibrator(competition, method, from_margins, rows, values)
                values = calibrator.calibrate_predictions(values)
            oof[repeat, rows] = values
        results.append(oof)
    return results
