import itertools

import numpy as np
import pytest

from foldwise.models.learners.transformer.batches import (
    count_batches,
    iterate_batches,
    shard_by_size,
    shard_for_threads,
)

LENGTHS = np.random.default_rng(0).lognormal(3, 0.7, 5_003).astype(int) + 3


def compute_padding_ratio(batches):
    return sum(len(batch) * LENGTHS[batch].max() for batch in batches) / LENGTHS.sum()


def test_batches_cover_each_row_once_per_epoch_with_little_padding():
    batches, batch_count = iterate_batches(LENGTHS, 32, seed=0), count_batches(len(LENGTHS), 32, epochs=1)
    first_epoch, second_epoch = (list(itertools.islice(batches, batch_count)) for _ in range(2))
    for epoch in (first_epoch, second_epoch):
        assert sorted(np.concatenate(epoch)) == list(range(len(LENGTHS)))
        assert compute_padding_ratio(epoch) < 1.2
    assert not {frozenset(batch) for batch in first_epoch} & {frozenset(batch) for batch in second_epoch}
    assert compute_padding_ratio(np.array_split(np.arange(len(LENGTHS)), batch_count)) > 3


@pytest.mark.parametrize(("row_count", "length", "shard_count"), [(8, 10, 1), (32, 10, 2), (32, 200, 8), (1, 512, 1)])
def test_shards_for_threads_divide_batch_evenly(row_count, length, shard_count):
    shards = shard_for_threads(np.arange(row_count), np.full(row_count, length))
    assert [len(shard) for shard in shards] == [row_count // shard_count] * shard_count
    assert np.concatenate(shards).tolist() == list(range(row_count))


def test_shards_by_size_exceed_limit_only_with_one_row():
    order = np.argsort(LENGTHS)
    shards = shard_by_size(order, LENGTHS, 100)
    assert np.array_equal(np.concatenate(shards), order)
    assert all(len(shard) * LENGTHS[shard].max() <= 100 or len(shard) == 1 for shard in shards)
    assert shard_by_size(order[:0], LENGTHS, 100) == []
