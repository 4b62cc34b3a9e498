from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from forecast_helpers import create_forecast_competition

from foldwise import Workspace
from foldwise.competition.evaluation import OutOfFoldPredictions, compute_fold_scores, resolve_extra_metric
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.competition.metrics import resolve_metric
from foldwise.config.toml_files import format_toml
from foldwise.errors import FoldwiseError

SIMULATOR = PanelSimulator(period_count=80, horizon=7, mean_sales=1.0)


def compute_reference_score(name, history, actual, prediction):
    """Score one constant `prediction`, series by series, as the M4 and M5 guides define it."""
    scores = []
    for key, rows in actual.group_by("store", "item"):
        past, errors = (
            history.filter(store=key[0], item=key[1])["sales"].to_numpy(),
            rows["sales"].to_numpy() - prediction,
        )
        if name == "mase" and past.any():
            scores.append(np.abs(errors).mean() / np.abs(past[7:] - past[:-7]).mean())
        elif past.any():
            scores.append(np.sqrt(np.square(errors).mean() / np.square(np.diff(np.trim_zeros(past, "f"))).mean()))
    return np.mean(scores)


def simulate_with_constant_series():
    train, test, answers = SIMULATOR.simulate()
    return train.with_columns(pl.col("sales") * ((pl.col("store") + pl.col("item")) > 2)), test, answers


@pytest.mark.parametrize("name", ["mase", "rmsse"])
@pytest.mark.parametrize("competition_metric", ["mase", "mae"])
def test_each_fold_is_scaled_by_the_history_before_its_origin(tmp_path, name, competition_metric):
    train, test, _ = simulate_with_constant_series()
    competition = create_forecast_competition(tmp_path, train, test, metric=competition_metric)
    oof = OutOfFoldPredictions.create_empty(competition)
    oof.values[0][:] = 0.8
    expected = []
    for windows_back in range(competition.folds.fold_count, 0, -1):
        origin = train["date"].max() - timedelta(7 * windows_back)
        actual = train.filter(pl.col("date").is_between(origin, origin + timedelta(7), "right"))
        expected.append(compute_reference_score(name, train.filter(pl.col("date") <= origin), actual, 0.8))
    assert compute_fold_scores(competition, oof, resolve_extra_metric(competition, name)) == pytest.approx(expected)


def test_training_weights_do_not_depend_on_later_values(tmp_path):
    train, test, _ = SIMULATOR.simulate()
    weights = []
    for name, changed_day_count in {"original": 0, "held out": 7, "trained on": 21}.items():
        is_changed = pl.col("date") > train["date"].max() - timedelta(changed_day_count)
        changed = train.with_columns(pl.col("sales") + is_changed * pl.col("item") * 50)
        competition = create_forecast_competition(tmp_path / name, changed, test, metric="rmsse")
        weights.append(competition.get_row_metadata(competition.folds.splits[-1].train_rows).training_weights)
    assert np.array_equal(weights[0], weights[1]) and not np.allclose(weights[0], weights[2])


@pytest.mark.parametrize("name", ["mase", "rmsse"])
def test_score_scales_by_the_whole_training_file(tmp_path, name):
    settings = SIMULATOR.write_files(tmp_path / "competition")
    (tmp_path / "competition/competition.toml").write_text(format_toml(settings))
    train, test, answers = SIMULATOR.simulate()
    answers.with_columns(sales=0.8).reverse().write_csv(tmp_path / "submission.csv")
    score = Workspace(tmp_path).score(tmp_path / "submission.csv", tmp_path / "competition/answers.csv", metric=name)
    assert score == pytest.approx(compute_reference_score(name, train, test.join(answers, "id"), 0.8))


def test_scaled_metric_needs_a_forecast(tmp_path):
    with pytest.raises(FoldwiseError, match=r"mase needs a workspace with a \[forecast\] table"):
        resolve_metric("mase", tmp_path)
