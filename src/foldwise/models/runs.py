"""Finished runs of models and ensembles: immutable directories of Parquet and JSON files."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from foldwise.competition import evaluation
from foldwise.competition.competition import Competition
from foldwise.competition.decision_rules import DecisionRule
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.competition.significance import ScoreDifference
from foldwise.models.averaging_gain import estimate_averaging_gain
from foldwise.models.provenance import SourceFiles, get_git_commit, read_source_texts
from foldwise.models.run_record import RunDetails, RunMetadata, RunRecord
from foldwise.storage.columns import to_index_array
from foldwise.storage.store import Store, create_corruption_error, read_record, write_record
from foldwise.utils.lazy_imports import pl

FITS_DIRECTORY = "fits"
UNCALIBRATED_FILE_NAME = "uncalibrated.parquet"
_RESULTS_DIRECTORY = "results"
_FOLD_SAMPLES_FILE_NAME = "fold_samples.npy"
_UNPROCESSED_DIRECTORY = "unprocessed"
_PREDICTION_COLUMN_PREFIX = "prediction:"


@dataclass(frozen=True)
class RunPredictions:
    """The out-of-fold and test predictions of a model or ensemble, and the `details` to add to its record.

    `fold_samples` is each fold model's predictions for a sample of the test rows, if `test` is their average.
    `pessimism` is the fraction by which the loss of `oof` is known to overstate that of a fit to all its rows.
    `unprocessed` is the predictions before post-processing, if there is any.
    `reused_seconds` is the time that fits made before the run would have added to it.
    """

    oof: OutOfFoldPredictions
    test: np.ndarray
    details: RunDetails = field(default_factory=RunDetails)
    fold_samples: np.ndarray | None = None
    pessimism: float = 0.0
    unprocessed: "RunPredictions | None" = None
    reused_seconds: float = 0.0


PredictFunction = Callable[[Path], RunPredictions]


class Run:
    """The finished run in `directory`, whose name is its key."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.key = directory.name

    @classmethod
    def find_by_key(cls, store: Store, key: str) -> "Run | None":
        """Return the finished run with `key` in `store`, if any."""
        directory = store.get_result_directory(_RESULTS_DIRECTORY, key)
        return cls(directory) if directory.is_dir() else None

    @classmethod
    def list_stored_runs(cls, store: Store, key_prefix: str = "") -> list["Run"]:
        """Return the finished runs in `store` whose keys start with `key_prefix`."""
        directories = store.get_result_directory(_RESULTS_DIRECTORY, "").glob(f"{key_prefix}*")
        return [cls(directory) for directory in directories if "." not in directory.name]

    @staticmethod
    def is_unfinished(store: Store, key: str) -> bool:
        """Return whether `store` holds the partial results of an interrupted run with `key`."""
        return store.get_result_directory(_RESULTS_DIRECTORY, key).with_suffix(".partial").is_dir()

    @staticmethod
    def discard_partial_run(store: Store, key: str) -> None:
        """Delete from `store` the partial results of an interrupted run with `key`."""
        store.discard_partial(_RESULTS_DIRECTORY, key)

    @classmethod
    def get_or_create(
        cls, competition: Competition, key: str, metadata: RunMetadata, sources: SourceFiles, predict: PredictFunction
    ) -> "Run":
        """Return the run with `key`, first creating it if it is not stored.

        Args:
            competition: Scores the predictions, and provides the store.
            key: The key of the model or ensemble.
            metadata: The first entries of the run's record.
            sources: The files that define the model or ensemble. The run keeps a copy of their text.
            predict: Computes the predictions. It gets the run's directory, and may write its own files there.
        """

        def write_entry(directory: Path) -> None:
            if not (directory / "run.json").exists():
                _write_run(directory, competition, metadata, sources, predict)
            # Deleting these only after the record is written means that a killed process loses no finished fit.
            delete_intermediate_files(directory / FITS_DIRECTORY)

        return cls(competition.store.get_or_create_result(_RESULTS_DIRECTORY, key, write_entry))

    @cached_property
    def record(self) -> RunRecord:
        return cast(RunRecord, read_record(self.directory / "run.json"))

    @property
    def score(self) -> float:
        return self.record["score"]

    @property
    def decision_rule(self) -> DecisionRule:
        return DecisionRule(**self.record["decision"])

    @property
    def member_weights(self) -> dict[str, float]:
        """Each member's weight, averaged over the targets. Empty unless this is an ensemble with fitted weights."""
        if "weighting" not in self.record:
            return {}
        weights = np.mean([target["weights"] for target in self.record["weighting"]], axis=0)
        return dict(zip(self.record["members"], weights.tolist(), strict=True))

    def compute_score_difference(self, other: "Run") -> ScoreDifference:
        """Return this run's score minus that of `other`, which must have the same folds."""
        difference = self.score - other.score
        return ScoreDifference.from_block_scores(difference, self.record["block_scores"], other.record["block_scores"])

    def read_sources(self) -> dict[str, str]:
        """Return the text of the files that defined the run, by their paths relative to the workspace."""
        return read_record(self.directory / "sources.json")["files"]

    def compute_mean_row_losses(self, competition: Competition) -> tuple[np.ndarray, np.ndarray]:
        """Return the scored rows of `competition`, and each one's surrogate loss averaged over the repeats."""
        return evaluation.compute_mean_row_losses(competition, self.read_oof(competition))

    def read_oof(
        self, competition: Competition, uncalibrated: bool = False, unprocessed: bool = False
    ) -> OutOfFoldPredictions:
        """Return the predictions for the folds of `competition`.

        With `uncalibrated` they are those from before calibration, and with `unprocessed` from before post-processing.
        """
        row_indices = [competition.folds.get_oof_rows(repeat) for repeat in range(competition.folds.repeat_count)]
        path = self._get_predictions_directory(unprocessed) / "oof.parquet"
        values = _read_prediction_values(self.directory / UNCALIBRATED_FILE_NAME if uncalibrated else path)
        return OutOfFoldPredictions(row_indices, np.split(values, np.cumsum([len(rows) for rows in row_indices])[:-1]))

    def read_test_predictions(self, unprocessed: bool = False) -> np.ndarray:
        """Return the test predictions, with shape (rows, outputs); if `unprocessed`, those before post-processing."""
        return _read_prediction_values(self._get_predictions_directory(unprocessed) / "test.parquet")

    def count_predicted_rows(self) -> tuple[int, int]:
        """Return the number of distinct held-out rows and the number of test rows."""
        first_repeat, rows = pl.col("repeat") == 0, pl.scan_parquet(self.directory / "oof.parquet", glob=False)
        is_repeated = not rows.select(first_repeat.all()).collect().item()
        held_out_count = rows.select(pl.col("row").n_unique() if is_repeated else pl.len()).collect().item()
        test_rows = pl.scan_parquet(self.directory / "test.parquet", glob=False)
        return held_out_count, test_rows.select(pl.len()).collect().item()

    def read_fold_samples(self) -> np.ndarray | None:
        """Return `RunPredictions.fold_samples`, with shape (fits, rows, outputs), if the run has them."""
        path = self.directory / _FOLD_SAMPLES_FILE_NAME
        return np.load(path) if path.exists() else None

    def _get_predictions_directory(self, unprocessed: bool) -> Path:
        directory = self.directory / _UNPROCESSED_DIRECTORY
        return directory if unprocessed and directory.is_dir() else self.directory


def delete_intermediate_files(fits_directory: Path) -> None:
    """Delete every file in `fits_directory` except the fitted models that can predict new rows."""
    for path in fits_directory.glob("*"):
        if path.suffix != ".model" or path.name.startswith(("inner", ".")):
            path.unlink(missing_ok=True)


def write_predictions(run_directory: Path, predictions: RunPredictions, competition: Competition) -> None:
    """Write `predictions` into `run_directory`, with a column for each output of `competition`."""
    write_oof(run_directory / "oof.parquet", predictions.oof, competition)
    test_frame = _build_prediction_frame(predictions.test, competition)
    test_frame.write_parquet(run_directory / "test.parquet", compression="lz4")
    if predictions.unprocessed:
        (run_directory / _UNPROCESSED_DIRECTORY).mkdir(exist_ok=True)
        write_predictions(run_directory / _UNPROCESSED_DIRECTORY, predictions.unprocessed, competition)


def write_oof(path: Path, oof: OutOfFoldPredictions, competition: Competition) -> None:
    """Write `oof` to `path`, with the columns `repeat`, `row` and one for each output of `competition`."""
    frames = []
    for repeat, (rows, values) in enumerate(zip(oof.row_indices, oof.values, strict=True)):
        repeat_column, row_column = pl.lit(repeat, pl.Int16).alias("repeat"), pl.Series("row", to_index_array(rows))
        frames.append(_build_prediction_frame(values, competition).select(repeat_column, row_column, pl.all()))
    pl.concat(frames).write_parquet(path, compression="lz4")


def _write_run(
    directory: Path, competition: Competition, metadata: RunMetadata, sources: SourceFiles, predict: PredictFunction
) -> None:
    start_time = time.perf_counter()
    predictions = predict(directory)
    fold_scores, block_scores = evaluation.compute_fold_and_block_scores(competition, predictions.oof)
    root, target = competition.store.root, competition.target
    write_record(directory / "sources.json", {"files": read_source_texts(sources | competition.source_files, root)})
    write_predictions(directory, predictions, competition)
    record: RunRecord = {
        **metadata,
        "metric": competition.metric.name,
        "score": float(np.nanmean(fold_scores)),
        "std": float(np.nanstd(fold_scores)),
        "fold_scores": evaluation.replace_nan_with_none(fold_scores),
        "block_scores": evaluation.replace_nan_with_none(block_scores),
        "seconds": round(time.perf_counter() - start_time + predictions.reused_seconds, 3),
        "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "table": competition.table_key,
        "folds": competition.folds_key,
        "quick": competition.is_quick,
        "competition": competition.metadata,
        "git": get_git_commit(root),
        "target": {"names": target.names, "task": target.problem_type.task, "classes": target.classes},
        "prediction": "probability" if target.problem_type.predicts_probabilities else "value",
        "decision": asdict(evaluation.fit_final_decision_rule(competition, predictions.oof)),
        **predictions.details,
    }
    if predictions.fold_samples is not None:
        np.save(directory / _FOLD_SAMPLES_FILE_NAME, predictions.fold_samples)
        fitted = predictions.unprocessed or predictions
        gain = estimate_averaging_gain(competition, fitted.oof, fitted.test, predictions.fold_samples)
        if gain is not None:
            record["expected_gain"] = gain + predictions.pessimism
    write_record(directory / "run.json", dict(record))


def _build_prediction_frame(values: np.ndarray, competition: Competition) -> "pl.DataFrame":
    columns = zip(competition.target.output_names, values.astype(competition.target.prediction_dtype).T, strict=True)
    return pl.DataFrame({_PREDICTION_COLUMN_PREFIX + name: column for name, column in columns})


def _read_prediction_values(path: Path) -> np.ndarray:
    try:
        return pl.scan_parquet(path, glob=False).drop("repeat", "row", strict=False).collect().to_numpy(writable=True)
    except (pl.exceptions.PolarsError, FileNotFoundError) as error:
        raise create_corruption_error(path, error) from None
