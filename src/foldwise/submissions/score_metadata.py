"""The score weights, queries, events and named columns of scored rows, from the answers or else the test file."""

from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.expressions import parse_sql_expression, translate_polars_errors
from foldwise.competition.forecast.scales import compute_test_columns
from foldwise.competition.metadata_columns import convert_to_numbers, evaluate_row_expression, parse_metadata_cells
from foldwise.competition.metrics import CustomMetric, Metric
from foldwise.competition.metrics.base import ScaleType
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.spec import CompetitionSpec
from foldwise.errors import FoldwiseError
from foldwise.readers.table_file import TableFile
from foldwise.submissions.formats import SubmissionFormat
from foldwise.submissions.row_key import read_test_columns
from foldwise.submissions.score_tables import METADATA_COLUMNS, ScoreTables, find_column


class ScoreMetadataReader:
    """Reads the metadata of scored rows.

    Args:
        tables: The scored rows.
        answers: The file of the answers.
        spec: The competition's settings, if there is a workspace.
        submission_format: The submission's layout, if it is the workspace's. It leads to the test file's columns.
    """

    def __init__(
        self,
        tables: ScoreTables,
        answers: TableFile,
        spec: CompetitionSpec | None,
        submission_format: SubmissionFormat | None,
    ) -> None:
        self._tables = tables
        self._answers = answers
        self._spec = spec
        self._format = submission_format

    def read_metadata(self, metric: Metric) -> RowMetadata:
        """Return the metadata that `metric` uses."""
        spec, arrays = self._spec, {"score_weights": self._read_score_weights()}
        if metric.problem_name == "ranking" or (metric.user_code and spec and spec.query):
            queries = self._require_series(METADATA_COLUMNS["queries"], spec.query if spec else None, "query")
            arrays["queries"] = queries.rank("dense").fill_null(0).to_numpy().astype(np.int32)
        if metric.problem_name == "survival":
            events = convert_to_numbers(
                self._require_series(METADATA_COLUMNS["events"], spec.event if spec else None, "event")
            )
            if not np.isin(events, (0, 1)).all():
                raise FoldwiseError(f"{self._answers.path.name} has an event that is neither 0 nor 1.")
            arrays["events"] = events == 1
        if metric.scale_type:
            arrays |= self._read_scale_columns(metric.name, metric.scale_type)
        parameters = metric.list_column_parameters() if isinstance(metric, CustomMetric) else {}
        named_columns = {
            name: series.to_numpy() for name in parameters if (series := self._find_series(name)) is not None
        }
        return RowMetadata.from_arrays(named_columns, **arrays)

    def _read_scale_columns(self, metric_name: str, scale_type: ScaleType) -> dict[str, np.ndarray]:
        if not self._format or not (forecast := self._format.competition.forecast):
            problem = f"{metric_name} scales errors by each series' history, so it needs the training and test files"
            raise FoldwiseError(f"{problem}, and a submission with the workspace's columns.")
        competition = self._format.competition
        row_indices = self._test_rows + competition.table.labeled_row_count
        return compute_test_columns(forecast, row_indices, competition.spec.target, scale_type)

    def _read_score_weights(self) -> np.ndarray | None:
        series, source = self._find_series(METADATA_COLUMNS["score_weights"]), self._spec and self._spec.score_weight
        if series is None and source and (series := self._find_series(source)) is None:
            error_context = f"{COMPETITION_FILE}: score_weight"
            expression = parse_sql_expression(source, error_context)
            with translate_polars_errors(error_context):
                names = expression.meta.root_names()
                inputs = pl.DataFrame({name: self._require_series(name, None, "score_weight") for name in names})
                series = evaluate_row_expression(expression, inputs)
        if series is None:
            return None
        weights = convert_to_numbers(series)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise FoldwiseError(f"A row of {self._answers.path.name} has a score weight that is missing or negative.")
        return weights

    def _require_series(self, name: str, setting_name: str | None, setting: str) -> pl.Series:
        for candidate in filter(None, (name, setting_name)):
            if (series := self._find_series(candidate)) is not None:
                return series
        problem = f"neither {self._answers.path.name} nor the test file has the column {setting_name or name!r}"
        raise FoldwiseError(f"The metric needs `{setting}`, but {problem}.")

    def _find_series(self, name: str) -> pl.Series | None:
        copied_columns = self._format.copied_columns if self._format else {}
        id_name = next((column for column in copied_columns if copied_columns[column] == name), name)
        for table, column_name in ((self._tables.answers, name), (self._tables.ids, name), (self._tables.ids, id_name)):
            if (cells := find_column(table, column_name)) is not None:
                return parse_metadata_cells(cells, self._answers.decimal_separator)
        test_file = self._format and next(iter(self._format.competition.open_files("test")), None)
        if not self._format or not test_file or not test_file.find_column(name):
            return None
        cells = read_test_columns(self._format.competition, [name]).to_series().gather(self._test_rows)
        return parse_metadata_cells(cells, test_file.decimal_separator)

    @cached_property
    def _test_rows(self) -> np.ndarray:
        assert self._format
        return self._format.find_test_rows(self._tables.ids, self._answers.path.name)
