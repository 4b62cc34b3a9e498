"""`init` against `pandas.read_csv` on simulated wide tables, and `auto` on tables with a known signal.

SHAPES lists the tables as ROWSxCOLUMNS, and `auto` runs on the first. TIME is its limit in seconds, or 0 to skip it.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.measure import FOLDWISE, measure_duration, measure_median_durations, print_table, run_command

SHAPES = [tuple(map(int, shape.split("x"))) for shape in os.environ.get("SHAPES", "500x20000 5000x5000").split()]
TIME_LIMIT_SECONDS = int(os.environ.get("TIME", 60))
TEST_ROW_COUNT = 500
_SIGNAL_COLUMN_COUNT = 10


def run_benchmark(work_directory: Path) -> None:
    cases = [(shape, "normal") for shape in SHAPES] + [(SHAPES[0], "mixed")]
    rows = [_measure_init(work_directory, shape, kind) for shape, kind in cases]
    print_table(["table", "pandas.read_csv, s", "init, s", "ratio"], rows)
    if TIME_LIMIT_SECONDS:
        rows = [_measure_auto(work_directory, signal) for signal in ("none", "sparse", "dense")]
        print_table(["signal", "init, s", "auto, s", "models", "board AUC", "test AUC", "AUC of the true rule"], rows)


def simulate_table(row_count: int, column_count: int, signal: str) -> tuple[pl.DataFrame, np.ndarray]:
    """Return normal columns with a binary target `y`, and each row's score under the true rule.

    The classes' means differ in ten columns if `signal` is "sparse", in all if it is "dense", and otherwise in none.
    """
    rng, shifts = np.random.default_rng(0), np.zeros(column_count)
    if signal == "sparse":
        shifts[rng.choice(column_count, _SIGNAL_COLUMN_COUNT, replace=False)] = 0.5
    elif signal == "dense":
        shifts = rng.normal(0, 5 / column_count**0.5, column_count)
    y = rng.permutation(row_count) % 2
    values = (rng.normal(size=(row_count, column_count)) + np.outer(y - 0.5, shifts)).round(4)
    return pl.DataFrame(values, [f"x{index}" for index in range(column_count)]).with_columns(y=y), values @ shifts


def mix_column_types(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with 30% integer columns, 30% with missing values, 5% constant ones and 0.25% categories."""

    def convert_column(index: int, column: pl.Series) -> pl.Series:
        if index % 400 == 399:
            return "level " + column.round().cast(pl.Int8).cast(pl.String)
        if index % 20 == 0:
            return column.clip(0, 0)
        if index % 10 in (1, 2, 3):
            return (2 * column).exp().cast(pl.Int64)
        return column.set(column > 1.3, None) if index % 10 in (4, 5, 6) else column

    columns = {column.name: convert_column(index, column) for index, column in enumerate(table.drop("y"))}
    return pl.DataFrame(columns | {"y": table["y"]})


def write_competition(directory: Path, table: pl.DataFrame, train_row_count: int) -> None:
    """Write the first `train_row_count` rows of `table` as train, and the others as test, with a sample."""
    directory.mkdir(parents=True, exist_ok=True)
    table = table.with_row_index("id")
    table[:train_row_count].write_csv(directory / "train.csv")
    table[train_row_count:].drop("y").write_csv(directory / "test.csv")
    table[train_row_count:].select("id", y=0.5).write_csv(directory / "sample_submission.csv")


def _run_init(workspace: Path, data_directory: Path) -> None:
    run_command(FOLDWISE, "init", workspace, "--data", data_directory, "--metric", "auc", "--target", "y")


def _measure_init(work_directory: Path, shape: tuple[int, ...], kind: str) -> list[object]:
    table, _ = simulate_table(*shape, "none")
    data_directory, workspace = work_directory / "train_only", work_directory / "workspace"
    data_directory.mkdir(exist_ok=True)
    table = mix_column_types(table) if kind == "mixed" else table
    table.write_csv(data_directory / "train.csv", float_precision=4)
    durations = measure_median_durations(
        {
            "pandas": lambda: pd.read_csv(data_directory / "train.csv"),
            "init": lambda: _run_init(workspace, data_directory),
        },
        setup=lambda: shutil.rmtree(workspace, ignore_errors=True),
    )
    figures = durations["pandas"], durations["init"], durations["init"] / durations["pandas"]
    return [f"{shape[0]:,} x {shape[1]:,}, {kind}", *(f"{figure:.2f}" for figure in figures)]


def _measure_auto(work_directory: Path, signal: str) -> list[object]:
    (row_count, column_count), workspace = SHAPES[0], work_directory / f"workspace_{signal}"
    table, true_scores = simulate_table(row_count + TEST_ROW_COUNT, column_count, signal)
    write_competition(work_directory / signal, table, row_count)
    init_seconds = measure_duration(lambda: _run_init(workspace, work_directory / signal))
    command = FOLDWISE, "-C", workspace
    auto_seconds = measure_duration(lambda: run_command(*command, "auto", "--time", TIME_LIMIT_SECONDS))
    board = json.loads(run_command(*command, "board", "--json"))
    board_score = next(row["score"] for row in board if row["name"] == "auto")
    y_true, y_pred = table["y"][row_count:], pl.read_csv(workspace / "submissions/auto.csv")["y"]
    scores = board_score, roc_auc_score(y_true, y_pred), roc_auc_score(y_true, true_scores[row_count:])
    model_count = len(list(workspace.glob("models/auto_*.toml")))
    return [signal, f"{init_seconds:.1f}", f"{auto_seconds:.0f}", model_count, *(f"{score:.3f}" for score in scores)]
