import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError

TEST_IDS = simulate_table()["id"][300:].astype(str).tolist()


def write_competition_with_sample(project, sample_columns, frame=None, **settings):
    project.write_file("competition/sample.csv", pd.DataFrame(sample_columns))
    project.write_competition(frame, sample="sample.csv", **settings).write_model("m", "logistic")


def simulate_multiclass_table():
    frame = simulate_table()
    return frame.assign(y=np.array(["low", "mid", "top"])[np.digitize(frame["v"], [15, 30])])


def test_submission_with_zero_padded_ids_keeps_their_text_and_sample_order(project):
    ids = [f"{10**19 + index:021d}" for index in range(400)]
    write_competition_with_sample(project, {"ID": ids[:299:-1], "Probability": 0.5}, simulate_table().assign(id=ids))
    submission = project.read_submission("m")
    assert list(submission) == ["ID", "Probability"]
    assert submission["ID"].tolist() == ids[:299:-1]
    expected = project.test_predictions("m")["y"][::-1]
    np.testing.assert_allclose(submission["Probability"].astype(float), expected, rtol=1e-6)


@pytest.mark.parametrize("prefix", ["", "y_"])
def test_submission_with_class_columns_fills_them_by_name(project, prefix):
    classes = ("top", "low", "mid")
    sample_columns = {"id": TEST_IDS} | {prefix + name: 0 for name in classes}
    write_competition_with_sample(project, sample_columns, simulate_multiclass_table())
    submission, predictions = project.read_submission("m"), project.test_predictions("m")
    for name in classes:
        np.testing.assert_allclose(submission[prefix + name].astype(float), predictions[name], rtol=1e-6)


@pytest.mark.parametrize(
    ("train_labels", "sample_label", "expected"),
    [
        (["no", "yes"], "no", {"no", "yes"}),
        ([0.0, 1.0], "0", {"0", "1"}),
        ([False, True], "false", {"false", "true"}),
        ([-1, 7], "7", {"-1", "7"}),
    ],
)
def test_submission_with_labels_uses_sample_notation(project, train_labels, sample_label, expected):
    frame = simulate_table()
    frame["y"] = np.array(train_labels)[frame["y"]]
    write_competition_with_sample(project, {"id": TEST_IDS, "y": sample_label}, frame, metric="accuracy")
    assert set(project.read_submission("m")["y"]) == expected


def test_submission_under_map_at_k_lists_labels_by_descending_probability(project):
    frame = simulate_multiclass_table()
    write_competition_with_sample(project, {"id": TEST_IDS, "y": "low mid"}, frame, metric="map@2")
    expected = [" ".join(row.nlargest(2).index) for _, row in project.test_predictions("m").iterrows()]
    assert project.read_submission("m")["y"].tolist() == expected


def test_submission_without_test_ids_matches_sample_ids_as_row_numbers(project):
    frame = simulate_table().drop(columns="id")
    write_competition_with_sample(project, {"Row": range(100, 0, -1), "y": 0}, frame, id=None)
    actual = project.read_submission("m")["y"].astype(float)
    np.testing.assert_allclose(actual, project.test_predictions("m")["y"][::-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("sample_columns", "frame", "message"),
    [
        ({"id": TEST_IDS[1:], "y": 0}, None, "test.csv has the ids '1300', which sample.csv lacks"),
        ({"id": [*TEST_IDS[1:], TEST_IDS[1]], "y": 0}, None, "repeats the ids '1301'"),
        ({"id": TEST_IDS, "low": 0, "mid": 0}, simulate_multiclass_table(), "no column for the classes 'top'"),
    ],
)
def test_submission_with_mismatched_sample_raises_and_writes_nothing(project, sample_columns, frame, message):
    write_competition_with_sample(project, sample_columns, frame)
    with pytest.raises(FoldwiseError, match=message):
        project.blend("m")
    assert not project.list_entries("submissions")
