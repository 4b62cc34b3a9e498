"""The report's time and size: on the arena after `blend`, on a large log, and with many models or many columns."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.arena import init_workspace, load_competitions
from benchmarks.measure import FOLDWISE, measure_duration, print_table, run_command
from foldwise import Workspace

DENSE_RECIPE = '[[step]]\nuse = "text_stats"\n[[step]]\nuse = "drop"\ncolumns = "text"\n'
FAST_MODEL = 'kind = "boost"\nfeatures = "dense"\nparams.learning_rate = 0.3\nparams.patience = 5\n'


def run_benchmark(work_directory: Path) -> None:
    rows = []
    for name, metadata in load_competitions().items():
        workspace = work_directory / name
        init_workspace(name, metadata["metric"], workspace)
        # LightGBM would only lengthen the setup.
        (workspace / "models/lightgbm.toml").unlink()
        (workspace / "features/dense.toml").write_text(DENSE_RECIPE)
        (workspace / "models/boost.toml").write_text(FAST_MODEL)
        rows.append(_measure_report(name, workspace))
    run_command(FOLDWISE, "simulate", work_directory / "clicks", "--rows", 4_000_000)
    run_command(FOLDWISE, "init", work_directory / "log", "--data", work_directory / "clicks", "--metric", "logloss")
    rows.append(_measure_report("4M simulated clicks", work_directory / "log"))
    rows.append(_measure_report("1,000 simulated columns", _simulate_workspace(work_directory / "wide", 1_000, 1)))
    rows.append(_measure_report("200 models", _simulate_workspace(work_directory / "many", 10, 200)))
    print_table(["workspace", "time", "size"], rows)


def _simulate_workspace(root: Path, column_count: int, model_count: int) -> Path:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(6_000, column_count))).add_prefix("column ")
    target = (table.iloc[:, :5].sum(axis=1) + rng.normal(size=len(table)) > 0).astype(int)
    workspace = Workspace.init(root, {"train": table[:5_000].assign(y=target), "test": table[5_000:]}, metric="auc")
    shutil.rmtree(root / "models")
    for index in range(model_count):
        params = {"learning_rate": 0.3, "rounds": 15, "depth": 1 + index % 5}
        workspace.add_model(f"boost{index}", "boost", seed=index, params=params)
    return root


def _measure_report(name: str, workspace: Path) -> list[object]:
    run_command(FOLDWISE, "-C", workspace, "blend")
    duration = measure_duration(partial(run_command, FOLDWISE, "-C", workspace, "report"))
    return [name, f"{duration:.1f} s", f"{(workspace / 'report.html').stat().st_size / 1e6:.1f} MB"]
