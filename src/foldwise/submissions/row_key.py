"""How the rows of a submission refer to test rows. There is a class for each way."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.id_format import DATE_FORMATS, find_date_format, format_ids, split_ids
from foldwise.competition.ids import number_rows, read_id_table
from foldwise.errors import FoldwiseError, format_names

_DATE_PATTERN = r"\d{8}|\d[-/.]\d\d?[-/.]\d"
_MIDNIGHT_PATTERN = r"[ T]00:00:00(\.0+)?$"


def read_test_columns(competition: Competition, names: list[str]) -> pl.DataFrame:
    """Return the columns `names` of the test rows of `competition`, as strings."""
    files = competition.open_files("test")
    table = read_id_table(files, names)
    if table is None:
        file, name = next((file, name) for file in files for name in names if not file.find_column(name))
        raise FoldwiseError(file.describe_missing_column(name))
    return table


class RowKey:
    """The submission's columns that identify a test row. This base class has none, and relies on the row order.

    Attributes:
        column_names: The submission's columns that make up the key.
        input_names: The columns of the test file, or of new rows, that they come from.
    """

    @property
    def column_names(self) -> list[str]:
        return []

    @property
    def input_names(self) -> list[str]:
        return []

    def read_ids(self, table: pl.DataFrame, source: str, competition: Competition) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return comparable ids of the rows of `table`, which errors call `source`, and of the test rows."""
        row_count, test_name = len(competition.table.test_frame), competition.files["test"][0].name
        if len(table) != row_count:
            raise FoldwiseError(f"{source} has {len(table):,} rows, and {test_name} has {row_count:,}.")
        return number_rows(row_count), number_rows(row_count)

    def build_columns(self, inputs: pl.DataFrame, row_indices: np.ndarray) -> dict[str, pl.Series]:
        """Return the key of new rows, given those of `input_names` that they have, and their `row_indices`."""
        return {}


@dataclass(frozen=True)
class RowNumberKey(RowKey):
    """The column `name` numbers the test rows from `first_number`, since they have no id."""

    name: str
    first_number: int

    @property
    def column_names(self) -> list[str]:
        return [self.name]

    def read_ids(self, table: pl.DataFrame, source: str, competition: Competition) -> tuple[pl.DataFrame, pl.DataFrame]:
        numbers, row_count = table[self.name].cast(pl.Int64, strict=False), len(competition.table.test_frame)
        test_name = competition.files["test"][0].name
        if numbers.has_nulls() or numbers.max() != self.first_number + numbers.n_unique() - 1:
            remedy = "or `submission.id_format`, such as '{store}_{item}', if the ids are joined from its columns"
            raise FoldwiseError(
                f"The ids in {source}, such as {table[self.name][0]!r}, are not row numbers. "
                f"Set `id` to the id column of {test_name}, {remedy}."
            )
        if numbers.n_unique() != row_count:
            raise FoldwiseError(f"{source} has {numbers.n_unique():,} rows, and {test_name} has {row_count:,}.")
        return numbers.cast(pl.String).to_frame(), number_rows(row_count, self.first_number)

    def build_columns(self, inputs: pl.DataFrame, row_indices: np.ndarray) -> dict[str, pl.Series]:
        return {self.name: pl.Series(row_indices + self.first_number)}


@dataclass(frozen=True)
class ColumnKey(RowKey):
    """Columns that are copied from the test file.

    Attributes:
        ids: The input column of each id column of the submission.
        others: Likewise for its other copied columns, which complete the key if `ids` repeat.
    """

    ids: dict[str, str]
    others: dict[str, str]

    @property
    def column_names(self) -> list[str]:
        return [*self.ids, *self.others]

    @property
    def input_names(self) -> list[str]:
        return [*self.ids.values(), *self.others.values()]

    def read_ids(self, table: pl.DataFrame, source: str, competition: Competition) -> tuple[pl.DataFrame, pl.DataFrame]:
        test_ids = read_test_columns(competition, self.input_names)
        if self.ids and self.others and test_ids.select(self.ids.values()).is_unique().all():
            return table.select(list(self.ids)), test_ids.select(self.ids.values())
        return table.select(self.column_names), test_ids

    def build_columns(self, inputs: pl.DataFrame, row_indices: np.ndarray) -> dict[str, pl.Series]:
        if len(self.ids) > 1:
            _require_inputs(inputs, list(self.ids.values()))
        columns = {name: inputs.get_column(self.ids[name], default=pl.Series(row_indices)) for name in self.ids}
        nulls = pl.repeat(None, len(row_indices), dtype=pl.String, eager=True)
        return columns | {name: inputs.get_column(self.others[name], default=nulls) for name in self.others}


@dataclass(frozen=True)
class JoinedKey(RowKey):
    """The column `name` joins the test file's columns `fields` by `id_format`.

    Attributes:
        example: One of the sample's ids.
        date_formats: The test file's format and the sample's, for each field that holds dates.
    """

    name: str
    id_format: str
    fields: list[str]
    example: str
    date_formats: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        return [self.name]

    @property
    def input_names(self) -> list[str]:
        return self.fields

    def read_ids(self, table: pl.DataFrame, source: str, competition: Competition) -> tuple[pl.DataFrame, pl.DataFrame]:
        test_parts, ids = read_test_columns(competition, self.fields), table[self.name]
        test_ids = format_ids(self.id_format, test_parts)
        if ids.is_in(test_ids.implode()).all():
            return ids.to_frame(), test_ids.to_frame()
        # The parts may be spelled differently from the test file's columns.
        return split_ids(self.id_format, ids, test_parts, source), test_parts

    def build_columns(self, inputs: pl.DataFrame, row_indices: np.ndarray) -> dict[str, pl.Series]:
        _require_inputs(inputs, self.fields)
        if "00:00:00" not in self.example:
            # A frame's dates arrive as timestamps.
            inputs = inputs.select(pl.all().str.replace(_MIDNIGHT_PATTERN, ""))
        for name, (test_format, sample_format) in self.date_formats.items():
            dates = pl.coalesce(pl.col(name).str.to_date(text, strict=False) for text in (test_format, "%Y-%m-%d"))
            inputs = inputs.with_columns(pl.coalesce(dates.dt.strftime(sample_format), name))
        return {self.name: format_ids(self.id_format, inputs)}

    def bind_date_formats(self, ids: pl.Series, competition: Competition) -> "JoinedKey":
        """Return this key with the `date_formats` that give the sample's `ids` from the test rows."""
        if not re.search(_DATE_PATTERN, self.example):
            return self
        test_parts, date_formats = read_test_columns(competition, self.fields), dict[str, tuple[str, str]]()
        with suppress(FoldwiseError):
            parts = split_ids(self.id_format, ids, test_parts, "")
            for column in test_parts:
                cells = column.unique().str.replace(_MIDNIGHT_PATTERN, "")
                readings = {text: cells.str.to_date(text, strict=False) for text in DATE_FORMATS}
                for test_format, dates in readings.items():
                    if not dates.has_nulls() and (sample_format := find_date_format(parts[column.name], dates)):
                        date_formats.setdefault(column.name, (test_format, sample_format))
        return replace(self, date_formats=date_formats)


def _require_inputs(inputs: pl.DataFrame, names: list[str]) -> None:
    if missing_names := [name for name in names if name not in inputs.columns]:
        raise FoldwiseError(f"The rows lack the columns {format_names(missing_names)}, which are part of the id.")
