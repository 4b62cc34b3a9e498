import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError

FRAME = simulate_table().assign(user=[f"u{index % 7}" for index in range(400)])
EVENTS = simulate_table(500, seed=1).assign(user=[f"u{index % 6}" for index in range(500)])[["user", "when", "x"]]
JOIN = {"use": "join", "file": "events.csv", "on": ["user"], "columns": ["x"]}
STATS = {"mean": "mean", "std": "std", "min": "min", "max": "max", "median": "median", "distinct": "nunique"}


def write_competition(project, events=EVENTS, **validation):
    project.write_file("competition/events.csv", events.sample(frac=1, random_state=0))
    return project.write_competition(FRAME, validation=validation or {"scheme": "time", "column": "when"})


@pytest.mark.parametrize("time_name", ["when", "logged"])
def test_stats_cover_only_strictly_earlier_rows_even_if_the_time_was_dropped(project, time_name):
    write_competition(project, EVENTS.rename(columns={"when": time_name}))
    dataset = project.build_dataset({"use": "drop", "columns": ["when"]}, JOIN | {"stats": ["count", *STATS]})
    for row in (0, 5, 6, 14, 100, 149):
        values = EVENTS["x"][(EVENTS["user"] == FRAME["user"][row]) & (EVENTS["when"] < FRAME["when"][row])]
        assert dataset["events_count"][row] == len(values)
        actual = [dataset[f"events_x_{stat}"][row] for stat in STATS]
        assert actual == pytest.approx(values.agg(list(STATS.values())).tolist(), abs=1e-5, nan_ok=True)


@pytest.mark.parametrize("scheme", ["time", "kfold"])
@pytest.mark.parametrize(("step", "expected_count"), [({}, 2), ({"time": False}, 84)])
def test_later_rows_count_only_if_they_are_declared_known(project, scheme, step, expected_count):
    write_competition(project, **({} if scheme == "time" else {"scheme": scheme}))
    assert project.build_dataset(JOIN | {"stats": ["count"]} | step)["events_count"][7] == expected_count


def test_new_rows_get_the_predictions_of_test_rows(project):
    write_competition(project).write_recipe("joined", JOIN | {"stats": ["count", "mean"]})
    project.write_model("m", "logistic", features="joined")
    expected = project.read_submission("m")["y"].astype(float)
    assert np.allclose(
        project.predict("m", pd.read_csv(project.root / "competition/test.csv"))["y"], expected, atol=1e-5
    )


def test_time_of_another_kind_raises_with_the_remedy(project):
    with pytest.raises(FoldwiseError, match=r"'when' cannot be compared with 'id' of the main table\. Set `time`"):
        write_competition(project, scheme="time", column="id").build_dataset(JOIN | {"stats": ["count"]})
