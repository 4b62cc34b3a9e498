"""The forecasting learners in a workspace."""

import numpy as np
import polars as pl
import pytest
from helpers import Project

from foldwise import Workspace
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.errors import FoldwiseError

SIMULATOR = PanelSimulator(period_count=140, horizon=7, has_covariates=True)


def write_forecast(project, simulator=SIMULATOR, **settings):
    settings = simulator.write_files(project.root / "competition") | settings
    del settings["sample"]
    project.write_file("competition/competition.toml", settings)
    return simulator.simulate()


def read_test_predictions(project, name):
    return project.create_builder().require_run(name).read_test_predictions()


def test_learner_without_forecast_raises(project):
    project.write_competition().write_model("last", "naive")
    with pytest.raises(FoldwiseError, match=r"'naive' needs a \[forecast\] table"):
        project.create_builder().catalog.models.get_model("last")


def test_naive_with_a_recipe_that_drops_the_keys_repeats_the_last_values(project):
    train = write_forecast(project, metric="rmsle")[0]
    project.write_recipe("bare", {"use": "drop", "columns": ["date", "store", "item"]})
    project.write_model("last", "naive", features="bare")
    assert read_test_predictions(project, "last")[:, 0].tolist() == train["sales"][-12:].to_list() * 7


@pytest.mark.parametrize("kind", ["naive", "multiplicative"])
def test_learner_with_quantiles_covers_about_their_fraction(project, kind):
    simulator = PanelSimulator(5, 8, period_count=140, horizon=14)
    answers = write_forecast(project, simulator, metric="pinball", quantiles=[0.1, 0.9])[2]
    project.write_model("m", kind)
    coverage = (answers["sales"].to_numpy()[:, None] <= read_test_predictions(project, "m")).mean(axis=0)
    assert coverage == pytest.approx([0.1, 0.9], abs=0.07)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("forecast"))
    train, test, _ = write_forecast(project)
    for kind in ("naive", "ets", "multiplicative", "low_rank"):
        project.write_model(kind, kind)
    return project, train, test


@pytest.mark.parametrize("kind", ["naive", "ets", "multiplicative", "low_rank"])
def test_predict_with_newer_history_follows_it_and_its_new_series(fitted, kind):
    project, train, test = fitted
    workspace = Workspace(project.root)
    assert workspace.predict(kind, test)["sales"].to_numpy() == pytest.approx(
        read_test_predictions(project, kind)[:, 0], rel=1e-5
    )

    later = pl.col("date") + pl.duration(days=70)
    history = train.tail(12 * 70).with_columns(later, sales=3 * pl.col("sales"))
    opened = history.filter(store=1, item=1).with_columns(store=pl.lit(9, pl.Int32), sales=pl.lit(500, pl.Int32))
    rows = test.with_columns(later)
    rows = pl.concat(
        [rows, rows.filter(store=1, item=1).with_columns(store=pl.lit(9, pl.Int32), id=pl.col("id") + 999)]
    )
    forecasts = workspace.predict(kind, rows, history=pl.concat([history, opened]))["sales"].to_numpy()
    assert forecasts[:-7].mean() > 1.5 * train["sales"][-12 * 28 :].mean()
    assert forecasts[-7:] == pytest.approx(500, rel=0.02)


def test_predict_for_an_unseen_store_uses_the_same_item_in_other_stores(fitted):
    project, _, test = fitted
    rows = test.filter(date=test["date"][0], promotion=0)
    workspace = Workspace(project.root)
    known = rows.with_columns(sales=workspace.predict("ets", rows)["sales"].to_numpy())
    expected = known.group_by("item").agg(pl.col("sales").log().mean().exp()).sort("item")
    unseen = test.head(4).with_columns(store=77)
    assert workspace.predict("ets", unseen)["sales"].to_numpy() == pytest.approx(expected["sales"].to_numpy(), rel=0.3)


def test_ets_with_a_steep_short_series_stays_within_ten_times_its_maximum(project):
    train = write_forecast(project, PanelSimulator(1, 3, period_count=60, horizon=40))[0]
    launch = (
        train.filter(pl.col("item") == 1).tail(12).with_columns(sales=pl.Series(2 ** np.arange(12), dtype=pl.Int32))
    )
    pl.concat([train.filter(pl.col("item") != 1), launch]).sort("date").write_csv(
        project.root / "competition/train.csv"
    )
    project.write_model("ets", "ets")
    assert 2**11 < read_test_predictions(project, "ets").max() <= 10 * 2**11


def test_predict_with_the_training_rows_as_history_ignores_the_zeros_that_the_fit_did(project):
    train, test, _ = write_forecast(project, metric="rmspe")
    train = train.with_columns(pl.col("sales") * (pl.col("date").dt.weekday() < 7))
    train.write_csv(project.root / "competition/train.csv")
    project.write_model("ets", "ets")
    workspace = Workspace(project.root)
    expected = workspace.predict("ets", test)["sales"].to_numpy()
    assert workspace.predict("ets", test, history=train)["sales"].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_predict_for_a_row_within_the_history_raises(fitted):
    project, train, _ = fitted
    with pytest.raises(FoldwiseError, match="Forecast later periods"):
        Workspace(project.root).predict("ets", train.tail(1))
