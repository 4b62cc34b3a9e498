"""A simulated panel of the M5 competition's size, from the CSV files to a validated submission.

It has 30,000 series of 1,900 days of sparse counts, and a horizon of 28. Set SERIES for fewer.
"""

import json
import os
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import FOLDWISE, measure_duration_and_memory, print_table, run_command
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml

SERIES_COUNT, STORE_COUNT, PERIOD_COUNT, HORIZON = int(os.environ.get("SERIES", 30_000)), 10, 1_900, 28
STEPS: list[Settings] = [
    {"use": "horizon"},
    {"use": "calendar"},
    {"use": "holidays", "country": "US"},
    {"use": "last_values"},
    {"use": "seasonal_lag"},
    {"use": "rolling"},
    {"use": "rolling", "windows": [28], "stats": ["std", "nonzero"]},
    {"use": "rolling", "windows": [7, 28], "by": "item"},
    {"use": "rolling", "windows": [7], "by": "store"},
    {"use": "seasonal_rolling"},
    {"use": "seasonal_rolling", "counts": [4], "by": "store"},
    {"use": "lag_window", "by": "item"},
    {"use": "since_nonzero"},
]
# The model trains on the last year. Its features read the whole history.
MODEL: Settings = {
    "kind": "boost",
    "features": "sales",
    "series_transform": "ratio",
    "train_share": 0.2,
    "params": {"loss": "tweedie", "rounds": 150, "patience": 0, "learning_rate": 0.1},
}


def run_benchmark(work_directory: Path) -> None:
    data_directory, workspace = work_directory / "data", work_directory / "workspace"
    # Another process returns the simulation's memory before anything is measured.
    with get_context("spawn").Pool(1) as pool:
        pool.apply(_write_files, (data_directory,))
    answers = pl.read_csv((data_directory / "answers.csv").rename(work_directory / "answers.csv"))

    stages = {
        "init": measure_duration_and_memory(FOLDWISE, "init", workspace, "--data", data_directory, "--metric", "rmse")
    }
    (workspace / "features/sales.toml").write_text(format_toml({"step": STEPS}))
    (workspace / "models/tweedie.toml").write_text(format_toml(MODEL))
    stages["blend"] = measure_duration_and_memory(FOLDWISE, "-C", workspace, "blend", "tweedie")
    stages["total"] = sum(duration for duration, _ in stages.values()), max(memory for _, memory in stages.values())
    print(f"{SERIES_COUNT:,} series, {SERIES_COUNT * PERIOD_COUNT:,} rows.\n")
    rows: list[list[object]] = [[name, f"{duration:.0f} s", f"{gb:.1f} GB"] for name, (duration, gb) in stages.items()]
    print_table(["command", "time", "peak memory"], rows)

    run_command(FOLDWISE, "-C", workspace, "blend", "seasonal_naive")
    scores = {
        row["name"]: row["score"] for row in json.loads(run_command(FOLDWISE, "-C", workspace, "board", "--json"))
    }
    rows = []
    for name in ("tweedie", "seasonal_naive"):
        errors = pl.read_csv(workspace / f"submissions/{name}.csv")["sales"] - answers["sales"]
        rows.append([name, f"{scores[name]:.4f}", f"{np.sqrt(np.square(errors.to_numpy()).mean()):.4f}"])
    print_table(["model", "validation RMSE", "test RMSE"], rows)


def _write_files(output_directory: Path) -> None:
    item_count = SERIES_COUNT // STORE_COUNT
    simulator = PanelSimulator(STORE_COUNT, item_count, PERIOD_COUNT, HORIZON, mean_sales=0.5, has_covariates=True)
    simulator.write_files(output_directory)
