"""Joining a file of labels to the training file."""

from collections.abc import Collection, Generator
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.competition.id_alignment import find_id_indices, join_id_columns
from foldwise.competition.transposition import describe_transposition
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.table_file import Batch, TableFile, TableFileView, cast_to_strings


class LabeledTableFile(TableFileView):
    """A training file with the columns of a label file.

    Rows are matched on the id. Without one, they are matched on the columns that both files have, or else by position.

    Args:
        file: The training file.
        label_file: The file that holds the targets.
        id_columns: The columns of `id`, if it is known.
        allowed_columns: The label file's columns to add, by default all.
    """

    def __init__(
        self,
        file: TableFile,
        label_file: TableFile,
        id_columns: list[str],
        allowed_columns: Collection[str] | None = None,
    ) -> None:
        self._label_file = label_file
        self.key_columns = _find_key_columns(file, label_file, id_columns)
        self._label_columns = {
            name: stored_name
            for name, stored_name in _name_label_columns(label_file).items()
            if not file.find_column(name) and (allowed_columns is None or name in allowed_columns)
        }
        if not self._label_columns:
            columns = format_names(label_file.column_names)
            problem = f"labels: {label_file.path.name} has no target column that {file.path.name} lacks."
            raise FoldwiseError(f"{problem} It has {columns}.")
        if not self.key_columns:
            file.keeps_blank_rows = label_file.keeps_blank_rows = True
        self.label_columns = list(self._label_columns)
        super().__init__(file, [*file.column_names, *self.label_columns])

    def iter_batches(self, column_names: list[str]) -> Generator[Batch]:
        own_names = [name for name in column_names if name not in self._label_columns]
        offset = 0
        for batch in self._file.iter_batches(own_names or self._file.column_names[:1]):
            row_count = len(next(iter(batch.values())))
            for name in self._label_columns.keys() & column_names:
                batch[name] = pa.concat_arrays(self._aligned_labels[name].slice(offset, row_count).chunks)
            offset += row_count
            yield {name: batch[name] for name in column_names}

    @cached_property
    def _aligned_labels(self) -> dict[str, pa.ChunkedArray]:
        batches = list(self._label_file.iter_batches(list(self._label_columns.values())))
        if not batches:
            raise FoldwiseError(f"{self._label_file.path.name} has no rows.")
        labels = {
            name: pa.chunked_array([batch[stored_name] for batch in batches])
            for name, stored_name in self._label_columns.items()
        }
        if not self.key_columns:
            self._validate_row_count(len(next(iter(labels.values()))))
            return labels
        indices = pl.Series(self._find_label_indices()).to_arrow()
        return {name: values.take(indices) for name, values in labels.items()}

    def _find_label_indices(self) -> np.ndarray:
        ids, label_ids = (
            file.read_string_columns([str(file.find_column(name)) for name in self.key_columns])
            for file in (self._file, self._label_file)
        )
        indices = find_id_indices(ids, label_ids, self.path.name, self._label_file.path.name)
        if (is_repeated := np.bincount(indices)[indices] > 1).any():
            repeated_ids = format_names(join_id_columns(ids.filter(is_repeated)).unique(maintain_order=True))
            problem = (
                f"{self.path.name} repeats the ids {repeated_ids}, but {self._label_file.path.name} labels each once."
            )
            raise FoldwiseError(f"{problem} Aggregate train and test to one row for each id.")
        return indices

    def _validate_row_count(self, label_count: int) -> None:
        row_count = self._file.count_rows()
        if row_count != label_count:
            counts = f"{self.path.name} has {row_count:,} rows and {self._label_file.path.name} has {label_count:,}"
            raise FoldwiseError(f"labels: {counts}, and they share no id column.")


def _name_label_columns(label_file: TableFile) -> dict[str, str]:
    """Return the label file's own name for each column. Without a header, it would clash with the training file's."""
    if label_file.has_header:
        return {name: name for name in label_file.column_names}
    if len(label_file.column_names) == 1:
        return {"target": label_file.column_names[0]}
    problem = f"labels: {label_file.path.name} has {len(label_file.column_names)} columns and no header."
    raise FoldwiseError(f"{problem} Add one that names the id and the targets.")


def _find_key_columns(file: TableFile, label_file: TableFile, id_columns: list[str]) -> list[str]:
    shared_columns = [name for name in _name_label_columns(label_file) if file.find_column(name)]
    if id_columns and all(file.find_column(name) and label_file.find_column(name) for name in id_columns):
        return id_columns
    if not shared_columns and len(label_file.column_names) > 1:
        # An id under another name must not be ignored in favor of the row order.
        first_name = label_file.column_names[0]
        values = cast_to_strings(label_file.sample_batch[first_name])
        if values.is_unique().all() and not values.str.contains(r"^-?\d+[.,]\d").any():
            problem = f"labels: {file.path.name} lacks the id column {first_name!r} of {label_file.path.name}."
            hint = describe_transposition(file, row_ids=values.to_list())
            raise FoldwiseError(f"{problem} Give the id the same name in both.{hint}")
    return shared_columns
