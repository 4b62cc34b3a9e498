"""`aggregate_table` against Featuretools and getML's FastProp, on simulated events with cut-off times.

Aggregation time starts from loaded tables: foldwise's parsed tables in its store, Featuretools' entity set, and the
frames in getML's engine. foldwise's includes indexing the events and writing the features to disk. No import, and no
fit of FastProp, is timed. The time from CSV adds the parsing and loading. FastProp has no `since_last`, and adds
features of its own, so the ratio is of the time per feature. `SCALE` multiplies the row counts.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import (
    PEER_SCRIPTS,
    RUN_COUNT,
    delete_outputs,
    get_peer_python,
    measure_duration,
    print_table,
    run_command,
)
from foldwise.competition.relations.loader import TableLoader
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.storage.atomic import write_text
from foldwise.storage.columns import Frame

SCALE = float(os.environ.get("SCALE", 1))
PEERS = ["featuretools", "getml"] if sys.platform == "linux" else ["featuretools"]
NUMBER_COUNT, CATEGORY_COUNT, EVENTS_PER_CUSTOMER = 6, 2, 50
# pandas vectorizes these. For the others, Featuretools calls Python for each group.
VECTORIZED_STATS = ["count", "sum", "mean", "min", "max", "std"]
ALL_STATS = [*VECTORIZED_STATS, "median", "skew", "first", "last", "distinct", "mode", "since_last"]
_YEAR_SECONDS = 365 * 86_400


@dataclass(frozen=True)
class Scenario:
    """`customer_count` customers with three main rows each, whose times are drawn from `cutoff_count` values."""

    customer_count: int
    cutoff_count: int
    stats: list[str]


SCENARIOS = {
    "13 statistics, 12 cut-offs": Scenario(2_500, 12, ALL_STATS),
    "13 statistics, a cut-off for each row": Scenario(80, _YEAR_SECONDS, ALL_STATS),
    "6 statistics that pandas vectorizes, 12 cut-offs": Scenario(30_000, 12, VECTORIZED_STATS),
}


def run_benchmark(work_directory: Path) -> None:
    rows = []
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        workspace = work_directory / str(number)
        size = _write_workspace(workspace, scenario)
        _run_foldwise(workspace)
        rounds = [
            [_run_foldwise(workspace), *(_run_peer(peer, workspace, scenario.stats) for peer in PEERS)]
            for _ in range(RUN_COUNT)
        ]
        features = _build_features(Builder(Catalog(workspace))).to_polars()
        _require_equal_values(
            features, pl.read_csv(workspace / "competition/featuretools.csv", infer_schema_length=None)
        )
        durations = np.median(rounds, axis=0)
        for tool, (load_duration, duration) in zip(["foldwise", *PEERS], durations, strict=True):
            table = features if tool == "foldwise" else pl.read_csv(workspace / f"competition/{tool}.csv", n_rows=0)
            ratio = duration / table.width / (durations[0, 1] / features.width)
            total_ratio = (load_duration + duration) / durations[0].sum()
            times = [f"{duration:.3g} s", f"{ratio:.1f}x", f"{load_duration + duration:.3g} s", f"{total_ratio:.1f}x"]
            rows.append([name, size, tool, table.width, *times])
    print_table(["scenario", "rows", "tool", "features", "aggregation", "ratio per feature", "from CSV", "ratio"], rows)
    print("Every value of foldwise equals that of Featuretools, to a relative tolerance of 1e-5.")


def _write_workspace(workspace: Path, scenario: Scenario) -> str:
    """Write the files and the recipe of `scenario`, and return a description of their size."""
    rng, customer_count = np.random.default_rng(0), int(scenario.customer_count * SCALE)
    event_count, start = customer_count * EVENTS_PER_CUSTOMER, np.datetime64("2024-01-01", "ms")
    activity = rng.lognormal(0, 0.8, customer_count)
    # Distinct times make `first` and `last` unambiguous.
    seconds = np.sort(rng.choice(_YEAR_SECONDS, event_count, replace=False))
    events = {"customer": rng.choice(customer_count, event_count, p=activity / activity.sum())}
    events["time"] = start + seconds * np.timedelta64(1, "s")
    events |= {f"value{index}": rng.lognormal(3, 1, event_count).round(2) for index in range(NUMBER_COUNT)}
    levels = np.array([f"level {number:02}" for number in range(20)])
    events |= {f"kind{index}": rng.choice(levels, event_count) for index in range(CATEGORY_COUNT)}
    cutoffs = rng.integers(1, scenario.cutoff_count + 1, 3 * customer_count) * (_YEAR_SECONDS // scenario.cutoff_count)
    main = {"customer": np.arange(customer_count).repeat(3), "time": start + cutoffs * np.timedelta64(1, "s")}
    main_table = pl.DataFrame(main | {"y": rng.normal(size=len(cutoffs))}).unique(list(main), maintain_order=True)
    settings = {"train": "train.csv", "target": "y", "metric": "rmse", "validation": {"scheme": "kfold"}}
    settings["tables"] = {"events": {"path": "events.csv", "on": "customer"}}
    write_text(workspace / "competition/competition.toml", format_toml(settings))
    main_table.write_csv(workspace / "competition/train.csv", datetime_format="%F %T")
    pl.DataFrame(events).write_csv(workspace / "competition/events.csv", datetime_format="%F %T")

    category_stats = [stat for stat in scenario.stats if stat in ("distinct", "mode")]
    column_stats = {
        "number": [stat for stat in scenario.stats if stat not in category_stats],
        "category": category_stats,
    }
    step = {"use": "aggregate_table", "table": "events"}
    steps = [step | {"columns": role, "stats": stats} for role, stats in column_stats.items() if stats]
    write_text(workspace / "features/events.toml", format_toml({"step": steps}))
    return f"{len(main_table):,} main, {event_count:,} events"


def _run_foldwise(workspace: Path) -> list[float]:
    delete_outputs(workspace)

    def parse_tables() -> None:
        TableLoader(Builder(Catalog(workspace)).competition).load_table("events")

    return [measure_duration(parse_tables), measure_duration(lambda: _build_features(Builder(Catalog(workspace))))]


def _build_features(builder: Builder) -> Frame:
    recipe, competition = builder.catalog.recipes.get_recipe("events"), builder.competition
    dataset = builder.datasets.get_dataset(recipe, competition.folds.split_ids[0])
    frame = dataset.get_frame(range(competition.table.row_count))
    return frame.select(name for name in frame.columns if name.startswith("events_"))


def _run_peer(peer: str, workspace: Path, stats: list[str]) -> list[float]:
    script = PEER_SCRIPTS / "aggregators.py"
    output = run_command(get_peer_python("aggregation"), script, peer, workspace / "competition", *stats)
    return json.loads(output.splitlines()[-1])


def _require_equal_values(actual: pl.DataFrame, expected: pl.DataFrame) -> None:
    assert set(actual.columns) == set(expected.columns)
    for name in actual.columns:
        if actual[name].dtype == pl.String:
            assert actual[name].equals(expected[name]), f"{name} differs."
            continue
        # Featuretools gives a parent without rows a missing distinct count.
        values = expected[name].fill_null(0) if name.endswith("_distinct") else expected[name]
        np.testing.assert_allclose(actual[name].to_numpy(), values.cast(float).to_numpy(), 1e-5, 1e-5, err_msg=name)
