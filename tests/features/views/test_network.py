import numpy as np

from foldwise.features.views.network import NetworkView
from foldwise.storage.columns import Column, Frame


def encode_numbers(values):
    frame, view = Frame({"count": Column.from_numbers(values)}, range(len(values))), NetworkView(0)
    view.fit(frame)
    return view.apply(frame).dense[:, 0]


def test_network_view_of_nearly_constant_column_is_unaffected_by_an_outlier():
    values = np.concatenate([np.zeros(920), np.arange(80) % 5 + 1])
    with_outlier = np.append(values[:-1], 999_999)
    np.testing.assert_allclose(encode_numbers(with_outlier)[:-1], encode_numbers(values)[:-1])
    assert encode_numbers(with_outlier)[920] > 0.5
