"""`folds` and `import`: exporting the fold assignment, and importing external predictions that were made with it."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xxhash

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.competition.fold_assignment import NO_FOLD
from foldwise.competition.id_alignment import align_ids, join_id_columns
from foldwise.competition.ids import read_id_table
from foldwise.competition.losses import encode_one_hot
from foldwise.competition.metrics.survival import compute_true_risks
from foldwise.competition.problem_types import Binary
from foldwise.competition.target import Target
from foldwise.competition.target_scaling import TargetScaler
from foldwise.config.toml_files import format_toml, validate_name
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError, format_names
from foldwise.experiments.import_arrays import ImportedArray, is_array_input
from foldwise.experiments.import_scale import validate_test_scale
from foldwise.models.imported import IMPORTED_KIND, IMPORTS_DIRECTORY, compute_rows_key
from foldwise.models.runs import RunPredictions, write_predictions
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.storage.atomic import write_text
from foldwise.storage.columns import to_index_array, to_numpy_index
from foldwise.storage.keys import compute_key
from foldwise.storage.store import write_record
from foldwise.submissions.quantile_columns import find_quantile_columns
from foldwise.submissions.scorer import parse_finite_numbers

# A column is rejected if its correlation with its class is this many standard errors below zero.
_MISLABELED_Z_THRESHOLD = 4
_FOLDS_HINT = "Start from the table that `foldwise folds` writes."


def build_folds_table(competition: Competition) -> pl.DataFrame:
    """Return the id and fold of each training row of `competition` in each repeat. Fold -1 is never held out."""
    ids, folds = competition.load_id_table("train"), competition.folds
    tables = []
    for repeat, assignment in enumerate(folds.fold_assignment):
        oof_rows = to_numpy_index(folds.get_oof_rows(repeat))
        fold_numbers = np.full(len(assignment), NO_FOLD, np.int16)
        fold_numbers[oof_rows] = assignment[oof_rows]
        tables.append(ids.with_columns(repeat=repeat, fold=fold_numbers[: len(ids)]))
    return pl.concat(tables).drop(["repeat"] if folds.repeat_count == 1 else [])


def import_predictions(catalog: Catalog, name: str, oof: Any, test: Any) -> None:
    """Validate and store the predictions `oof` and `test`, and define them as the model `name` of `catalog`.

    Each is a table with ids, as a path or a frame, or an array in the files' row order, which may be in a `.npy` file.
    """
    competition = catalog.competition
    validate_name(name, "model")
    is_imported = catalog.is_model(name) and catalog.models.read_settings(name).get("kind") == IMPORTED_KIND
    if name in catalog.names and not is_imported:
        raise FoldwiseError(f"{name!r} is taken by a model or ensemble that was not imported. Choose another name.")
    if competition.has_test and test is None:
        raise FoldwiseError("This competition has a test file, so --test is required.")
    if not competition.has_test and test is not None:
        raise FoldwiseError("This competition has no test file, so --test is not accepted.")

    oof_predictions = _parse_oof_predictions(oof, competition)
    predictions = RunPredictions(oof_predictions, _parse_test_predictions(test, competition, oof_predictions))
    if competition.metric.problem_name in ("ranking", "survival") and not competition.metric.user_code:
        predictions = _rescale_scores(predictions, competition)
    arrays = [*predictions.oof.values, predictions.test]
    rows_key = compute_rows_key(competition)
    key = compute_key(rows_key, [xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).tobytes()) for array in arrays])

    def write_import(directory: Path) -> None:
        write_predictions(directory, predictions, competition)
        write_record(directory / "import.json", {"name": name, "rows": rows_key})

    competition.store.get_or_create_result(IMPORTS_DIRECTORY, key, write_import)
    settings = {"kind": IMPORTED_KIND, "params": {"predictions": key}}
    write_text(catalog.models.config_directory.get_file_path(name), format_toml(settings))


class _ImportedTable:
    """A user's file or frame, with every cell as a string. `source` names it in error messages."""

    def __init__(self, table: Any, frame_description: str, competition: Competition) -> None:
        if isinstance(table, str | PathLike):
            file = TableFile(Path(table), competition.spec.read.auxiliary_file_spec)
            self.source, self.decimal_separator = Path(table).name, file.decimal_separator
            self.cells = file.read_string_columns(file.column_names)
        else:
            if not isinstance(table, pl.DataFrame):
                table = pl.from_pandas(table.reset_index(drop=not any(table.index.names)).rename(columns=str))
            self.source, self.decimal_separator = frame_description, "."
            self.cells = pl.DataFrame({column.name: cast_to_strings(column.to_arrow()) for column in table})

    def pop_column(self, name: str, hint: str = "") -> pl.Series:
        """Remove and return the column `name`, ignoring case. If there is none, raise an error that ends in `hint`."""
        for column in self.cells.columns:
            if column.casefold() == name.casefold():
                return self.cells.drop_in_place(column)
        raise FoldwiseError(f"{self.source} has no column {name!r}, only {format_names(self.cells.columns)}. {hint}")

    def pop_ids(self, competition: Competition, partition: str, hint: str = "") -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the ids of `partition` of `competition`, and remove and return this table's.

        If those ids repeat, any other column of the partition's files that this table has is part of them. An error
        about a missing column ends in `hint`.
        """
        expected_ids = competition.load_id_table(partition)
        ids = pl.DataFrame([self.pop_column(name, hint) for name in expected_ids.columns])
        if not expected_ids.is_unique().all():
            features = competition.table.features
            names = [name for name in self.cells.columns[:-1] if name in features and name not in ("fold", "repeat")]
            if (other_ids := read_id_table(competition.open_files(partition), names)) is not None:
                return expected_ids.hstack(other_ids), ids.hstack([self.cells.drop_in_place(name) for name in names])
        return expected_ids, ids

    def parse_predictions(self, row_indices: np.ndarray, competition: Competition) -> np.ndarray:
        """Parse the remaining columns at `row_indices`, in the order of the target outputs of `competition`."""
        target = competition.target
        columns, is_complement = self._select_prediction_columns(target)
        values = parse_finite_numbers(self.cells[row_indices, columns], self.decimal_separator, self.source)
        return _convert_predictions(1 - values if is_complement else values, self.source, competition)

    def _select_prediction_columns(self, target: Target) -> tuple[list[str], bool]:
        """Return the column for each output, and whether it is a binary target's negative class probability."""
        # pandas writes its index as an unnamed first column.
        header = [name for name in self.cells.columns if name != "column_1"]
        class_columns = {}
        if target.problem_type.predicts_probabilities and len(target.names) == 1:
            class_indices = find_class_columns(header, target.names[0], target.classes)
            class_columns = {target.classes[index]: name for name, index in class_indices.items()}
        if isinstance(target.problem_type, Binary) and class_columns:
            is_complement = list(class_columns) == target.classes[:1]
            return [class_columns[target.classes[0 if is_complement else 1]]], is_complement
        if len(target.output_names) == len(header) == 1:
            return header, False
        quantile_indices = find_quantile_columns(header, target.quantiles)
        if target.quantiles and len(quantile_indices) == len(target.quantiles):
            return sorted(header, key=quantile_indices.__getitem__), False
        columns = class_columns if target.problem_type.has_class_outputs else {name: name for name in header}
        if missing := [output for output in target.output_names if output not in columns]:
            available = format_names(header) or "only ids"
            raise FoldwiseError(f"{self.source} has no column for {format_names(missing)}. It has {available}.")
        return [columns[output] for output in target.output_names], False


def _convert_predictions(values: np.ndarray, source: str, competition: Competition) -> np.ndarray:
    """Validate the `values` from `source`, and return them as a model of `competition` would have predicted them."""
    target = competition.target
    if target.problem_type.predicts_probabilities and (values.min() < 0 or values.max() > 1):
        raise FoldwiseError(f"{source} has values outside 0 to 1. Import probabilities, not logits or ranks.")
    if target.problem_type.has_class_outputs and np.abs(values.sum(axis=1) - 1).max() > 0.02:
        raise FoldwiseError(f"{source} has rows whose probabilities do not sum to 1.")
    if competition.metric.uses_log_scale and values.min() < 0:
        raise FoldwiseError(f"{source} has negative predictions, which rmsle cannot score.")
    return target.from_label_scale(values).astype(target.prediction_dtype)


def _read_oof_array(oof_input: Any, competition: Competition) -> OutOfFoldPredictions:
    array, oof = ImportedArray(oof_input, "the OOF array", competition), OutOfFoldPredictions.create_empty(competition)
    for repeat, rows in enumerate(oof.row_indices):
        oof[repeat, rows] = _convert_predictions(array.read_oof_rows(repeat), array.source, competition)
    array.check_oof_order(oof)
    if competition.target.problem_type.predicts_probabilities:
        _check_class_order(oof, competition.target, array.source)
    return oof


def _parse_oof_predictions(oof_input: Any, competition: Competition) -> OutOfFoldPredictions:
    if is_array_input(oof_input):
        return _read_oof_array(oof_input, competition)
    table = _ImportedTable(oof_input, "the OOF table", competition)
    folds = competition.folds
    train_ids, ids = table.pop_ids(competition, "train", _FOLDS_HINT)
    fold_numbers = table.pop_column("fold", _FOLDS_HINT).cast(pl.Float64, strict=False).fill_null(NO_FOLD).to_numpy()
    repeats = np.zeros(len(ids))
    if folds.repeat_count > 1:
        repeats = table.pop_column("repeat", _FOLDS_HINT).cast(pl.Float64, strict=False).to_numpy()
    oof = OutOfFoldPredictions.create_empty(competition)
    for repeat, rows in enumerate(oof.row_indices):
        held_out = np.flatnonzero((repeats == repeat) & (fold_numbers != NO_FOLD))
        expected_ids = train_ids[to_index_array(rows)]
        order = held_out[align_ids(expected_ids, ids[held_out], "the held-out part of train", table.source)]
        expected_folds = folds.fold_assignment[repeat, to_numpy_index(rows)]
        if mismatches := np.flatnonzero(fold_numbers[order] != expected_folds).tolist():
            example_id = join_id_columns(expected_ids)[mismatches[0]]
            raise FoldwiseError(
                f"{table.source} was made on other folds: {len(mismatches):,} rows differ. For example, "
                f"id={example_id!r} should have fold={expected_folds[mismatches[0]]}. {_FOLDS_HINT}"
            )
        oof[repeat, rows] = table.parse_predictions(order, competition)
    if competition.target.problem_type.predicts_probabilities:
        _check_class_order(oof, competition.target, table.source)
    return oof


def _parse_test_predictions(test_input: Any, competition: Competition, oof: OutOfFoldPredictions) -> np.ndarray:
    target = competition.target
    if test_input is None:
        return np.empty((0, len(target.output_names)))
    if is_array_input(test_input):
        array = ImportedArray(test_input, "the test array", competition)
        predictions, source = _convert_predictions(array.read_test_rows(), array.source, competition), array.source
        array.check_test_order(predictions, oof)
    else:
        table = _ImportedTable(test_input, "the test table", competition)
        order = align_ids(*table.pop_ids(competition, "test"), "the test file", table.source)
        predictions, source = table.parse_predictions(order, competition), table.source
    oof_values, test_values = target.to_label_scale(oof.values[0]), target.to_label_scale(predictions)
    may_trend = competition.folds.splitter.is_temporal
    validate_test_scale(oof_values, test_values, target.output_names, may_trend, source)
    return predictions


def _rescale_scores(predictions: RunPredictions, competition: Competition) -> RunPredictions:
    """Map ranking scores or risks onto the scale that fitted models have, so that they can be blended with those."""
    oof, rows = predictions.oof, predictions.oof.row_indices[0]
    y_true = competition.target.values[to_numpy_index(rows)]
    if competition.metric.problem_name == "survival":
        y_true = compute_true_risks(y_true, competition.get_row_metadata(rows))[:, None]
    scaler = TargetScaler.fit_to_scores(oof.values[0], y_true, None)
    for values in oof.values:
        values[:] = scaler.restore_predictions(values)
    return RunPredictions(oof, scaler.restore_predictions(predictions.test))


def _check_class_order(oof: OutOfFoldPredictions, target: Target, source: str) -> None:
    """Raise if a column is anticorrelated with its class, as when a library sorts the classes differently."""
    y_true, probabilities = oof.concatenate_repeats(target.values)
    one_hot = encode_one_hot(y_true, len(target.output_names)).astype(np.float64)
    probabilities = probabilities.astype(np.float64)
    scales = probabilities.std(axis=0) * one_hot.std(axis=0) * np.sqrt(len(y_true))
    cross_products = ((probabilities - probabilities.mean(axis=0)) * one_hot).sum(axis=0)
    z_scores = cross_products / np.where(scales > 1e-9, scales, np.inf)
    for output, z_score in zip(target.output_names, z_scores, strict=True):
        if z_score < -_MISLABELED_Z_THRESHOLD:
            raise FoldwiseError(
                f"In {source}, the column for {output!r} is negatively correlated with that class (z={z_score:.1f}). "
                "Are the classes in the wrong order, or is this the probability of the other class?"
            )
