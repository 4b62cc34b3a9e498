"""The submission format that gives a test row's most probable classes a row each."""

from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.id_alignment import align_ids
from foldwise.submissions.formats import WideFormat
from foldwise.submissions.prediction_columns import PredictionColumns, RankedLabelColumn


class RankedLabelRowsFormat(WideFormat):
    """Several rows for each test row, each with one class, best first."""

    description = "a row for each of a test row's most probable classes, best first"
    has_row_per_input = False

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        return self._split_labels(super().build_inference_table(prediction_columns, inputs, row_indices))

    def _match_columns(self) -> PredictionColumns:
        return RankedLabelColumn(self.competition, self.sample.table[self._label_column], self._separator)

    def convert_to_lists(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table`, which has this layout, with one row for each id that lists its labels."""
        labels = pl.col(self._label_column).str.join(self._separator)
        return table.group_by(self.sample.key.column_names, maintain_order=True).agg(labels)

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        labels = prediction_columns[self._label_column].gather(self._test_row_indices).alias(self._label_column)
        return self._split_labels(self._first_rows.with_columns(labels))

    def _split_labels(self, table: pl.DataFrame) -> pl.DataFrame:
        labels = pl.col(self._label_column).str.split(self._separator)
        return table.with_columns(labels).explode(self._label_column)

    @property
    def _separator(self) -> str:
        # A label that has a separator of lists must stay whole.
        return "\t" if any(set(label) & set(" ,;|") for label in self.competition.target.classes) else " "

    @property
    def _label_column(self) -> str:
        return self.sample.value_columns[0]

    @cached_property
    def _first_rows(self) -> pl.DataFrame:
        return self.sample.table.unique(self.sample.key.column_names, keep="first", maintain_order=True)

    @cached_property
    def _test_row_indices(self) -> np.ndarray:
        ids, test_ids = self.sample.key.read_ids(self._first_rows, self.sample.name, self.competition)
        return align_ids(ids, test_ids, self.sample.name, self._test_name)
