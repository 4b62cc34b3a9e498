"""1,000 features from six simulated child tables of Home Credit's size. `SCALE` multiplies the row counts.

Each phase is a new process. The first parses the CSV files into the store, and the second is `foldwise features`.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import FOLDWISE, delete_outputs, measure_duration_and_memory, print_table
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.storage.atomic import write_text

SCALE = float(os.environ.get("SCALE", 1))
MAIN_ROW_COUNT = 300_000
STATS = ["count", "since_last", "sum", "mean", "min", "max", "std", "median", "first", "last", "trend", "distinct"]
_CHUNK_ROWS = 1_000_000
_PARSE_SCRIPT = """
import pathlib, sys
from foldwise.competition.relations.loader import TableLoader
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
loader = TableLoader(Builder(Catalog(pathlib.Path(sys.argv[1]))).competition)
for name in loader.names:
    loader.load_table(name)
"""


@dataclass(frozen=True)
class ChildTable:
    """The shape of a child of `parent`, or of the main table. Its rows are in random order, which is the slowest."""

    row_count: int
    number_count: int
    category_count: int
    parent: str | None = None


TABLES = {
    "bureau": ChildTable(1_700_000, 11, 3),
    "bureau_balance": ChildTable(22_000_000, 0, 1, "bureau"),
    "previous": ChildTable(1_600_000, 18, 16),
    "pos_cash": ChildTable(9_000_000, 4, 1, "previous"),
    "installments": ChildTable(12_000_000, 5, 0, "previous"),
    "credit_card": ChildTable(3_700_000, 19, 1, "previous"),
}


def run_benchmark(work_directory: Path) -> None:
    # A tiny copy compiles the kernels, so that the measured runs find them in numba's cache.
    write_workspace(work_directory / "warm_up", 0.001)
    measure_duration_and_memory(FOLDWISE, "-C", work_directory / "warm_up", "features", "aggregates")
    workspace = work_directory / "workspace"
    write_workspace(workspace, SCALE)
    delete_outputs(workspace)
    parsing = measure_duration_and_memory(sys.executable, "-c", _PARSE_SCRIPT, workspace)
    aggregation = measure_duration_and_memory(FOLDWISE, "-C", workspace, "features", "aggregates")
    builder = Builder(Catalog(workspace))
    recipe, competition = builder.catalog.recipes.get_recipe("aggregates"), builder.competition
    columns = builder.datasets.get_dataset(recipe, competition.folds.split_ids[0]).columns
    feature_count = len(columns) - len(competition.table.features)
    child_row_count = sum(int(table.row_count * SCALE) for table in TABLES.values())
    gigabytes = sum(path.stat().st_size for path in workspace.glob("competition/*.csv")) / 1e9
    print(f"{competition.table.row_count:,} main rows, {child_row_count:,} child rows, {gigabytes:.1f} GB of CSV\n")
    total = parsing[0] + aggregation[0], max(parsing[1], aggregation[1])
    phases = {"parsing": parsing, f"{feature_count:,} features": aggregation, "total": total}
    rows: list[list[object]] = [[name, f"{time:.0f} s", f"{memory:.1f} GB"] for name, (time, memory) in phases.items()]
    print_table(["phase", "time", "peak memory"], rows)


def write_workspace(workspace: Path, scale: float) -> None:
    """Write the tables, with `scale` times their rows, and the recipe `aggregates`."""
    rng, main_row_count, specs = np.random.default_rng(0), int(MAIN_ROW_COUNT * scale), {}
    for name, table in TABLES.items():
        spec = {"path": f"{name}.csv", "on": f"{table.parent or 'main'}_id", "time": "days", "cutoff": 0}
        specs[name] = spec | ({"parent": table.parent} if table.parent else {})
    settings = {"train": "train.csv", "id": "main_id", "target": "y", "metric": "auc", "tables": specs}
    write_text(workspace / "competition/competition.toml", format_toml(settings))
    write_text(workspace / "features/aggregates.toml", format_toml({"step": _list_steps()}))
    main = {"main_id": np.arange(main_row_count), "income": rng.lognormal(11, 1, main_row_count).round()}
    pl.DataFrame(main | {"y": rng.integers(0, 2, main_row_count)}).write_csv(workspace / "competition/train.csv")
    for name, table in TABLES.items():
        row_count = int(table.row_count * scale)
        parent_count = int(TABLES[table.parent].row_count * scale) if table.parent else main_row_count
        with (workspace / f"competition/{name}.csv").open("wb") as file:
            for start in range(0, row_count, _CHUNK_ROWS):
                row_indices = np.arange(start, min(start + _CHUNK_ROWS, row_count))
                _simulate_rows(rng, name, row_indices, parent_count).write_csv(file, include_header=start == 0)


def _simulate_rows(rng: np.random.Generator, name: str, row_indices: np.ndarray, parent_count: int) -> pl.DataFrame:
    table, count = TABLES[name], len(row_indices)
    columns = {f"{table.parent or 'main'}_id": (rng.random(count) ** 1.3 * parent_count).astype(int)}
    if not table.parent:
        columns[f"{name}_id"] = row_indices
    columns["days"] = -rng.integers(1, 2900, count)
    for index in range(table.number_count):
        values = rng.lognormal(8, 1.5, count).round(2) if index % 2 else rng.poisson(4, count).astype(float)
        columns[f"amount{index}"] = np.where(rng.random(count) < 0.1, np.nan, values)
    labels = pl.Series([f"type {letter}" for letter in "abcdefgh"])
    for index in range(table.category_count):
        columns[f"status{index}"] = labels.gather(rng.geometric(0.4, count).clip(max=len(labels)) - 1)
    return pl.DataFrame(columns, nan_to_null=True)


def _list_steps() -> list[Settings]:
    steps = []
    for name, table in TABLES.items():
        step = {"use": "aggregate_table", "table": name}
        steps.append(step | {"stats": STATS})
        steps.append(step | {"stats": ["count", "mean", "max"], "windows": [365]})
        if table.category_count:
            steps.append(step | {"by": [f"status{index}" for index in range(table.category_count)]})
        if table.parent:
            steps.append(step | {"stats": ["count", "sum"], "rollup": ["mean", "max"]})
    return steps
