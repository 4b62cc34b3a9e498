"""Target transforms by series, and recursive models."""

import numpy as np
import pandas as pd
import pytest
from forecast_projects import create_panel, write_forecast

from foldwise.errors import FoldwiseError

HORIZON = 12
TREES = {"rounds": 60, "patience": 0, "learning_rate": 0.3, "column_share": 1.0, "min_rows": 5}
UNSAMPLED_TREES = TREES | {"row_share": 1.0, "split_share": 1.0}
STEPS = [{"use": "horizon"}, {"use": "last_values"}, {"use": "rolling", "windows": [7]}, {"use": "calendar"}]
LINEAR = {"kind": "ridge", "params": {"alpha": 1e-9}}


def forecast_test_rows(project, steps=STEPS, kind="boost", **settings):
    project.write_recipe("history", *steps)
    project.write_model("model", kind, features="history", **{"params": TREES if kind == "boost" else {}} | settings)
    return project.test_predictions("model", validate=False).to_numpy().squeeze()


def simulate_growth():
    """Return four series with a weekly cycle, which grow linearly at their own rates."""
    periods = np.arange(200)
    return create_panel(np.array([[1], [3], [10], [30]]) * (20 + periods + 3.0 * (periods % 7 == 0)))


def test_trees_follow_a_trend_only_with_a_transform(project):
    expected = write_forecast(project, simulate_growth(), HORIZON)["sales"].to_numpy()

    def compute_error(transform):
        return np.abs(forecast_test_rows(project, series_transform=transform) - expected).sum() / expected.sum()

    transforms = ["ratio", "level", "difference", "seasonal_difference", "trend", ["ratio", "trend"], ["log", "level"]]
    errors = {str(transform): compute_error(transform) for transform in transforms}
    assert max(errors.values()) < 0.012 < 0.03 < compute_error([]), errors


@pytest.mark.parametrize(("metric", "growth"), [("rmse", 1.02), ("mae", 1.02), ("smape", 0.98)])
def test_ratio_weights_follow_the_metric(project, metric, growth):
    # One large series grows and three small ones shrink. A constant ratio must choose between them.
    values = np.array([[1e4], [1], [1], [1]]) * np.array([[1.02], [0.98], [0.98], [0.98]]) ** np.arange(40)
    write_forecast(project, create_panel(values), 1, metric=metric)
    forecasts = forecast_test_rows(project, kind="constant", series_transform="ratio", series_window=1)
    np.testing.assert_allclose(forecasts / values[:, -2], growth, rtol=1e-3)


@pytest.mark.parametrize("metric", ["mae", "smape", "rmspe"])
def test_ratio_model_is_robust_to_a_jump_from_zero(project, metric):
    values = np.array([[1e4], [1], [1], [1]]) * np.where(np.arange(140) % 7 == 3, 0.5, 1)
    values[0, :20] = 0
    test = write_forecast(project, create_panel(values), 7, metric=metric)
    np.testing.assert_allclose(forecast_test_rows(project, series_transform="ratio"), test["sales"], rtol=0.15)


@pytest.mark.parametrize("transform", ["ratio", ["log", "level"], ["ratio", "difference", "trend"]], ids=str)
def test_transform_handles_zero_negative_and_new_series(project, transform):
    values = np.array([[0], [100], [-50], [0], [30], [30]]) + np.zeros(90)
    values[0, ::30], values[5, :-7] = 1, np.nan
    test = write_forecast(project, create_panel(values), 7, metric="mae")
    forecasts = forecast_test_rows(project, series_transform=transform)
    # The new series gets the level of the other item in its store.
    is_new = ((test["store"] == 2) & (test["item"] == 1)).to_numpy()
    np.testing.assert_allclose(forecasts[~is_new], test["sales"][~is_new], atol=0.5, rtol=0.1)
    np.testing.assert_allclose(forecasts[is_new], 30, rtol=0.2)


def test_ratio_scales_each_of_several_targets(project):
    frame = simulate_growth().assign(returns=lambda frame: frame["sales"] / 1_000)
    test = write_forecast(project, frame, HORIZON, target=["sales", "returns"])
    forecasts = forecast_test_rows(project, series_transform="ratio")
    np.testing.assert_allclose(forecasts, test[["sales", "returns"]], rtol=0.03)


@pytest.fixture
def oscillations(project):
    """The rows of four series that follow y[t] = 1.8 y[t-1] - y[t-2] + push[t] exactly, and a recursive model."""
    rng = np.random.default_rng(0)
    pushes, values = rng.integers(0, 2, (4, 120)), rng.normal(size=(4, 120))
    for period in range(2, 120):
        values[:, period] = 1.8 * values[:, period - 1] - values[:, period - 2] + pushes[:, period]
    frame = create_panel(values).assign(push=pushes.T.ravel())
    write_forecast(project, frame[: 4 * 100], HORIZON)
    project.write_recipe(
        "lags", {"use": "series_lag", "lags": [1, 2]}, {"use": "select", "columns": ["push", "sales_*"]}
    )
    project.write_model("model", **LINEAR, features="lags", recursive=True, train_where="date >= DATE '2021-01-03'")
    return frame


def test_recursive_model_reproduces_an_autoregression_in_folds_and_in_test(project, oscillations):
    assert project.model("model")["score"][0] < 1e-3
    np.testing.assert_allclose(project.test_predictions("model")["sales"], oscillations["sales"][352:400], atol=1e-3)


def test_recursive_prediction_of_one_row_and_after_newer_history_is_exact(project, oscillations):
    for rows, history in ((oscillations[399:400], None), (oscillations[400:448], oscillations[352:400])):
        forecasts = project.predict("model", rows.drop(columns="sales"), history)
        np.testing.assert_allclose(forecasts["sales"], rows["sales"], atol=1e-3)


def test_recursive_model_forecasts_through_a_gap(project):
    frame = simulate_growth()
    test = write_forecast(project, frame[~frame["date"].isin(pd.date_range(end="2021-07-14", periods=9))], 5)
    options = {"recursive": True, "series_transform": ["ratio", "difference"], "params": UNSAMPLED_TREES}
    np.testing.assert_allclose(forecast_test_rows(project, **options), test["sales"], rtol=0.015)


def test_direct_model_predicts_new_series_and_follows_newer_history(project):
    frame = simulate_growth()
    write_forecast(project, frame[: 4 * 160], HORIZON)
    project.write_recipe("history", *STEPS, {"use": "rolling", "by": "store", "windows": [7]})
    project.write_model("model", "boost", features="history", series_transform="ratio", params=UNSAMPLED_TREES)
    rows = frame[4 * 180 : 4 * 185]
    forecasts = project.predict("model", rows.drop(columns="sales"), frame[4 * 148 : 4 * 180])
    np.testing.assert_allclose(forecasts["sales"], rows["sales"], rtol=0.03)
    new_row = frame[4 * 148 :].iloc[[3]]
    forecast = project.predict("model", new_row.drop(columns="sales").assign(item=7))["sales"].item()
    assert forecast == pytest.approx(frame[4 * 148 :]["sales"].iloc[2:4].mean(), rel=0.2)


def test_predictions_without_validation_equal_the_refit_and_store_no_run(project):
    write_forecast(project, simulate_growth(), HORIZON)
    forecasts = forecast_test_rows(project, series_transform="ratio", postprocess=["round"])
    assert not project.list_entries("runs/results")
    np.testing.assert_array_equal(forecasts, project.test_predictions("model")["sales"])
    project.write_ensemble("blend", "mean", members=["model"])
    with pytest.raises(FoldwiseError, match="blend is not a model that can be fitted"):
        project.test_predictions("blend", validate=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"series_transform": ["level", "difference"]}, "both subtract a past value"),
        ({"series_transform": "ratios"}, "Did you mean 'ratio'"),
        ({"series_window": 7}, "needs a transform"),
        ({"series_transform": "log", "target_transform": "sqrt"}, "contradicts target_transform='sqrt'"),
        ({"recursive": True, "per": "store"}, "Remove `per`"),
        ({"series_transform": "difference", "params": {"loss": "poisson"}}, "cannot fit residuals from an offset"),
    ],
)
def test_invalid_options_raise_with_the_cause(project, settings, message):
    write_forecast(project, simulate_growth(), HORIZON)
    with pytest.raises(FoldwiseError, match=message):
        forecast_test_rows(project, **settings)


def test_recursive_model_under_a_metric_that_ignores_zeros_keeps_its_level(project):
    values = np.array([[100], [200], [300], [400]]) * (np.arange(100) % 7 < 5)
    test = write_forecast(project, create_panel(values), 21, metric="rmspe")
    forecasts = forecast_test_rows(project, kind="constant", series_transform="ratio", recursive=True)
    is_open = test["sales"] > 0
    np.testing.assert_allclose(forecasts[is_open], test["sales"][is_open], rtol=0.01)
