"""Growing and applying `boost`'s trees: the arrays that the kernels need, and the threads that run them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.features.views.binned import BinnedMatrix
from foldwise.models.kernels.trees import rounds
from foldwise.models.kernels.trees.arrays import (
    BIN_STRIDE,
    COLUMNS_PER_PLANE,
    PREFETCH_DISTANCE,
    ColumnLayout,
    RowSample,
    ScoredRows,
    SharedArrays,
    SparseCodes,
    SplitSearch,
    TreeSettings,
)
from foldwise.models.kernels.trees.growth import LEFT_LANES, RECORD_SIZE, ROOT_LANES
from foldwise.models.kernels.trees.leaves import add_tree_scores
from foldwise.utils.thread_team import start_team
from foldwise.utils.threads import map_on_cores

_CACHE_LINE_BYTES = 64
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE, _MIN_BLOCK_COUNT = 512, 4_096, 128
_ROWS_PER_PREDICTION_BLOCK = 2_048
_RUNS_PER_THREAD = 3


@dataclass(slots=True)
class Tree:
    """The `nodes` that `kernels.trees.arrays` describes, and their `values`, with shape (nodes, outputs)."""

    nodes: np.ndarray
    values: np.ndarray


def create_scored_rows(x: BinnedMatrix, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> ScoredRows:
    """Return the rows of `x`, with copies of their `scores`, which have the shape (rows, outputs), and their labels."""
    row_count = len(scores)
    block_size = min(max(row_count // _MIN_BLOCK_COUNT // 64 * 64, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)
    return ScoredRows(
        dense_codes=_require_writable(x.codes),
        sparse_columns=_compress_codes(x.sparse_codes, "csc"),
        scores=np.array(scores.T, np.float32, order="C"),
        targets=np.array(targets, np.float32),
        weights=np.array(weights, np.float32),
        leaves=np.zeros(row_count, np.uint16),
        block_starts=np.append(np.arange(0, row_count, block_size), row_count),
        block_sums=np.zeros((-(-row_count // block_size), 3)),
    )


def predict_scores(x: BinnedMatrix, base_scores: np.ndarray, trees: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return `base_scores` plus the predictions for `x` of `trees`: their nodes, values and root indices."""
    dense_codes, sparse_columns = _require_writable(x.codes), _compress_codes(x.sparse_codes, "csc")
    row_count = dense_codes.shape[1]
    scores = np.repeat(base_scores.astype(np.float32)[:, None], row_count, axis=1)

    def predict_block(start: int) -> None:
        stop = min(start + _ROWS_PER_PREDICTION_BLOCK, row_count)
        add_tree_scores(scores, start, stop, dense_codes, sparse_columns, *trees)

    starts = range(0, row_count, _ROWS_PER_PREDICTION_BLOCK)
    list(map_on_cores(predict_block, starts, _ROWS_PER_PREDICTION_BLOCK * len(trees[2])))
    return np.ascontiguousarray(scores.T)


class TreeGrower:
    """Grows trees on `train`, and adds them to its scores and to those of `valid`.

    The number of threads does not change a tree.

    Args:
        x: The matrix from which `train` was made.
        train: The training rows.
        valid: The validation rows, which may be none.
        settings: The limits of each tree.
        loss_type: One of `kernels.trees.pointwise_losses`. Under `EXTERNAL_LOSS`, the caller fills `gradients` and
            `hessians` before each tree.
        thread_count: The number of threads to use, including the caller's.
    """

    def __init__(
        self,
        x: BinnedMatrix,
        train: ScoredRows,
        valid: ScoredRows,
        settings: TreeSettings,
        loss_type: int,
        thread_count: int,
    ) -> None:
        self._shared = shared = _create_shared_arrays(x, train, settings, thread_count)
        self.gradients, self.hessians, self.feature_gains = shared.gradients, shared.hessians, shared.feature_gains
        self._sampled_columns = np.zeros(settings.column_count, np.int64)
        self._thread_arguments = []
        for thread_index, layout in enumerate(_create_layouts(x, self._sampled_columns, thread_count)):
            sample = _create_sample(train, shared, settings, thread_index, thread_count)
            search = _create_search(layout, settings.leaf_count, len(train.scores))
            self._thread_arguments.append((sample, search, layout, train, valid, shared, settings, loss_type))

    @contextmanager
    def start_threads(self) -> Iterator[None]:
        """Keep the other threads ready for `add_tree`."""
        with start_team(len(self._thread_arguments), self._run_phases) as self._barrier:
            yield

    def add_tree(self, column_indices: np.ndarray, seed: int, refit_leaves: Callable[[Tree], None] | None) -> Tree:
        """Grow a tree, add its predictions to the scores, and return it.

        Args:
            column_indices: The tree's columns, in ascending order.
            seed: The seed of its random draws.
            refit_leaves: A function that overwrites the tree's values before they are added.
        """
        command, nodes, values = self._shared.command, self._shared.nodes, self._shared.values
        self._sampled_columns[:], command[rounds.SEED] = column_indices, seed
        command[rounds.PHASES] = rounds.GROW_TREE if refit_leaves else rounds.GROW_TREE | rounds.ADD_TREE
        self._run_phases(self._barrier, 0)
        node_count = command[rounds.NODE_COUNT]
        if refit_leaves:
            refit_leaves(Tree(nodes[:node_count], values[:node_count]))
            command[rounds.PHASES] = rounds.ADD_TREE
            self._run_phases(self._barrier, 0)
        return Tree(nodes[:node_count].copy(), values[:node_count].copy())

    def _run_phases(self, barrier: np.ndarray, thread_index: int) -> None:
        rounds.run_phases(barrier, thread_index, *self._thread_arguments[thread_index])


def _compress_codes(matrix: Any, layout: str) -> SparseCodes:
    """Return the sparse `matrix`, or a matrix without columns if it is None, in the `layout` "csr" or "csc"."""
    if matrix is None:
        return SparseCodes(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.uint8))
    matrix = matrix.asformat(layout)
    return SparseCodes(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), _require_writable(matrix.data))


def _require_writable(codes: np.ndarray) -> np.ndarray:
    """Return `codes` in C order and writable, since numba would compile the kernels again for any other array."""
    return np.require(codes, requirements=["C", "W"])


def _allocate_rows(row_count: int, min_size: int, dtype: type) -> np.ndarray:
    """Return zeros in `row_count` rows of at least `min_size`. Each row starts a cache line, so threads share none."""
    row_bytes = -(-max(min_size, 1) * np.dtype(dtype).itemsize // _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES
    buffer = np.zeros(row_count * row_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + row_count * row_bytes].view(dtype).reshape(row_count, -1)


def _count_lanes(output_count: int) -> int:
    return 1 << output_count.bit_length() if output_count < 16 else (output_count // 16 + 1) * 16


def _create_layouts(x: BinnedMatrix, sampled_columns: np.ndarray, thread_count: int) -> Iterator[ColumnLayout]:
    """Yield the layout of each thread. All read the tree's columns from `sampled_columns`."""
    has_second_mode, column_count = np.zeros(len(x.sizes), np.int64), len(sampled_columns)
    has_second_mode[: len(x.codes)] = x.codes.min(axis=1) == 0
    has_second_mode[: x.categories] = 1
    for index in range(thread_count):
        yield ColumnLayout(
            bin_counts=x.sizes.astype(np.int64),
            has_second_mode=has_second_mode,
            category_count=x.categories,
            sampled_columns=sampled_columns,
            searched_range=(column_count * index // thread_count, column_count * (index + 1) // thread_count),
            bin_offsets=np.zeros(column_count + 1, np.int64),
            candidate_offsets=np.zeros(column_count + 1, np.int64),
            sparse_offsets=np.zeros(len(x.sizes) - len(x.codes), np.int32),
        )


def _create_search(layout: ColumnLayout, leaf_count: int, output_count: int) -> SplitSearch:
    first, stop = layout.searched_range
    descending_counts = np.sort(layout.bin_counts * (1 + layout.has_second_mode))[::-1]
    candidate_count, node_count = descending_counts[: stop - first].sum(), 2 * leaf_count - 1
    even_lane_count = output_count // 2 * 2 + 2
    candidate_sums = _allocate_rows(leaf_count * even_lane_count, candidate_count, np.int32)
    return SplitSearch(
        candidate_sums=candidate_sums.reshape(leaf_count, even_lane_count, -1),
        candidate_scores=_allocate_rows(3, candidate_count, np.float32),
        node_records=np.zeros((node_count, RECORD_SIZE), np.int64),
        node_gains=np.zeros(node_count),
        node_totals=np.zeros((node_count, output_count + 1), np.int32),
        left_totals=np.zeros((node_count, output_count + 1), np.int32),
    )


def _create_shared_arrays(
    x: BinnedMatrix, train: ScoredRows, settings: TreeSettings, thread_count: int
) -> SharedArrays:
    output_count, node_count = len(train.scores), 2 * settings.leaf_count - 1
    # One column more, since a plane's columns are summed in pairs.
    bin_count = (min(settings.column_count, len(x.codes)) + 1) * BIN_STRIDE + x.sizes[len(x.codes) :].sum()
    histograms = _allocate_rows(thread_count, bin_count * _count_lanes(output_count), np.int32)
    best_splits = _allocate_rows(thread_count, 2 * (LEFT_LANES + output_count + 1), np.int32)
    return SharedArrays(
        command=np.zeros(3, np.int64),
        gradients=np.zeros_like(train.scores),
        hessians=np.zeros_like(train.scores),
        sparse_rows=_compress_codes(x.sparse_codes, "csr"),
        histograms=histograms,
        histogram_pairs=histograms.view(np.int64),
        messages=_allocate_rows(thread_count, ROOT_LANES + output_count + 1, np.int64),
        best_splits=best_splits.reshape(thread_count, 2, -1),
        leaf_sums=np.zeros((thread_count, output_count, node_count + _CACHE_LINE_BYTES // 8, 2), np.int64),
        nodes=np.zeros((node_count, 4), np.int32),
        values=np.zeros((node_count, output_count), np.float32),
        feature_gains=np.zeros(len(x.sizes)),
    )


def _create_sample(
    train: ScoredRows, shared: SharedArrays, settings: TreeSettings, thread_index: int, thread_count: int
) -> RowSample:
    """Return space for all the rows of `thread_index`. The pages that a smaller sample leaves unused cost no memory."""
    row_count, lane_count = len(train.leaves), _count_lanes(len(train.scores))
    # Long runs of blocks keep the processor's prefetcher working, and several balance the leaves of a sorted table.
    runs = np.array_split(np.arange(len(train.block_sums)), _RUNS_PER_THREAD * thread_count)
    blocks = np.concatenate(runs[thread_index::thread_count])
    starts, stops = train.block_starts[blocks], train.block_starts[blocks + 1]
    capacity = (stops - starts).sum() + 1
    plane_count = -(-min(settings.column_count, len(train.dense_codes)) // COLUMNS_PER_PLANE)
    entry_starts, entry_count = shared.sparse_rows.starts, 0
    if is_sparse := len(entry_starts) > 1:
        entry_count = (entry_starts[stops] - entry_starts[starts]).sum()
    lanes = _allocate_rows(1, capacity * lane_count, np.int32)[0, : capacity * lane_count]
    return RowSample(
        blocks=blocks,
        lanes=lanes.reshape(capacity, lane_count),
        lane_pairs=lanes.view(np.int64),
        planes=np.zeros((plane_count + is_sparse, capacity), np.uint64),
        sparse_starts=np.zeros(capacity * is_sparse, np.int64),
        sparse_bins=np.zeros(entry_count + 1, np.uint32),
        row_positions=np.full(row_count * is_sparse, -1, np.int32),
        positions=np.zeros((2, capacity + PREFETCH_DISTANCE), np.uint32),
    )
