import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError
from foldwise.competition import metrics
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.storage.columns import Column

# The target `v` is the row index, which tells a metric which rows it scores. Times are not in row order.
FRAME = simulate_table().assign(
    v=np.arange(400),
    w=np.arange(400) % 7 + 1,
    user=[f"u{n % 37}" for n in range(400)],
    when=pd.Timestamp(0) + pd.to_timedelta(np.arange(400) * 7 % 400, "D"),
)


def record_metric_calls(project, monkeypatch, **settings):
    """Build a model and a blend, and return the rows of FRAME and the metadata for each call of the metric."""
    monkeypatch.setitem(metrics.METRICS, "recording", None)
    calls = []

    class RecordingMetric(metrics.regression.Rmse):
        name = "recording"

        def compute_score(self, y_true, y_pred, metadata=NO_METADATA):
            calls.append((FRAME.iloc[y_true[:, 0].astype(int)], metadata))
            return super().compute_score(y_true, y_pred)

    project.write_competition(FRAME, target="v", metric="recording", **settings)
    project.write_model("a", "ridge")
    project.write_model("b", "ridge", params={"alpha": 100.0})
    project.write_ensemble("blend", "hill_climb")
    project.blend()
    # Each of the three runs scores at least two folds and twenty interval blocks.
    assert len(calls) >= 3 * 22
    return calls


def test_metric_under_group_validation_receives_weights_and_groups(project, monkeypatch):
    validation = {"scheme": "group", "column": "user", "folds": 2, "repeats": 2}
    user_groups = set()
    for rows, metadata in record_metric_calls(project, monkeypatch, weight="w", validation=validation):
        assert metadata.weights.tolist() == rows["w"].tolist()
        assert metadata.times is None
        user_groups.update(zip(rows["user"], metadata.groups, strict=True))
    assert len(user_groups) == len({group for _, group in user_groups}) == 37


def test_metric_under_time_validation_receives_times(project, monkeypatch):
    validation = {"scheme": "time", "column": "when", "window": "60d"}
    for rows, metadata in record_metric_calls(project, monkeypatch, validation=validation):
        assert metadata.times.tolist() == (rows["when"] - pd.Timestamp(0)).dt.total_seconds().tolist()
        assert metadata.weights is None
        assert metadata.groups is None


def test_take_rows_composes_positions():
    metadata = RowMetadata({"weights": Column.from_numbers(np.arange(10.0))}, range(2, 8))
    assert metadata.take_rows(np.array([5, 0, 3])).take_rows(range(1, 3)).weights.tolist() == [2, 5]


def test_take_rows_without_columns_has_no_values():
    metadata = NO_METADATA.take_rows(np.array([4, 2]))
    assert (metadata.weights, metadata.groups, metadata.times) == (None, None, None)


def test_extra_rows_without_weights_get_weight_one(project):
    project.write_file("competition/more.csv", FRAME[:2].drop(columns="w"))
    competition = project.write_competition(FRAME, weight="w", extra="more.csv").create_builder().competition
    assert competition.get_row_metadata(range(298, 302)).weights.tolist() == [5, 6, 1, 1]


@pytest.mark.parametrize("weight", [-1, np.nan])
def test_invalid_weight_raises_with_its_row(project, weight):
    project.write_competition(FRAME.assign(w=FRAME["w"].mask(FRAME.index == 4, weight)), weight="w")
    with pytest.raises(FoldwiseError, match="'w' is missing or negative in data row 5"):
        project.create_builder().competition.get_row_metadata(range(10))
