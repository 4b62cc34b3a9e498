"""The view for online learners: feature hashing (Weinberger et al., 2009), streamed from disk in chunks."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from foldwise.features.bins import compute_column_edges, read_codes
from foldwise.features.column_selection import require_column
from foldwise.features.steps.crosses import list_column_combinations
from foldwise.features.views.base import View
from foldwise.storage.columns import Frame, RowIndices, to_numpy_index
from foldwise.utils.lazy_imports import sparse
from foldwise.utils.threads import prefetch_items

_BIN_COUNT = 32
_BIN_SAMPLE_SIZE = 200_000
# Small chunks fit in the CPU cache. Shuffled chunks are larger, so that they mix more of the file.
_CHUNK_CELL_COUNT, _SHUFFLED_CHUNK_CELL_COUNT = 1 << 20, 1 << 22
_SHUFFLE_BLOCK_COUNT = 128

Crosses = list[list[str]] | Literal["all"]


class HashedChunk(NamedTuple):
    """Rows encoded as slots, which are indices into a weight table.

    Attributes:
        slots: The slot of each field, with shape (fields, rows). Its feature value is 1.
        tail_starts: The CSR row offsets of the entries from sparse blocks.
        tail_slots: The slots of those entries.
        tail_values: The values of those entries.
        max_row_length: The maximum number of fields plus entries in a row.
    """

    slots: np.ndarray
    tail_starts: np.ndarray
    tail_slots: np.ndarray
    tail_values: np.ndarray
    max_row_length: int


class HashedView(View):
    """Encodes each category, binned number and cross as one field.

    The levels of all columns get consecutive slots, so they collide only beyond 2^`bits` slots. Crosses are hashed,
    chunk by chunk, into at most 2^`bits` additional slots.

    Args:
        bits: The base-2 logarithm of the maximum slot count.
        crosses: The column names of each cross, or "all" for every pair.
        takes_sparse: Whether the learner accepts sparse blocks.
    """

    def __init__(self, bits: int, crosses: Crosses | None = None, takes_sparse: bool = True) -> None:
        self._hash_bits = bits
        self._requested_crosses = crosses or []
        self.takes_sparse = takes_sparse

    def check(self, frame: Frame) -> None:
        super().check(frame)
        self._resolve_cross_indices(frame)

    def fit(self, frame: Frame) -> None:
        self._field_names = frame.names("category", "number", "time")
        self._sparse_column_names = frame.names("sparse")
        self._cross_field_indices = self._resolve_cross_indices(frame)
        self._bin_edges = compute_column_edges(frame.spread(_BIN_SAMPLE_SIZE), _BIN_COUNT)
        bin_counts = {name: len(edges) + 2 for name, edges in self._bin_edges.items()}
        self._field_sizes = sizes = [bin_counts.get(name, frame.columns[name].size) for name in self._field_names]
        block_widths = [frame.columns[name].size for name in self._sparse_column_names]
        # Each field has one extra slot for unseen levels, which no training row uses.
        self._offsets = np.cumsum([0, *(size + 1 for size in sizes), *block_widths]).tolist()
        # A model of few rows, as with `per`, gets a small table.
        width_limit = _round_up_to_power_of_two(64 * len(frame) * len(sizes) + sum(block_widths))
        self._base_width = min(self._offsets[-1], width_limit, 1 << self._hash_bits)
        cross_sizes = (math.prod(sizes[index] for index in cross) for cross in self._cross_field_indices)
        level_count = sum(min(len(frame), size) for size in cross_sizes)
        self._cross_width = min(_round_up_to_power_of_two(16 * level_count), 1 << self._hash_bits) if level_count else 0

    @property
    def width(self) -> int:
        """The number of slots."""
        return self._base_width + self._cross_width

    @property
    def fields(self) -> int:
        """The number of fields, including crosses."""
        return len(self._field_names) + len(self._cross_field_indices)

    def apply(self, frame: Frame) -> "Hashed":
        return Hashed(self, frame)

    def encode_chunk(self, frame: Frame, buffer: np.ndarray) -> HashedChunk:
        """Encode `frame`, writing its slots into the uint32 `buffer` of at least `fields * len(frame)` elements."""
        from foldwise.features.views.hash_kernels import fill_cross_slots, fill_field_slots

        mask = self._base_width - 1 if self._base_width < self._offsets[-1] else 0xFFFFFFFF
        slots = buffer[: self.fields * len(frame)].reshape(self.fields, len(frame))
        for index, name in enumerate(self._field_names):
            codes = read_codes(frame, name, self._bin_edges)
            fill_field_slots(slots[index], codes, self._field_sizes[index], self._offsets[index], mask)
        for index, cross in enumerate(self._cross_field_indices, len(self._field_names)):
            fill_cross_slots(slots, index, np.array(cross), self._base_width, self._cross_width - 1)
        if not self._sparse_column_names:
            tail_starts = np.zeros(len(frame) + 1, np.int64)
            return HashedChunk(slots, tail_starts, np.empty(0, np.uint32), np.empty(0, np.float32), self.fields)
        tail = sparse.hstack([frame.values(name) for name in self._sparse_column_names], "csr")
        tail_slots = ((tail.indices.astype(np.int64) + self._offsets[len(self._field_names)]) & mask).astype(np.uint32)
        max_row_length = self.fields + int(np.diff(tail.indptr).max())
        return HashedChunk(slots, tail.indptr.astype(np.int64), tail_slots, tail.data, max_row_length)

    def _resolve_cross_indices(self, frame: Frame) -> list[list[int]]:
        fields, requested = frame.select(frame.names("category", "number", "time")).columns, self._requested_crosses
        crosses = list_column_combinations(list(fields), 2) if requested == "all" else requested
        for name in itertools.chain(*crosses):
            require_column(name, fields)
        indices = {name: index for index, name in enumerate(fields)}
        return [[indices[name] for name in cross] for cross in crosses]


@dataclass(frozen=True)
class Hashed:
    """The output of `HashedView`: the rows of `frame`, which are encoded only as `chunks` is iterated."""

    view: HashedView
    frame: Frame

    def __len__(self) -> int:
        return len(self.frame)

    def chunks(self, shuffle: np.random.Generator | None = None) -> Iterator[tuple[np.ndarray | slice, HashedChunk]]:
        """Yield each chunk's row indices within `frame`, and the chunk. A background thread prefetches the next.

        Two buffers are reused, to avoid page faults, so a chunk is valid only until the next is requested.

        Args:
            shuffle: The generator to shuffle the rows with. By default they are in order.
        """
        cell_count = _CHUNK_CELL_COUNT if shuffle is None else _SHUFFLED_CHUNK_CELL_COUNT
        # An odd size keeps the fields from mapping to the same cache sets.
        chunk_size = min(cell_count // max(self.view.fields, 1), 1 << 18) | 1
        buffer_size = self.view.fields * min(chunk_size + _SHUFFLE_BLOCK_COUNT, len(self))
        buffers = itertools.cycle(np.empty((2, buffer_size), np.uint32))
        chunks = (
            (to_numpy_index(row_indices), self.view.encode_chunk(self.frame.take(row_indices), next(buffers)))
            for row_indices in _iter_chunk_indices(len(self), chunk_size, shuffle)
        )
        return prefetch_items(chunks) if len(self) > chunk_size else chunks


def _iter_chunk_indices(row_count: int, chunk_size: int, rng: np.random.Generator | None) -> Iterator[RowIndices]:
    """Yield the row indices of each chunk: consecutive ranges, or a block shuffle if `rng` is given.

    The file may be sorted by its target. A block shuffle mixes all parts of it without a seek for each row.
    """
    if rng is None:
        yield from (range(row_count)[start : start + chunk_size] for start in range(0, row_count, chunk_size))
        return
    block_size = -(-chunk_size // _SHUFFLE_BLOCK_COUNT)
    block_starts = rng.permutation(np.arange(0, row_count, block_size))
    for index in range(0, len(block_starts), _SHUFFLE_BLOCK_COUNT):
        row_indices = (block_starts[index : index + _SHUFFLE_BLOCK_COUNT, None] + np.arange(block_size)).ravel()
        yield rng.permutation(row_indices[row_indices < row_count])


def _round_up_to_power_of_two(minimum: int) -> int:
    return 1 << max(minimum - 1, 1).bit_length()
