"""Submission formats with a row for each test row (wide), or for each test row and output (long)."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.decision_rules import DecisionRule
from foldwise.competition.id_alignment import align_ids, find_id_indices
from foldwise.competition.id_format import split_ids
from foldwise.competition.submission_spec import OUTPUT_FIELD
from foldwise.errors import FoldwiseError, format_names
from foldwise.submissions.prediction_columns import PredictionColumns, match_prediction_columns
from foldwise.submissions.row_key import ColumnKey, JoinedKey, read_test_columns
from foldwise.submissions.sample import SampleSubmission


class SubmissionFormat:
    """The layout of the submissions of `competition`, which copy the header, ids and row order of `sample`.

    The constructor checks the sample's columns against the target, and `validate_rows` checks its rows.

    Attributes:
        description: The layout in words.
        has_row_per_input: Whether a table of predictions has one row for each input row, in the same order.
        needs_all_rows: Whether `build_inference_table` must be given all rows at once.
    """

    description: str
    has_row_per_input = True
    needs_all_rows = False

    def __init__(self, competition: Competition, sample: SampleSubmission) -> None:
        self.competition = competition
        self.sample = sample
        self._columns = self._match_columns()

    @property
    def input_columns(self) -> list[str]:
        """The columns of new rows that `build_inference_table` uses."""
        return self.sample.key.input_names

    @property
    def copied_columns(self) -> dict[str, str]:
        """The input column of each column that copies one."""
        key = self.sample.key
        return key.ids | key.others if isinstance(key, ColumnKey) else {}

    @property
    def label_columns(self) -> list[str]:
        """The columns that hold one class label."""
        return self._columns.label_columns

    @property
    def prediction_column_names(self) -> list[str]:
        """The keys of the result of `format_predictions`."""
        return list(self._columns.indices)

    @property
    def submitted_labels(self) -> list[str]:
        """The label that is written for each class, or [] unless the columns hold labels."""
        return self._columns.submitted_labels

    @property
    def header(self) -> list[str]:
        """The columns of the sample's file."""
        return self.sample.table.columns

    def has_columns(self, names: list[str]) -> bool:
        """Return whether `names` are those of `header`, in any order."""
        return sorted(names) == sorted(self.header)

    def validate_rows(self) -> None:
        """Raise unless the sample's rows match the test rows."""
        self._test_row_indices  # noqa: B018

    def build_submission(self, predictions: np.ndarray, decision_rule: DecisionRule) -> pl.DataFrame:
        """Return the sample submission filled with the test `predictions`, after applying `decision_rule`."""
        if not np.isfinite(predictions).all():
            raise FoldwiseError("The test predictions contain NaN or infinity, so no submission was written.")
        table = self.sample.shorten_timestamps(self._fill_sample(self.format_predictions(predictions, decision_rule)))
        return table.rename({self.sample.unnamed_column: ""}) if self.sample.unnamed_column else table

    def format_predictions(self, predictions: np.ndarray, decision_rule: DecisionRule) -> dict[str, pl.Series]:
        """Return `predictions` after `decision_rule`, in a column for each output, whatever the layout."""
        return self._columns.format_values(decision_rule.predict_labels(predictions))

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        """Return predictions for new rows in this layout.

        Args:
            prediction_columns: The result of `format_predictions`.
            inputs: Those of `input_columns` that the rows have, as strings.
            row_indices: The indices of the rows in their source.
        """
        return self._complete_table(prediction_columns | self.sample.key.build_columns(inputs, row_indices))

    def drop_sample_rows(self) -> None:
        """Keep only the rows of the sample that `build_inference_table` needs: two that differ in each column."""
        table = self.sample.table
        first_rows = [column.arg_unique().head(2) for column in table]
        self.sample = replace(self.sample, table=table[pl.concat(first_rows).unique().sort()])
        for name in ("_test_row_indices", "_sample_parts", "_first_rows"):
            vars(self).pop(name, None)

    def decode_labels(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return the prediction columns `cells` as one label for each target, if they mark a class by a column."""
        return self._columns.decode_labels(cells)

    def find_test_rows(self, table: pl.DataFrame, source: str) -> np.ndarray:
        """Return the test row of each row of `table`, which has the sample's key. Errors call it `source`."""
        ids, test_ids = self.sample.key.read_ids(table, source, self.competition)
        return find_id_indices(ids, test_ids, source, self._test_name)

    @property
    def _test_name(self) -> str:
        return self.competition.files["test"][0].name

    @cached_property
    def _test_row_indices(self) -> np.ndarray:
        """The index of the test row for each row of the sample."""
        sample = self.sample
        if self.competition.sample_file is None:
            return np.arange(len(sample.table))
        ids, test_ids = sample.key.read_ids(sample.table, sample.name, self.competition)
        return align_ids(ids, test_ids, sample.name, self._test_name)

    def _match_columns(self) -> PredictionColumns:
        raise NotImplementedError

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        """Return the submission for `prediction_columns`, which are in the order of the test rows."""
        raise NotImplementedError

    def _complete_table(self, columns: dict[str, pl.Series]) -> pl.DataFrame:
        """Return `columns` under the sample's header. Any other column has the sample's constant, or else null."""
        other_columns = [column for column in self.sample.table if column.name not in columns]
        constants = {column.name: column[0] if column.n_unique() == 1 else None for column in other_columns}
        table = pl.DataFrame(columns).with_columns(pl.lit(constants[name], pl.String).alias(name) for name in constants)
        return pl.DataFrame([table[name] for name in self.sample.table.columns])


class WideFormat(SubmissionFormat):
    """A row for each test row, and a column for each target, class or quantile."""

    description = "a row for each test row"

    def _match_columns(self) -> PredictionColumns:
        sample = self.sample
        if not sample.value_columns:
            raise FoldwiseError(
                f"The columns {format_names(sample.table.columns)} of {sample.name} all hold ids from the test file, "
                "so none can receive predictions. If the order of its rows is the prediction, set `query`."
            )
        examples = {name: sample.table[name] for name in sample.value_columns}
        return match_prediction_columns(self.competition, examples, sample.name)

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        rows = self._test_row_indices
        columns = [cells.gather(rows).alias(name) for name, cells in prediction_columns.items()]
        return self.sample.table.with_columns(columns)


class LongFormat(SubmissionFormat):
    """A row for each test row and target, class or quantile, which a column or a part of the id names."""

    description = "a row for each test row and class, target or quantile"
    has_row_per_input = False

    @property
    def label_columns(self) -> list[str]:
        return [self._value_column] if self._columns.label_columns else []

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        rows, output_indices = np.divmod(np.arange(len(row_indices) * len(prediction_columns)), len(prediction_columns))
        outputs = pl.Series(OUTPUT_FIELD, list(prediction_columns)).gather(output_indices)
        inputs = pl.DataFrame([*(column.gather(rows) for column in inputs), outputs])
        columns = self.sample.key.build_columns(inputs, row_indices[rows])
        if self.sample.output_column:
            columns[self.sample.output_column] = outputs
        return self._complete_table(columns | {self._value_column: _gather_cells(prediction_columns, rows, outputs)})

    def convert_to_wide(self, table: pl.DataFrame, source: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the ids of `table`, which has this layout, and a column for each output. Errors call it `source`."""
        parts = self._split_rows(table, source).with_columns(table[self._value_column].alias("\0value"))
        id_names = parts.columns[:-2]
        if parts.select(*id_names, OUTPUT_FIELD).is_duplicated().any():
            raise FoldwiseError(f"{source} has more than one row for the same id and output.")
        wide = parts.pivot(OUTPUT_FIELD, index=id_names, values="\0value").fill_null("")
        return wide.select(id_names), wide.drop(id_names)

    def convert_answers(self, table: pl.DataFrame, source: str) -> pl.DataFrame:
        """Return the answers `table` in the wide layout, with each id's first value in any further column."""
        ids, values = self.convert_to_wide(table, source)
        is_first = self._split_rows(table, source).select(pl.struct(ids.columns).is_first_distinct()).to_series()
        other_columns = table.filter(is_first).drop(self.sample.table.columns)
        return pl.DataFrame([*ids, *values, *other_columns])

    def find_test_rows(self, table: pl.DataFrame, source: str) -> np.ndarray:
        """Return the test row of each row of `table`, which has the id columns that `convert_to_wide` returns."""
        return find_id_indices(*self._read_ids(table, source), source, self._test_name)

    @cached_property
    def _value_column(self) -> str:
        if not self.sample.value_columns:
            raise FoldwiseError(f"{self.sample.name} has no column for the predictions.")
        return self.sample.value_columns[-1]

    @cached_property
    def _sample_parts(self) -> pl.DataFrame:
        return self._split_rows(self.sample.table, self.sample.name)

    @cached_property
    def _test_row_indices(self) -> np.ndarray:
        ids, test_ids = self._read_ids(self._sample_parts, self.sample.name)
        align_ids(ids.unique(maintain_order=True), test_ids, self.sample.name, self._test_name)
        return find_id_indices(ids, test_ids, self.sample.name, self._test_name)

    def _read_ids(self, parts: pl.DataFrame, source: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        if self.sample.output_column:
            return self.sample.key.read_ids(parts, source, self.competition)
        return parts.select(self.input_columns), read_test_columns(self.competition, self.input_columns)

    def _split_rows(self, table: pl.DataFrame, source: str) -> pl.DataFrame:
        """Return the id columns of each row of `table`, and lastly its output's name."""
        key = self.sample.key
        if self.sample.output_column:
            return table.select(*key.column_names, table[self.sample.output_column].alias(OUTPUT_FIELD))
        assert isinstance(key, JoinedKey)
        examples = read_test_columns(self.competition, key.fields) if self.competition.has_test else pl.DataFrame()
        return split_ids(key.id_format, table[key.name], examples, source).select(*key.fields, OUTPUT_FIELD)

    def _match_columns(self) -> PredictionColumns:
        outputs = self._sample_parts[OUTPUT_FIELD].unique(maintain_order=True)
        cells = self.sample.table[self._value_column]
        columns = match_prediction_columns(self.competition, dict.fromkeys(outputs, cells), self.sample.name)
        if unknown_outputs := [name for name in outputs if name not in columns.indices]:
            raise FoldwiseError(f"{self.sample.name} has rows for {format_names(unknown_outputs)}, which train lacks.")
        return columns

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        cells = _gather_cells(prediction_columns, self._test_row_indices, self._sample_parts[OUTPUT_FIELD])
        return self.sample.table.with_columns(cells.alias(self._value_column))


def _gather_cells(columns: dict[str, pl.Series], row_indices: np.ndarray, column_names: pl.Series) -> pl.Series:
    """Return the cell of `columns` at each pair of `row_indices` and `column_names`."""
    stacked = pl.concat([column.to_frame("cell") for column in columns.values()], how="vertical_relaxed").to_series()
    offsets = {name: index * len(column) for index, (name, column) in enumerate(columns.items())}
    return stacked.gather(column_names.replace_strict(offsets).to_numpy() + row_indices)
