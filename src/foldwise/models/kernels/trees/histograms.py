"""Summing the lanes of a leaf's rows by bin, and then by candidate split. A histogram is a flat (bins, lanes)."""

import numpy as np

from foldwise.models.kernels.trees.arrays import BIN_STRIDE, COLUMNS_PER_PLANE, PREFETCH_DISTANCE, ColumnLayout
from foldwise.utils.jit import add_int32_vector, compile_subkernel, prefetch_element

_CELLS_PER_CACHE_LINE = 16


@compile_subkernel
def arrange_columns(layout: ColumnLayout, dense_column_count: int) -> int:
    """Fill the offsets of `layout` for its sampled columns, and return how many of those are dense."""
    dense_count = 0
    layout.sparse_offsets.fill(-1)
    for index in range(len(layout.sampled_columns)):
        column = layout.sampled_columns[index]
        bin_count = layout.bin_counts[column]
        width = BIN_STRIDE if column < dense_column_count else bin_count
        layout.bin_offsets[index + 1] = layout.bin_offsets[index] + width
        is_searched = layout.searched_range[0] <= index < layout.searched_range[1]
        candidate_count = is_searched * bin_count * (1 + layout.has_second_mode[column])
        layout.candidate_offsets[index + 1] = layout.candidate_offsets[index] + candidate_count
        if column >= dense_column_count:
            layout.sparse_offsets[column - dense_column_count] = layout.bin_offsets[index]
        else:
            dense_count += 1
    return dense_count


@compile_subkernel
def _get_bin(codes: np.uint64, column_index: int) -> np.uintp:
    return np.uintp(column_index * BIN_STRIDE) + np.uint8(codes >> np.uint64(8 * column_index))


@compile_subkernel
def add_plane_of_pairs(
    bins: np.ndarray, plane: np.ndarray, column_count: int, pairs: np.ndarray, positions: np.ndarray, row_count: int
) -> None:
    """Add the two lanes of the first `row_count` of `positions` to the `bins` of the codes in `plane`.

    Both are one int64 of `pairs`. The hessian is its low half, and is never negative, so nothing carries.
    """
    for index in range(row_count):
        later_position = np.uintp(positions[index + PREFETCH_DISTANCE])
        prefetch_element(plane, later_position)
        prefetch_element(pairs, later_position)
        codes, pair = plane[positions[index]], pairs[positions[index]]
        for column_index in range(COLUMNS_PER_PLANE):
            if column_index % 2 == 0 and column_index >= column_count:
                break
            bins[_get_bin(codes, column_index)] += pair


@compile_subkernel
def add_plane_of_vectors(
    bins: np.ndarray, plane: np.ndarray, column_count: int, lanes: np.ndarray, positions: np.ndarray, row_count: int
) -> None:
    """Do what `add_plane_of_pairs` does for 4, 8 or 16n `lanes`. A vector's width is a compile-time constant."""
    lane_count = np.uintp(lanes.shape[1])
    for index in range(row_count):
        later_position = np.uintp(positions[index + PREFETCH_DISTANCE])
        prefetch_element(plane, later_position)
        prefetch_element(lanes, later_position * lane_count)
        codes, source = plane[positions[index]], positions[index] * lane_count
        for column_index in range(COLUMNS_PER_PLANE):
            if column_index >= column_count:
                break
            target = _get_bin(codes, column_index) * lane_count
            if lane_count == 4:
                add_int32_vector(bins, target, lanes, source, 4)
            elif lane_count == 8:
                add_int32_vector(bins, target, lanes, source, 8)
            else:
                add_int32_vector(bins, target, lanes, source, 16)
    # Each further pass keeps its cache lines of the bins.
    for lane in range(np.uintp(16), lane_count, np.uintp(16)):
        for index in range(row_count):
            codes, source = plane[positions[index]], positions[index] * lane_count + lane
            for column_index in range(column_count):
                add_int32_vector(bins, _get_bin(codes, column_index) * lane_count + lane, lanes, source, 16)


@compile_subkernel
def _get_cell_range(layout: ColumnLayout, index: int, lane_count: int) -> tuple[np.uintp, np.uintp]:
    """Return the start and stop of the bins of the sampled column `index` in a histogram."""
    start = layout.bin_offsets[index] * lane_count
    return np.uintp(start), np.uintp(start + layout.bin_counts[layout.sampled_columns[index]] * lane_count)


@compile_subkernel
def clear_bins(histogram: np.ndarray, lane_count: int, layout: ColumnLayout, first: int, stop: int) -> None:
    """Set the bins of the sampled columns `first` to `stop` to 0."""
    for index in range(first, stop):
        for cell in range(*_get_cell_range(layout, index, lane_count)):
            histogram[cell] = 0


@compile_subkernel
def add_sparse_bins(
    histogram: np.ndarray, sparse_starts: np.ndarray, sparse_bins: np.ndarray, lanes: np.ndarray, positions: np.ndarray
) -> None:
    """Add the `lanes` at `positions` to the bins of their nonzero codes."""
    lane_count = np.uintp(lanes.shape[1])
    for position in positions:
        source = position * lane_count
        for entry in range(np.uintp(sparse_starts[position]), np.uintp(sparse_starts[position + np.uintp(1)])):
            target = sparse_bins[entry] * lane_count
            if lane_count == 2:
                add_int32_vector(histogram, target, lanes, source, 2)
                continue
            for vector_index in range(lane_count // np.uintp(4)):
                lane = np.uintp(4) * np.uintp(vector_index)
                add_int32_vector(histogram, target + lane, lanes, source + lane, 4)


@compile_subkernel
def merge_histograms(histograms: np.ndarray, thread_index: int, lane_count: int, layout: ColumnLayout) -> None:
    """Add the other threads' `histograms` to that of `thread_index`, in the columns that it searches."""
    for other in range(len(histograms)):
        if other == thread_index:
            continue
        source, target = histograms[other], histograms[thread_index]
        # Each cache line comes from another core, so all are requested before the first is needed.
        for index in range(*layout.searched_range):
            start, stop = _get_cell_range(layout, index, lane_count)
            for cell in range(start, stop, np.uintp(_CELLS_PER_CACHE_LINE)):
                prefetch_element(source, cell)
        for index in range(*layout.searched_range):
            for cell in range(*_get_cell_range(layout, index, lane_count)):
                target[cell] += source[cell]


@compile_subkernel
def fill_candidate_sums(
    candidate_sums: np.ndarray,
    histogram: np.ndarray,
    lane_count: int,
    layout: ColumnLayout,
    dense_count: int,
    totals: np.ndarray,
) -> None:
    """Fill one leaf's `candidate_sums` for the searched columns, from its merged `histogram`.

    The first `dense_count` sampled columns are dense. The others' bin 0 is what remains of the leaf's `totals`.
    """
    stride, one = np.uintp(lane_count), np.uintp(1)
    for index in range(*layout.searched_range):
        column, start = layout.sampled_columns[index], np.uintp(layout.bin_offsets[index]) * stride
        bin_count, candidate = np.uintp(layout.bin_counts[column]), np.uintp(layout.candidate_offsets[index])
        if index >= dense_count:
            for lane in range(np.uintp(len(totals))):
                remainder = totals[lane]
                for code in range(one, bin_count):
                    remainder -= histogram[start + code * stride + lane]
                histogram[start + lane] = remainder
        # Two lanes at a time, since one running sum alone would wait for its own additions.
        for lane in range(np.uintp(0), np.uintp(len(candidate_sums)), np.uintp(2)):
            low_sum = high_sum = 0
            for code in range(bin_count):
                low_sum += histogram[start + code * stride + lane]
                high_sum += histogram[start + code * stride + lane + one]
                candidate_sums[lane, candidate + code], candidate_sums[lane + one, candidate + code] = low_sum, high_sum
        if not layout.has_second_mode[column]:
            continue
        for lane in range(np.uintp(len(totals))):
            if column < layout.category_count:
                for code in range(bin_count):
                    candidate_sums[lane, candidate + bin_count + code] = histogram[start + code * stride + lane]
            else:
                missing_sum = candidate_sums[lane, candidate]
                for cell in range(candidate, candidate + bin_count):
                    candidate_sums[lane, cell + bin_count] = candidate_sums[lane, cell] - missing_sum


@compile_subkernel
def subtract_candidate_sums(parent_sums: np.ndarray, child_sums: np.ndarray, candidate_count: int) -> None:
    """Turn the first `candidate_count` of `parent_sums` into those of the sibling of `child_sums`."""
    for lane in range(len(parent_sums)):
        for candidate in range(candidate_count):
            parent_sums[lane, candidate] -= child_sums[lane, candidate]
