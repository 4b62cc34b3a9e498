from step_helpers import assert_close


def test_count_with_fit_on_train_counts_only_training_rows(project, build_dataset, frame):
    dataset = build_dataset({"use": "count", "columns": "shop", "fit_on": "train"})
    counts = frame["shop"][project.dataset().index].value_counts()
    assert_close(dataset["shop_count"], frame["shop"].map(counts).fillna(0))


def test_count_and_distinct_with_window_match_pandas(build_dataset, frame):
    dataset = build_dataset(
        {"use": "count", "columns": "shop", "window": "1d"},
        {"use": "distinct", "columns": "shop", "by": "colour", "window": "1d"},
    )
    days = frame["when"].dt.date
    assert_close(dataset["shop_count_1d"], frame.groupby(["shop", days])["x"].transform("size"))
    assert_close(dataset["shop_distinct_by_colour_1d"], frame.groupby(["colour", days])["shop"].transform("nunique"))


def test_frequency_flag_with_above_flags_frequent_values(build_dataset, frame):
    dataset = build_dataset({"use": "frequency_flag", "columns": "shop", "above": 10})
    assert_close(dataset["shop_over_10"] == "yes", frame.groupby("shop")["x"].transform("size") > 10)
