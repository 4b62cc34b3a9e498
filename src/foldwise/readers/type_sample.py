"""Sampling cells for type inference: a column's first rows or, if those are inconclusive, a systematic sample."""

import polars as pl
import pyarrow as pa

from foldwise.readers.cell_parser import is_missing
from foldwise.readers.table_file import SAMPLE_ROWS, Batch, TableFile
from foldwise.readers.time_parser import AMBIGUOUS_DATE_PATTERN
from foldwise.readers.typed_cells import format_cells
from foldwise.storage.column_chunks import to_arrow_strings


def sample_for_type_inference(
    files: list[TableFile], missing_tokens: list[str], resampled_columns: frozenset[str] = frozenset()
) -> Batch:
    """Return a sample of each column, by the first file's column names.

    Args:
        files: The files that make up one table.
        missing_tokens: Additional strings that mean a missing value.
        resampled_columns: Columns to sample from all rows, even if their first rows seem conclusive.
    """
    head = files[0].sample_batch
    if len(files) == 1 and len(head[files[0].column_names[0]]) < SAMPLE_ROWS:
        return head
    names = [name for name in head if name in resampled_columns or _is_inconclusive(head[name], missing_tokens)]
    samples = {name: _SystematicSample() for name in names}
    for file in files:
        file_samples = {file_column: samples[name] for name in names if (file_column := file.find_column(name))}
        if not file_samples:
            continue
        for batch in file.iter_batches(list(file_samples)):
            for file_column, cells in batch.items():
                text = format_cells(cells)
                file_samples[file_column].add_cells(text.filter(~is_missing(text, missing_tokens)))
    return head | {name: to_arrow_strings(sample.cells) for name, sample in samples.items() if len(sample.cells)}


def _is_inconclusive(cells: pa.Array, missing_tokens: list[str]) -> bool:
    """Return whether `cells` are all missing, or have dates whose day and month a sorted file may not distinguish."""
    if not pa.types.is_string(cells.type) and not pa.types.is_large_string(cells.type):
        return False
    text = format_cells(cells).unique()
    text = text.filter(~is_missing(text, missing_tokens))
    return text.is_empty() or bool(text.str.contains(AMBIGUOUS_DATE_PATTERN).any())


class _SystematicSample:
    """Evenly spaced cells of a column of unknown length. The stride doubles whenever the sample grows too large."""

    def __init__(self) -> None:
        self.cells = pl.Series(dtype=pl.String)
        self._stride, self._seen_count = 1, 0

    def add_cells(self, text: pl.Series) -> None:
        self.cells.append(text.gather_every(self._stride, -self._seen_count % self._stride))
        self._seen_count += len(text)
        while len(self.cells) > 2 * SAMPLE_ROWS:
            self.cells, self._stride = self.cells.gather_every(2), 2 * self._stride
