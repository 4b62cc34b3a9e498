import numpy as np
import pytest
from helpers import simulate_table

from foldwise.models.score_interval import (
    compute_log_scale_bounds,
    estimate_standard_error,
    estimate_temporal_standard_error,
)

T_CRITICAL_VALUE = 2.093


@pytest.mark.parametrize("test_row_count", [100, 1_000, 20_000])
def test_standard_error_of_a_mean_loss_gives_nominal_coverage(test_row_count):
    rng, hits = np.random.default_rng(0), []
    for _ in range(1_000):
        blocks, test_score = rng.gamma(50, 1 / 50, 20), rng.gamma(test_row_count, 1 / test_row_count)
        margin = T_CRITICAL_VALUE * estimate_standard_error(blocks, 1_000 / test_row_count)
        hits.append(abs(test_score - blocks.mean()) < margin)
    assert 0.93 < np.mean(hits) < 0.985


def test_temporal_standard_error_covers_autocorrelated_scores_unlike_the_independent_one():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(500, 60))
    for index in range(1, 60):
        series[:, index] += 0.6 * series[:, index - 1]
    blocks, errors = series[:, 30:50], np.abs(series[:, 50:].mean(1) - series[:, 30:50].mean(1)) / T_CRITICAL_VALUE
    temporal = [estimate_temporal_standard_error(row, row.reshape(2, 10).mean(1), 2) for row in blocks]
    assert np.mean(errors < temporal) > 0.9
    assert np.mean(errors < [estimate_standard_error(row, 2) for row in blocks]) < 0.8


def test_log_scale_bounds_stay_positive_and_keep_the_width():
    low, high = compute_log_scale_bounds(4.0, 6.0)
    assert low > 0
    assert (low * high, high - low) == pytest.approx((16, 12))
    assert compute_log_scale_bounds(0.0, 0.0) == (0, 0)


def test_board_interval_narrows_with_more_test_rows_and_is_absent_without_any(project):
    project.write_model("m", "logistic")
    widths = []
    for test_row_count in (30, 3_000):
        frame = simulate_table(3_300)[: 300 + test_row_count].drop(columns="when")
        row = project.write_competition(frame, test_row_count).model().iloc[0]
        assert row["test_low"] < row["score"] < row["test_high"]
        widths.append(row["test_high"] - row["test_low"])
    assert widths[0] / widths[1] == pytest.approx(np.sqrt((1.25 + 10) / (1.25 + 0.1)), rel=0.05)
    assert project.write_competition(test_row_count=0).model()["test_low"].isna().all()


def test_expected_gain_predicts_the_test_score_of_averaged_trees(project):
    frame = simulate_table(4_000).drop(columns="when").assign(v=lambda table: np.log(table["v"]))
    project.write_competition(frame, 2_000, target="v", metric="rmse")
    project.write_model("tree", "decision_tree", params={"min_samples_leaf": 1, "max_depth": 30})
    project.write_ensemble("copy", "mean")
    row = project.blend().set_index("name").loc["tree"]
    test_score = np.sqrt(np.mean(np.square(project.test_predictions("tree")["v"].to_numpy() - frame["v"][2_000:])))
    gain = project.read_run_record("tree")["expected_gain"]
    assert test_score < 0.92 * row["score"]
    assert row["score"] * np.sqrt(1 - gain) == pytest.approx(test_score, rel=0.04)
    assert row["test_low"] < test_score < row["test_high"]
    assert project.read_run_record("copy")["expected_gain"] == pytest.approx(gain, rel=1e-3)
