"""Growing one tree leaf-wise, on a team of threads.

Each thread sums its own rows, and then searches its own columns. All keep the same private record of the nodes, so
only row counts, histograms and the best candidates pass between them.
"""

import numpy as np

from foldwise.models.kernels.trees.arrays import (
    COLUMNS_PER_PLANE,
    ColumnLayout,
    RowSample,
    SharedArrays,
    SparseCodes,
    SplitSearch,
    TreeSettings,
)
from foldwise.models.kernels.trees.histograms import (
    add_plane_of_pairs,
    add_plane_of_vectors,
    add_sparse_bins,
    clear_bins,
    fill_candidate_sums,
    merge_histograms,
    subtract_candidate_sums,
)
from foldwise.models.kernels.trees.splits import (
    compute_gain,
    decode_candidate,
    partition_positions,
    score_candidates,
    select_candidate,
)
from foldwise.models.kernels.vector_math import view_as_float32
from foldwise.utils.jit import compile_inline, compile_subkernel
from foldwise.utils.thread_team import wait_for_team

# A node's record: its range of this thread's positions, its row count in all threads, its depth, its index in
# `candidate_sums`, and its best split: the index of a sampled column, the lowest code that goes left, and the span.
_START, _STOP, _ROW_COUNT, _DEPTH, _SLOT, _COLUMN_INDEX, _LOW, _SPAN, RECORD_SIZE = range(9)
# An entry of `best_splits`: the bits of the score, the three fields of a record's split, and the sums that go left.
_SCORE_BITS, _SPLIT_FIELDS, LEFT_LANES = 0, 1, 4
# A thread's messages: two row counts, which splits use in turn, and the root's row count and lanes.
_LEFT_COUNTS, ROOT_ROW_COUNT, ROOT_LANES = 0, 2, 3


@compile_subkernel
def _scatter_column(
    sparse_columns: SparseCodes, column: int, row_positions: np.ndarray, plane: np.ndarray, factor: int
) -> None:
    """Write the codes of the sparse `column`, times `factor`, to their rows' positions in `plane`."""
    for entry in range(sparse_columns.starts[column], sparse_columns.starts[column + 1]):
        position = row_positions[sparse_columns.indices[entry]]
        if position >= 0:
            plane[position] = factor * sparse_columns.codes[entry]


@compile_subkernel
def _find_best_split(
    best_split: np.ndarray,
    search: SplitSearch,
    node: int,
    row_count: float,
    layout: ColumnLayout,
    settings: TreeSettings,
    units: tuple[np.float32, np.float32],
    seed: int,
) -> None:
    """Write to `best_split` the best split, if any, on the searched columns of the leaf `node` of `row_count` rows."""
    sums, totals = search.candidate_sums[search.node_records[node, _SLOT]], search.node_totals[node]
    score_candidates(sums, layout.candidate_offsets[-1], totals, row_count, units, settings, search.candidate_scores)
    node_seed = seed + node * (2 * len(layout.sampled_columns) + 1)
    score_bits, index, candidate = select_candidate(search.candidate_scores[2], layout, settings, node_seed)
    if not score_bits:
        return
    best_split[_SCORE_BITS], best_split[_SPLIT_FIELDS] = score_bits, index
    best_split[_SPLIT_FIELDS + 1], best_split[_SPLIT_FIELDS + 2] = decode_candidate(layout, index, candidate)
    for lane in range(len(totals)):
        best_split[LEFT_LANES + lane] = sums[lane, candidate]


@compile_subkernel
def _record_best_split(
    best_splits: np.ndarray, search: SplitSearch, node: int, units: tuple[np.float32, np.float32], l2: float
) -> None:
    """Copy the best of all threads' `best_splits` for the leaf `node` to `search`."""
    best_split = best_splits[0, node % 2]
    for thread_index in range(1, len(best_splits)):
        if best_splits[thread_index, node % 2, _SCORE_BITS] > best_split[_SCORE_BITS]:
            best_split = best_splits[thread_index, node % 2]
    score = np.float64(view_as_float32(best_split[_SCORE_BITS]))
    search.node_gains[node] = compute_gain(score, search.node_totals[node], units, l2)
    for field in range(LEFT_LANES - _SPLIT_FIELDS):
        search.node_records[node, _COLUMN_INDEX + field] = best_split[_SPLIT_FIELDS + field]
    for lane in range(search.left_totals.shape[1]):
        search.left_totals[node, lane] = best_split[LEFT_LANES + lane]


@compile_inline
def _fill_histogram(
    histogram: np.ndarray,
    pairs: np.ndarray,
    sample: RowSample,
    layout: ColumnLayout,
    dense_count: int,
    positions: np.ndarray,
    row_count: int,
) -> None:
    """Set `histogram`, which is `pairs` as int64, to the sums over the first `row_count` of `positions`."""
    lane_count, column_count = sample.lanes.shape[1], len(layout.sampled_columns)
    for first in range(0, dense_count, COLUMNS_PER_PLANE):
        count, plane = min(dense_count - first, COLUMNS_PER_PLANE), sample.planes[first // COLUMNS_PER_PLANE]
        clear_bins(histogram, lane_count, layout, first, first + count)
        start = layout.bin_offsets[first]
        if lane_count == 2:
            add_plane_of_pairs(pairs[start:], plane, count, sample.lane_pairs, positions, row_count)
        else:
            add_plane_of_vectors(histogram[start * lane_count :], plane, count, sample.lanes, positions, row_count)
    if dense_count < column_count:
        histogram[layout.bin_offsets[dense_count] * lane_count : layout.bin_offsets[column_count] * lane_count].fill(0)
        add_sparse_bins(histogram, sample.sparse_starts, sample.sparse_bins, sample.lanes, positions[:row_count])


@compile_inline
def grow_nodes(
    barrier: np.ndarray,
    thread_index: int,
    sample: RowSample,
    search: SplitSearch,
    shared: SharedArrays,
    layout: ColumnLayout,
    settings: TreeSettings,
    sparse_columns: SparseCodes,
    dense_count: int,
    scale: tuple,
    seed: int,
) -> int:
    """Fill `shared.nodes`, always splitting the leaf with the highest gain, and return the node count.

    Args:
        dense_count: The number of sampled columns that are dense.
        scale: The gradient and hessian that a quantized 1 stands for, and the number of rows before gradient sampling.
    """
    messages, candidate_sums, nodes = shared.messages, search.candidate_sums, shared.nodes
    units, lane_count = scale[:2], len(shared.gradients) + 1
    records, gains, totals = search.node_records, search.node_gains, search.node_totals
    records.fill(0)
    gains.fill(0)
    totals.fill(0)
    records[0, _STOP] = messages[thread_index, ROOT_ROW_COUNT]
    for other in range(len(messages)):
        records[0, _ROW_COUNT] += messages[other, ROOT_ROW_COUNT]
        for lane in range(lane_count):
            totals[0, lane] += messages[other, ROOT_LANES + lane]
    rows_per_position = scale[2] / max(records[0, _ROW_COUNT], 1)
    min_position_count = 2 * settings.min_leaf_size / rows_per_position - 0.5
    if thread_index == 0:
        nodes[0, 0], nodes[0, 1], nodes[0, 2], nodes[0, 3] = 0, 0, 255, 0

    # Only the smaller of two new nodes is summed. Its sibling gets the remainder of their parent's sums.
    node_count, smaller, larger = 1, 0, 0
    while True:
        depth = records[smaller, _DEPTH]
        if depth < settings.max_depth and records[larger, _ROW_COUNT] >= min_position_count:
            positions = sample.positions[depth % 2][records[smaller, _START] :]
            position_count = records[smaller, _STOP] - records[smaller, _START]
            histogram, pairs = shared.histograms[thread_index], shared.histogram_pairs[thread_index]
            _fill_histogram(histogram, pairs, sample, layout, dense_count, positions, position_count)
            wait_for_team(barrier)

            sums = candidate_sums[records[smaller, _SLOT]]
            merge_histograms(shared.histograms, thread_index, sample.lanes.shape[1], layout)
            fill_candidate_sums(sums, histogram, sample.lanes.shape[1], layout, dense_count, totals[smaller])
            if larger != smaller:
                subtract_candidate_sums(candidate_sums[records[larger, _SLOT]], sums, layout.candidate_offsets[-1])
            for node in range(max(node_count - 2, 0), node_count):
                best_split = shared.best_splits[thread_index, node % 2]
                best_split[_SCORE_BITS] = 0
                if records[node, _ROW_COUNT] >= min_position_count:
                    row_count = rows_per_position * records[node, _ROW_COUNT]
                    _find_best_split(best_split, search, node, row_count, layout, settings, units, seed)
            wait_for_team(barrier)

            for node in range(max(node_count - 2, 0), node_count):
                _record_best_split(shared.best_splits, search, node, units, settings.l2)

        parent = 0
        for node in range(node_count):
            if gains[node] > gains[parent]:
                parent = node
        if gains[parent] <= 0:
            break
        index, low, span = records[parent, _COLUMN_INDEX], records[parent, _LOW], records[parent, _SPAN]
        column, left, right = layout.sampled_columns[index], node_count, node_count + 1
        if thread_index == 0:
            nodes[parent, 0], nodes[parent, 1], nodes[parent, 2], nodes[parent, 3] = column, low, span, left
            for node in range(left, right + 1):
                nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = 0, 0, 255, node
            shared.feature_gains[column] += gains[parent]
        gains[parent], node_count = 0, node_count + 2
        if node_count == len(nodes):
            break

        start, end, depth = records[parent, _START], records[parent, _STOP], records[parent, _DEPTH]
        source, destination = sample.positions[depth % 2][start:end], sample.positions[1 - depth % 2][start:end]
        is_sparse = index >= dense_count
        plane = sample.planes[-1 if is_sparse else index // COLUMNS_PER_PLANE]
        sparse_column = column - (len(layout.bin_counts) - len(layout.sparse_offsets))
        if is_sparse:
            _scatter_column(sparse_columns, sparse_column, sample.row_positions, plane, 1)
        byte_index = 0 if is_sparse else index % COLUMNS_PER_PLANE
        left_count = partition_positions(source, destination, plane, byte_index, low, span)
        if is_sparse:
            _scatter_column(sparse_columns, sparse_column, sample.row_positions, plane, 0)
        offset = _LEFT_COUNTS + node_count // 2 % 2
        messages[thread_index, offset] = left_count
        for lane in range(lane_count):
            totals[left, lane] = search.left_totals[parent, lane]
            totals[right, lane] = totals[parent, lane] - totals[left, lane]
        wait_for_team(barrier)

        for other in range(len(messages)):
            records[left, _ROW_COUNT] += messages[other, offset]
        records[right, _ROW_COUNT] = records[parent, _ROW_COUNT] - records[left, _ROW_COUNT]
        records[left, _START], records[left, _STOP] = start, start + left_count
        records[right, _START], records[right, _STOP] = start + left_count, end
        records[left, _DEPTH] = records[right, _DEPTH] = depth + 1
        smaller, larger = (left, right) if records[left, _ROW_COUNT] <= records[right, _ROW_COUNT] else (right, left)
        records[smaller, _SLOT], records[larger, _SLOT] = node_count // 2, records[parent, _SLOT]
    wait_for_team(barrier)
    return node_count
