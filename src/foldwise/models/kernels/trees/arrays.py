"""The arrays that the tree kernels share.

A node is (column, low, span, left child): a bin code from low to low + span goes left, and any other to the node after
the left child. A leaf accepts every code, and is its own left child. A child comes after its parent.

Derivatives are quantized to int32 (Shi et al., 2022), so their sums are exact and do not depend on how the rows are
divided among threads. A row's **lanes** are its mean hessian, then each output's gradient, padded to a SIMD width.
Float sums are taken within blocks of rows, whose size depends only on the row count.
"""

from typing import NamedTuple

import numpy as np

# A plane packs the codes of this many columns into one uint64 for each row. Their bins fit in the L1 cache together.
COLUMNS_PER_PLANE = 8
# The distance between dense columns in a histogram. At 256, their bins would compete for the same cache sets.
BIN_STRIDE = 264
PREFETCH_DISTANCE = 24


class SparseCodes(NamedTuple):
    """A compressed sparse matrix of bin codes. An absent code is 0."""

    starts: np.ndarray
    indices: np.ndarray
    codes: np.ndarray


class ScoredRows(NamedTuple):
    """Training or validation rows.

    Attributes:
        dense_codes: uint8, with shape (columns, rows).
        sparse_columns: The columns that follow the dense ones, compressed by column.
        scores: The raw predictions, with shape (outputs, rows).
        targets: The labels, for a pointwise loss.
        weights: The sample weights, for a pointwise loss.
        leaves: Each row's node in the latest tree.
        block_starts: The first row of each block, and then the row count.
        block_sums: Three sums for each block.
    """

    dense_codes: np.ndarray
    sparse_columns: SparseCodes
    scores: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    leaves: np.ndarray
    block_starts: np.ndarray
    block_sums: np.ndarray


class TreeSettings(NamedTuple):
    """The settings of every tree of a fit, as `Boost` documents them. `column_count` columns are sampled for each."""

    leaf_count: int
    max_depth: int
    min_leaf_size: int
    column_count: int
    learning_rate: float
    l2: float
    split_share: float
    uses_random_cuts: bool
    row_share: float
    gradient_share: float


class ColumnLayout(NamedTuple):
    """Where the sampled columns of the current tree are in a histogram, and among one thread's candidate splits.

    A column has one candidate for each bin, which sends it and the lower bins left. With a second mode it has as many
    again: a category sends one level left, and a number sends missing values right.

    Attributes:
        bin_counts: The number of bins of every column.
        has_second_mode: Whether each column is a category or has missing values.
        category_count: The number of leading columns that are categories.
        sampled_columns: The ascending indices of the tree's columns.
        searched_range: The start and stop of the sampled columns that the thread searches.
        bin_offsets: Each sampled column's first bin in a histogram, then the total.
        candidate_offsets: Each searched column's first candidate, then the total, by index among the sampled columns.
        sparse_offsets: Every sparse column's first bin, or -1 if it is not sampled.
    """

    bin_counts: np.ndarray
    has_second_mode: np.ndarray
    category_count: int
    sampled_columns: np.ndarray
    searched_range: tuple[int, int]
    bin_offsets: np.ndarray
    candidate_offsets: np.ndarray
    sparse_offsets: np.ndarray


class RowSample(NamedTuple):
    """A copy of the rows that choose one tree's splits, for one thread. A row's index in it is its position.

    Attributes:
        blocks: The indices of the thread's blocks of training rows.
        lanes: The quantized derivatives, with shape (positions, lanes).
        lane_pairs: The same memory as int64.
        planes: The codes of the sampled dense columns. The last plane is 0, except during a split on a sparse column.
        sparse_starts: Each position's first index in `sparse_bins`.
        sparse_bins: The histogram bins of the nonzero codes in the sampled sparse columns.
        row_positions: If there are sparse columns, each of the thread's rows' position, and otherwise -1.
        positions: The positions grouped by leaf. Leaves of even and of odd depth are in the first and second row.
    """

    blocks: np.ndarray
    lanes: np.ndarray
    lane_pairs: np.ndarray
    planes: np.ndarray
    sparse_starts: np.ndarray
    sparse_bins: np.ndarray
    row_positions: np.ndarray
    positions: np.ndarray


class SplitSearch(NamedTuple):
    """One thread's state while it grows a tree. Sharing these arrays would move their cache lines between cores.

    Attributes:
        candidate_sums: For each leaf, the sums that each candidate sends left, with shape (leaves, lanes, candidates).
        candidate_scores: Two rows of scratch space, and each candidate's score.
        node_records: The record of each node, which `growth` describes.
        node_gains: The gain of each leaf's best split.
        node_totals: The sums of each node's lanes.
        left_totals: The part of those that each leaf's best split sends left.
    """

    candidate_sums: np.ndarray
    candidate_scores: np.ndarray
    node_records: np.ndarray
    node_gains: np.ndarray
    node_totals: np.ndarray
    left_totals: np.ndarray


class SharedArrays(NamedTuple):
    """The arrays through which the threads of one fit cooperate.

    Attributes:
        command: The next phases, then the tree's seed and its node count.
        gradients: The first derivatives, with shape (outputs, rows).
        hessians: The second derivatives, with the same shape.
        sparse_rows: The sparse columns of the training rows, compressed by row.
        histograms: Each thread's sums of lanes by bin, for its rows of one leaf.
        histogram_pairs: The same memory as int64.
        messages: A row of small results for each thread, which the others read after a barrier.
        best_splits: For each thread and each of the two newest leaves, its best split, which `growth` describes.
        leaf_sums: Each thread's fixed-point sums, with shape (threads, outputs, nodes, 2).
        nodes: The latest tree.
        values: Its Newton steps, with shape (nodes, outputs).
        feature_gains: Each column's total gain.
    """

    command: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    sparse_rows: SparseCodes
    histograms: np.ndarray
    histogram_pairs: np.ndarray
    messages: np.ndarray
    best_splits: np.ndarray
    leaf_sums: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    feature_gains: np.ndarray
