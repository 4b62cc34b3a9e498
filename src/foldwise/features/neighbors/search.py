"""Exact nearest-neighbor search, in blocks of bounded memory."""

from collections.abc import Iterator

import numpy as np

from foldwise.utils.threads import map_on_cores

_BLOCK_ELEMENT_COUNT = 1 << 20
# The products of this many queries and rows fit in the L2 cache.
_TILE_QUERY_COUNT, _TILE_ROW_COUNT = 128, 384


def iter_row_blocks(row_count: int, other_count: int) -> Iterator[slice]:
    """Yield slices of `row_count` rows whose distances to `other_count` rows fit in the CPU cache."""
    block_size = max(32, _BLOCK_ELEMENT_COUNT // max(other_count, 1))
    for start in range(0, row_count, block_size):
        yield slice(start, start + block_size)


def find_nearest_rows(queries: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of `queries`, the indices of the `count` nearest of `rows` in Euclidean distance, in order."""
    from foldwise.features.neighbors.kernels import merge_nearest_rows

    indices = np.zeros((len(queries), count), np.int32)
    # A query's own squared norm is the same for every row, and so does not change their order.
    rows = rows.astype(np.float64)
    norms = np.square(rows).sum(axis=1)

    def search_tiles(query_start: int) -> None:
        block = slice(query_start, query_start + _TILE_QUERY_COUNT)
        factors = -2 * queries[block].astype(np.float64)
        distances = np.full((len(factors), count), np.inf)
        for start in range(0, len(rows), _TILE_ROW_COUNT):
            tile = slice(start, start + _TILE_ROW_COUNT)
            merge_nearest_rows(factors @ rows[tile].T, norms[tile], start, distances, indices[block])

    list(map_on_cores(search_tiles, range(0, len(queries), _TILE_QUERY_COUNT), _TILE_QUERY_COUNT * len(rows)))
    return indices
