"""Item kNN and matrix factorization on 10M simulated ratings, from the CSV files to a submission."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import FOLDWISE, delete_outputs, measure_duration_and_memory, print_table, run_command

RATING_COUNT, USER_COUNT, ITEM_COUNT = 10_000_000, 70_000, 10_700


def run_benchmark(work_directory: Path) -> None:
    _simulate_ratings(work_directory)
    rows = []
    for scheme in ("holdout", "kfold"):
        workspace = work_directory / scheme
        flags = ["--data", work_directory, "--metric", "rmse", "--set", f"validation.scheme={scheme}"]
        run_command(FOLDWISE, "init", workspace, *flags)
        for kind in ("baseline", "item_knn", "mf"):
            (workspace / f"models/{kind}.toml").write_text(f'kind = "{kind}"\n')
            delete_outputs(workspace)
            duration, peak_gb = measure_duration_and_memory(FOLDWISE, "-C", workspace, "blend", kind)
            score = json.loads(run_command(FOLDWISE, "-C", workspace, "board", "--json"))[0]["score"]
            rows.append([scheme, kind, f"{duration:.0f} s", f"{peak_gb:.1f} GB", f"{score:.4f}"])
    print_table(["validation", "learner", "time", "peak memory", "RMSE"], rows)


def _simulate_ratings(output_directory: Path) -> None:
    """Write ratings of MovieLens 10M's size, with heavy-tailed user and item counts, and 5% more as the test file."""
    rng, row_count = np.random.default_rng(0), RATING_COUNT + RATING_COUNT // 20
    user_weights, item_weights = rng.lognormal(0, 1.15, USER_COUNT), rng.lognormal(0, 1.7, ITEM_COUNT)
    users = rng.choice(USER_COUNT, 2 * row_count, p=user_weights / user_weights.sum())
    items = rng.choice(ITEM_COUNT, 2 * row_count, p=item_weights / item_weights.sum())
    users, items = np.divmod(rng.permutation(np.unique(users * ITEM_COUNT + items))[:row_count], ITEM_COUNT)
    signal = 3.5 + rng.normal(0, 0.4, USER_COUNT)[users] + rng.normal(0, 0.4, ITEM_COUNT)[items]
    signal += rng.normal(0, 0.7, row_count)
    for _ in range(8):
        signal += rng.normal(0, 0.4, USER_COUNT)[users] * rng.normal(0, 0.4, ITEM_COUNT)[items]
    table = pl.DataFrame({"user_id": users, "item_id": items, "rating": (np.round(2 * signal) / 2).clip(0.5, 5)})
    table[:RATING_COUNT].write_csv(output_directory / "train.csv")
    table[RATING_COUNT:].drop("rating").write_csv(output_directory / "test.csv")
