import numpy as np
import polars as pl
import pytest
from helpers import Project

from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.report.elements import Table
from foldwise.report.forecasts import build_forecast_section
from foldwise.report.models import load_current_runs


def test_section_shows_the_known_errors_of_a_naive_forecast(tmp_path):
    project = Project(tmp_path)
    settings = PanelSimulator(store_count=1, item_count=3, period_count=40, horizon=5).write_files(tmp_path / "data")
    # Each item grows by its number every day, so a naive forecast's error is that number times the horizon.
    train = pl.read_csv(settings["train"], try_parse_dates=True)
    train.with_columns(sales=pl.col("item") * pl.col("date").dt.ordinal_day()).write_csv(settings["train"])
    project.write_file("competition/competition.toml", settings | {"metric": "mae", "validation": {"folds": 2}})
    project.write_model("naive", "naive")
    project.model("naive")
    builder = project.create_builder()
    elements = {
        item.title: item for item in build_forecast_section(builder.competition, load_current_runs(builder.catalog))
    }
    assert elements["Error by horizon"].to_plotly_json()["data"][0]["y"] == pytest.approx([2, 4, 6, 8, 10])
    table = elements["Error by series"]
    assert isinstance(table, Table)
    assert [(row["series"][-6:], row["mae"]) for row in table.rows] == [("item=3", 9), ("item=2", 6), ("item=1", 3)]
    actual, *folds, test = elements["Forecasts: the worst series, store=1, item=3"].to_plotly_json()["data"]
    assert np.array_equal(actual["y"], 3 * np.arange(1, 41)) and len(folds) == 2
    assert (test["x"][0], test["y"]) == ("2019-02-10", [120] * 5)
