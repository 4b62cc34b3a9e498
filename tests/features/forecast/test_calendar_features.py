"""The steps `calendar`, `fourier` and `holidays`."""

import numpy as np
import pandas as pd
import pytest
from forecast_projects import build_features, create_panel, write_forecast

from foldwise.errors import FoldwiseError

HOLIDAY_OUTPUTS = ["holiday_count", "holiday_days_since", "holiday_days_until", "holiday_offset", "holiday_name"]


@pytest.fixture
def daily_project(project):
    frame = create_panel(np.arange(4 * 60.0).reshape(4, 60), "2021-06-01")
    write_forecast(project, frame.assign(country=np.where(frame["store"] == 0, "united states", "FR")), 5)
    return project


def read_row(features, date, store=0):
    return features[(features["date"] == date) & (features["store"] == store)].iloc[0]


def test_calendar_parts_describe_the_date(daily_project):
    categories = {"use": "calendar", "parts": ["days_to_month_end"], "role": "category"}
    row = read_row(build_features(daily_project, {"use": "calendar"}, categories), "2021-07-04")
    expected = {"day_of_week": 7, "day_of_month": 4, "day_of_year": 185, "month": 7, "year": 2021}
    assert row.filter(like="calendar_").to_dict() == {
        f"calendar_{part}": value for part, value in (expected | {"days_to_month_end": "27"}).items()
    }


def test_monthly_defaults_have_a_yearly_cycle_without_aliased_terms(project):
    write_forecast(project, create_panel(np.arange(96.0).reshape(2, 48), frequency="MS"), 6)
    features = build_features(project, {"use": "fourier", "order": 9}, {"use": "series_lag", "lags": ["1y"]})
    terms = features.filter(regex="^(sin|cos)_").to_numpy()
    assert terms.shape[1] == np.linalg.matrix_rank(terms) == 11
    np.testing.assert_array_equal(terms[24:], terms[:-24])
    assert features["sales_lag_1y"].iloc[-1] == 95 - 12


def test_library_holidays_follow_the_country_of_each_series(daily_project):
    features = build_features(daily_project, {"use": "holidays", "country_column": "country", "days": 3})
    assert read_row(features, "2021-07-04")[HOLIDAY_OUTPUTS].tolist() == [1, 0, 0, 0, "Independence Day"]
    assert read_row(features, "2021-07-12", 1)[HOLIDAY_OUTPUTS[:4]].tolist() == [0, 4, 2, -2]
    assert read_row(features, "2021-07-04", 1)[HOLIDAY_OUTPUTS[3:]].isna().all()


def test_file_holidays_apply_to_matching_series_or_to_all(daily_project):
    rows = "day,store,event,cancelled\n2021-06-10,,fair,0\n2021-06-20,1,sale,0\n2021-07-01,,rally,1\n2021-07-02,,,0\n"
    daily_project.write_file("competition/events.csv", rows)
    step = {"use": "holidays", "file": "events.csv", "name": "event", "on": "store", "where": "cancelled = 0"}
    holidays = build_features(daily_project, step).query("holiday_count == 1 and item == 0")
    actual = list(zip(holidays["date"].dt.day, holidays["store"], holidays["holiday_name"], strict=True))
    assert actual == [(10, 0, "fair"), (10, 1, "fair"), (20, 1, "sale")]


def test_weekly_period_counts_the_holidays_within_it(project):
    write_forecast(project, create_panel(np.arange(40.0).reshape(2, 20), "2019-10-07", "7D"), 2)
    features = build_features(project, {"use": "holidays", "country": "GB", "subdivision": "ENG"})
    assert [
        read_row(features, date)["holiday_count"] for date in pd.date_range("2019-12-16", periods=3, freq="7D")
    ] == [0, 2, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "exactly one of country"),
        ({"country": "Japn"}, "no country 'Japn'. Did you mean 'Japan'"),
        ({"country": "US", "subdivision": "XX"}, "subdivision='XX'"),
        ({"country": "US", "where": "a = 1"}, "where: this key needs file"),
        ({"file": "train.csv", "where": "sales < 0"}, "no row with a date"),
    ],
)
def test_invalid_holidays_raise_with_the_cause(daily_project, settings, message):
    with pytest.raises(FoldwiseError, match=message):
        build_features(daily_project, {"use": "holidays", **settings})
