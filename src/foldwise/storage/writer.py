"""Writing columns to disk in chunks."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.storage.column_chunks import CategoryCodes, CategoryHashes, ColumnChunk, to_arrow_strings
from foldwise.storage.columns import CODED_ROLES, MANIFEST_FILE_NAME, Role, get_code_dtype
from foldwise.storage.level_folding import SpellingMerger
from foldwise.storage.packed_writer import write_packed_file
from foldwise.storage.vocabulary import Vocabulary, compute_string_keys
from foldwise.utils.lazy_imports import sparse
from foldwise.utils.threads import map_on_cores

_BUFFER_BYTES = 1 << 18
_MIN_PACKED_COLUMN_COUNT = 100
_SHARD_CELL_COUNT = 1 << 16
_LABELS_SCHEMA = pa.schema([("label", pa.large_string())])


def to_column_chunk(values: Any) -> ColumnChunk:
    """Infer the role of `values`: an array, `CategoryCodes`, `CategoryHashes`, a polars series or a sparse matrix."""
    if isinstance(values, ColumnChunk):
        return values
    if isinstance(values, np.ndarray):
        return ColumnChunk("number", values if values.dtype.kind == "f" else values.astype(np.float64))
    if isinstance(values, CategoryCodes | CategoryHashes):
        return ColumnChunk("category", values)
    if not isinstance(values, pl.Series):
        return ColumnChunk("sparse", values)
    if values.dtype in (pl.Date, pl.Datetime):
        return ColumnChunk("time", values.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6)
    if values.dtype == pl.Duration:
        return ColumnChunk("number", values.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6)
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        return ColumnChunk("number", values.cast(pl.Float64).to_numpy())
    return ColumnChunk("category", to_arrow_strings(values))


class TableWriter:
    """A writer of the column files and the manifest in `output_directory`, which `load_columns` reads.

    If there are many short number columns and `packs_columns`, they share one file.
    """

    def __init__(self, output_directory: Path, packs_columns: bool = True) -> None:
        self._output_directory, self._packs_columns = output_directory, packs_columns
        self._writers: dict[str, _ColumnWriter] = {}

    def append_chunks(self, chunks: dict[str, Any]) -> None:
        """Append rows. `chunks` maps each column name to values that `to_column_chunk` accepts."""
        unencoded = []
        for name, values in chunks.items():
            chunk = to_column_chunk(values)
            if name not in self._writers:
                self._writers[name] = _ColumnWriter(self._output_directory, len(self._writers), chunk.role)
            if isinstance(chunk.values, pa.Array):
                unencoded.append((self._writers[name], chunk.values))
            else:
                self._writers[name].append_values(chunk.values)
        if unencoded:
            # Each column has its own vocabulary, so its codes do not depend on the threads.
            shard_size = max(_SHARD_CELL_COUNT // max(len(unencoded[0][1]), 1), 1)
            shards = [unencoded[start : start + shard_size] for start in range(0, len(unencoded), shard_size)]
            list(map_on_cores(_append_columns, shards, _SHARD_CELL_COUNT if len(shards) > 1 else 0))

    def fold_later_levels(self, name: str, matches_blanks: bool) -> SpellingMerger:
        """Make later rows of the category `name` share the codes of the levels so far, however they spell them.

        If `matches_blanks`, a blank and the spellings of NA are spellings of each other.
        """
        return self._writers[name].fold_later_levels(matches_blanks)

    def finalize_table(self, row_mapping: tuple[np.ndarray, int] | None = None) -> None:
        """Flush the columns and write the manifest.

        Args:
            row_mapping: The final index of each appended row, and the table's row count. Other rows are missing
                values. By default the rows stay in the order in which they were appended.
        """
        packable = {name: writer for name, writer in self._writers.items() if writer.is_packable}
        packed_entries = {}
        if self._packs_columns and len(packable) >= _MIN_PACKED_COLUMN_COUNT:
            columns = ((name, writer.pop_values(row_mapping)) for name, writer in packable.items())
            packed_entries = {entry["name"]: entry for entry in write_packed_file(columns, self._output_directory)}
        entries = [
            packed_entries.get(name) or {"name": name, **writer.finalize_column(row_mapping)}
            for name, writer in self._writers.items()
        ]
        (self._output_directory / MANIFEST_FILE_NAME).write_text(json.dumps(entries), "utf-8")


def _append_columns(columns: list[tuple["_ColumnWriter", pa.Array]]) -> None:
    for writer, values in columns:
        writer.append_values(values)


class _ColumnWriter:
    def __init__(self, output_directory: Path, index: int, role: Role) -> None:
        self._output_directory, self._index = output_directory, index
        self._role = role
        self._has_hashed_keys = False
        self._dtype = np.dtype(np.uint8)
        self._size = 0
        self._buffered_chunks: list[Any] = []
        self._labels: list[pa.Array] = []
        self._vocabulary = Vocabulary() if role in CODED_ROLES else None
        self._merger: SpellingMerger | None = None
        self._buffered_bytes = 0
        self._has_file = False

    @property
    def is_packable(self) -> bool:
        """Whether this is a number column that is still wholly in memory."""
        return self._role == "number" and not self._has_file

    @cached_property
    def _data_path(self) -> Path:
        return self._output_directory / f"{self._index}.data"

    def append_values(self, values: Any) -> None:
        if self._role == "sparse":
            self._buffered_chunks.append(values)
            return
        if self._role in CODED_ROLES:
            values = self._encode_categories(values)
            self._promote_dtype(get_code_dtype(self._size))
        else:
            self._promote_dtype(np.promote_types(self._dtype, values.dtype))
        self._buffered_chunks.append(values.astype(self._dtype, copy=False))
        self._buffered_bytes += len(values) * self._dtype.itemsize
        if self._buffered_bytes >= _BUFFER_BYTES:
            self._flush_buffer()

    def pop_values(self, row_mapping: tuple[np.ndarray, int] | None) -> np.ndarray:
        """Return the final values of a column that `is_packable`, in place of `finalize_column`."""
        chunks, self._buffered_chunks = self._buffered_chunks, []
        values = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        return self._map_rows(values, *row_mapping) if row_mapping else values

    def fold_later_levels(self, matches_blanks: bool) -> SpellingMerger:
        labels = pl.Series(pa.chunked_array(self._labels))
        if self._merger is None:
            self._merger = SpellingMerger(labels, self._count_codes if matches_blanks else None)
        else:
            self._merger.set_known_labels(labels)
        return self._merger

    def finalize_column(self, row_mapping: tuple[np.ndarray, int] | None) -> dict[str, Any]:
        """Write the remaining data, and return the column's manifest entry."""
        if self._role == "sparse":
            self._save_sparse(row_mapping)
        else:
            self._flush_buffer()
            if row_mapping:
                values = self._map_rows(np.fromfile(self._data_path, self._dtype), *row_mapping)
                self._data_path.write_bytes(values.data)
        if self._has_hashed_keys and self._vocabulary:
            # A string's key can be recomputed from its label, but these keys cannot.
            self._data_path.with_suffix(".keys").write_bytes(self._vocabulary.keys.data)
        if self._labels:
            with pa.ipc.new_stream(str(self._data_path.with_suffix(".labels")), _LABELS_SCHEMA) as stream:
                stream.write_table(pa.table([pa.chunked_array(self._labels)], schema=_LABELS_SCHEMA))
        return {"role": self._role, "dtype": self._dtype.name, "size": self._size, "labelled": bool(self._labels)}

    def _map_rows(self, values: np.ndarray, row_indices: np.ndarray, row_count: int) -> np.ndarray:
        mapped_values = np.full(row_count, 0 if self._role in CODED_ROLES else np.nan, self._dtype)
        mapped_values[row_indices] = values
        return mapped_values

    def _encode_categories(self, values: Any) -> np.ndarray:
        if isinstance(values, CategoryCodes):
            if not self._labels:
                self._size = len(values.labels)
                self._labels = [values.labels.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())]
            return values.values
        assert self._vocabulary is not None
        is_hashed = self._has_hashed_keys = isinstance(values, CategoryHashes)
        codes, first_indices = self._vocabulary.encode_keys(values.keys if is_hashed else compute_string_keys(values))
        if is_hashed and values.values is None:
            self._size = self._vocabulary.size
            return codes
        if not self._labels:
            self._size, self._labels = 1, [pa.nulls(1, pa.large_string())]
        if len(first_indices):
            # Built from the buffer, since passing a numpy array to pyarrow would import pandas.
            arrow_indices = pa.Array.from_buffers(pa.int64(), len(first_indices), [None, pa.py_buffer(first_indices)])
            labels = to_arrow_strings(values.values.gather(first_indices)) if is_hashed else values.take(arrow_indices)
            labels = self._merger.add_labels(labels) if self._merger else labels
            self._labels.append(labels.cast(pa.large_string()))
            self._size += len(labels)
        return self._merger.map_codes(codes) if self._merger else codes

    def _count_codes(self) -> np.ndarray:
        self._flush_buffer()
        return np.bincount(np.fromfile(self._data_path, self._dtype), minlength=self._size)

    def _promote_dtype(self, dtype: np.dtype) -> None:
        if dtype != self._dtype:
            if self._has_file:
                self._data_path.write_bytes(np.fromfile(self._data_path, self._dtype).astype(dtype).data)
            self._buffered_chunks = [chunk.astype(dtype) for chunk in self._buffered_chunks]
            self._dtype = dtype

    def _flush_buffer(self) -> None:
        with self._data_path.open("ab") as file:
            file.writelines(np.ascontiguousarray(chunk).data for chunk in self._buffered_chunks)
        self._buffered_chunks, self._buffered_bytes, self._has_file = [], 0, True

    def _save_sparse(self, row_mapping: tuple[np.ndarray, int] | None) -> None:
        matrix = sparse.vstack(self._buffered_chunks, format="csr", dtype=np.float32)
        if row_mapping:
            row_indices, row_count = row_mapping
            coo = matrix.tocoo()
            matrix = sparse.csr_matrix((coo.data, (row_indices[coo.row], coo.col)), (row_count, matrix.shape[1]))
        self._size, self._dtype = matrix.shape[1], matrix.dtype
        with self._data_path.open("wb") as file:
            sparse.save_npz(file, sparse.csr_matrix(matrix), compressed=False)
