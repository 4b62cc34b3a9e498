import numpy as np
import pytest
from step_helpers import assert_close

from foldwise import FoldwiseError
from foldwise.storage.columns import to_index_array

VALIDATIONS = [{}, {"scheme": "group", "column": "shop"}, {"scheme": "time", "column": "when", "window": "3d"}]


@pytest.mark.parametrize("validation", VALIDATIONS, ids=["kfold", "group", "time"])
def test_cross_encode_on_every_row_matches_cross_and_target_encode(project, frame, validation):
    # The cross of `z` and `shop` has more levels than there are rows, so it is hashed.
    project.write_competition(frame.assign(z=frame["z"].round(1)), validation=validation)
    row_filter, names = {"use": "drop_outliers", "columns": "x", "z": 1.5}, ["z", "shop", "colour"]
    actual = project.build_dataset(row_filter, {"use": "cross_encode", "columns": names, "orders": [1, 2, 3]})
    crosses = [{"use": "cross", "columns": names, "order": order} for order in (2, 3)]
    expected = project.build_dataset(row_filter, *crosses, {"use": "target_encode", "columns": [*names, "*&*"]})
    encoded_names = actual.filter(like="_te").columns
    assert len(encoded_names) == 7
    assert_close(actual[encoded_names], expected[encoded_names])


def test_cross_encode_statistics_match_pandas_on_each_inner_fold(project, frame):
    project.write_competition(frame, target="v", metric="rmse")
    step = {"use": "cross_encode", "stats": ["std", "frequency"], "quantiles": [0.0, 0.75], "smoothing": 1e-12}
    dataset, keys = project.build_dataset(step), frame["colour"] + frame["shop"]
    folds = project.create_builder().competition.folds
    train_rows = to_index_array(folds.splits[0].train_rows)
    for fit_rows, rows in [*folds.iter_cross_fit_splits(train_rows), (train_rows, np.arange(300, 400))]:
        fit_rows, rows = to_index_array(fit_rows), to_index_array(rows)
        groups, actual = frame["v"][fit_rows].groupby(keys), dataset.iloc[rows]
        assert_close(actual["colour&shop_frequency"], keys[rows].map(groups.size() / len(fit_rows)).fillna(0))
        assert_close(actual["colour&shop_te_q0"], keys[rows].map(groups.min()))
        assert_close(actual["colour&shop_te_q0.75"], keys[rows].map(groups.quantile(0.75, interpolation="lower")))
        expected_stds = keys[rows].map(groups.std(ddof=0)).fillna(frame["v"][fit_rows].std(ddof=0))
        np.testing.assert_allclose(actual["colour&shop_te_std"], expected_stds, atol=1e-3)


def test_cross_encode_with_random_passes_the_surplus_of_an_order_to_the_next(project, build_dataset):
    names = ["x", "z", "colour", "shop", "when"]
    step = {"use": "cross_encode", "columns": names, "orders": [1, 2, 9], "random": 12}
    samples = [list(build_dataset(step | {"seed": seed}).filter(like="_te")) for seed in (1, 2)]
    assert [name.count("&") for name in samples[0]] == [0] * 5 + [1] * 7
    assert set(samples[0]) != set(samples[1])
    assert len(list(project.root.glob(".cache/steps/*/packed.data"))) == 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"use": "cross_encode", "orders": [3]}, r"orders=\[3\] exceeds the number of selected columns, 2"),
        ({"use": "cross_encode", "stats": []}, "Name at least one statistic"),
        ({"use": "arithmetic", "orders": [3]}, "needs 'random'"),
        ({"use": "arithmetic", "random": 3, "pairs": [["x", "z"]]}, "no 'pairs'"),
        ({"use": "rotate", "columns": "x"}, "exceeds the number of selected columns, 1"),
    ],
)
def test_sampling_step_with_invalid_settings_raises(build_dataset, step, message):
    with pytest.raises(FoldwiseError, match=message):
        build_dataset(step)
