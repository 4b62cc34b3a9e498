import pytest
from step_helpers import assert_close

from foldwise import FoldwiseError


def test_history_steps_cut_off_training_rows_at_whole_windows(project, frame):
    validation = {"scheme": "time", "column": "when", "window": "1d", "folds": 1}
    project.write_competition(frame, target="v", metric="rmse", validation=validation)
    dataset = project.build_dataset(
        {"use": "lag", "by": "colour", "lags": [2], "rolling": [3]},
        {"use": "past_rate", "columns": "colour", "smoothing": 2.0},
    )
    columns = ["target_lag_2_by_colour", "target_mean_3_by_colour", "colour_past_rate"]
    first_valid_row = project.create_builder().competition.folds.splits[0].valid_rows[0]
    for row in (40, 150, first_valid_row - 1, first_valid_row, 299):
        # Rows are hourly, so a window is 24 rows.
        history = frame[: first_valid_row + 24 * min((row - first_valid_row) // 24, 0)]
        targets = history["v"][history["colour"] == frame["colour"][row]]
        rate = (targets.sum() + 2 * history["v"].mean()) / (len(targets) + 2)
        assert_close(dataset.loc[row, columns].astype(float), [targets.iloc[-2], targets.iloc[-3:].mean(), rate])


def test_history_step_without_time_validation_raises(build_dataset):
    with pytest.raises(FoldwiseError, match="needs the validation scheme 'time'"):
        build_dataset({"use": "past_rate"})
