"""`ffm` and `sparse_mlp` against Vowpal Wabbit, and the cost of `per`, on simulated rows."""

from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks import vowpal
from benchmarks.click_log import ClickLog
from benchmarks.measure import (
    RUN_COUNT,
    delete_outputs,
    measure_duration,
    measure_duration_and_memory,
    measure_median_durations,
    print_table,
    run_command,
)
from foldwise import Workspace

# VW's network takes over a minute for an epoch of 4M rows, so it is timed on fewer.
ROW_COUNT, MLP_ROW_COUNT = 4_000_000, 1_000_000


def run_benchmark(work_directory: Path) -> None:
    log = ClickLog(work_directory, ROW_COUNT)
    _measure_ffm(log, work_directory)
    _measure_per_group_models(log)
    _measure_sparse_mlp(ClickLog(work_directory, MLP_ROW_COUNT), work_directory)


def _measure_ffm(log: ClickLog, work_directory: Path) -> None:
    vowpal.write_input_files(log.data_directory, work_directory)
    durations = measure_median_durations(
        {
            "ffm": log.create_fit_function("ffm", k=4),
            "vw": partial(vowpal.train_model, work_directory, "train.vw"),
            "startup": partial(vowpal.train_model, work_directory, "empty.vw"),
        }
    )
    vw_duration = durations["vw"] - durations["startup"]
    row = [f"{durations['ffm']:.2f} s", f"{vw_duration:.2f} s", f"{durations['ffm'] / vw_duration:.2f}x"]
    print_table(["ffm epoch, k=4", "VW linear pass", "ratio"], [row])


def _measure_per_group_models(log: ClickLog) -> None:
    names = ("ftrl", "per_hour", "per_app")
    rounds = []
    for _ in range(1 + RUN_COUNT):
        delete_outputs(log.root, "runs/results")
        rounds.append(Workspace(log.root, log.data_directory).model(*names).set_index("name")["seconds"])
    durations = pd.concat(rounds[1:], axis=1).median(axis=1)
    delete_outputs(log.root, "runs/results")
    rows = []
    for name in names:
        _, peak_gb = measure_duration_and_memory(*log.build_command("model", name))
        ratio = durations[name] / durations["ftrl"]
        rows.append([name, f"{durations[name]:.2f} s", f"{ratio:.2f}x", f"{peak_gb:.2f} GB"])
    print_table(["model", "fold and refit", "ratio to one model", "peak memory"], rows)
    print(run_command(*log.build_command("model", "ftrl", "relu", "ffm")))


def _measure_sparse_mlp(log: ClickLog, work_directory: Path) -> None:
    vowpal.write_input_files(log.data_directory, work_directory)

    def train_vw(learning_rate: float) -> None:
        flags = ["--nn", 30, "--learning_rate", learning_rate, "-f", work_directory / "model"]
        vowpal.train_model(work_directory, "train.vw", *flags)

    def compute_vw_loss() -> float:
        vowpal.predict_test_rows(work_directory, "model")
        return vowpal.compute_test_log_loss(work_directory, log.data_directory)

    functions = {"foldwise": log.create_fit_function("sparse_mlp", hidden=[30]), "vw": partial(train_vw, 0.1)}
    durations = measure_median_durations(functions)
    low_rate_loss = compute_vw_loss()
    default_rate_duration = measure_duration(partial(train_vw, 0.5))
    speedup = min(durations["vw"], default_rate_duration) / durations["foldwise"]
    (log.root / "models/one_epoch.toml").write_text('kind = "sparse_mlp"\nfeatures = "clean"\n')
    foldwise_loss = log.compute_test_score("one_epoch")
    rows = [
        ["sparse_mlp", f"{durations['foldwise']:.2f} s", f"{speedup:.0f}x", f"{foldwise_loss:.5f}"],
        ["vw --nn 30 -l 0.1", f"{durations['vw']:.2f} s", "", f"{low_rate_loss:.5f}"],
        ["vw --nn 30, run once", f"{default_rate_duration:.2f} s", "", f"{compute_vw_loss():.5f}"],
    ]
    print_table(["one pass, 30 units", "time", "ratio to the faster VW", "test log loss"], rows)
