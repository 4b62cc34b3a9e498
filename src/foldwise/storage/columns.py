"""Columns on disk or in memory, and frames, which select rows and columns without reading them."""

import itertools
import json
import mmap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from foldwise.utils.lazy_imports import pl, sparse
from foldwise.utils.threads import map_on_cores

T = TypeVar("T")

# A filter column is never passed to a step or learner: it marks the rows that may be trained on.
Role = Literal["number", "category", "time", "text", "sparse", "filter"]
EntityRole = Literal["user", "item"]
RowIndices = np.ndarray | range

CODED_ROLES = ("category", "text")
MANIFEST_FILE_NAME = "columns.json"
PACKED_FILE_NAME = "packed.data"
CHUNK_ROWS = 1 << 20
# A block of this many float64 values fits in the CPU cache.
_BLOCK_CELL_COUNT = 1 << 17
_MAX_COPIED_VALUE_COUNT = 1 << 13
_MAX_COPIED_SLICE_LENGTH = 1 << 18


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
        role: Numbers and times (Unix seconds) are floats, with NaN for missing. Categories and texts are integer
            codes, with 0 for missing. A sparse block is a CSR matrix.
        key: The identity of the stored content, or "" if it is not stored.
        data: The values, or the path of their file.
        dtype: The numpy type of the values.
        size: The number of codes, including 0, or the width of a sparse block.
        label_source: The label of each code, or the path of their file. If None, codes are labeled by their number.
        side: In a ratings table, whether this category is the user or the item.
        missing_code: For a category that was read from the files, the code of a blank in new rows. Only such a
            category matches other spellings of its levels.
        extent: The number of values, and their offset in bytes, in a file that several columns share.
    """

    role: Role
    key: str
    data: Any
    dtype: str = "float64"
    size: int = 0
    label_source: "Path | pl.Series | None" = None
    side: EntityRole | None = None
    missing_code: int | None = None
    extent: tuple[int, int] = (-1, 0)

    @classmethod
    def from_numbers(cls, values: np.ndarray) -> "Column":
        """Return an in-memory number column of `values`."""
        return cls("number", "", values, values.dtype.name)

    def read(self, rows: np.ndarray | slice) -> Any:
        """Return the stored values at the indices `rows`."""
        if not isinstance(self.data, Path):
            return self.data[rows]
        if self.role == "sparse":
            return sparse.load_npz(self.data)[rows]
        value_count, offset = self.extent
        # Mapping a short column or slice, with its page faults, would take longer than copying it.
        if isinstance(rows, slice) and rows.step in (None, 1):
            itemsize = np.dtype(self.dtype).itemsize
            start, stop, _ = rows.indices(value_count if value_count >= 0 else self.data.stat().st_size // itemsize)
            if 0 <= stop - start <= _MAX_COPIED_SLICE_LENGTH:
                return _copy_values(self.data, self.dtype, stop - start, offset + start * itemsize)
        if 0 <= value_count <= _MAX_COPIED_VALUE_COUNT:
            values = _copy_values(self.data, self.dtype, value_count, offset)
        else:
            values = np.frombuffer(_map_file(self.data), self.dtype, value_count, offset)
        return values[rows] if isinstance(rows, slice) else values.take(rows)

    def labels(self) -> "pl.Series":
        """Return the label of each code."""
        source = self.label_source
        if source is None:
            return pl.int_range(self.size, eager=True).cast(pl.String).scatter(0, None)
        return pl.read_ipc_stream(source).to_series() if isinstance(source, Path) else source


def _copy_values(path: Path, dtype: str, value_count: int, offset: int) -> np.ndarray:
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        return np.frombuffer(file.read(value_count * np.dtype(dtype).itemsize), dtype, value_count)


def _map_file(path: Path) -> mmap.mmap:
    # The map is released with the result, so memory use depends on the rows read and not on the file size.
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _get_packing_key(column: Column) -> tuple[int, str, int] | None:
    """Return a value that is equal for columns of one type and length in one packed file, or None for any other."""
    is_packed = column.extent[0] > 0 and isinstance(column.data, Path)
    return (id(column.data), column.dtype, column.extent[0]) if is_packed else None


def _read_packed_columns(columns: list[Column], rows: np.ndarray | slice) -> np.ndarray:
    """Return the `rows` of `columns`, which have one packing key, with shape (columns, rows)."""
    values, row_count = np.frombuffer(_map_file(columns[0].data), columns[0].dtype), columns[0].extent[0]
    windows = np.lib.stride_tricks.sliding_window_view(values, row_count)
    starts = np.array([column.extent[1] for column in columns]) // values.itemsize
    if (np.diff(starts) == row_count).all():
        block = values[starts[0] : starts[-1] + row_count].reshape(-1, row_count)
        return block[:, rows] if isinstance(rows, slice) else block.take(rows, axis=1)
    if isinstance(rows, slice):
        return windows[starts, rows]
    return windows[starts].take(rows, axis=1) if 4 * len(rows) > row_count else windows[starts[:, None], rows]


def load_columns(directory: Path) -> dict[str, Column]:
    """Return the columns that a `TableWriter` or `write_packed_columns` wrote to `directory`, from its manifest."""
    columns, packed_path, directory_name = {}, directory / PACKED_FILE_NAME, directory.name
    for index, entry in enumerate(json.loads((directory / MANIFEST_FILE_NAME).read_bytes())):
        key = f"{directory_name}/{index}"
        if "extent" in entry:
            columns[entry["name"]] = Column("number", key, packed_path, entry["dtype"], extent=tuple(entry["extent"]))
            continue
        data_path = directory / f"{index}.data"
        labels_path = directory / f"{index}.labels" if entry["labelled"] else None
        columns[entry["name"]] = Column(entry["role"], key, data_path, entry["dtype"], entry["size"], labels_path)
    return columns


class Frame:
    """A lazy selection of a table: `columns` by name, at the row indices `rows`. Values are read on request."""

    def __init__(self, columns: dict[str, Column], rows: RowIndices) -> None:
        self.columns = columns
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def names(self, *roles: Role) -> list[str]:
        """Return the names of the columns that have one of `roles`, or of all columns if there are no `roles`."""
        return [name for name, column in self.columns.items() if not roles or column.role in roles]

    def select(self, names: Iterable[str]) -> "Frame":
        """Return a frame of the columns `names`, in that order."""
        return Frame({name: self.columns[name] for name in names}, self.rows)

    def take(self, positions: RowIndices) -> "Frame":
        """Return a frame of the rows at `positions` within this frame."""
        return Frame(self.columns, take_rows(self.rows, positions))

    def chunks(self, size: int = CHUNK_ROWS) -> Iterator["Frame"]:
        """Yield consecutive frames of at most `size` rows."""
        for start in range(0, len(self), size):
            yield self.take(range(start, start + size))

    def spread(self, limit: int) -> "Frame":
        """Return a frame of at most `limit` evenly spaced rows."""
        return self.take(sample_evenly(len(self), limit))

    def in_memory(self) -> "Frame":
        """Return a frame whose columns hold the values of only these rows, indexed from 0."""
        columns = {name: replace(column, data=self.values(name)) for name, column in self.columns.items()}
        return Frame(columns, range(len(self)))

    def values(self, name: str) -> Any:
        """Return the column `name` as it is stored: floats, integer codes, or a CSR matrix."""
        return self.columns[name].read(self._index)

    def matrix(self, names: list[str], dtype: type = np.float64) -> np.ndarray:
        """Return the stored values of the columns `names` as a column-major matrix of `dtype`."""
        matrix: np.ndarray = np.empty((len(self), len(names)), dtype, order="F")
        start = 0
        for packing_key, group in itertools.groupby((self.columns[name] for name in names), _get_packing_key):
            columns = list(group)
            if packing_key and len(columns) > 2:
                matrix.T[start : start + len(columns)] = _read_packed_columns(columns, self._index)
            else:
                for index, column in enumerate(columns, start):
                    matrix[:, index] = column.read(self._index)
            start += len(columns)
        return matrix

    def split_names(self, names: list[str]) -> list[list[str]]:
        """Return `names` in consecutive groups, each of whose values on this frame's rows make a small block."""
        size = self._block_column_count
        return [names[start : start + size] for start in range(0, len(names), size)]

    def read_block(self, names: list[str]) -> np.ndarray:
        """Return the stored values of the columns `names` as float64, with shape (columns, rows)."""
        return self.matrix(names).T

    def map_blocks(self, function: Callable[[slice, np.ndarray], T], names: list[str]) -> list[T]:
        """Return the results of `function` for consecutive blocks of the columns `names`, computed on all cores.

        It receives the block's slice of `names`, and its values as `read_block` returns them.
        """
        size = self._block_column_count
        slices = [slice(start, start + size) for start in range(0, len(names), size)]
        cell_count = size * len(self) if len(slices) > 1 else 0
        return list(map_on_cores(lambda part: function(part, self.read_block(names[part])), slices, cell_count))

    def series(self, name: str) -> "pl.Series":
        """Return the column `name` decoded as floats, datetimes or strings, with nulls for missing values."""
        column, values = self.columns[name], self.values(name)
        if column.role in CODED_ROLES:
            return column.labels().gather(values).alias(name)
        return convert_to_series(values, column.role).alias(name)

    def to_polars(self) -> "pl.DataFrame":
        """Return all columns except sparse blocks, decoded as `series` does."""
        return pl.DataFrame({name: self.series(name) for name in self.names("number", "category", "time", "text")})

    @property
    def _block_column_count(self) -> int:
        return max(_BLOCK_CELL_COUNT // max(len(self), 1), 1)

    @cached_property
    def _index(self) -> np.ndarray | slice:
        return to_numpy_index(self.rows)


def convert_to_series(values: np.ndarray, role: Role) -> "pl.Series":
    """Convert float `values` to a series with nulls for NaN, which holds datetimes if `role` is "time"."""
    series = pl.Series(values, nan_to_null=True)
    return convert_to_datetimes(series) if role == "time" else series


def convert_to_datetimes(timestamps: "pl.Series") -> "pl.Series":
    """Convert `timestamps` in Unix seconds to datetimes, rounded to microseconds."""
    return (timestamps * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def to_numpy_index(row_indices: RowIndices) -> np.ndarray | slice:
    """Convert `row_indices` to a numpy index. A range becomes a slice, which reads rows without copying them."""
    return slice(row_indices.start, row_indices.stop) if isinstance(row_indices, range) else row_indices


def to_index_array(row_indices: RowIndices) -> np.ndarray:
    """Convert `row_indices` to an array."""
    if isinstance(row_indices, range):
        return np.arange(row_indices.start, row_indices.stop, dtype=np.int32)
    return row_indices


def mask_to_indices(mask: np.ndarray) -> RowIndices:
    """Return the indices at which `mask` is true, as a range if they are consecutive."""
    start = int(mask.argmax()) if len(mask) else 0
    stop = start + int(np.count_nonzero(mask))
    return range(start, stop) if mask[start:stop].all() else np.flatnonzero(mask).astype(np.int32)


def sample_evenly(row_count: int, max_count: int) -> RowIndices:
    """Return at most `max_count` evenly spaced indices below `row_count`."""
    return range(row_count) if row_count <= max_count else np.linspace(0, row_count - 1, max_count).astype(np.int32)


def take_rows(row_indices: RowIndices, positions: RowIndices) -> RowIndices:
    """Return the elements of `row_indices` at `positions`."""
    if isinstance(positions, range):
        return row_indices[positions.start : positions.stop]
    return positions + row_indices.start if isinstance(row_indices, range) else row_indices[positions]


def select_rows(row_indices: RowIndices, mask: np.ndarray) -> RowIndices:
    """Return the elements of `row_indices` at which `mask` is true."""
    return take_rows(row_indices, mask_to_indices(mask))


def get_code_dtype(level_count: int) -> np.dtype:
    """Return the narrowest type that holds every code below `level_count`."""
    if level_count <= 1 << 8:
        return np.dtype(np.uint8)
    return np.dtype(np.uint16 if level_count <= 1 << 16 else np.int32)
