from step_helpers import assert_close


def test_row_stats_and_arithmetic_match_pandas(build_dataset, frame):
    dataset = build_dataset(
        {"use": "row_stats", "stats": ["max"]},
        {"use": "arithmetic", "pairs": [["x", "z"]], "operations": ["/", "-"]},
    )
    assert_close(dataset["row_max"], frame[["x", "z"]].max(axis=1))
    assert_close(dataset["x/z"], frame["x"] / frame["z"])
    assert_close(dataset["x-z"], frame["x"] - frame["z"])


def test_expression_in_polars_reads_earlier_sql_output(build_dataset, frame):
    dataset = build_dataset({"use": "expression", "add": {"a": "x * 2", "b": "pl.col('a').mean().over('colour')"}})
    assert_close(dataset["b"], 2 * frame.groupby("colour")["x"].transform("mean"))


def test_arithmetic_with_random_computes_the_formula_in_each_name(project, frame):
    frame = frame.assign(count=frame.index % 3)
    step = {"use": "arithmetic", "operations": ["+", "-", "*", "/"], "orders": [2, 3], "random": 40}
    dataset = project.write_competition(frame).build_dataset(step)
    names = [name for name in dataset if name not in frame]
    assert (len(names), sum("(" in name for name in names)) == (40, 28)
    for name in names:
        expected = frame.eval(name)
        assert_close(dataset[name], expected.where(expected.abs() < float("inf")))
