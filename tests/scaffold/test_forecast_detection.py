"""`init` on simulated data in the layouts of published competitions."""

import tomllib
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.errors import FoldwiseError
from foldwise.scaffold.workspace_writer import create_workspace


def run_init(root, train, test, **overrides):
    """Return the settings and the summary that `init` gives for the frames `train` and `test`."""
    (root / "data").mkdir()
    for name, frame in {"train": train, "test": test}.items():
        if frame is not None:
            frame.write_csv(root / f"data/{name}.csv")
    summary = create_workspace(root / "work", root / "data", {"target": "sales", "metric": "mae"} | overrides)
    return tomllib.loads((root / "work/competition/competition.toml").read_text()), summary


def simulate(transform=lambda frame: frame, **options):
    train, test, _ = PanelSimulator(**{"period_count": 60, "horizon": 7} | options).simulate()
    return transform(train), transform(test)


def create_rossmann():
    """Newest first, with closed days, a subset of stores in test, and a count of customers in train only."""
    train, test = simulate(
        lambda frame: frame.drop("item", "family").with_columns(weekday=pl.col("date").dt.weekday()).reverse(),
        store_count=12,
        item_count=1,
        has_covariates=True,
    )
    return train.with_columns(sales=pl.col("sales") * (pl.col("weekday") < 7)), test.filter(pl.col("store") < 9)


def create_county_panel():
    """Monthly, with an id joined from the key and the date, and names that only train has."""
    train, test = simulate(
        lambda frame: frame.select(
            pl.format("{}_{}", pl.col("store") * 1000 + pl.col("item"), "date").alias("row_id"),
            (pl.col("store") * 1000 + pl.col("item")).alias("cfips"),
            pl.format("state {}", "store").alias("state"),
            pl.col("^(date|sales)$"),
        ),
        frequency="month",
        period_count=39,
    )
    return train, test.drop("state")


def create_sparse_counts():
    train, test = simulate(mean_sales=0.5, has_covariates=True)
    return train.filter(pl.col("sales") > 0).drop("customers"), test


def create_numbered_series():
    rows = pl.DataFrame({"id": range(67), "sales": np.random.default_rng(0).normal(1, 1, 67).cumsum()})
    return rows[:60], rows[60:].drop("sales")


def split_date(frame):
    return frame.with_columns(year=pl.col("date").dt.year(), month=pl.col("date").dt.month()).drop("date")


DAILY = {"time": "date", "series": ["store", "item"], "frequency": "day"}
MONTHLY = DAILY | {"frequency": "month"}
LAYOUTS = {
    "Rossmann": (create_rossmann, DAILY | {"series": ["store"], "past": ["customers"]}),
    "county panel": (create_county_panel, MONTHLY | {"series": ["cfips"], "past": ["state"]}),
    "Favorita": (create_sparse_counts, DAILY | {"absent": "zero"}),
    "closed days, with a full test grid": (lambda: simulate(hole_fraction=0.2, mean_sales=40), DAILY),
    "ragged series with a gap": (lambda: simulate(late_start_fraction=0.5, gap=5), DAILY),
    "a price that separates the rows too": (
        lambda: simulate(lambda frame: frame.insert_column(0, (pl.int_range(pl.len()) * 7 % 97).alias("price"))),
        DAILY,
    ),
    "one hourly series": (
        lambda: simulate(lambda frame: frame.drop("store", "item"), store_count=1, item_count=1, frequency="hour"),
        {"time": "date", "frequency": "hour"},
    ),
    "one series whose id counts the steps": (create_numbered_series, {"time": "id", "frequency": 1}),
    "year and month": (lambda: simulate(split_date, frequency="month"), MONTHLY | {"time": ["year", "month"]}),
    "months as integers": (
        lambda: simulate(lambda frame: frame.with_columns(pl.col("date").dt.strftime("%Y%m")), frequency="month"),
        MONTHLY | {"format": "%Y%m"},
    ),
    "a counter of weeks": (
        lambda: simulate(lambda frame: frame.with_columns(week=pl.col("date").dt.ordinal_day()).drop("date")),
        DAILY | {"time": "week", "frequency": "week"},
    ),
    "numbered days": (
        lambda: simulate(
            lambda frame: frame.with_columns(pl.format("d_{}", pl.col("date").dt.ordinal_day()).alias("date"))
        ),
        DAILY | {"frequency": 1},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_forecast_is_inferred(tmp_path, name):
    create_frames, expected = LAYOUTS[name]
    settings, summary = run_init(tmp_path, *create_frames())
    assert settings["forecast"] == expected
    assert "validation" not in settings and "exclude" not in settings
    assert summary["horizon"].startswith("7 periods") and "rolling origins" in summary["validation"]


def create_events(seconds, **columns):
    times = [datetime(2021, 1, 1) + timedelta(seconds=int(second)) for second in np.sort(seconds)]
    rng = np.random.default_rng(1)
    columns = {name: rng.integers(count, size=len(times)) for name, count in columns.items()}
    rows = pl.DataFrame({"date": times, **columns, "sales": rng.gamma(2, 10, len(times)).round(2)})
    return rows[:500], rows[500:].drop("sales")


RNG = np.random.default_rng(0)
OTHER_TABLES = {
    "log with many rows in each hour": lambda: create_events(RNG.integers(40, size=600) * 3600, site=5, device=3),
    "transactions at distinct times": lambda: create_events(RNG.choice(10**6, 600, replace=False), customer=40),
    "purchases on some days": lambda: create_events(RNG.integers(200, size=600) * 86_400, customer=90, product=50),
    "independent rows at regular times": lambda: create_events(np.arange(600) * 3600, size=1000),
}


@pytest.mark.parametrize("name", OTHER_TABLES)
def test_other_table_in_time_order_is_no_forecast(tmp_path, name):
    settings, _ = run_init(tmp_path, *OTHER_TABLES[name]())
    assert "forecast" not in settings and settings["validation"]["scheme"] == "time"


def test_horizon_declares_a_forecast_without_a_test_file(tmp_path):
    settings, summary = run_init(tmp_path, simulate(has_covariates=True)[0], None, forecast={"horizon": 5})
    assert settings["forecast"] == DAILY | {"static": ["family"], "horizon": 5}
    assert summary["past only"] == "'promotion', 'customers'"


def test_forecast_can_be_ruled_out(tmp_path):
    assert run_init(tmp_path, *simulate(), forecast=False)[0]["validation"]["scheme"] == "time"


def test_declared_forecast_with_duplicate_rows_is_an_error(tmp_path):
    train, test = simulate()
    with pytest.raises(FoldwiseError, match="No columns identify one row for each 'date'"):
        run_init(tmp_path, pl.concat([train, train]), test, forecast={"time": "date"})


@pytest.mark.parametrize("time_format", ["%F %T%:z", "%F %T"])
def test_hour_that_recurs_when_the_clocks_change_is_a_forecast(tmp_path, time_format):
    times = pl.datetime_range(datetime(2021, 11, 1), datetime(2021, 11, 10), "1h", time_zone="US/Eastern", eager=True)
    rows = pl.DataFrame({"date": times.dt.strftime(time_format)}).join(pl.DataFrame({"store": ["a", "b"]}), how="cross")
    settings, summary = run_init(tmp_path, rows[:-48].with_columns(sales=pl.int_range(pl.len()) % 48), rows[-48:])
    assert settings["forecast"] == {"time": "date", "series": ["store"], "frequency": "hour"}
    assert summary["horizon"] == "24 periods"
    assert summary["repeated rows"].startswith("2, such as store=a at 2021-11-07 01:00:00.")


def test_key_that_separates_few_series_is_kept(tmp_path):
    def add_province(frame):
        return frame.with_columns(store=pl.col("store").clip(2), item=pl.col("store") == 1)

    settings, _ = run_init(tmp_path, *simulate(add_province, store_count=70, item_count=1))
    assert settings["forecast"] == DAILY


def test_years_at_longer_intervals_are_steps(tmp_path):
    def add_year(frame):
        return frame.with_columns(year=1947 + 5 * pl.col("date").dt.ordinal_day().cast(pl.Int32)).drop("date")

    settings, summary = run_init(tmp_path, *simulate(add_year, period_count=10, horizon=2))
    assert settings["forecast"] == DAILY | {"time": "year", "frequency": 5}
    assert summary["horizon"] == "2 periods"


def test_summary_says_why_later_rows_are_no_forecast(tmp_path):
    train, test = simulate()
    undated = train.with_columns(train["date"].scatter(4, None))
    settings, summary = run_init(tmp_path, undated, test)
    assert "forecast" not in settings and summary["no forecast"].startswith("Data row 5 has no 'date'.")


def test_key_that_explains_the_level_is_not_called_a_leak(tmp_path):
    train, test = simulate()
    assert "leak?" not in run_init(tmp_path, train.with_columns(pl.col("sales") + 1000 * pl.col("store")), test)[1]


def test_forecast_may_have_a_single_fold(tmp_path):
    assert run_init(tmp_path, *simulate(), validation={"folds": 1})[1]["validation"].startswith("forecast, 1 fold:")
