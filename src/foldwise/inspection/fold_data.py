"""X and y of a fold, and of the test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split, SplitId
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.split_data import SplitDataLoader
from foldwise.models.target_offsets import select_feature_columns
from foldwise.notebook.dtypes import DtypeRestorer
from foldwise.notebook.results import ResultFrames
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse


@dataclass(frozen=True, repr=False)
class FoldData:
    """The rows of one split. The frames have the same columns, and a category has the same dtype in each.

    Attributes:
        x_train: The training rows, in which a supervised step's output is cross-fitted.
        y_train: Their targets, as a series, or as a frame if there are several.
        x_valid: The held-out rows.
        y_valid: Their targets.
        x_test: The test rows, encoded as in this split. Under time validation, only the refit has any.
        train_weights: The weight of each training row, or None if there are no weights.
    """

    x_train: pd.DataFrame
    y_train: Any
    x_valid: pd.DataFrame
    y_valid: Any
    x_test: pd.DataFrame
    train_weights: pd.Series | None


def load_fold_data(builder: Builder, name: str, fold: int | None, repeat: int) -> FoldData:
    """Return the rows of `fold` in `repeat`, or of the refit if `fold` is None, for the model or recipe `name`.

    `builder` builds the recipe's datasets. A model's rows include its extra and pseudo-labelled ones.
    """
    competition, split = builder.competition, _get_split(builder.competition, fold, repeat)
    has_test_rows = fold is None or not competition.folds.is_temporal
    test_rows = competition.table.test_frame.rows if has_test_rows else range(0)
    if builder.catalog.is_model(name):
        model = builder.catalog.models.get_model(name)
        data = SplitDataLoader(model, builder.datasets).load_split_data(split, test_rows)
        train, valid = data.train, data.valid
        frames = [select_feature_columns(frame, model.spec) for frame in (train.frame, valid.frame, data.test)]
    else:
        dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe(name), split)
        train, valid = (
            LabeledFrame.from_competition(competition, dataset.get_frame(rows))
            for rows in (dataset.filter_training_rows(split.train_rows), split.valid_rows)
        )
        frames = [train.frame, valid.frame, dataset.get_frame(test_rows)]
    x_train, x_valid, x_test = _convert_frames([frame.select(frames[0].columns) for frame in frames], competition)
    weights = train.metadata.training_weights
    return FoldData(
        x_train,
        _convert_targets(train.y_true, x_train.index, competition),
        x_valid,
        _convert_targets(valid.y_true, x_valid.index, competition),
        x_test,
        None if weights is None else pd.Series(weights, x_train.index, name="weight"),
    )


def _get_split(competition: Competition, fold: int | None, repeat: int) -> Split:
    folds = competition.folds
    if fold is None:
        return folds.get_split(SplitId("refit"))
    if not (0 <= fold < folds.fold_count and 0 <= repeat < folds.repeat_count):
        counts = f"fold_count={folds.fold_count} and repeat_count={folds.repeat_count}"
        raise FoldwiseError(f"fold={fold} and repeat={repeat} are out of range for {counts}. Both count from 0.")
    return folds.get_split(SplitId("fold", repeat, fold))


def _convert_frames(frames: list[Frame], competition: Competition) -> list[pd.DataFrame]:
    result_frames, tables = ResultFrames(competition), []
    for frame in frames:
        table = frame.to_polars().to_pandas() if frame.names() != frame.names("sparse") else pd.DataFrame()
        blocks = [_convert_sparse_block(frame, name) for name in frame.names("sparse")]
        tables.append(pd.concat([table, *blocks], axis=1).set_axis(result_frames.build_row_index(frame.rows)))
    for name in frames[0].names("category"):
        dtype = pd.CategoricalDtype(sorted({label for table in tables for label in table[name].dropna().unique()}))
        for table in tables:
            table[name] = table[name].astype(dtype)
    return tables


def _convert_sparse_block(frame: Frame, name: str) -> pd.DataFrame:
    matrix = sparse.csc_matrix(frame.values(name))
    # `DataFrame.sparse.from_spmatrix` would read an absent entry as NaN.
    columns = (pd.arrays.SparseArray.from_spmatrix(matrix[:, index]) for index in range(matrix.shape[1]))
    return pd.DataFrame({f"{name}_{index}": column for index, column in enumerate(columns)})


def _convert_targets(y_true: np.ndarray, index: pd.Index, competition: Competition) -> Any:
    target, columns = competition.target, {}
    for name, values in zip(target.names, y_true.T, strict=True):
        # Soft pseudo-labels lie between the classes of an ordinal target.
        if target.classes and not (values % 1).any():
            labels = pl.Series(target.classes, dtype=pl.String).gather(values.astype(np.int64))
            columns[name] = DtypeRestorer(competition).restore_labels(name, labels)
        else:
            columns[name] = pd.Series(target.to_label_scale(values) if target.classes else values)
    table = pd.DataFrame(columns).set_axis(index)
    return table if len(columns) > 1 else table[target.names[0]]
