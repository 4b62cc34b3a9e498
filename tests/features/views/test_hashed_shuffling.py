"""The order in which a hashed dataset yields its rows for training."""

import numpy as np

from foldwise.features.views import HashedView
from foldwise.storage.columns import Column, Frame

ROW_COUNT = 700_000


def test_chunks_when_shuffled_cover_each_row_once_and_mix_both_halves():
    frame = Frame({"a": Column("category", "", np.ones(ROW_COUNT, np.uint8), size=2)}, range(ROW_COUNT))
    view = HashedView(20, None)
    view.fit(frame)
    chunk_indices = [row_indices for row_indices, _ in view.apply(frame).chunks(np.random.default_rng(0))]
    # A single chunk would mix both halves without any shuffling.
    assert len(chunk_indices) > 1
    assert np.array_equal(np.sort(np.concatenate(chunk_indices)), np.arange(ROW_COUNT))
    assert all(0.35 < np.mean(row_indices < ROW_COUNT // 2) < 0.65 for row_indices in chunk_indices)
