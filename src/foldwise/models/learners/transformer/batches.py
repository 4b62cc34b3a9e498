"""Grouping rows of similar length, so that little time is spent on padding.

A batch is the rows of one update. It is divided into shards, which are computed separately, each on one thread. The
shards depend only on the rows, so the thread count cannot change a result.
"""

import math
from collections.abc import Iterator

import numpy as np

# The rows of this many batches are drawn at random, and then sorted by length.
_BATCHES_PER_BUCKET = 50
# A batch has about sqrt(tokens / this) shards. Each extra shard costs as much as some tens of tokens.
_SHARD_SCALE_TOKENS = 64


def count_batches(row_count: int, batch_size: int, epochs: float) -> int:
    """Return the number of updates in `epochs` passes over `row_count` rows, in batches of `batch_size`."""
    return max(1, round(epochs * math.ceil(row_count / batch_size)))


def iterate_batches(lengths: np.ndarray, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield batches of `batch_size` row indices endlessly, each sorted by `lengths`, in an order drawn from `seed`."""
    rng, bucket_size = np.random.default_rng(seed), batch_size * _BATCHES_PER_BUCKET
    while True:
        batches = []
        for bucket in np.split(rng.permutation(len(lengths)), range(bucket_size, len(lengths), bucket_size)):
            sorted_rows = bucket[np.argsort(lengths[bucket], kind="stable")]
            batches += np.split(sorted_rows, range(batch_size, len(bucket), batch_size))
        yield from (batches[index] for index in rng.permutation(len(batches)))


def shard_for_threads(row_indices: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Divide `row_indices` into a power of two of shards, with equal totals of `lengths`."""
    row_lengths = lengths[row_indices]
    token_count = row_lengths.sum()
    shard_count = 2 ** int(math.log2(max(token_count / _SHARD_SCALE_TOKENS, 1)) / 2)
    midpoints = np.cumsum(row_lengths) - row_lengths / 2
    boundaries = np.searchsorted(midpoints, token_count * np.arange(1, shard_count) / shard_count)
    return [shard for shard in np.split(row_indices, boundaries) if len(shard)]


def shard_by_size(row_indices: np.ndarray, lengths: np.ndarray, max_token_count: int) -> list[np.ndarray]:
    """Divide `row_indices`, which are sorted by `lengths`, into shards of up to `max_token_count` padded tokens."""
    shards, start = [], 0
    for index, length in enumerate(lengths[row_indices].tolist()):
        if index > start and (index + 1 - start) * length > max_token_count:
            shards.append(row_indices[start:index])
            start = index
    return [*shards, row_indices[start:]] if len(row_indices) else []
