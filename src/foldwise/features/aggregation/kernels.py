"""Kernels over ranges `[starts[i], stops[i])` of an array. `starts` and `stops` never decrease, but ranges may overlap.

Each kernel slides from one range to the next, so its cost does not grow with the overlap. Values must be finite.
An empty `weights` array means a weight of 1, and an empty `times` array means each value's index.
"""

import numpy as np

from foldwise.utils.jit import compile_inline, compile_kernel

MOMENT_NAMES = ("weight", "sum", "min", "max", "x", "xx", "xxx", "t", "tt", "tx")
"""The columns of `compute_moments`. Each `x` or `t` is a factor: a value or time, minus that of a row in the range."""
_MOMENT_COUNT = len(MOMENT_NAMES)
_EMPTY_MOMENTS = (0.0, 0.0, np.inf, -np.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@compile_kernel
def scatter_rows(groups: np.ndarray, first_row: int, next_indices: np.ndarray, order: np.ndarray) -> None:
    """Write each row number, from `first_row`, to `order` at its group's entry of `next_indices`, and advance that."""
    for index in range(len(groups)):
        group = groups[index]
        if group:
            order[next_indices[group]] = first_row + index
            next_indices[group] += 1


@compile_kernel
def argsort_ranges(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the indices that stably sort each of the disjoint ranges of `values`. Other indices map to themselves."""
    order = np.arange(len(values))
    for query in range(len(starts)):
        start, stop = starts[query], stops[query]
        index = start + 1
        while index < stop and values[index - 1] <= values[index]:
            index += 1
        if index < stop:
            offsets = np.argsort(values[start:stop], kind="mergesort")
            for index in range(len(offsets)):
                order[start + index] = start + offsets[index]
    return order


@compile_kernel
def search_ranges(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return, in each ascending range of `values`, the first index whose value is not below its entry of `limits`."""
    indices = np.empty(len(starts), np.int64)
    for query in range(len(starts)):
        low, high = starts[query], stops[query]
        while low < high:
            middle = (low + high) >> 1
            if values[middle] < limits[query]:
                low = middle + 1
            else:
                high = middle
        indices[query] = low
    return indices


@compile_kernel
def count_smaller(rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return how many of `rows` are below each of `bounds`. Both ascend, so one pass replaces the binary searches."""
    counts, count = np.empty(len(bounds), np.int64), 0
    for query in range(len(bounds)):
        while count < len(rows) and rows[count] < bounds[query]:
            count += 1
        counts[query] = count
    return counts


@compile_inline
def _add_row(sums: tuple, values: np.ndarray, weights: np.ndarray, times: np.ndarray, row: int, anchor: int) -> tuple:
    value, weight = values[row], weights[row] if len(weights) else 1.0
    x = value - values[anchor]
    t = times[row] - times[anchor] if len(times) else float(row - anchor)
    return (
        sums[0] + weight,
        sums[1] + weight * value,
        min(sums[2], value),
        max(sums[3], value),
        sums[4] + weight * x,
        sums[5] + weight * x * x,
        sums[6] + weight * x * x * x,
        sums[7] + weight * t,
        sums[8] + weight * t * t,
        sums[9] + weight * t * x,
    )


@compile_kernel
def compute_moments(
    values: np.ndarray, weights: np.ndarray, times: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Return the weighted sums and extremes that `MOMENT_NAMES` lists, with shape (ranges, moments).

    This is the two-stack sliding window algorithm. It never subtracts a row, so a row outside a range cannot affect
    that range's precision. `suffixes` covers the rows from `base` to `pivot`, and `sums` those from `pivot` to `end`.
    """
    moments = np.empty((len(starts), _MOMENT_COUNT))
    max_length = 0
    for query in range(len(starts)):
        max_length = max(max_length, stops[query] - starts[query])
    suffixes = np.empty((max_length, _MOMENT_COUNT))
    base = pivot = end = anchor = 0
    sums = _EMPTY_MOMENTS
    for query in range(len(starts)):
        start, stop = starts[query], stops[query]
        if start >= end:
            base = pivot = end = anchor = start
            sums = _EMPTY_MOMENTS
        elif start > anchor:
            base, pivot, anchor = start, end, end - 1
            sums = _EMPTY_MOMENTS
            for row in range(anchor, base - 1, -1):
                sums = _add_row(sums, values, weights, times, row, anchor)
                for moment in range(_MOMENT_COUNT):
                    suffixes[row - base, moment] = sums[moment]
            sums = _EMPTY_MOMENTS
        for row in range(end, stop):
            sums = _add_row(sums, values, weights, times, row, anchor)
        end = stop
        for moment in range(_MOMENT_COUNT):
            moments[query, moment] = sums[moment]
        if start < pivot:
            for moment in range(_MOMENT_COUNT):
                moments[query, moment] += suffixes[start - base, moment]
            moments[query, 2] = min(sums[2], suffixes[start - base, 2])
            moments[query, 3] = max(sums[3], suffixes[start - base, 3])
    return moments


@compile_kernel
def compute_order_statistics(
    values: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    run_offsets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    probabilities: np.ndarray,
) -> np.ndarray:
    """Return the distinct count, the smallest mode and a quantile for each of `probabilities`, with a row per range.

    A segment tree over a run's distinct values holds the sum and the maximum of their weights in the current range.

    Args:
        values: The values.
        weights: How many times each value counts.
        order: Indices that sort the values that each run covers.
        run_offsets: The bounds of the runs. A run is consecutive ranges that share no row with any other run.
        starts: The first index of each range.
        stops: The index after each range.
        probabilities: The quantiles, which are interpolated linearly.
    """
    results = np.empty((len(starts), 2 + len(probabilities)))
    ranks, counts, levels = np.empty(len(values), np.int64), np.empty(len(values), np.int64), np.empty(len(values))
    sums, maxima = np.empty(4 * len(values) + 2), np.empty(4 * len(values) + 2)
    for run in range(len(run_offsets) - 1):
        first_query = run_offsets[run]
        begin = end = starts[first_query]
        level_count = 0
        for index in range(begin, stops[run_offsets[run + 1] - 1]):
            if level_count == 0 or values[order[index]] != levels[level_count - 1]:
                levels[level_count], counts[level_count] = values[order[index]], 0
                level_count += 1
            ranks[order[index]] = level_count - 1
        leaf_count = 1
        while leaf_count < level_count:
            leaf_count *= 2
        for node in range(leaf_count, 2 * leaf_count):
            sums[node] = maxima[node] = 0.0
        distinct_count = 0
        for query in range(first_query, run_offsets[run + 1]):
            added_count = stops[query] - end
            for change in range(added_count + starts[query] - begin):
                row, sign = (end + change, 1) if change < added_count else (begin + change - added_count, -1)
                rank = ranks[row]
                distinct_count += (counts[rank] + sign > 0) - (counts[rank] > 0)
                counts[rank] += sign
                node = leaf_count + rank
                weight = sums[node] + sign * (weights[row] if len(weights) else 1.0)
                sums[node] = maxima[node] = weight if counts[rank] else 0.0
                while query > first_query and node > 1:
                    node >>= 1
                    _update_node(sums, maxima, node)
            if query == first_query:
                for node in range(leaf_count - 1, 0, -1):
                    _update_node(sums, maxima, node)
            begin, end = starts[query], stops[query]
            results[query, 0] = distinct_count
            if distinct_count == 0:
                for column in range(1, results.shape[1]):
                    results[query, column] = np.nan
                continue
            node = 1
            while node < leaf_count:
                node = 2 * node + (maxima[2 * node] < maxima[2 * node + 1])
            results[query, 1] = levels[node - leaf_count]
            for index in range(len(probabilities)):
                position = max(sums[1] - 1.0, 0.0) * probabilities[index]
                floor = np.floor(position)
                lower = levels[_find_leaf(sums, leaf_count, floor)]
                upper = levels[_find_leaf(sums, leaf_count, floor + 1.0)]
                results[query, 2 + index] = lower + (upper - lower) * (position - floor)
    return results


@compile_inline
def _update_node(sums: np.ndarray, maxima: np.ndarray, node: int) -> None:
    sums[node] = sums[2 * node] + sums[2 * node + 1]
    maxima[node] = max(maxima[2 * node], maxima[2 * node + 1])


@compile_inline
def _find_leaf(sums: np.ndarray, leaf_count: int, position: float) -> int:
    """Return the first leaf at which the cumulative weight exceeds `position`, or else the last one with a weight."""
    node = 1
    while node < leaf_count:
        node *= 2
        if sums[node] <= position and sums[node + 1] > 0:
            position -= sums[node]
            node += 1
    return node - leaf_count
