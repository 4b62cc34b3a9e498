import pandas as pd


def test_rare_by_default_counts_train_and_test(build_dataset, frame):
    counts = frame.groupby("shop")["shop"].transform("size")
    expected = frame["shop"].where(counts >= 4, "(rare)")
    assert build_dataset({"use": "rare", "below": 4})["shop"].tolist() == expected.tolist()


def test_fold_one_hot_followed_by_fill_restores_the_category(project, frame):
    indicators = pd.get_dummies(frame["colour"], prefix="is", dtype=int).drop(columns="is_red")
    project.write_competition(frame.join(indicators))
    fold_step = {"use": "fold_one_hot", "columns": "is_*", "name": "hue"}
    hue = frame["colour"].where(frame["colour"] != "red")
    for fill_settings, expected in [
        ({"method": "constant", "value": "red"}, frame["colour"]),
        ({"method": "mode"}, hue.fillna(hue.mode()[0])),
        ({"method": "previous"}, hue.ffill()),
    ]:
        dataset = project.build_dataset(fold_step, {"use": "fill", "columns": "hue", **fill_settings})
        assert dataset["hue"].fillna("").tolist() == expected.fillna("").tolist()
        assert "is_blue" not in dataset
