def test_drop_steps_remove_constant_duplicate_and_correlated_columns(project, frame):
    redundant = {"constant": 1, "duplicate": frame["colour"].str.upper(), "similar": frame["x"] * 3 + frame["z"] / 100}
    project.write_competition(frame.assign(**redundant))
    dataset = project.build_dataset({"use": "drop_constant"}, {"use": "drop_duplicate"}, {"use": "drop_correlated"})
    assert list(dataset) == ["x", "z", "colour", "when", "shop"]
