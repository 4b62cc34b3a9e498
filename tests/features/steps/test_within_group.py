import numpy as np
import pandas as pd
import pytest
from step_helpers import assert_close

from foldwise import FoldwiseError


def compute_expected_stats(values, keys):
    groups = values.groupby(keys)
    zscores = (values - groups.transform("mean")) / groups.transform("std", ddof=0).replace(0, np.inf)
    return (groups.rank() - 0.5) / groups.transform("count"), zscores


def predict_rows(project, rows):
    project.write_model("m", "logistic", features="made")
    return project.predict("m", rows)["y"].to_numpy()


def test_within_group_with_ties_and_missing_values_matches_pandas(project, frame):
    frame["x"] = frame["x"].round(1).where(frame["z"] < 1)
    step = {"use": "within_group", "by": "shop", "columns": "x", "stats": ["rank", "zscore", "difference"]}
    dataset = project.write_competition(frame).build_dataset(step)
    assert_close(dataset["x_difference_in_shop"], frame["x"] - frame.groupby("shop")["x"].transform("mean"))
    ranks, zscores = compute_expected_stats(frame["x"], frame["shop"])
    assert_close(dataset["x_rank_in_shop"], ranks)
    assert_close(dataset["x_zscore_in_shop"], zscores)


def test_within_group_for_a_known_group_is_independent_of_the_batch(project, frame):
    project.write_competition(frame.drop(columns="when")).build_dataset({"use": "within_group", "by": "colour"})
    rows = frame[:3].assign(x=[0.123, 5.0, -5.0], colour="red")
    assert predict_rows(project, rows)[0] == pytest.approx(predict_rows(project, rows[:1])[0])


def test_within_group_by_default_keeps_train_and_test_queries_apart(project, frame):
    # The test rows reuse the query ids 0 to 9.
    frame = frame.drop(columns="when").assign(search=frame.index % 300 // 10)
    project.write_competition(frame, query="search")
    dataset = project.build_dataset({"use": "select", "columns": "x"}, {"use": "within_group"})
    ranks, zscores = compute_expected_stats(frame["x"], frame.index // 10)
    assert_close(dataset["x_rank_in_search"], ranks)
    assert_close(dataset["x_zscore_in_search"], zscores)
    one_query = predict_rows(project, pd.read_csv(project.root / "competition/test.csv")[:10].assign(search=999))
    assert_close(one_query, project.test_predictions("m")["y"][:10])


def test_within_group_without_by_or_query_raises(build_dataset):
    with pytest.raises(FoldwiseError, match="by: this key is required"):
        build_dataset({"use": "within_group"})
