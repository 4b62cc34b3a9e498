"""Importing predictions that are plain arrays, whose rows have no ids and must follow the files' order."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.competition.losses import encode_one_hot
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import Frame, sample_evenly, to_index_array

_MAX_CHECKED_ROWS = 50_000
_MAX_CHECKED_COLUMNS = 200
# In standard errors: a rank correlation above the first is real, and one below the second may be noise.
_CLEAR_Z_SCORE, _NOISE_Z_SCORE = 6.0, 3.0
_ORDER_HINT = "Row i must be the prediction for data row i of the file, as with `oof[valid_index] = predictions`."


def is_array_input(value: Any) -> bool:
    """Return whether `value` is an array, a list or the path of a `.npy` file, as opposed to a table with ids."""
    if isinstance(value, str | PathLike):
        return Path(value).suffix.lower() == ".npy"
    if isinstance(value, list | tuple):
        # A list of dicts or series is a table's rows.
        return not any(hasattr(row, "keys") for row in value[:1])
    return isinstance(value, np.ndarray)


class ImportedArray:
    """The array `value`, or the one in that `.npy` file, for `competition`. `description` names an array in errors."""

    def __init__(self, value: Any, description: str, competition: Competition) -> None:
        is_file = isinstance(value, str | PathLike)
        self.source, self._competition = Path(value).name if is_file else description, competition
        try:
            self._values = np.asarray(np.load(value, allow_pickle=False) if is_file else value, np.float64)
        except (OSError, ValueError, TypeError, EOFError) as error:
            raise FoldwiseError(f"{self.source} cannot be read as an array of numbers: {error}") from None

    def read_oof_rows(self, repeat: int) -> np.ndarray:
        """Return the predictions for the rows that `repeat` holds out, with shape (rows, outputs)."""
        competition, values = self._competition, self._values
        folds, row_count = competition.folds, competition.table.train_row_count
        if values.ndim > 1 and values.shape[:2] == (folds.repeat_count, row_count):
            values = values[repeat]
        elif folds.repeat_count > 1:
            raise FoldwiseError(
                f"{self.source} has shape={values.shape}, but the validation has {folds.repeat_count} repeats of "
                f"{row_count:,} rows. Stack an array for each repeat, or validate with the splitter that made it."
            )
        rows = to_index_array(folds.get_oof_rows(repeat))
        # An array may leave out the rows that are never held out.
        is_compact = values.shape[:1] == rows.shape
        values = self._select_outputs(values, len(rows) if is_compact else row_count, "train")
        return self._require_finite(values if is_compact else values[rows])

    def read_test_rows(self) -> np.ndarray:
        """Return the predictions for the test rows, with shape (rows, outputs)."""
        row_count = len(self._competition.table.test_frame)
        return self._require_finite(self._select_outputs(self._values, row_count, "test"))

    def check_oof_order(self, oof: OutOfFoldPredictions) -> None:
        """Raise if a fold of `oof` was left unfilled, or if `oof` fits the target only in another row order."""
        competition = self._competition
        for repeat, (rows, values) in enumerate(zip(oof.row_indices, oof.values, strict=True)):
            rows = to_index_array(rows)
            row_folds = competition.folds.fold_assignment[repeat, rows]
            for fold in np.unique(row_folds):
                if values.any() and np.count_nonzero(row_folds == fold) > 30 and not values[row_folds == fold].any():
                    raise FoldwiseError(f"{self.source} is 0 in every row of fold {fold}. Was that fold predicted?")
            targets = self._encode_targets(rows)
            z_score = np.abs(_compute_z_scores(values, targets)).max()
            fold_order = np.argsort(row_folds, kind="stable")
            if np.abs(_compute_z_scores(values, targets[fold_order])).max() > max(_CLEAR_Z_SCORE, 2 * z_score):
                raise FoldwiseError(f"{self.source} has the folds one after another. {_ORDER_HINT}")
            features = self._read_features(rows)
            feature_z_score = np.abs(_compute_z_scores(features, targets)).max(initial=0)
            if z_score < _NOISE_Z_SCORE and np.ptp(values, axis=0).any() and feature_z_score > _CLEAR_Z_SCORE:
                raise FoldwiseError(
                    f"{self.source} is unrelated to the target (z={z_score:.1f}), although a single column is related "
                    f"to it (z={feature_z_score:.1f}). Its rows seem to be in another order. {_ORDER_HINT} "
                    "A table with ids is not checked in this way."
                )

    def check_test_order(self, predictions: np.ndarray, oof: OutOfFoldPredictions) -> None:
        """Raise if the test `predictions` follow none of the columns that the predictions `oof` clearly follow."""
        train_rows, test_rows = oof.row_indices[0], self._competition.table.test_frame.rows
        train_features = self._read_features(to_index_array(train_rows), oof.values[0], train_rows)
        test_features = self._read_features(to_index_array(test_rows), oof.values[0], train_rows)
        size_ratio = min(len(test_rows), _MAX_CHECKED_ROWS) / min(len(train_rows), _MAX_CHECKED_ROWS)
        expected = _compute_z_scores(train_features, oof.values[0]) * np.sqrt(size_ratio)
        is_clear = (np.abs(expected) > _CLEAR_Z_SCORE) & (np.ptp(test_features, axis=0) > 0)[:, None]
        actual = (_compute_z_scores(test_features, predictions) * np.sign(expected))[is_clear]
        if is_clear.any() and (actual < np.maximum(_NOISE_Z_SCORE, np.abs(expected[is_clear]) / 10)).all():
            raise FoldwiseError(
                f"{self.source} follows none of the columns that the OOF predictions follow, so its rows seem to be "
                "in another order than the test file's. To match rows by id, import a table."
            )

    def _select_outputs(self, values: np.ndarray, row_count: int, partition: str) -> np.ndarray:
        target = self._competition.target
        matrix = values[:, None] if values.ndim == 1 else values
        has_both_classes = target.problem_type.name == "binary" and matrix.shape == (row_count, 2)
        if has_both_classes and not (np.abs(matrix.sum(axis=1) - 1) > 0.02).any():
            matrix = matrix[:, 1:]
        if matrix.shape != (expected := (row_count, len(target.output_names))):
            raise FoldwiseError(
                f"{self.source} has shape={values.shape}, but expected={expected}: a row for each {partition} row, "
                f"and a column for {format_names(target.output_names)}."
            )
        return matrix

    def _require_finite(self, values: np.ndarray) -> np.ndarray:
        if bad_count := np.count_nonzero(~np.isfinite(values).all(axis=1)):
            raise FoldwiseError(f"{self.source} has NaN or infinite values in {bad_count:,} rows that are scored.")
        return values

    def _encode_targets(self, rows: np.ndarray) -> np.ndarray:
        target = self._competition.target
        if target.problem_type.has_class_outputs:
            return encode_one_hot(target.values[rows], len(target.output_names))
        return target.values[rows]

    def _read_features(self, rows: np.ndarray, values: np.ndarray | None = None, value_rows: Any = None) -> np.ndarray:
        """Return the number columns of `rows`, and each category as its mean of any `values` of `value_rows`."""
        frame = Frame(self._competition.table.features, rows)
        columns = [np.nan_to_num(frame.values(name)) for name in frame.names("number")[:_MAX_CHECKED_COLUMNS]]
        for name in frame.names("category")[:_MAX_CHECKED_COLUMNS] if values is not None else []:
            column = frame.columns[name]
            codes = Frame(frame.columns, value_rows).values(name)
            # With small levels, the means would fit noise.
            if 50 * column.size <= len(codes):
                sums = np.bincount(codes, np.asarray(values)[:, 0], column.size)
                columns.append((sums / np.maximum(np.bincount(codes, minlength=column.size), 1))[frame.values(name)])
        return np.column_stack(columns) if columns else np.empty((len(rows), 0))


def _compute_z_scores(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the rank correlation of each column of `first` with each of `second`, in standard errors."""
    positions = to_index_array(sample_evenly(len(first), _MAX_CHECKED_ROWS))
    standardized = []
    for matrix in (first[positions], second[positions]):
        ranks = np.zeros(matrix.shape)
        for index, column in enumerate(matrix.T):
            ranks[:, index] = pl.Series(column.astype(np.float64)).rank().to_numpy()
        deviations = ranks.std(axis=0)
        standardized.append((ranks - ranks.mean(axis=0)) / np.where(deviations > 0, deviations, 1))
    return standardized[0].T @ standardized[1] / np.sqrt(len(positions))
