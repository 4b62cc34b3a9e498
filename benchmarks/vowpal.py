"""Vowpal Wabbit as a peer, on files that are already in its format. They are written without foldwise code."""

import string
import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import log_loss

from benchmarks.measure import run_command


def write_input_files(data_directory: Path, output_directory: Path) -> None:
    """Convert the click log in `data_directory` to train.vw, test.vw and a one-row empty.vw in `output_directory`.

    The time is reduced to the hour of the day, and values that occur fewer than five times are merged.
    """
    train, test = (pl.read_csv(data_directory / name, infer_schema=False) for name in ("train.csv", "test.csv"))
    table = pl.concat([train, test], how="diagonal").with_columns(pl.col("hour").str.tail(2))
    features = [
        prefix + pl.when(pl.len().over(name) < 5).then(pl.lit("rare")).otherwise(pl.col(name))
        for prefix, name in zip(string.ascii_letters, test.columns[1:], strict=False)
    ]
    label = pl.when(pl.col("click") == "1").then(pl.lit("1 |")).otherwise(pl.lit("-1 |"))
    lines = table.select(pl.concat_str([label, *features], separator=" "))
    files = {"train.vw": lines[: len(train)], "test.vw": lines[len(train) :], "empty.vw": lines[:1]}
    for file_name, file_lines in files.items():
        file_lines.write_csv(output_directory / file_name, include_header=False, quote_style="never")


def train_model(directory: Path, file_name: str, *flags: object) -> None:
    """Train a logistic model on `directory / file_name`, with the additional `flags`."""
    _run_vw("-d", directory / file_name, "-b", 24, "--loss_function", "logistic", *flags)


def predict_test_rows(directory: Path, model_name: str) -> None:
    """Write the logits of the model file `model_name` on test.vw to the file `scores`, all in `directory`."""
    _run_vw("--testonly", "-i", directory / model_name, "-d", directory / "test.vw", "-p", directory / "scores")


def compute_test_log_loss(directory: Path, data_directory: Path) -> float:
    """Return the log loss of the file `scores` in `directory` against the answers in `data_directory`."""
    labels = pl.read_csv(data_directory / "answers.csv", columns=["click"]).to_series()
    return log_loss(labels, 1 / (1 + np.exp(-np.loadtxt(directory / "scores"))))


def _run_vw(*arguments: object) -> None:
    run_command(sys.executable, "-m", "vowpalwabbit", "--quiet", *arguments)
