"""The steps on a column's history, against slow references."""

import numpy as np
import pandas as pd
import pytest
from forecast_projects import build_features, create_panel, write_forecast

from foldwise.errors import FoldwiseError

DAY = pd.Timedelta(days=1)
STATISTICS = {
    "mean": pd.Series.mean,
    "sum": lambda window: window.sum(min_count=1),
    "std": pd.Series.std,
    "min": pd.Series.min,
    "max": pd.Series.max,
    "median": pd.Series.median,
    "nonzero": lambda window: (window != 0).mean(),
}


@pytest.fixture
def panel(project):
    """Four daily series across a leap day, with zeros, holes, a late start, a known price and past-only visits."""
    rng = np.random.default_rng(0)
    values = rng.poisson(1.5, (4, 430)).astype(float)
    values[:, :-10][rng.random((4, 420)) < 0.15] = np.nan
    values[3, :400] = np.nan
    frame = create_panel(values, "2019-02-01")
    frame = frame.assign(price=rng.integers(1, 99, len(frame)), visits=rng.integers(1, 99, len(frame)))
    write_forecast(project, frame.assign(weather=rng.choice(["rain", "sun"], len(frame))), 10, ["visits", "weather"])
    return frame


def iter_checked_rows(features, panel, column="sales", by=("store", "item")):
    """Yield some training and test rows, each with the values of `column` that its origin knew, by date."""
    for _, row in pd.concat([features[:6], features[-100::5]]).iterrows():
        known = panel[(panel[list(by)] == row[list(by)]).all(axis=1) & (panel["date"] <= row["origin"])]
        yield row, known.groupby("date")[column].mean()


def assert_features_equal(row, expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5, abs=1e-6, nan_ok=True)


def test_lags_are_aligned_to_the_date_and_missing_after_the_origin(project, panel):
    steps = [{"use": "series_lag", "lags": [1, "1w", "52w", "1y", "1mo"]}, {"use": "horizon"}]
    features = build_features(
        project, *steps, {"use": "seasonal_lag"}, {"use": "last_values"}, {"use": "since_nonzero"}
    )
    offsets = {1: DAY, "1w": 7 * DAY, "52w": 364 * DAY, "1y": pd.DateOffset(years=1), "1mo": pd.DateOffset(months=1)}
    assert set(features["horizon"][:-40]) == set(range(1, 11))
    for row, known in iter_checked_rows(features, panel):
        expected = {f"sales_lag_{name}": known.get(row["date"] - offset, np.nan) for name, offset in offsets.items()}
        latest, same_weekday = (
            [*values[::-1], np.nan, np.nan]
            for values in (known, known[known.index.day_of_week == row["date"].weekday()])
        )
        expected |= {"sales_last_1": latest[0], "sales_last_2": latest[1], "sales_season7_lag_2": same_weekday[1]}
        expected["sales_since_nonzero"] = (row["origin"] - known[known != 0].index.max()).days
        assert_features_equal(row, expected | {"horizon": (row["date"] - row["origin"]).days})


@pytest.mark.parametrize(("column", "by"), [("sales", None), ("visits", ["store"]), ("sales", [])], ids=str)
def test_window_statistics_equal_reference(project, panel, column, by):
    source = {"columns": column} | ({} if by is None else {"by": by})
    features = build_features(
        project,
        {"use": "rolling", "windows": ["3w"], "stats": [*STATISTICS, "slope"], **source},
        {"use": "seasonal_rolling", "counts": [3], "stats": ["mean", "max"], **source},
        {"use": "ewm", "halflives": [2], **source},
        {"use": "lag_window", "lags": [7], "radii": [3], **source},
    )
    suffix = "" if by is None else f"_by_{by[0] if by else 'all'}"
    for row, known in iter_checked_rows(features, panel, column, ("store", "item") if by is None else by):
        ages, lags = (row["origin"] - known.index).days, (row["date"] - known.index).days
        window, same_weekday = known[ages < 21], known[(ages < 21) & (lags % 7 == 0)]
        expected = {f"{name}_3w": compute(window) for name, compute in STATISTICS.items()}
        if len(window) > 1:
            expected["slope_3w"] = np.polyfit(-ages[ages < 21], window, 1)[0]
            expected["ewm_2"] = np.average(known, weights=0.5 ** (ages.to_numpy() / 2) * (ages < 16))
        expected |= {"season7_mean_3": same_weekday.mean(), "season7_max_3": same_weekday.max()}
        expected["lag_7_mean_3"] = known[abs(lags - 7) <= 3].mean()
        expected["lag_7_change"] = expected["lag_7_mean_3"] / known[(ages >= 7) & (ages < 7 + 28)].mean()
        assert_features_equal(row, {f"{column}_{name}{suffix}": value for name, value in expected.items()})


def test_known_column_has_leads_and_windows_beyond_the_origin(project, panel):
    lags = {"use": "series_lag", "columns": "price", "lags": [1], "leads": ["2d"]}
    features = build_features(project, lags, {"use": "rolling", "columns": "price", "windows": [3]})
    for row, prices in iter_checked_rows(features.assign(origin=panel["date"].max()), panel, "price"):
        expected = {"price_lag_1": prices.get(row["date"] - DAY, np.nan)}
        expected["price_lead_2d"] = prices.get(row["date"] + 2 * DAY, np.nan)
        assert_features_equal(row, expected | {"price_mean_3": prices[row["date"] - 2 * DAY : row["date"]].mean()})


def test_lag_of_past_category_is_a_category(project, panel):
    features = build_features(project, {"use": "last_values", "columns": "past", "count": 1})
    train = pd.read_csv(project.root / "competition/train.csv")
    expected = train.groupby(["store", "item"])["weather"].last()
    assert features[-4:].set_index(["store", "item"])["weather_last_1"].tolist() == expected.tolist()


def test_history_of_target_under_rmsle_is_on_the_log_scale(project):
    write_forecast(project, create_panel(np.tile([0.0, 99.0], (2, 20))), 2, metric="rmsle")
    features = build_features(project, {"use": "rolling", "windows": [2]})
    assert features["sales_mean_2"].iloc[-1] == pytest.approx(np.log(100) / 2)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"use": "series_lag", "leads": [1]}, "'sales' is not known in advance"),
        ({"use": "series_lag", "lags": [0]}, "0 is not a duration"),
        ({"use": "series_lag", "lags": ["1 year"]}, "'1 year' is not a duration"),
        ({"use": "rolling", "windows": ["3h"]}, "'3h' is shorter than one period of frequency='day'"),
        ({"use": "rolling", "by": "price"}, "'price' varies within a series"),
        ({"use": "rolling", "columns": "weather"}, "'weather' has role='category'"),
        ({"use": "rolling", "columns": "visitz"}, "Did you mean 'visits'"),
        ({"use": "series_lag", "columns": "sales_last_1", "leads": [1]}, "'sales_last_1' is a forecast feature"),
    ],
)
def test_invalid_step_raises_with_the_cause(project, panel, step, message):
    with pytest.raises(FoldwiseError, match=message):
        build_features(project, {"use": "last_values"}, step)


def test_forecast_step_without_forecast_raises(project):
    with pytest.raises(FoldwiseError, match=r"needs a \[forecast\] table"):
        project.write_competition().build_dataset({"use": "rolling"})
