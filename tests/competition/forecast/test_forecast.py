import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from forecast_helpers import create_forecast_competition, open_frame

from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.problem_types import Regression
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.rule_fitters import fit_decision_rule
from foldwise.competition.split import SplitId
from foldwise.competition.target import Target
from foldwise.errors import FoldwiseError

REFIT = SplitId("refit")


def create_simulated(root, forecast=None, is_quick=False, validation=None, **options):
    train, test, _ = PanelSimulator(**options).simulate()
    return create_forecast_competition(root, train, test, forecast, is_quick, validation=validation or {})


def list_origins(competition):
    forecast = competition.forecast
    origins = [forecast.get_layout(split_id).origins[0] for split_id in competition.folds.split_ids]
    return [forecast.calendar.format_period(origin) for origin in origins]


@pytest.mark.parametrize("is_quick", [False, True])
def test_every_split_forecasts_the_test_horizon_and_sees_nothing_after_its_origin(tmp_path, is_quick):
    options = {"gap": 3, "horizon": 11, "hole_fraction": 0.1, "late_start_fraction": 0.3, "has_covariates": True}
    competition = create_simulated(tmp_path, is_quick=is_quick, **options)
    forecast, folds = competition.forecast, competition.folds
    assert (forecast.gap, forecast.horizon, folds.fold_count) == (3, 11, 1 if is_quick else 5)
    outer_splits = [*folds.splits, *filter(None, [folds.refit_split])]
    for split in [*outer_splits, *map(folds.create_inner_split, outer_splits)]:
        train, valid = forecast.get_rows(split, split.train_rows), forecast.get_rows(split, split.valid_rows)
        assert set(train.horizons) == set(range(4, 15))
        assert set(valid.horizons) == (set() if split.kind == "refit" else set(range(4, 15)))
        assert set(valid.origins) <= {train.periods.max()}
        assert np.array_equal(folds.get_split(SplitId(split.kind, 0, split.fold)).train_rows, split.train_rows)
        for name in ("sales", "customers"):
            panel = forecast.build_panel(split, name)
            assert np.isfinite(panel.values).sum() == len(split.train_rows)
            expected = competition.table.columns[name].read(np.array(split.train_rows))
            assert np.array_equal(panel.read_values(train.series, train.periods), expected)
        assert np.isfinite(forecast.build_panel(split, "promotion").read_values(valid.series, valid.periods)).all()
    assert set(competition.get_row_metadata(folds.get_oof_rows(0)).horizons) == set(range(4, 15))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # The test's season in two earlier years, on the same weekday, and the latest window.
        ({"period_count": 1826, "horizon": 90}, ["2022-01-02", "2023-01-01", "2023-10-02"]),
        # The test's season would be the only fold, since it overlaps both recent windows.
        ({"frequency": "month", "period_count": 39, "horizon": 6, "gap": 2}, ["2020-11-01", "2021-07-01"]),
        # The test's season would leave less than a year, so the latest windows are used.
        ({"period_count": 440, "horizon": 35}, ["2020-01-05", "2020-02-09"]),
        ({"period_count": 1461, "horizon": 365}, ["2020-12-31", "2021-12-31"]),
        ({"period_count": 91, "horizon": 39, "frequency": "week"}, ["2019-12-24"]),
        # Too short for the horizon, so half of the history is held out.
        ({"period_count": 10, "horizon": 30}, ["2019-01-05"]),
        ({"period_count": 2, "horizon": 1}, ["2019-01-01"]),
    ],
)
def test_origins_prefer_the_test_season(tmp_path, options, expected):
    competition = create_simulated(tmp_path, **options)
    assert list_origins(competition) == expected
    inner_split = competition.folds.create_inner_split(competition.folds.splits[0])
    assert len(inner_split.train_rows) and len(inner_split.valid_rows)


def test_requested_folds_are_shortened_to_fit_the_history(tmp_path):
    competition = create_simulated(tmp_path, validation={"folds": 4}, period_count=30, horizon=14)
    assert list_origins(competition) == ["2019-01-10", "2019-01-15", "2019-01-20", "2019-01-25"]


def test_series_with_their_own_ends_keep_their_own_origins_and_horizons(tmp_path):
    spans = {"a": (0, 60, 70), "b": (50, 130, 135), "new": (100, 100, 103)}
    rows = [(key, step, 1, step >= cut) for key, (start, cut, stop) in spans.items() for step in range(start, stop)]
    table = pl.DataFrame(rows, ["store", "date", "sales", "is_test"], orient="row")
    train, test = (table.filter(is_test=flag).drop("is_test") for flag in (False, True))
    competition = create_forecast_competition(tmp_path, train, test)
    layout, split = competition.forecast.layout, competition.folds.splits[-1]
    assert (layout.origins.tolist(), layout.horizons.tolist()) == ([59, 129, 99], [10, 5, 3])
    assert competition.forecast.get_rows(split, split.valid_rows).periods.tolist() == [*range(50, 60), *range(125, 130)]
    with pytest.raises(FoldwiseError, match="store=a has a test row at 60, but the training rows run to 129"):
        _ = create_forecast_competition(tmp_path, train, test, {"origin": "shared"}).folds


def test_columns_are_static_known_or_past_only(tmp_path):
    train, test, _ = PanelSimulator(has_covariates=True).simulate()
    competition = create_forecast_competition(tmp_path / "test", train, test)
    forecast = competition.forecast
    assert (forecast.static_columns, forecast.known_columns) == (["family"], ["promotion"])
    assert forecast.past_columns == ["customers"] and "customers" not in competition.table.features
    declared = create_forecast_competition(tmp_path / "declared", train, test, {"past": "promotion"})
    assert np.isnan(declared.table.test_frame.values("promotion")).all()
    assert list(declared.table.features) == ["date", "store", "item", "family"]
    without_test = create_forecast_competition(tmp_path / "alone", train, None, {"horizon": 7, "static": "family"})
    assert without_test.forecast.past_columns == ["promotion", "customers"]
    with pytest.raises(FoldwiseError, match="'promotion' varies within a series"):
        _ = create_forecast_competition(tmp_path / "wrong", train, test, {"static": "promotion"}).folds


def test_duplicate_sparse_and_undated_rows_are_reported(tmp_path):
    train, test, _ = PanelSimulator().simulate()
    with pytest.raises(FoldwiseError, match="Data rows 1 and 2 are both for store=1 at 2019-01-01"):
        _ = create_forecast_competition(tmp_path / "duplicate", train, test, {"series": "store"}).folds
    undated = train.with_columns(train["date"].scatter(4, None))
    with pytest.raises(FoldwiseError, match="'date' is missing or unreadable in data row 5"):
        _ = create_forecast_competition(tmp_path / "undated", undated, test).folds
    with pytest.raises(FoldwiseError, match="too sparse"):
        _ = create_forecast_competition(tmp_path / "sparse", train, test, {"frequency": "1s"}).folds
    with pytest.raises(FoldwiseError, match=r"validation.scheme: \[forecast\] decides the folds"):
        create_forecast_competition(tmp_path, train, test, validation={"scheme": "kfold"})


def test_history_gives_the_panel_of_the_longer_training_file(tmp_path):
    train, test, _ = PanelSimulator(has_covariates=True, hole_fraction=0.1).simulate()
    train, test = (frame.with_columns(store=pl.format("s{}", "store")) for frame in (train, test))
    is_old = (train["date"] < date(2019, 6, 1)) & (train["store"] != "s3")
    old = create_forecast_competition(tmp_path / "old", train.filter(is_old), None, {"horizon": 14}).forecast
    new = create_forecast_competition(tmp_path / "new", train, test)
    respelled = train.filter(~is_old).with_columns(pl.col("store").str.replace("s1", "S1"))
    history = open_frame(tmp_path / "history.csv", respelled)
    for name in ("sales", "customers"):
        panel = pickle.loads(pickle.dumps(old.build_panel(REFIT, name))).with_history(history)
        rows = panel.layout.locate_rows(new.table.labeled_frame)
        assert np.array_equal(panel.read_values(rows.series, rows.periods), train[name])
        assert np.isfinite(panel.values).sum() == len(train)
        assert set(panel.layout.locate_new_rows(new.table.test_frame).horizons) == set(range(1, 15))
    with pytest.raises(FoldwiseError, match="lacks the columns 'customers'"):
        panel.with_history(open_frame(tmp_path / "partial.csv", train.drop("customers")))
    with pytest.raises(FoldwiseError, match="data row 1: 'sales' is infinite"):
        panel.with_history(open_frame(tmp_path / "infinite.csv", train.with_columns(sales=np.inf)))
    with pytest.raises(FoldwiseError, match="A row is for 2019-01-01, but the history runs to 2019-07-19"):
        panel.layout.locate_new_rows(new.table.labeled_frame)
    with pytest.raises(FoldwiseError, match=r"50 periods after the history ends at 2019-05-31.*at most 14"):
        old.layout.locate_new_rows(new.table.test_frame)


def test_absent_rows_become_zeros_once_a_series_has_started(tmp_path):
    days = [date(2020, 1, 1) + timedelta(offset) for offset in range(8)]
    rows = [(days[0], 1, "x", 0, 5), (days[2], 1, "x", 1, 7), (days[3], 2, "y", 0, 9), (days[5], 1, "x", 0, 4)]
    train = pl.DataFrame(rows, ["date", "store", "family", "promotion", "sales"], orient="row")
    test = pl.DataFrame({"date": [days[6]] * 2, "store": [1, 2], "family": ["x", "y"], "promotion": 1})
    competition = create_forecast_competition(tmp_path, train, test, {"absent": "zero"})
    panel = competition.forecast.build_panel(REFIT)
    np.testing.assert_array_equal(panel.values, [[5, 0, 7, 0, 0, 4], [np.nan] * 3 + [9, 0, 0]])
    added_rows = competition.table.labeled_frame.to_polars().filter(sales=0)
    assert added_rows.select("store", "family", "promotion").unique().sort("store").rows() == [(1, "x", 0), (2, "y", 0)]
    assert len(competition.load_id_table("train")) == 9
    history = open_frame(tmp_path / "history.csv", pl.DataFrame({"date": days[6:], "store": [1, 2], "sales": 3}))
    assert panel.with_history(history).values[:, 6:].tolist() == [[3, 0], [0, 3]]


def test_multiplier_leaves_out_the_level_error_of_the_origins():
    y_true = np.random.default_rng(0).lognormal(3, 0.05, (400, 1))
    predictions, target = (
        np.full_like(y_true, np.exp(3) / 0.85),
        Target(["y"], Regression(), [], y_true, y_true[:, 0] > 0),
    )
    multipliers = [
        fit_decision_rule(get_builtin_metric("smape"), target, y_true, predictions, metadata).multipliers[0]
        for metadata in (RowMetadata(), RowMetadata.from_arrays(horizons=np.ones(400, np.int32)))
    ]
    assert multipliers == pytest.approx([0.85, 1], abs=0.02)
