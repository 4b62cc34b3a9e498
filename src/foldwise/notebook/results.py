"""Building the pandas frames that `Workspace` returns, with the user's own dtypes and index."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.ids import ROW_NUMBER_COLUMN
from foldwise.notebook.dtypes import DtypeRestorer, parse_as_dtype
from foldwise.notebook.frames import add_index_columns, convert_to_polars
from foldwise.notebook.pandas_metadata import read_index
from foldwise.storage.columns import Frame, RowIndices, to_index_array
from foldwise.submissions.formats import SubmissionFormat


class ResultFrames:
    """Converts the results of `competition` to pandas."""

    def __init__(self, competition: Competition) -> None:
        self._competition = competition
        self._restorer = DtypeRestorer(competition)

    def build_prediction_frame(
        self, predictions: np.ndarray, partition: str, row_indices: RowIndices | None = None
    ) -> pd.DataFrame:
        """Return `predictions` for `row_indices` of `partition`, by default all, indexed by id or as the frame was."""
        target, index = self._competition.target, self._load_id_index(partition)
        index = index if row_indices is None else index[to_index_array(row_indices)]
        return pd.DataFrame(target.to_label_scale(predictions), index, target.output_names)

    def build_row_index(self, row_indices: RowIndices) -> pd.Index:
        """Return the index of `build_prediction_frame` for the table rows `row_indices` of train, or of test.

        Added training rows have no id, so rows that include any are numbered instead.
        """
        table, rows = self._competition.table, to_index_array(row_indices)
        if (rows < table.train_row_count).all():
            return self._load_id_index("train")[rows]
        if ((rows >= table.labeled_row_count) & (rows < table.row_count)).all():
            return self._load_id_index("test")[rows - table.labeled_row_count]
        return pd.RangeIndex(len(rows))

    def build_dataset_frame(self, frame: Frame) -> pd.DataFrame:
        """Return the dense columns of `frame`, indexed as the training frame was, or else by row number."""
        table, rows = frame.to_polars(), to_index_array(frame.rows)
        result = table.to_pandas()
        for name, dtype in self._restorer.pandas_dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and table.schema.get(name) == pl.String:
                # A step may have replaced the levels.
                with contextlib.suppress(ValueError):
                    result[name] = parse_as_dtype(table[name], dtype)
        index = self._load_frame_index("train")
        has_frame_rows = index is not None and rows.max(initial=0) < len(index)
        return result.set_axis(index[rows] if index is not None and has_frame_rows else pd.Index(rows, name="row"))

    def build_folds_frame(self, table: pl.DataFrame) -> pd.DataFrame:
        """Return the folds `table` with typed ids, and with the training frame's index for each repeat."""
        result = self._restore_id_columns(table)
        index = self._load_frame_index("train")
        # pandas cannot merge or group on a name that is both a column and an index level.
        if index is None or set(index.names) & set(result.columns):
            return result
        return result.set_axis(index[np.arange(len(result)) % len(index)])

    def build_inference_frame(
        self, table: pl.DataFrame, submission_format: SubmissionFormat, rows: pd.DataFrame | pl.DataFrame | None
    ) -> pd.DataFrame:
        """Return the predictions `table` with typed ids and labels. `rows` is the frame that was predicted, if any."""
        result, target_names = table.to_pandas(), self._competition.target.names
        copies_rows = rows is not None and submission_format.has_row_per_input
        for name in submission_format.label_columns:
            target_name = next((item for item in target_names if item.casefold() == name.casefold()), target_names[0])
            result[name] = self._restorer.restore_labels(target_name, table[name])
        inputs = add_index_columns(rows) if isinstance(rows, pd.DataFrame) else rows
        for name, input_name in submission_format.copied_columns.items():
            if copies_rows and inputs is not None and input_name in inputs.columns:
                column = inputs[input_name]
                result[name] = column.to_pandas() if isinstance(column, pl.Series) else column
            elif table[name].dtype == pl.String:
                result[name] = self._restorer.restore_ids(input_name, table[name])
        return result.set_axis(rows.index) if copies_rows and isinstance(rows, pd.DataFrame) else result

    def convert_imported_frame(self, rows: Any, partition: str) -> pl.DataFrame:
        """Return predictions for `partition` in polars. Without an id, the saved frame's index gives their `row`."""
        table = convert_to_polars(rows)
        index = None if self._competition.spec.id_columns else self._load_frame_index(partition)
        if (
            index is None
            or not index.is_unique
            or ROW_NUMBER_COLUMN in table.columns
            or not isinstance(rows, pd.DataFrame)
        ):
            return table
        # These are the names that `reset_index` gives.
        names = list(pd.DataFrame(index=index[:0]).reset_index().columns)
        if all(name in rows.columns for name in names):
            rows = rows.set_index(names)
        elif rows.index.equals(pd.RangeIndex(len(rows))):
            return table
        row_numbers = pl.Series(ROW_NUMBER_COLUMN, index.get_indexer(rows.index))
        return table.drop(map(str, names), strict=False).with_columns(row_numbers)

    def _restore_id_columns(self, table: pl.DataFrame) -> pd.DataFrame:
        columns = {
            column.name: self._restorer.restore_ids(column.name, column)
            if column.dtype == pl.String
            else column.to_pandas()
            for column in table
        }
        return pd.DataFrame(columns)

    def _load_id_index(self, partition: str) -> pd.Index:
        if not self._competition.spec.id_columns and (index := self._load_frame_index(partition)) is not None:
            return index
        ids = self._restore_id_columns(self._competition.load_id_table(partition))
        return ids.set_index(list(ids.columns)).index

    def _load_frame_index(self, partition: str) -> pd.Index | None:
        paths, table = self._competition.files[partition], self._competition.table
        index = read_index(paths[0]) if len(paths) == 1 else None
        row_count = table.train_row_count if partition == "train" else len(table.test_frame)
        return index if index is not None and len(index) == row_count else None
