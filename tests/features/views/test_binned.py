"""The one-byte bin codes that the `boost` learner reads."""

import numpy as np
import pytest
from scipy import sparse

from foldwise.features.bins import compute_bin_codes
from foldwise.features.views.bin_kernels import compute_thresholds, fill_bin_codes
from foldwise.features.views.binned import BinnedView
from foldwise.storage.columns import Column, Frame


def test_bin_thresholds_with_dominant_value_use_most_bins():
    values = np.concatenate([np.zeros(9_000), np.arange(1.0, 1_001)])
    assert 28 <= len(compute_thresholds(values, 32)) < 32


@pytest.mark.parametrize("edge_count", [0, 1, 100, 254])
def test_uint8_bin_codes_with_non_finite_values_equal_reference(edge_count):
    edges, codes = np.arange(float(edge_count)), np.empty(603, np.uint8)
    values = np.append(np.arange(-2, 298, 0.5), [np.nan, np.inf, -np.inf])
    fill_bin_codes(values, edges, codes)
    assert codes.tolist() == compute_bin_codes(values, edges).tolist()


def test_thresholds_give_equal_bins_and_ignore_non_finite_values():
    values = np.concatenate([[-np.inf], np.arange(1_000.0), [np.inf, np.nan]])
    assert compute_thresholds(values, 4).tolist() == [249.5, 499.5, 749.5]
    assert compute_thresholds(values[-2:], 4).tolist() == []


def test_sparse_block_keeps_frequent_columns_and_orders_their_values():
    values = np.zeros((40, 4), np.float32)
    values[:2, 0], values[:20, 1], values[20:, 3] = 1, np.arange(1, 21), np.tile([-1, 1], 10)
    frame = Frame({"block": Column("sparse", "", sparse.csr_matrix(values), "float32", 4)}, range(40))
    view = BinnedView(128, min_nonzero_count=5)
    view.fit(frame)
    x = view.apply(frame)
    assert [name for _, name in view.list_features(frame)] == ["block_1", "block_3"]
    assert x.sizes.tolist() == [3, 3]
    assert x.sparse_codes.toarray().T.tolist() == [[1] * 10 + [2] * 10 + [0] * 20, [0] * 20 + [1, 2] * 10]


@pytest.mark.parametrize("scale", [1e-320, 1e-3, 1e307])
@pytest.mark.parametrize("power", [1, 9])
def test_bin_codes_of_skewed_and_extreme_values_equal_reference(scale, power):
    values = scale * (15 * np.random.default_rng(0).uniform(-1, 1, 5_000) ** power)
    edges, codes = np.unique(values[:254]), np.empty(5_000, np.uint8)
    fill_bin_codes(values, edges, codes)
    assert codes.tolist() == compute_bin_codes(values, edges).tolist()
