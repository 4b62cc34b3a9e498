"""The submission format of a forecast with a row for each series and a column for each period."""

from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.decision_rules import DecisionRule
from foldwise.competition.id_alignment import find_id_indices
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.split import SplitId
from foldwise.errors import FoldwiseError
from foldwise.submissions.formats import WideFormat
from foldwise.submissions.row_key import ColumnKey, read_test_columns
from foldwise.submissions.sample import SampleSubmission


class PeriodColumnsFormat(WideFormat):
    """Fills `wide_sample`, whose first column is the first of `id`. Predictions for new rows have a row each."""

    description = "a row for each series, and a column for each period"

    def __init__(self, competition: Competition, wide_sample: SampleSubmission) -> None:
        spec = competition.spec
        if not spec.forecast or len(spec.id_columns) != 2 or len(competition.target.output_names) > 1:
            requirement = "a [forecast] with one output, and an `id` of the series' column and the time"
            raise FoldwiseError(f"{COMPETITION_FILE}: submission.period_columns needs {requirement}.")
        self._wide_table, self._target_name = wide_sample.table, spec.target[0]
        ids = read_test_columns(competition, spec.id_columns)
        key = ColumnKey({name: name for name in spec.id_columns}, {})
        table = ids.with_columns(pl.lit("").alias(self._target_name))
        super().__init__(competition, SampleSubmission(wide_sample.name, table, key))

    def validate_rows(self) -> None:
        self._locate_cells(self._wide_table, self.sample.name)

    def build_submission(self, predictions: np.ndarray, decision_rule: DecisionRule) -> pl.DataFrame:
        values = super().build_submission(predictions, decision_rule)[self._target_name].cast(pl.String)
        ids, *columns = self._wide_table
        indices = self._locate_cells(self._wide_table, self.sample.name)
        # polars 1 sets strings only at sorted indices.
        order = np.argsort(indices)
        cells = pl.concat(columns).scatter(indices[order], values.gather(order))
        return pl.DataFrame(
            [ids, *(cells.slice(index * len(ids), len(ids)).alias(column.name) for index, column in enumerate(columns))]
        )

    def drop_sample_rows(self) -> None:
        super().drop_sample_rows()
        self._wide_table = self._wide_table.clear()
        vars(self).pop("_column_indices", None)

    @property
    def header(self) -> list[str]:
        return self._wide_table.columns

    def convert_to_rows(self, table: pl.DataFrame, source: str) -> pl.DataFrame:
        """Return `table` with a row for each test row, if it has the sample's columns. Errors call it `source`."""
        if not self.has_columns(table.columns):
            return table
        cells = pl.concat(table.get_columns()[1:]).gather(self._locate_cells(table, source))
        return self.sample.table.with_columns(cells.alias(self._target_name))

    @cached_property
    def _column_indices(self) -> np.ndarray:
        """The index of each test row's period among the sample's period columns."""
        forecast, column_count = self.competition.forecast, self._wide_table.width - 1
        assert forecast
        if forecast.horizon != column_count:
            problem = f"{self.sample.name} has {column_count} period columns, but horizon={forecast.horizon}"
            raise FoldwiseError(f"{problem}. They must be equal.")
        return forecast.get_rows(SplitId("refit"), self.competition.table.test_frame.rows).horizons - forecast.gap - 1

    def _locate_cells(self, table: pl.DataFrame, source: str) -> np.ndarray:
        """Return the index of each test row in the concatenated period columns of `table`, called `source`."""
        rows = find_id_indices(self.sample.table[:, :1], table[:, :1], self._test_name, source)
        return np.asarray(self._column_indices.astype(np.int64) * len(table) + rows)
