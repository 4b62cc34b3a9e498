"""Code that reads blocks of columns, against a reference that reads one column at a time."""

import numpy as np
import pytest
from wide_tables import simulate_number_columns

from foldwise.features import association
from foldwise.features.bins import compute_bin_edges
from foldwise.features.block_association import BinnedBlock
from foldwise.features.numeric_limits import MAX_MAGNITUDE, compress_extreme_values, select_finite_values
from foldwise.features.views import MatrixView, TableView
from foldwise.features.views.network import NetworkView
from foldwise.features.views.precision import RankEncoder, compute_offset, loses_precision
from foldwise.storage.columns import Frame, load_columns
from foldwise.storage.writer import TableWriter

TABLE = simulate_number_columns(300, copy_count=10).astype(float)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packed")
    writer = TableWriter(directory)
    for rows in (TABLE[:200], TABLE[200:]):
        writer.append_chunks({name: rows[name].to_numpy() for name in rows})
    writer.finalize_table()
    assert not list(directory.glob("[0-9]*.data"))
    return Frame(load_columns(directory), range(300))


@pytest.mark.parametrize("rows", [range(20, 250), np.array([299, 3, 3]), np.arange(300)[::-2], range(0)])
def test_packed_columns_give_the_rows_that_were_written(frame, rows):
    names = [*TABLE.columns[::-3], *TABLE.columns[:5]]
    np.testing.assert_array_equal(frame.take(rows).matrix(names), TABLE[names].to_numpy()[np.array(rows, int)])


def test_matrix_view_equals_the_encoding_of_each_column(frame):
    view, expected = MatrixView(takes_sparse=False), []
    view.fit(frame.take(range(200)))
    for name in TABLE:
        values = TABLE[name].to_numpy()
        finite = compress_extreme_values(select_finite_values(values[:200]))
        filled = np.nan_to_num(compress_extreme_values(values), nan=np.median(finite))
        filled = np.where(np.abs(filled) >= MAX_MAGNITUDE, filled.clip(finite.min(), finite.max()), filled)
        expected.append(((filled - finite.mean()) / (finite.std() or np.inf)).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
        if np.isnan(values[:200]).any() and np.isfinite(values[:200]).any():
            expected.append(np.isnan(values))
    np.testing.assert_array_equal(view.apply(frame), np.array(expected, np.float32).T)


def test_table_view_equals_the_encoding_of_each_column(frame):
    view, expected = TableView(), []
    view.fit(frame)
    for name in TABLE:
        values = TABLE[name].to_numpy()
        offset = compute_offset(values)
        is_ranked = loses_precision(values, offset)
        expected.append(RankEncoder.fit(values).encode_values(values) if is_ranked else values - offset)
    expected = compress_extreme_values(np.array(expected)).astype(np.float32)
    np.testing.assert_array_equal(view.apply(frame).matrix, expected.T)


def test_network_view_equals_the_encoding_of_each_column(frame):
    def encode_columns(names):
        view = NetworkView(piecewise_linear_bins=4)
        view.fit(frame.select(names).take(range(200)))
        return view.apply(frame.select(names)).dense

    names = list(TABLE.columns[:33])
    np.testing.assert_array_equal(encode_columns(names), np.hstack([encode_columns([name]) for name in names]))


@pytest.mark.parametrize("bin_count", [2, 7, 100])
def test_bin_edges_are_lower_quantiles_below_the_maximum(bin_count):
    for name in TABLE.columns[:33]:
        finite = TABLE[name][np.isfinite(TABLE[name])].to_numpy()
        lower_values, expected = finite[finite < finite.max(initial=-np.inf)], []
        if len(lower_values):
            quantiles = np.quantile(finite, np.linspace(0, 1, bin_count + 1)[1:-1], method="lower")
            expected = np.unique(quantiles.clip(max=lower_values.max())).tolist()
        assert compute_bin_edges(TABLE[name].to_numpy(), bin_count).tolist() == expected


@pytest.mark.parametrize("bin_count", [4, 15])
def test_block_measures_equal_those_of_each_column(bin_count):
    block, target = BinnedBlock(TABLE.to_numpy().T, bin_count), TABLE["normal0"].to_numpy()
    codes = [association.discretize_values(TABLE[name].to_numpy(), bin_count) for name in TABLE]
    expected = [association.compute_explained_variance(groups, target[:, None]) for groups in codes]
    assert block.compute_explained_variances(target[:, None]) == pytest.approx(expected, abs=1e-9)
    # With a mean of 1/4 the sums are exact, so rounding breaks no tie.
    is_test = target > np.quantile(target, 0.75)
    expected = [association.compute_adversarial_auc(groups, is_test) for groups in codes]
    assert block.compute_adversarial_aucs(is_test) == pytest.approx(expected, abs=1e-9)
