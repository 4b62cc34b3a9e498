from step_helpers import assert_close


def test_aggregate_by_two_columns_matches_pandas(build_dataset, frame):
    step = {"use": "aggregate", "columns": "x", "by": ["colour", "shop"], "stats": ["max", "difference"]}
    dataset, groups = build_dataset(step), frame.groupby(["colour", "shop"])["x"]
    assert_close(dataset["x_max_by_colour&shop"], groups.transform("max"))
    assert_close(dataset["x_difference_by_colour&shop"], frame["x"] - groups.transform("mean"))


def test_aggregate_with_random_matches_pandas_for_each_sampled_key(build_dataset, frame):
    dataset = build_dataset({"use": "aggregate", "by": "category", "orders": [1, 2], "random": 5})
    names = dataset.filter(like="_mean_by_").columns
    assert len(names) == 5
    for name in names:
        column_name, key = name.split("_mean_by_")
        assert_close(dataset[name], frame.groupby(key.split("&"))[column_name].transform("mean"))
