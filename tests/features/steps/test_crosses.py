from step_helpers import assert_same_groups


def test_cross_with_sets_has_one_level_per_combination(build_dataset, frame):
    dataset = build_dataset({"use": "cross", "sets": [["colour", "shop"]]})
    assert_same_groups(dataset["colour&shop"], frame["colour"] + frame["shop"])


def test_cross_with_random_samples_combinations_by_seed(build_dataset):
    names = [set(build_dataset({"use": "cross", "columns": "*", "random": 3, "seed": seed})) for seed in (1, 1, 2)]
    assert names[0] == names[1] != names[2]
    assert sum("&" in name for name in names[0]) == 3


def test_user_id_with_placeholder_falls_back_to_columns(build_dataset, frame):
    dataset = build_dataset({"use": "user_id", "id": "shop", "placeholder": "s1", "columns": "colour"})
    assert_same_groups(dataset["user"], frame["shop"].where(frame["shop"] != "s1", frame["colour"]))
