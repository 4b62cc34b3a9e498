"""The phases of a round of boosting, which every thread of a team runs together."""

import numpy as np

from foldwise.models.kernels.trees.arrays import (
    ColumnLayout,
    RowSample,
    ScoredRows,
    SharedArrays,
    SplitSearch,
    TreeSettings,
)
from foldwise.models.kernels.trees.growth import ROOT_LANES, ROOT_ROW_COUNT, grow_nodes
from foldwise.models.kernels.trees.histograms import arrange_columns
from foldwise.models.kernels.trees.leaves import add_leaf_sums, add_leaf_values, assign_leaves
from foldwise.models.kernels.trees.pointwise_losses import ABSOLUTE_LOSS, EXTERNAL_LOSS, fill_derivatives, sum_losses
from foldwise.models.kernels.trees.sampling import (
    drop_rows,
    pack_dense_codes,
    pack_sparse_codes,
    quantize_lane,
    sample_by_derivatives,
)
from foldwise.utils.jit import compile_inline, compile_kernel, compile_subkernel
from foldwise.utils.thread_team import get_thread_range, wait_for_team

# The fields of `SharedArrays.command`, and the flags of its phases.
PHASES, SEED, NODE_COUNT = range(3)
GROW_TREE, ADD_TREE = 1, 2

# The quantized derivatives of all rows sum to this. A sample's sum is random, and needs the rest of int32's range.
_QUANTIZED_TOTAL = 2.0**30
_MIN_SAMPLE_SIZE = 1_000
_MIN_DERIVATIVE_TOTAL = 1e-15
# A leaf's sums are int64, and so have this much finer a unit.
_LEAF_PRECISION = np.float32(2.0**20)
# The part of a row's sampling probability that comes from its hessian.
_HESSIAN_SHARE = 0.2


@compile_subkernel
def _sum_blocks(block_sums: np.ndarray, field: int) -> float:
    total = 0.0
    for block in range(len(block_sums)):
        total += block_sums[block, field]
    return total


@compile_inline
def _compute_derivatives(
    barrier: np.ndarray, blocks: np.ndarray, train: ScoredRows, shared: SharedArrays, loss_type: int, row_share: float
) -> None:
    """Fill the derivatives of `row_share` of the rows, and each block's sums of them."""
    mean_error = 0.0
    if loss_type == ABSOLUTE_LOSS:
        for block in blocks:
            start, stop = train.block_starts[block], train.block_starts[block + 1]
            train.block_sums[block, 0] = sum_losses(loss_type, train.scores, train.targets, train.weights, start, stop)
        wait_for_team(barrier)
        mean_error = _sum_blocks(train.block_sums, 0) / len(train.leaves)
        wait_for_team(barrier)
    gradients, hessians = shared.gradients, shared.hessians
    for block in blocks:
        start, stop = train.block_starts[block], train.block_starts[block + 1]
        fill_derivatives(
            loss_type, train.scores, train.targets, train.weights, start, stop, mean_error, gradients, hessians
        )
        drop_rows(gradients, hessians, start, stop, row_share, shared.command[SEED], train.block_sums[block])


@compile_inline
def _fill_sample(
    blocks: np.ndarray,
    train: ScoredRows,
    sample: RowSample,
    shared: SharedArrays,
    layout: ColumnLayout,
    dense_count: int,
    rates: tuple,
    factors: tuple,
    message: np.ndarray,
) -> None:
    """Copy the rows of `blocks` that are drawn at `rates`, quantized by `factors`. `message` gets their totals."""
    gradients, seed = shared.gradients, shared.command[SEED]
    block_size = train.block_starts[1]
    mean_hessians, multipliers = np.empty(block_size, np.float32), np.empty(block_size, np.float32)
    offset_buffer, position = np.empty(block_size, np.uint32), np.int64(0)
    message[ROOT_LANES:].fill(0)
    for block in blocks:
        start, stop = train.block_starts[block], train.block_starts[block + 1]
        count = sample_by_derivatives(
            gradients, shared.hessians, start, stop, rates, seed >> 15, mean_hessians, multipliers, offset_buffer
        )
        offsets = offset_buffer[:count]
        for lane in range(len(gradients) + 1):
            values, factor = (gradients[lane - 1][start:], factors[0]) if lane else (mean_hessians, factors[1])
            message[ROOT_LANES + lane] += quantize_lane(
                values, multipliers, factor, (seed >> 30) + block, offsets, sample.lanes, position, lane
            )
        dense_columns = layout.sampled_columns[:dense_count]
        pack_dense_codes(train.dense_codes, dense_columns, start, offsets, sample.planes, position)
        if len(layout.sparse_offsets):
            sample.row_positions[start:stop].fill(-1)
            pack_sparse_codes(
                shared.sparse_rows,
                layout.sparse_offsets,
                start,
                offsets,
                position,
                sample.sparse_starts,
                sample.sparse_bins,
                sample.row_positions,
            )
        position += count
    for index in range(position):
        sample.positions[0, index] = index
    message[ROOT_ROW_COUNT] = position


@compile_subkernel
def _compute_leaf_values(
    leaf_sums: np.ndarray, factors: tuple[np.float32, np.float32], settings: TreeSettings, values: np.ndarray
) -> None:
    """Fill `values` with the Newton steps for the threads' `leaf_sums`, which were multiplied by `factors`."""
    for node in range(len(values)):
        for output in range(values.shape[1]):
            gradient = hessian = 0
            for thread_index in range(len(leaf_sums)):
                gradient += leaf_sums[thread_index, output, node, 0]
                hessian += leaf_sums[thread_index, output, node, 1]
            curvature = hessian / factors[1] + settings.l2 + 1e-2
            values[node, output] = -settings.learning_rate * gradient / factors[0] / curvature


@compile_inline
def _grow_tree(
    barrier: np.ndarray,
    thread_index: int,
    train: ScoredRows,
    sample: RowSample,
    search: SplitSearch,
    shared: SharedArrays,
    layout: ColumnLayout,
    settings: TreeSettings,
    loss_type: int,
) -> None:
    blocks = sample.blocks
    _compute_derivatives(barrier, blocks, train, shared, loss_type, settings.row_share)
    dense_count = arrange_columns(layout, len(train.dense_codes))
    wait_for_team(barrier)

    gradient_total = max(_sum_blocks(train.block_sums, 0), _MIN_DERIVATIVE_TOTAL)
    hessian_total = max(_sum_blocks(train.block_sums, 1), _MIN_DERIVATIVE_TOTAL)
    row_count = max(_sum_blocks(train.block_sums, 2), 1.0)
    sample_size = max(settings.gradient_share * row_count, _MIN_SAMPLE_SIZE)
    rates = (
        np.float32((1 - _HESSIAN_SHARE) * sample_size / gradient_total),
        np.float32(_HESSIAN_SHARE * sample_size / hessian_total),
    )
    if sample_size >= row_count:
        rates = np.float32(1e20), np.float32(1e20)
    factors = np.float32(_QUANTIZED_TOTAL / gradient_total), np.float32(_QUANTIZED_TOTAL / hessian_total)
    _fill_sample(blocks, train, sample, shared, layout, dense_count, rates, factors, shared.messages[thread_index])
    wait_for_team(barrier)

    scale, seed = (np.float32(1) / factors[0], np.float32(1) / factors[1], row_count), shared.command[SEED] >> 7
    node_count = grow_nodes(
        barrier, thread_index, sample, search, shared, layout, settings, train.sparse_columns, dense_count, scale, seed
    )

    # Leaf values come from all the rows that have derivatives, so only the choice of splits has sampling noise.
    leaf_sums, factors = shared.leaf_sums[thread_index], (factors[0] * _LEAF_PRECISION, factors[1] * _LEAF_PRECISION)
    leaf_sums.fill(0)
    for block in blocks:
        start, stop = train.block_starts[block], train.block_starts[block + 1]
        leaves = train.leaves[start:stop]
        assign_leaves(leaves, train.dense_codes, train.sparse_columns, start, shared.nodes[:node_count])
        add_leaf_sums(leaf_sums, leaves, start, shared.gradients, shared.hessians, factors)
    wait_for_team(barrier)
    if thread_index == 0:
        _compute_leaf_values(shared.leaf_sums, factors, settings, shared.values[:node_count])
        shared.command[NODE_COUNT] = node_count


@compile_inline
def _add_tree(
    barrier: np.ndarray,
    thread_index: int,
    blocks: np.ndarray,
    train: ScoredRows,
    valid: ScoredRows,
    shared: SharedArrays,
    loss_type: int,
) -> None:
    for block in blocks:
        start, stop = train.block_starts[block], train.block_starts[block + 1]
        add_leaf_values(train.scores, train.leaves[start:stop], start, shared.values)
    first_block, stop_block = get_thread_range(barrier, thread_index, len(valid.block_sums))
    for block in range(first_block, stop_block):
        start, stop = valid.block_starts[block], valid.block_starts[block + 1]
        leaves, nodes = valid.leaves[start:stop], shared.nodes[: shared.command[NODE_COUNT]]
        assign_leaves(leaves, valid.dense_codes, valid.sparse_columns, start, nodes)
        add_leaf_values(valid.scores, leaves, start, shared.values)
        if loss_type != EXTERNAL_LOSS:
            valid.block_sums[block, 0] = sum_losses(loss_type, valid.scores, valid.targets, valid.weights, start, stop)
    wait_for_team(barrier)


@compile_kernel
def run_phases(
    barrier: np.ndarray,
    thread_index: int,
    sample: RowSample,
    search: SplitSearch,
    layout: ColumnLayout,
    train: ScoredRows,
    valid: ScoredRows,
    shared: SharedArrays,
    settings: TreeSettings,
    loss_type: int,
) -> None:
    """Run the phases in `shared.command`. Thread 0 then returns, and the others wait for its next call.

    `GROW_TREE` fills `shared.nodes` and `shared.values`. `ADD_TREE` adds them to the scores of `train` and `valid`, and
    leaves the losses of `valid` in its `block_sums`.
    """
    while True:
        wait_for_team(barrier)
        phases = shared.command[PHASES]
        if phases & GROW_TREE:
            _grow_tree(barrier, thread_index, train, sample, search, shared, layout, settings, loss_type)
        if phases == GROW_TREE | ADD_TREE:
            wait_for_team(barrier)
        if phases & ADD_TREE:
            _add_tree(barrier, thread_index, sample.blocks, train, valid, shared, loss_type)
        if thread_index == 0:
            return
