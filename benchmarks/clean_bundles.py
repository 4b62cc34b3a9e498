"""Bundles of every learner, of a forecast and of a several-table blend, run in clean environments.

The workspaces and their training files are deleted first. Each distinct `requirements.txt` gets a new virtual
environment, without foldwise. The data is simulated. TIME sets the seconds of each `auto` call.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import print_table, run_command
from foldwise import Workspace
from foldwise.models.learners import LEARNERS
from foldwise.models.torch_learner import PretrainedLearner

TEST_ROW_COUNT = 300
AUTO_SECONDS = float(os.environ.get("TIME", 20))


def run_benchmark(work_directory: Path) -> None:
    source_directory, names = work_directory / "source", []
    for workspace, run_name in _iter_runs(source_directory):
        names.append(name := f"{workspace.root.name}/{run_name}")
        workspace.blend(run_name)
        workspace.export(run_name, work_directory / name / "bundle")
        shutil.copyfile(workspace.root / f"submissions/{run_name}.csv", work_directory / name / "expected.csv")
        shutil.copyfile(source_directory / f"{workspace.root.name}_data/test.csv", work_directory / name / "test.csv")
    shutil.rmtree(source_directory)
    interpreters: dict[str, Path] = {}
    rows: list[list[object]] = []
    for name in names:
        directory = work_directory / name
        requirements = (directory / "bundle/requirements.txt").read_text()
        if requirements not in interpreters:
            environment = work_directory / f"environment{len(interpreters)}"
            interpreters[requirements] = _create_environment(environment, directory / "bundle/requirements.txt")
        run_command(interpreters[requirements], "-I", directory / "bundle/predict.py", *_list_paths(directory))
        actual, expected = pd.read_csv(directory / "actual.csv"), pd.read_csv(directory / "expected.csv")
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-6)
        libraries = ", ".join(line.partition("==")[0] for line in requirements.split())
        rows.append([name, f"{np.abs(actual.iloc[:, -1] - expected.iloc[:, -1]).max():.1e}", libraries])
    print_table(["bundle", "largest difference from the submission", "requirements"], rows)


def _list_paths(directory: Path) -> list[Path]:
    return [directory / "test.csv", directory / "actual.csv"]


def _create_environment(directory: Path, requirements_path: Path) -> Path:
    run_command(sys.executable, "-m", "venv", "--without-pip", directory)
    python = directory / "bin/python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", "-r", requirements_path)
    return python


def _iter_runs(directory: Path) -> Iterator[tuple[Workspace, str]]:
    """Yield each workspace with the name of each of its models and blends to export."""
    rng = np.random.default_rng(0)
    classes = _create_workspace(directory / "classes", _simulate_table(rng, is_binary=True), metric="logloss")
    values = _create_workspace(directory / "values", _simulate_table(rng, is_binary=False), metric="rmse")
    roles = {"shop": "user", "product": "item"}
    ratings = _create_workspace(directory / "ratings", _simulate_table(rng, is_binary=False), columns=roles)
    forecast = _create_workspace(directory / "forecast", _simulate_sales(rng), metric="rmse")
    for kind, learner in LEARNERS.items():
        # These would download their weights, and each environment would install torch again.
        if issubclass(learner, PretrainedLearner):
            continue
        if learner.needs_panel:
            workspace = forecast
        elif learner.needs_ratings:
            workspace = ratings
        else:
            workspace = classes if "binary" in learner().tasks else values
        workspace.add_model(f"only_{kind}", kind)
        yield workspace, f"only_{kind}"
    customers = pd.DataFrame({"id": range(2_000), "age": rng.integers(18, 80, 2_000)})
    orders = pd.DataFrame({"id": rng.integers(0, 2_000, 10_000), "amount": rng.exponential(10, 10_000).round(2)})
    customers["y"] = np.bincount(orders["id"], orders["amount"], 2_000) + rng.normal(0, 10, 2_000)
    for workspace in (forecast, _create_workspace(directory / "tables", customers, {"orders": orders}, metric="rmse")):
        workspace.auto(AUTO_SECONDS)
        yield workspace, "auto"


def _create_workspace(
    root: Path, table: pd.DataFrame, side_tables: dict[str, pd.DataFrame] | None = None, **settings: object
) -> Workspace:
    data_directory = root.with_name(f"{root.name}_data")
    data_directory.mkdir(parents=True)
    tables = {"train": table[:-TEST_ROW_COUNT], "test": table[-TEST_ROW_COUNT:].drop(columns="y")}
    for name, rows in (tables | (side_tables or {})).items():
        rows.to_csv(data_directory / f"{name}.csv", index=False)
    return Workspace.init(root, data_directory, id="id", target="y", validation={"folds": 2}, **settings)


def _simulate_table(rng: np.random.Generator, is_binary: bool) -> pd.DataFrame:
    shops, products, x = rng.integers(0, 40, 1_500), rng.integers(0, 60, 1_500), rng.standard_normal(1_500).round(3)
    scores = x + np.sin(shops) + np.cos(products) + rng.standard_normal(1_500)
    y = (scores > 0).astype(int) if is_binary else (3 + scores).clip(1, 5).round(2)
    labels = {"shop": [f"s{shop}" for shop in shops], "product": [f"p{product}" for product in products]}
    return pd.DataFrame({"id": range(1_500), **labels, "x": x, "y": y})


def _simulate_sales(rng: np.random.Generator) -> pd.DataFrame:
    days, shops = np.divmod(np.arange(20 * 400), 20)
    sales = rng.poisson((20 + shops) * (1 + 0.3 * (days % 7 > 4)) * (1 + days / 1_000))
    dates = pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"id": range(len(days)), "date": dates, "shop": [f"s{shop}" for shop in shops], "y": sales})
