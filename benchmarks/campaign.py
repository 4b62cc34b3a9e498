"""`board` and `status` with 1,000 runs, and the false positive rate of `compare`, on simulated tables."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import FOLDWISE, measure_median_durations, print_table, run_command
from foldwise import Workspace

MODEL_COUNT, PAIR_COUNT, ROW_COUNT = 1_000, 300, 1_000


def run_benchmark(work_directory: Path) -> None:
    _measure_listing_commands(work_directory / "many")
    _measure_false_positives(work_directory)


def _simulate_table(seed: int) -> pd.DataFrame:
    """Return a table in which the columns `a` and `b` are equally informative about `y`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "c"])
    return table.assign(y=(table.sum(axis=1) + rng.normal(size=ROW_COUNT) > 0).astype(int))


def _measure_listing_commands(root: Path) -> None:
    Workspace.init(root, _simulate_table(0), target="y", metric="auc", validation={"folds": 5})
    for index in range(MODEL_COUNT):
        settings = f'kind = "multinomial_nb"\nfeatures = "linear"\nparams.smoothing = {1 + index / 100}\n'
        (root / f"models/m{index}.toml").write_text(settings)
    run_command(FOLDWISE, "-C", root, "blend")
    commands = {name: partial(run_command, FOLDWISE, "-C", root, name) for name in ("board", "status")}
    rows = [[f"`{name}`", f"{duration:.2f} s"] for name, duration in measure_median_durations(commands).items()]
    (root / "features/linear.toml").write_text('[[step]]\nuse = "rare"\n')
    rows.append(["`status`, with all of them outdated", f"{measure_median_durations(commands)['status']:.2f} s"])
    print_table([f"with {MODEL_COUNT:,} runs", "time"], rows)


def _measure_false_positives(work_directory: Path) -> None:
    """Count how often `compare` finds a significant difference between equally good models, each on a new table."""
    results: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for seed in range(PAIR_COUNT):
        metric = ["logloss", "auc", "accuracy"][seed % 3]
        table = _simulate_table(seed)
        workspace = Workspace.init(
            work_directory / str(seed), table, target="y", metric=metric, validation={"folds": 5}
        )
        for index, column in enumerate("ab"):
            workspace.add_recipe(f"without_{column}", {"use": "drop", "columns": column})
            workspace.add_model(f"columns{index}", "logistic", features=f"without_{column}")
            workspace.add_model(f"seeds{index}", "boost", seed=index, params={"learning_rate": 0.2, "patience": 10})
        for pair in ("columns", "seeds"):
            results[pair, metric].append(workspace.compare(f"{pair}0", f"{pair}1").difference.is_clear)
    rows = [[*key, f"{sum(flags)} of {len(flags)}"] for key, flags in sorted(results.items())]
    print_table(["they differ in", "metric", "false positives"], rows)
