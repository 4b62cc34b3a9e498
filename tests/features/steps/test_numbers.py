import numpy as np
import pytest
from step_helpers import assert_close

from foldwise.features.steps.numbers import Digits
from foldwise.storage.columns import Column, Frame


def test_scale_methods_match_pandas(build_dataset, frame):
    x = frame["x"]
    assert_close(build_dataset({"use": "scale"})["x"], (x - x.mean()) / x.std(ddof=0))
    assert_close(build_dataset({"use": "scale", "method": "rank"})["x"], (x.rank() - 0.5) / 400)
    assert_close(build_dataset({"use": "scale", "method": "log"})["x"], np.sign(x) * np.log1p(x.abs()))


def test_clip_with_low_and_quantile_uses_quantile_for_upper_bound(build_dataset, frame):
    dataset = build_dataset({"use": "clip", "low": 0, "quantile": 0.1})
    assert_close(dataset["x"], frame["x"].clip(0, frame["x"].quantile(0.9)))


def test_round_and_digits_match_decimal_representation(build_dataset, frame):
    x = frame["x"]
    assert_close(build_dataset({"use": "round", "decimals": [1]})["x_round_1"], x.round(1))
    assert_close(build_dataset({"use": "digits", "places": [-2]})["x_digit_-2"], [f"{value:.4f}"[-3] for value in x])


@pytest.mark.parametrize(("max_cents", "dtype"), [(10**5, np.float32), (10**12, np.float64)])
def test_digits_of_imprecise_floats_match_decimal_representation(max_cents, dtype):
    cents = np.random.default_rng(0).integers(max_cents, size=2_000)
    frame = Frame({"price": Column.from_numbers((cents / 100).astype(dtype))}, range(len(cents)))
    outputs = Digits(columns=["price"], places=[-2, -1, 0]).transform(frame, None)
    for position, digits in enumerate(outputs.values()):
        np.testing.assert_array_equal(digits, cents // 10**position % 10)


def test_bins_by_quantile_have_equal_counts(build_dataset):
    assert build_dataset({"use": "bins", "bins": 4})["x"].value_counts().tolist() == [100] * 4
