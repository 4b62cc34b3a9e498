"""`auto` with a short time limit, on tables of many shapes: its wall time, its gain over the constant, any failure."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks.measure import FOLDWISE, SHARED_DIRECTORY, print_table, run_command
from foldwise import Workspace

TIME_LIMIT_SECONDS = int(os.environ.get("TIME", 10))


def run_benchmark(work_directory: Path) -> None:
    rows = []
    for index, (name, data, settings) in enumerate(_iter_cases(work_directory)):
        root = Workspace.init(work_directory / str(index), data, **settings).root
        start_time = time.perf_counter()
        summary = run_command(FOLDWISE, "-C", root, "auto", "--time", TIME_LIMIT_SECONDS)
        duration = time.perf_counter() - start_time
        scores = {row["name"]: row["score"] for row in json.loads(run_command(FOLDWISE, "-C", root, "board", "--json"))}
        formatted_scores = [f"{scores[run_name]:.4g}" for run_name in ("auto_constant", "auto")]
        failure_line = next((line for line in summary.splitlines() if line.startswith("failed")), "")
        rows.append([name, f"{duration:.1f} s", len(scores) - 1, *formatted_scores, failure_line[12:300]])
    print_table(["table", "wall time", "models", "the constant", "auto", "failed"], rows)


def _iter_cases(work_directory: Path) -> Iterator[tuple[str, object, dict]]:
    """Yield each case's name, and its data and settings for `Workspace.init`."""
    yield "scikit-learn's iris", _split_table(datasets.load_iris(as_frame=True).frame), {"metric": "accuracy"}
    yield "1M simulated rows of 40 numbers", _split_table(_simulate_table(1_250_000, 40)), {"metric": "mae"}
    yield "2,000 simulated columns", _split_table(_simulate_table(4_000, 2_000)), {"metric": "rmse"}
    multiclass_table = _simulate_table(20_000, 20)
    multiclass_table["target"] = pd.qcut(multiclass_table["target"], 100, False)
    yield "100 simulated classes", _split_table(multiclass_table), {"metric": "logloss"}
    time_series = _simulate_table(30_000, 5).assign(date=pd.date_range("2020", periods=30_000, freq="h"))
    yield "a simulated series", _split_table(time_series), {"metric": "r2"}
    Workspace.simulate(work_directory / "clicks", 4_000_000)
    yield "4M simulated clicks", work_directory / "clicks", {"metric": "logloss"}
    if (data_directory := SHARED_DIRECTORY / "data").is_dir():
        yield "bank calls", data_directory / "bank", {"target": "y", "metric": "f1"}
        yield "Criteo's sample", data_directory / "criteo", {"target": "column_1", "metric": "logloss"}
        yield "one page's posts", data_directory / "facebook/cnbc.csv", {"target": "num_shares", "metric": "rmsle"}


def _simulate_table(row_count: int, column_count: int) -> pd.DataFrame:
    x, y = datasets.make_friedman1(row_count, column_count, noise=1, random_state=0)
    return pd.DataFrame(x.astype(np.float32)).add_prefix("x").assign(target=y)


def _split_table(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    is_test = table.index >= 0.8 * len(table) if "date" in table else table.index % 5 == 0
    return {"train": table[~is_test], "test": table[is_test].drop(columns="target")}
