from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from forecast_helpers import create_forecast_competition

from foldwise.errors import FoldwiseError


def list_times(start, count, interval):
    return pl.select(pl.lit(start).dt.offset_by(pl.format(interval, pl.int_range(count)))).to_series().to_list()


def list_iso_weeks(count):
    return [(date(2019, 12, 30) + timedelta(weeks=index)).isocalendar() for index in range(count)]


DAYS = list_times(date(2020, 2, 3), 60, "{}d")
MONTHS = list_times(date(2018, 11, 1), 40, "{}mo")
# The columns, and the expected frequency, season and first period.
TIME_COLUMNS = {
    "days": ({"date": DAYS}, "day", 7, "2020-02-03"),
    "business days": ({"date": [day for day in DAYS if day.weekday() < 5]}, "business_day", 5, "2020-02-03"),
    "hours": ({"date": list_times(datetime(2020, 1, 1, 5), 60, "{}h")}, "hour", 24, "2020-01-01 05:00:00"),
    "quarter hours": ({"date": list_times(datetime(2020, 1, 1), 900, "{}m")[::15]}, "15m", 96, "2020-01-01"),
    "weeks": ({"date": list_times(date(2020, 1, 3), 60, "{}w")}, "week", 52, "2020-01-03"),
    "four weeks": ({"date": list_times(date(2020, 1, 3), 40, "{}w")[::4]}, "4w", 13, "2020-01-03"),
    "weeks that restart each year": (
        {"date": [date(year, 1, 1) + timedelta(weeks=week) for year in range(1999, 2009) for week in range(52)]},
        "week_of_year",
        52,
        "1999-01-01",
    ),
    "month ends": ({"date": [day - timedelta(1) for day in MONTHS]}, "month", 12, "2018-10-01"),
    "quarters": ({"date": MONTHS[2::3]}, "quarter", 4, "2019-01-01"),
    "years": ({"year": list(range(1990, 2020))}, "year", 1, "1990-01-01"),
    "month labels": ({"date": [day.strftime("%b %Y") for day in MONTHS]}, "month", 12, "2018-11-01"),
    "quarter labels": ({"date": [f"{2000 + n // 4}Q{n % 4 + 1}" for n in range(30)]}, "quarter", 4, "2000-01-01"),
    "step labels": ({"date": [f"d_{number}" for number in range(1, 30)]}, 1, 1, "1"),
    "steps": ({"date": list(range(10, 200, 5))}, 5, 1, "10"),
    "fractional years": (
        {"date": [round(1950 + n / 12, 3) for n in range(600)]},
        pytest.approx(1 / 12, 0.01),
        1,
        "1950",
    ),
    "year and month": (
        {"year": [d.year for d in MONTHS], "month": [d.month for d in MONTHS]},
        "month",
        12,
        "2018-11-01",
    ),
    "year and ISO week": (
        {"year": [week.year for week in list_iso_weeks(70)], "week": [week.week for week in list_iso_weeks(70)]},
        "week",
        52,
        "2019-12-30",
    ),
    "year and 52 weeks": ({"year": [2020] * 52 + [2021] * 52, "week": [*range(1, 53)] * 2}, 1, 52, "2020/1"),
    "day and hour": ({"day": [n // 24 for n in range(72)], "hour": [n % 24 for n in range(72)]}, 1, 24, "0/0"),
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_consecutive_times_get_consecutive_periods(tmp_path, name):
    columns, frequency, season, first_period = TIME_COLUMNS[name]
    rows = pl.DataFrame(columns).with_columns(sales=1.0)
    forecast = create_forecast_competition(tmp_path, rows[:-3], rows[-3:], {"time": list(columns)}).forecast
    calendar, periods = forecast.calendar, np.arange(len(rows))
    assert forecast.periods.read(slice(None)).tolist() == periods.tolist()
    assert (calendar.frequency.setting, calendar.season, calendar.format_period(0)) == (frequency, season, first_period)
    assert (forecast.horizon, forecast.gap) == (3, 0)
    assert calendar.convert_times(calendar.get_times(periods - 20)).tolist() == (periods - 20).tolist()


def test_hours_with_offsets_follow_the_local_clock(tmp_path):
    hours = pl.Series(list_times(datetime(2021, 10, 30), 72, "{}h")).dt.replace_time_zone("UTC")
    rows = pl.DataFrame({"date": hours.dt.convert_time_zone("Europe/Paris").dt.strftime("%F %T%:z"), "sales": 1})
    forecast = create_forecast_competition(tmp_path, rows[:-3], rows[-3:]).forecast
    assert forecast.periods.read(slice(None)).tolist() == [*range(25), *range(24, 71)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frequency": "daily"}, "'daily' is not one of"),
        ({"frequency": 1}, "has no unit"),
        ({"frequency": "month"}, "Data rows 1 and 2 are both for the series at 2020-02-01"),
        ({"time": "data"}, "forecast.time: .*Did you mean 'date'"),
        ({"horizon": 2}, "the test rows need horizon=3"),
    ],
)
def test_wrong_setting_is_reported(tmp_path, settings, message):
    rows = pl.DataFrame({"date": DAYS, "sales": 1})
    with pytest.raises(FoldwiseError, match=message):
        _ = create_forecast_competition(tmp_path, rows[:-3], rows[-3:], settings).folds
