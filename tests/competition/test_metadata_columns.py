import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError

FRAME = simulate_table().assign(holiday=np.arange(400) % 5 == 0, region=np.resize(["north", "south", "east"], 400))


def load_competition(project, frame=FRAME, **settings):
    return project.write_competition(frame, **settings).create_builder().competition


@pytest.mark.parametrize("exclude", [["y"], ["y", "holiday"]])
def test_score_weight_expression_weighs_the_score(project, exclude):
    score_weight = "CASE WHEN holiday THEN 5 ELSE 1 END"
    project.write_competition(FRAME, target="v", metric="mae", score_weight=score_weight, exclude=exclude)
    project.write_model("m", "ridge")
    rows = FRAME[:300].assign(error=abs(FRAME["v"][:300] - project.oof("m").to_numpy()[:, 0]))
    folds = rows.groupby(project.folds()["fold"].to_numpy())
    expected = np.mean([np.average(fold["error"], weights=1 + 4 * fold["holiday"]) for _, fold in folds])
    assert project.board()["score"].tolist() == pytest.approx([expected])


def test_custom_metric_receives_weights_and_the_columns_that_it_names(project):
    source = (
        "def metric(y_true, y_pred, id, weights, *, region=None, x=2, groups=None):\n"
        "    return float(((region == 'north') * id * weights).sum() * x + (groups is not None))\n"
    )
    project.write_file("competition/custom.py", source)
    metric = {"use": "custom.py:metric", "better": "lower", "needs": "probability"}
    competition = load_competition(project, metric=metric, score_weight="id + 1", exclude=["v", "region"])
    rows, ids = np.array([0, 1, 3, 6]), FRAME["id"][[0, 3, 6]]
    score = competition.metric.compute_score(np.ones((4, 1)), np.ones((4, 1)), competition.get_row_metadata(rows))
    assert score == 2 * (ids * (ids + 1)).sum()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score_weight": "x"}, "score_weight 'x' is missing or negative in data row"),
        ({"score_weight": "holidy * 2"}, "score_weight: .*holidy"),
        ({"target": "v", "metric": "concordance", "event": "region"}, "event 'region', .* is neither 0 nor 1"),
        ({"target": "v", "metric": "rmse", "event": "holiday"}, "event needs the metric concordance"),
        ({"target": "v", "metric": "rmse", "quantiles": [0.5]}, "quantiles needs the metric pinball"),
    ],
)
def test_invalid_metadata_setting_raises(project, settings, message):
    with pytest.raises(FoldwiseError, match=message):
        load_competition(project, **settings).get_row_metadata(range(1))


def test_fold_without_the_last_class_is_macro_averaged(project):
    frame = pd.DataFrame({"id": range(400), "x": FRAME["x"], "y": [0, 0, 0, 1] * 99 + [0, 0, 1, 2]})
    project.write_competition(frame, metric="recall", test_row_count=0)
    project.write_model("m", "constant")
    project.model()
    # A constant has a recall of 1 on one class and 0 on each other class.
    assert set(np.round(project.create_builder().require_run("m").record["fold_scores"], 3)) == {0.5, 0.333}
