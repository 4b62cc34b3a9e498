"""Whether `auto`'s 95% interval holds the test score, on the arena and on TabArena.

TIME sets the seconds of each `auto` call, and COMPETITIONS selects datasets by name.
"""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.arena import run_auto, select_competitions
from benchmarks.measure import print_table

TIME_LIMIT_SECONDS = os.environ.get("TIME", "20")
# The half-width of an interval from 20 blocks, in standard errors.
T_CRITICAL_VALUE = 2.093


def run_benchmark(work_directory: Path) -> None:
    if not (datasets := select_competitions("arena", "tabarena")):
        return
    rows, z_scores = [], []
    for dataset in datasets:
        row, test_score = run_auto(dataset, work_directory / "workspace", TIME_LIMIT_SECONDS)
        low, high = row["test_low"], row["test_high"]
        z_scores.append(T_CRITICAL_VALUE * (2 * test_score - low - high) / (high - low))
        scores = [f"{score:.5f}" for score in (row["score"], low, high, test_score)]
        rows.append([dataset.name, row["metric"], *scores, f"{z_scores[-1]:+.2f}"])
        print(*rows[-1], file=sys.stderr, flush=True)
    print_table(["competition", "metric", "OOF", "low", "high", "test", "z"], rows)
    covered_count = np.count_nonzero(np.abs(z_scores) <= T_CRITICAL_VALUE)
    print(f"The interval holds {covered_count} of {len(rows)} test scores.")
    print(f"The root mean square of z is {np.sqrt(np.mean(np.square(z_scores))):.2f}; 1 means the right width.")
