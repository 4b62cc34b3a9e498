"""The learner `chronos`, with a tiny random model. The library's own pipeline is the reference."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from forecast_projects import create_panel, write_forecast
from tiny_checkpoints import write_tiny_chronos

from foldwise import FoldwiseError
from foldwise.models.forecasting.chronos import ChronosMethod
from foldwise.models.learners.chronos import Chronos
from foldwise.testing import check_learner

# Five series of 230 periods: one starts late, and one has holes.
VALUES = np.random.default_rng(0).normal(100, 10, (5, 230)).round(2) * np.arange(1, 6)[:, None]
VALUES[1, :95] = VALUES[2, 30:90:3] = np.nan


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    pytest.importorskip("chronos")
    return write_tiny_chronos(tmp_path_factory.mktemp("chronos"))


@pytest.fixture(autouse=True)
def fit_in_this_process(monkeypatch):
    """Each further process would import torch again."""
    monkeypatch.setattr(Chronos, "needs_own_process", False)


def forecast_with_library(directory, contexts, horizon, levels=(0.5,)):
    """Return the quantiles after each of `contexts` alone, with shape (series, horizon, levels)."""
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(directory)
    forecasts = []
    for context in contexts:
        quantiles = pipeline.predict_quantiles([torch.tensor(context, dtype=torch.float32)], horizon)[0][0]
        forecasts.append(np.sort(quantiles.numpy().reshape(horizon, 9))[:, [round(10 * level) - 1 for level in levels]])
    return np.array(forecasts)


def read_forecasts(project, series_count=5):
    """Return the test predictions of the model "m", with shape (series, horizon, outputs)."""
    predictions = project.create_builder().require_run("m").read_test_predictions()
    return predictions.reshape(-1, series_count, predictions.shape[1]).swapaxes(0, 1)


def test_chronos_passes_contract(model_directory):
    check_learner("chronos", {"folder": model_directory})


@pytest.mark.parametrize("version", ["bolt", "2"])
def test_chronos_with_ragged_series_matches_library_on_each_alone(project, model_directory, tmp_path, version):
    directory = write_tiny_chronos(tmp_path / "model", version=version)
    write_forecast(project, create_panel(VALUES), 10, metric="mae")
    project.write_model("m", "chronos", params={"folder": directory, "history": 160})
    contexts = [values[np.isfinite(values).argmax() :] for values in VALUES[:, 60:220]]
    assert read_forecasts(project) == pytest.approx(forecast_with_library(directory, contexts, 64)[:, :10], rel=1e-4)


def test_chronos_past_model_horizon_continues_from_its_point_forecasts(project, model_directory):
    write_forecast(project, create_panel(VALUES), 70, metric="mae")
    project.write_model("m", "chronos", params={"folder": model_directory})
    first = forecast_with_library(model_directory, VALUES[:, :160], 64)
    second = forecast_with_library(model_directory, np.hstack([VALUES[:, :160], first[:, :, 0]]), 6)
    assert read_forecasts(project) == pytest.approx(np.hstack([first, second]), rel=1e-4)


@pytest.mark.filterwarnings("ignore:We recommend")
def test_chronos_with_quantiles_uses_those_of_model_and_extends_its_tails(project, model_directory):
    write_forecast(project, create_panel(VALUES), 70, metric="pinball", quantiles=[0.01, 0.1, 0.9, 0.99])
    project.write_model("m", "chronos", params={"folder": model_directory})
    forecasts = read_forecasts(project)
    expected = forecast_with_library(model_directory, VALUES[:, :160], 70, (0.1, 0.9))
    assert forecasts[:, :, 1:3] == pytest.approx(expected, rel=1e-4)
    assert (np.diff(forecasts) > 0).all()


def test_chronos_with_own_origins_forecasts_each_series_from_its_end(project, model_directory):
    values = VALUES[[0, 3]]
    frame = create_panel(np.where([[True] * 230, np.arange(230) < 200], values, np.nan))
    is_test = frame.groupby("item").cumcount(ascending=False) < 5
    write_forecast(project, frame, 5, metric="mae")
    project.write_file("competition/train.csv", frame[~is_test])
    project.write_file("competition/test.csv", frame[is_test].sort_values(["item", "date"]).drop(columns="sales"))
    project.write_model("m", "chronos", params={"folder": model_directory})
    expected = forecast_with_library(model_directory, [values[0, :225], values[1, :195]], 5)
    assert project.create_builder().require_run("m").read_test_predictions().ravel() == pytest.approx(
        expected.ravel(), rel=1e-4
    )


def test_chronos_with_closed_days_forecasts_zero_for_them(project, model_directory):
    frame = create_panel(VALUES).assign(is_open=lambda frame: (frame["date"].dt.day_of_week < 6).astype(int))
    test = write_forecast(project, frame.assign(sales=frame["sales"] * frame["is_open"]), 10)
    project.write_model("m", "chronos", params={"folder": model_directory})
    forecasts = project.create_builder().require_run("m").read_test_predictions()[:, 0]
    assert (forecasts > 0).tolist() == (test["is_open"] == 1).tolist()


def test_predict_loads_weights_only_for_newer_history_and_forecasts_its_new_series(
    project, model_directory, monkeypatch
):
    frame = create_panel(VALUES)
    is_known = frame["store"] < 2
    test = write_forecast(project, frame[is_known & (frame["date"] < frame["date"].unique()[200])], 10, metric="mae")
    project.write_model("m", "chronos", params={"folder": model_directory})
    expected = read_forecasts(project, 4).swapaxes(0, 1).ravel()
    with monkeypatch.context() as patch:
        patch.delattr(ChronosMethod, "load_pipeline")
        assert project.predict("m", test.drop(columns="sales"))["sales"].to_numpy() == pytest.approx(expected)

    is_later = frame["date"] >= frame["date"].unique()[220]
    forecasts = project.predict("m", frame[is_later].drop(columns="sales"), history=frame[~is_later])["sales"]
    expected = forecast_with_library(model_directory, VALUES[:, :220], 10).swapaxes(0, 1).ravel()
    assert forecasts.to_numpy() == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_export_bundles_weights_once_and_forecasts_from_newer_history(project, model_directory, tmp_path):
    frame, directory = create_panel(VALUES), shutil.copytree(model_directory, tmp_path / "model")
    is_later = frame["date"] >= frame["date"].unique()[220]
    write_forecast(project, frame[frame["date"] < frame["date"].unique()[200]], 10, metric="mae")
    project.write_model("m", "chronos", params={"folder": str(directory)}, seeds=2)
    project.export("m", tmp_path / "bundle")
    for path in (directory, project.root):
        shutil.rmtree(path)
    assert len(list((tmp_path / "bundle").rglob("*.safetensors"))) == 1
    frame[is_later].drop(columns="sales").to_csv(tmp_path / "rows.csv", index=False)
    frame[~is_later].to_csv(tmp_path / "history.csv", index=False)
    command = [sys.executable, "bundle/predict.py", "rows.csv", "out.csv", "--history", "history.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = forecast_with_library(model_directory, VALUES[:, :220], 10).swapaxes(0, 1).ravel()
    assert pd.read_csv(tmp_path / "out.csv")["sales"].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_chronos_with_another_kind_of_model_raises(project, model_directory):
    write_forecast(project, create_panel(VALUES), 10)
    project.write_file("competition/encoder/config.json", '{"model_type": "t5"}')
    project.write_file("competition/encoder/model.safetensors", "")
    project.write_model("m", "chronos", params={"folder": "encoder"})
    with pytest.raises(FoldwiseError, match="is not a Chronos model"):
        project.model()
