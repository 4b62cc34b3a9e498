"""From a frame to forecasts, against mlforecast with LightGBM, on simulated daily sales.

Each tool starts from a polars frame in memory, with its libraries loaded and warm. It computes the same lags, rolling
means and date parts, fits one model to every row with the same rounds, leaves and learning rate, and forecasts 28 days
recursively. foldwise's time includes `init`, which writes and parses the frame. Neither tool validates. Set ROWS, such
as "1000000,10000000", and ROUNDS.
"""

import json
import logging
import os
import shutil
import statistics
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import PEER_SCRIPTS, RUN_COUNT, get_peer_python, print_table, run_command
from foldwise import Workspace
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.config import Settings
from foldwise.utils.system_resources import get_cpu_count

ROW_COUNTS = [int(count) for count in os.environ.get("ROWS", "1000000,10000000").split(",")]
STORE_COUNT, PERIOD_COUNT, HORIZON = 10, 1_000, 28
SETTINGS: Settings = {
    "rounds": int(os.environ.get("ROUNDS", 300)),
    "leaves": 31,
    "rate": 0.05,
    "lags": [1, 2, 3, 7, 14, 21, 28],
    "windows": [7, 14, 28, 56],
    "threads": get_cpu_count(),
}
PEER = "mlforecast with LightGBM"
# By default, each tree of `boost` samples 80% of the rows and half of the columns. LightGBM's use all, with 255 bins.
BOOST_PARAMS: dict[str, Settings] = {
    "foldwise, default sampling": {},
    "foldwise, no sampling": {"row_share": 1.0, "column_share": 1.0, "split_share": 1.0, "bins": 255, "depth": 30},
}


def run_benchmark(work_directory: Path) -> None:
    logging.getLogger("foldwise").setLevel(logging.WARNING)
    rows = [row for row_count in ROW_COUNTS for row in _compare_tools(work_directory, row_count)]
    print(f"{SETTINGS['rounds']} rounds of {SETTINGS['leaves']} leaves, on {SETTINGS['threads']} threads.\n")
    print_table(["rows", "tool", "time", "speedup", "CPU time", "test RMSE"], rows)


def _compare_tools(directory: Path, row_count: int) -> list[list[object]]:
    simulator = PanelSimulator(STORE_COUNT, row_count // (STORE_COUNT * PERIOD_COUNT), PERIOD_COUNT, HORIZON)
    simulator.write_files(directory, "parquet")
    train, test, answers = (pl.read_parquet(directory / f"{name}.parquet") for name in ("train", "test", "answers"))
    train = train.sort("store", "item", "date")
    _run_foldwise(directory, train.filter(pl.col("item") <= 6), test.filter(pl.col("item") <= 6), {})
    results: dict[str, list[tuple[float, float, np.ndarray]]] = {name: [] for name in [PEER, *BOOST_PARAMS]}
    for _ in range(RUN_COUNT):
        results[PEER].append(_run_peer(directory))
        for name, params in BOOST_PARAMS.items():
            results[name].append(_run_foldwise(directory, train, test, params))
    rows: list[list[object]] = []
    peer_duration = statistics.median(run[0] for run in results[PEER])
    for name, runs in results.items():
        duration, cpu_duration = np.median([run[:2] for run in runs], axis=0)
        rmse = np.sqrt(np.mean(np.square(runs[0][2] - answers["sales"].to_numpy())))
        speedup = f"{peer_duration / duration:.1f}x"
        rows.append([f"{row_count:,}", name, f"{duration:.1f} s", speedup, f"{cpu_duration:.1f} s", f"{rmse:.3f}"])
    return rows


def _run_peer(directory: Path) -> tuple[float, float, np.ndarray]:
    """Return the peer's wall time, CPU time and forecasts."""
    script = PEER_SCRIPTS / "ml_forecast.py"
    timing = json.loads(run_command(get_peer_python("forecast"), script, directory, HORIZON, json.dumps(SETTINGS)))
    return (
        timing["seconds"],
        timing["cpu_seconds"],
        pl.read_parquet(directory / "forecasts.parquet")["sales"].to_numpy(),
    )


def _run_foldwise(
    directory: Path, train: pl.DataFrame, test: pl.DataFrame, params: Settings
) -> tuple[float, float, np.ndarray]:
    """Return the wall time, the CPU time and the forecasts of `boost` with `params`, in a new workspace."""
    shutil.rmtree(directory / "workspace", ignore_errors=True)
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    forecast = {"time": "date", "series": ["store", "item"]}
    frames = {"train": train, "test": test}
    workspace = Workspace.init(directory / "workspace", frames, target="sales", metric="rmse", forecast=forecast)
    workspace.add_recipe(
        "lags",
        {"use": "series_lag", "lags": SETTINGS["lags"]},
        {"use": "rolling", "windows": SETTINGS["windows"]},
        {"use": "calendar", "parts": ["day_of_week", "day_of_month", "month"]},
        {"use": "drop", "columns": "date"},
    )
    params = params | {"rounds": SETTINGS["rounds"], "leaves": SETTINGS["leaves"], "learning_rate": SETTINGS["rate"]}
    workspace.add_model("recursive", "boost", features="lags", recursive=True, params=params | {"patience": 0})
    forecasts = workspace.test_predictions("recursive", validate=False).to_numpy()[:, 0]
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time, forecasts
