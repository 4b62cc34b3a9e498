"""Finding each row's leaf, and adding the leaves' values to the scores, for the block of rows from `start`."""

import numpy as np

from foldwise.models.kernels.trees.arrays import SparseCodes
from foldwise.utils.jit import compile_kernel, compile_subkernel

# A pass over a block for each split costs about this much more than its rows, in units of one row of the pass.
_PASS_OVERHEAD = 300
_DESCENT_COST = 1_200


@compile_subkernel
def _apply_splits(
    leaves: np.ndarray, dense_codes: np.ndarray, sparse_columns: SparseCodes, start: int, nodes: np.ndarray
) -> None:
    """Apply each split to the whole block, which reads a column in order and compares 32 rows in one instruction."""
    convert, expanded_codes = leaves.dtype.type, np.empty(len(leaves), np.uint8)
    leaves.fill(0)
    for node in range(len(nodes)):
        column, low, span, left = nodes[node, 0], np.uint8(nodes[node, 1]), np.uint8(nodes[node, 2]), nodes[node, 3]
        if left == node:
            continue
        if column < len(dense_codes):
            codes = dense_codes[column][start:]
        else:
            codes = expanded_codes
            _expand_column(sparse_columns, column - len(dense_codes), start, codes)
        parent_node, left_node = convert(node), convert(left)
        for row in range(len(leaves)):
            child = convert(left_node + (np.uint8(codes[row] - low) > span))
            leaves[row] = child if leaves[row] == parent_node else leaves[row]


@compile_subkernel
def _expand_column(sparse_columns: SparseCodes, column: int, start: int, codes: np.ndarray) -> None:
    codes.fill(0)
    entry, stop = sparse_columns.starts[column], sparse_columns.starts[column + 1]
    upper = stop
    while entry < upper:
        middle = (entry + upper) // 2
        entry, upper = (middle + 1, upper) if sparse_columns.indices[middle] < start else (entry, middle)
    while entry < stop and sparse_columns.indices[entry] < start + len(codes):
        codes[sparse_columns.indices[entry] - start] = sparse_columns.codes[entry]
        entry += 1


@compile_subkernel
def assign_leaves(
    leaves: np.ndarray, dense_codes: np.ndarray, sparse_columns: SparseCodes, start: int, nodes: np.ndarray
) -> None:
    """Fill the uint16 `leaves` with the index of each row's leaf among `nodes`."""
    is_dense = len(sparse_columns.starts) == 1
    if is_dense and _DESCENT_COST * len(leaves) < len(nodes) // 2 * (len(leaves) + _PASS_OVERHEAD):
        for row in range(len(leaves)):
            node = 0
            while nodes[node, 3] != node:
                code = np.uint8(dense_codes[nodes[node, 0], start + row] - nodes[node, 1])
                node = nodes[node, 3] + (code > nodes[node, 2])
            leaves[row] = node
    elif len(nodes) > 256:
        _apply_splits(leaves, dense_codes, sparse_columns, start, nodes)
    else:
        narrow_leaves = np.empty(len(leaves), np.uint8)
        _apply_splits(narrow_leaves, dense_codes, sparse_columns, start, nodes)
        for row in range(len(leaves)):
            leaves[row] = narrow_leaves[row]


@compile_subkernel
def add_leaf_sums(
    leaf_sums: np.ndarray,
    leaves: np.ndarray,
    start: int,
    gradients: np.ndarray,
    hessians: np.ndarray,
    factors: tuple[np.float32, np.float32],
) -> None:
    """Add `gradients` and `hessians`, times their `factors`, to the int64 `leaf_sums` at each row's leaf."""
    for output in range(len(gradients)):
        for index in range(len(leaves)):
            leaf, row = leaves[index], np.uintp(start + index)
            gradient, hessian = (
                np.int64(gradients[output, row] * factors[0]),
                np.int64(hessians[output, row] * factors[1]),
            )
            leaf_sums[output, leaf, 0] += gradient
            leaf_sums[output, leaf, 1] += hessian


@compile_subkernel
def add_leaf_values(scores: np.ndarray, leaves: np.ndarray, start: int, values: np.ndarray) -> None:
    """Add the `values` of each row's leaf to its `scores`."""
    for output in range(len(scores)):
        for index in range(len(leaves)):
            scores[output, np.uintp(start + index)] += values[leaves[index], output]


@compile_kernel
def add_tree_scores(
    scores: np.ndarray,
    start: int,
    stop: int,
    dense_codes: np.ndarray,
    sparse_columns: SparseCodes,
    nodes: np.ndarray,
    values: np.ndarray,
    root_indices: np.ndarray,
) -> None:
    """Add the predictions of the trees that start at `root_indices` of `nodes` and `values`, for one block."""
    leaves = np.empty(stop - start, np.uint16)
    for tree in range(len(root_indices)):
        root = root_indices[tree]
        end = root_indices[tree + 1] if tree + 1 < len(root_indices) else len(nodes)
        assign_leaves(leaves, dense_codes, sparse_columns, start, nodes[root:end])
        add_leaf_values(scores, leaves, start, values[root:end])
