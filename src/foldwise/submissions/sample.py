"""Reading the sample submission, and telling its id columns from those that receive predictions."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl
import pyarrow as pa

from foldwise.competition.competition import Competition
from foldwise.competition.id_spelling import have_same_ids
from foldwise.competition.ids import ROW_NUMBER_COLUMN
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.sample_file import SampleFile
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.submissions.prediction_columns import find_output_indices
from foldwise.submissions.row_key import ColumnKey, JoinedKey, RowKey, RowNumberKey, read_test_columns


@dataclass(frozen=True)
class SampleSubmission:
    """A sample submission.

    Attributes:
        name: What error messages call it.
        table: Its cells, as strings.
        key: The columns that identify a test row.
        output_column: In the long layout, the column that names each row's class, target or quantile.
        timestamp_columns: The columns that were typed timestamps, and so have no spelling of their own.
        unnamed_column: The column that has no name in the file's header, if any.
        has_header: Whether the file names its columns.
    """

    name: str
    table: pl.DataFrame
    key: RowKey
    output_column: str | None = None
    timestamp_columns: tuple[str, ...] = ()
    unnamed_column: str | None = None
    has_header: bool = True

    @property
    def value_columns(self) -> list[str]:
        """The columns that do not identify a row."""
        return [name for name in self.table.columns if name not in (*self.key.column_names, self.output_column)]

    def shorten_timestamps(self, submission: pl.DataFrame) -> pl.DataFrame:
        """Return `submission` without a fraction or time of day that is zero throughout one of `timestamp_columns`."""
        for name in self.timestamp_columns:
            for pattern in (r"\.0+$", " 00:00:00$"):
                if submission[name].str.contains(f"^$|{pattern}").all():
                    submission = submission.with_columns(submission[name].str.replace(pattern, ""))
        return submission


def load_sample(competition: Competition) -> SampleSubmission:
    """Return the sample submission of `competition`, or if it has none, a table of ids and empty predictions."""
    if competition.sample_file is not None:
        file = SampleFile(competition.sample_file, competition.spec.read.auxiliary_file_spec)
        return _SampleParser(competition, file).parse_sample()
    target, id_names = competition.target, competition.spec.id_columns
    ids = competition.load_id_table("test")
    if ids.columns != id_names:
        ids = pl.DataFrame({name: ids.to_series() for name in id_names or [ROW_NUMBER_COLUMN]})
    key = ColumnKey(dict(zip(id_names, id_names, strict=True)), {}) if id_names else RowNumberKey(ROW_NUMBER_COLUMN, 0)
    names = target.names if competition.metric.scores_labels else target.output_names
    if competition.metric.prediction_type == "ranking" and len(names) > 1:
        names = ["labels"]
    table = ids.with_columns(pl.lit("").alias(name) for name in names)
    test_files = competition.open_files("test")
    timestamp_columns = _find_timestamp_columns(test_files[0], id_names) if test_files else ()
    return SampleSubmission("The submission", table, key, timestamp_columns=timestamp_columns)


def _find_timestamp_columns(file: TableFile, names: list[str]) -> tuple[str, ...]:
    # A delimited file has only strings, and is not read again.
    columns = {name: column for name in names if not file.separator and (column := file.find_column(name))}
    return tuple(name for name, column in columns.items() if pa.types.is_timestamp(file.sample_batch[column].type))


class _SampleParser:
    """Assigns a purpose to each column of the sample submission `file` of `competition`."""

    def __init__(self, competition: Competition, file: SampleFile) -> None:
        self._competition = competition
        self._spec = competition.spec
        self._file = file
        self._table = file.read_string_columns(file.column_names)
        self._named_ids = {column: name for name in self._spec.id_columns if (column := file.find_column(name))}
        self._target_columns = set(filter(None, map(file.find_column, competition.target.names)))

    def parse_sample(self) -> SampleSubmission:
        """Return the sample, with its key and its layout's output column."""
        output_column = self._find_output_column()
        header = [name for name in self._table.columns if name != output_column]
        outputs = find_output_indices(self._competition, [name for name in header if name not in self._named_ids])
        candidates = [name for name in header if name not in outputs and name not in self._target_columns]
        key = self._find_key(candidates, header)
        timestamp_columns = _find_timestamp_columns(self._file, key.column_names)
        file = self._file
        return SampleSubmission(
            file.path.name, self._table, key, output_column, timestamp_columns, file.unnamed_column, file.has_header
        )

    @cached_property
    def _input_file(self) -> TableFile:
        return self._competition.open_files("test" if self._competition.has_test else "train")[0]

    def _find_output_column(self) -> str | None:
        """Return the column whose cells name the outputs, each of which has a row for every id."""
        header = self._table.columns
        if len(header) < 3 or self._table.to_series().is_unique().all():
            return None
        for name in header:
            if name in self._named_ids or (name not in self._target_columns and self._input_file.find_column(name)):
                continue
            cells = self._table[name].unique().to_list()
            # The last of the other columns holds the predictions.
            id_names = [other for other in header if other != name][:-1]
            is_long = 1 < len(cells) <= len(self._table) / self._table.select(id_names).n_unique()
            if is_long and len(find_output_indices(self._competition, cells)) > 1:
                return name
        return None

    def _find_key(self, candidates: list[str], header: list[str]) -> RowKey:
        """Return the key among `candidates`, the columns of `header` that are not named after the predictions."""
        submission_spec = self._spec.submission
        if submission_spec.id_format and candidates:
            fields, name = submission_spec.id_format_columns, candidates[0]
            return JoinedKey(name, submission_spec.id_format, fields, "".join(self._table[name].head(1)))
        if len(header) == 1:
            return RowKey()
        ids = dict(self._named_ids)
        others = self._find_copied_columns([name for name in candidates if name not in ids], ids)
        unnamed_ids = [name for name in self._spec.id_columns if name not in (ids | others).values()]
        remaining = [name for name in candidates if name not in ids | others and name != header[-1]]
        if unnamed_ids and remaining[:1] == header[:1] and len(remaining) < len(unnamed_ids):
            raise FoldwiseError(
                f"{self._file.path.name} has no column for the id's parts {format_names(unnamed_ids)}. If "
                f"{header[0]!r} joins them, set `submission.id_format`, such as '{{{'}_{'.join(unnamed_ids)}}}'."
            )
        if (
            self._lists_top_rows(header)
            and header[-1] not in ids | others
            and len(ids | others) == len(unnamed_ids) == 1
        ):
            return ColumnKey(ids | others | {header[-1]: unnamed_ids[0]}, {})
        ids |= dict(zip(remaining, unnamed_ids, strict=False))
        if ids or others:
            return ColumnKey(ids, others) if ids else ColumnKey(others, {})
        if remaining[:1] != header[:1]:
            return RowKey()
        first_number = self._table.select(pl.first().cast(pl.Int64, strict=False).min()).item()
        return RowNumberKey(header[0], first_number or 0)

    def _lists_top_rows(self, header: list[str]) -> bool:
        """Return whether the sample has a query and an item column, with only some of the rows of each query."""
        if not (self._spec.query and self._competition.has_test and len(header) == 2):
            return False
        return self._table.to_series().n_unique() < len(self._table) < len(self._competition.table.test_frame)

    def _find_copied_columns(self, names: list[str], ids: dict[str, str]) -> dict[str, str]:
        """Return the input column of each of the sample's columns `names` that copies one other than `ids`."""
        copied_columns: dict[str, str] = {}
        for name in names:
            input_name = self._find_input_column(name, {*ids.values(), *copied_columns.values()})
            if input_name:
                copied_columns[name] = input_name
        return copied_columns

    def _find_input_column(self, name: str, used_names: set[str]) -> str | None:
        """Return the input column with the values of the sample's column `name`. Its name alone is not evidence."""
        cells, same_name = self._table[name], self._input_file.find_column(name)
        is_last = name == self._table.columns[-1]
        # A constant in the last column is the placeholder for predictions.
        if same_name in used_names or (is_last and cells.n_unique() < 2):
            return None
        if not self._competition.has_test:
            return None if is_last else same_name
        if same_name and self._has_test_values(cells, same_name):
            return same_name
        # Under another name, a first column is the id or the row number, and few values may match by chance.
        if (name == self._table.columns[0] and not self._spec.query) or cells.n_unique() <= 1 + is_last:
            return None
        # After a unique id, it is a baseline's predictions that copy a feature.
        if is_last and self._table.to_series().is_unique().all():
            return None
        distinct_cells = cells.unique().implode()
        for input_name in [*self._spec.id_columns, *self._input_file.column_names]:
            preview = self._input_file.sample_batch.get(input_name)
            if input_name in used_names or preview is None or preview.type.num_fields:
                continue
            if cast_to_strings(preview).is_in(distinct_cells).all() and self._has_test_values(cells, input_name):
                return input_name
        return None

    def _has_test_values(self, cells: pl.Series, input_name: str) -> bool:
        return have_same_ids(cells, read_test_columns(self._competition, [input_name]).to_series())
