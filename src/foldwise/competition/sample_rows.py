"""Test rows that exist only as the ids of the sample submission."""

from collections.abc import Generator
from functools import cached_property
from string import Formatter

import polars as pl

from foldwise.competition.id_format import split_ids
from foldwise.errors import FoldwiseError
from foldwise.readers.reader import BATCH_ROWS
from foldwise.readers.table_file import Batch, TableFile, TableFileView, cast_to_strings
from foldwise.storage.column_chunks import to_arrow_strings


class SampleRowsFile(TableFileView):
    """The distinct ids of a sample submission, as a test file.

    Args:
        sample_file: The sample submission.
        train_file: The training file, whose values show where a joined id splits.
        id_columns: The columns of `id`.
        id_format: The template that joins `id_columns` into the sample's first column, if it is joined.
    """

    def __init__(
        self, sample_file: TableFile, train_file: TableFile, id_columns: list[str], id_format: str | None
    ) -> None:
        self._train_file, self._id_format = train_file, id_format
        fields = [name for _, name, _, _ in Formatter().parse(id_format or "") if name]
        self._joined_columns = [name for name in fields if train_file.find_column(name)]
        self._plain_columns = [name for name in id_columns if name not in fields and sample_file.find_column(name)]
        if not (self._joined_columns or self._plain_columns):
            problem = (
                f"test is the sample submission {sample_file.path.name}, which has no column of {train_file.path.name}."
            )
            raise FoldwiseError(f"{problem} Set id and, if the sample joins its columns, submission.id_format.")
        super().__init__(sample_file, self._joined_columns + self._plain_columns)

    def iter_batches(self, column_names: list[str]) -> Generator[Batch]:
        for rows in self._rows.select(column_names).iter_slices(BATCH_ROWS):
            yield {column.name: to_arrow_strings(column) for column in rows}

    @cached_property
    def _rows(self) -> pl.DataFrame:
        sample = self._file.read_string_columns(self._file.column_names)
        columns = {name: sample[str(self._file.find_column(name))] for name in self._plain_columns}
        if self._id_format:
            train = self._train_file
            examples = {name: train.sample_batch[str(train.find_column(name))] for name in self._joined_columns}
            example_table = pl.DataFrame({name: cast_to_strings(cells) for name, cells in examples.items()})
            parts = split_ids(self._id_format, sample.to_series(), example_table, self.path.name)
            columns |= {name: parts[name] for name in self._joined_columns}
        # A long submission has several rows for each test row.
        return pl.DataFrame(columns).unique(maintain_order=True)
