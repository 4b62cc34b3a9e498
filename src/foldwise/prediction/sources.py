"""Sources of new rows: a file, a data frame, or the rows of a JSON request."""

from collections.abc import Generator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from foldwise.competition.competition import Competition
from foldwise.competition.partition_files import open_unlabeled_file
from foldwise.competition.relations.loader import TableLoader
from foldwise.competition.relations.spec import inherit_read_settings
from foldwise.competition.sample_rows import SampleRowsFile
from foldwise.errors import FoldwiseError
from foldwise.features.new_data import NewData
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import Batch, TableFile
from foldwise.readers.token_sets import format_token_set, format_token_sets
from foldwise.storage.column_chunks import to_arrow_strings

Source = Path | pl.DataFrame

_BATCH_SIZE = 25_000


class InMemoryTable(TableFile):
    """The frame `table` behind the interface of a file. Error messages refer to it as `source_name`."""

    is_on_disk = False

    def __init__(self, table: pl.DataFrame, source_name: str) -> None:
        self.path = Path(source_name)
        self.column_names = table.columns
        self._table = table

    @cached_property
    def sample_batch(self) -> Batch:
        return {column.name: _convert_to_arrow(column) for column in self._table.head(_BATCH_SIZE)}

    def iter_batches(self, column_names: list[str]) -> Generator[Batch]:
        if 0 < len(self._table) <= _BATCH_SIZE and len(column_names) == len(self.column_names):
            yield self.sample_batch
            return
        # `select` would take a name such as "*" for a pattern.
        for batch in pl.DataFrame([self._table[name] for name in column_names]).iter_slices(_BATCH_SIZE):
            yield {column.name: _convert_to_arrow(column) for column in batch}


def open_file(path: Path, competition: Competition) -> TableFile:
    """Open `path` with the read settings of `competition`. An existing column takes precedence over `file_column`."""
    spec = competition.spec
    read_spec = spec.read.model_copy(update={"file_column": None})
    file = open_unlabeled_file(path, spec.model_copy(update={"read": read_spec}))
    id_format, id_fields = spec.submission.id_format, spec.submission.id_format_columns
    if id_format and spec.test and spec.test == spec.sample and not any(map(file.find_column, id_fields)):
        # Like the test rows, these exist only as joined ids.
        return SampleRowsFile(file, competition.open_files("train")[0], spec.id_columns, id_format)
    if spec.read.file_column and not file.find_column(spec.read.file_column):
        return open_unlabeled_file(path, spec)
    return file


def open_frame(frame: pl.DataFrame, competition: Competition) -> InMemoryTable:
    """Wrap `frame`, to be read through the schema of `competition`."""
    token_names = [name for name in competition.spec.read.token_sets if name in frame.columns]
    token_columns = [format_token_sets(frame[name].to_list()).alias(name) for name in token_names]
    return InMemoryTable(frame.with_columns(token_columns), "The frame")


def open_new_data(competition: Competition, history: Source | None, tables: Mapping[str, Source]) -> NewData:
    """Open the newer `history` of a forecast and the new rows of side `tables`, by name, for `competition`."""

    def open_source(source: Source, read_spec: ReadSpec, name: str) -> TableFile:
        return TableFile(source, read_spec) if isinstance(source, Path) else InMemoryTable(source, f"The {name} frame")

    read_spec, loader = competition.spec.read, TableLoader(competition)
    table_read_specs = {name: inherit_read_settings(read_spec, loader.get_spec(name).read) for name in tables}
    return NewData(
        None if history is None else open_source(history, read_spec, "history"),
        {name: open_source(source, table_read_specs[name], name) for name, source in tables.items()},
    )


def open_request(rows: list[dict[str, Any]], names: list[str], competition: Competition) -> InMemoryTable:
    """Wrap the columns `names` of the decoded JSON objects `rows`, to be read through the schema of `competition`."""
    columns = []
    for name in names:
        values = [row[name] for row in rows]
        if name in competition.spec.read.token_sets:
            values = list(map(format_token_set, values))
        is_number_column = competition.raw_columns.schema.types[name].role == "number"
        # A JSON number has a decimal point whatever the schema's separator is, so it must not become text.
        if is_number_column and all(value is None or isinstance(value, float | int) for value in values):
            # An integer beyond the range of a float becomes infinite by way of its text, as it does in a file.
            numbers = [float(str(+value)) if isinstance(value, int) else value for value in values]
            columns.append(pl.Series(name, numbers, pl.Float64))
        else:
            columns.append(pl.Series(name, [_format_json_value(name, value) for value in values], pl.String))
    # A constant model has no inputs, so a dummy column carries the row count.
    return InMemoryTable(pl.DataFrame(columns or {"": [""] * len(rows)}), "The request")


def _format_json_value(column_name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise FoldwiseError(f"The value of {column_name!r} must be a string, a number, a boolean or null.")
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    # JSON strings may contain lone surrogates, which UTF-8 cannot encode.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _convert_to_arrow(column: pl.Series) -> pa.Array:
    if column.dtype in (pl.String, pl.Null, pl.Categorical, pl.Enum):
        return to_arrow_strings(column)
    return column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
