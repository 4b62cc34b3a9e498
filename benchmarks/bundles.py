"""A single model's bundle against the library's own `predict` after `pandas.read_csv`, on simulated rows.

Both sides are whole processes that use the same fitted boosters and every core. Only the bundle writes its predictions.
`ROWS` sets the number of rows to predict.
"""

import os
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.measure import PEER_SCRIPTS, measure_median_durations, print_table, run_command
from foldwise import Workspace

ROW_COUNT = int(os.environ.get("ROWS", 1_000_000))
TRAIN_ROW_COUNT, COLUMN_COUNT, ROUND_COUNT = 20_000, 20, 200
KINDS = ("lightgbm", "xgboost", "catboost")


def run_benchmark(work_directory: Path) -> None:
    train, input_path = simulate_rows(TRAIN_ROW_COUNT, seed=0), work_directory / "hidden.csv"
    pl.from_pandas(simulate_rows(ROW_COUNT, seed=1).drop(columns="y")).write_csv(input_path)
    frames = {"train": train, "test": simulate_rows(1_000, seed=2).drop(columns="y")}
    # Holdout validation gives one final model, which leaves the bundle the least time to save.
    workspace = Workspace.init(work_directory / "workspace", frames, target="y", validation={"scheme": "holdout"})
    rows: list[list[object]] = []
    for kind in KINDS:
        name, bundle, models_path = f"single_{kind}", work_directory / kind, work_directory / f"{kind}.pickle"
        workspace.add_model(name, kind, params={"rounds": ROUND_COUNT, "patience": 0})
        workspace.export(name, bundle)
        models_path.write_bytes(pickle.dumps([fit.model for fit in workspace.load_fits(name)[-1:]]))
        commands = {
            "bundle": [bundle / "predict.py", input_path, work_directory / "predictions.csv"],
            "library": [PEER_SCRIPTS / "library_predict.py", models_path, input_path],
        }
        durations = measure_median_durations(
            {side: partial(run_command, sys.executable, *command) for side, command in commands.items()}
        )
        ratio = durations["library"] / durations["bundle"]
        rows.append([kind, f"{durations['bundle']:.2f} s", f"{durations['library']:.2f} s", f"{ratio:.2f}"])
    print(f"{ROW_COUNT:,} simulated rows of {COLUMN_COUNT} numbers, {ROUND_COUNT} rounds\n")
    print_table(["learner", "bundle", "read_csv and predict", "speed-up"], rows)


def simulate_rows(row_count: int, seed: int) -> pd.DataFrame:
    """Return `row_count` rows with an id, numeric features and a nonlinear target `y`, drawn with `seed`."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, COLUMN_COUNT)).round(5)
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2:8]).sum(axis=1) + rng.standard_normal(row_count)
    features = {f"x{index}": values for index, values in enumerate(x.T)}
    return pd.DataFrame({"id": seed * 10**8 + np.arange(row_count), **features, "y": y})
