"""The time in which `boost`, LightGBM and XGBoost reach the same test log loss, from floats in memory, on all cores.

The target is the loss of the faster plain library: after 150 rounds on a simulated table, and within 0.2% of its
lowest on a competition. A first fit finds the rounds that each learner needs. Fits of that many rounds are then timed,
with their binning and without evaluation. TABLES selects tables.
"""

import math
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np

from benchmarks import boosting_tables as tables
from benchmarks.boosting_tables import Table
from benchmarks.measure import RUN_COUNT, SHARED_DIRECTORY, measure_duration, print_table
from benchmarks.peers.boosters import (
    LEAF_COUNT,
    LEARNING_RATE,
    LIGHTGBM_OPTIONS,
    XGBOOST_OPTIONS,
    LightGbm,
    StoppingRule,
    XgBoost,
)
from foldwise.models.learner import Examples, Job, Watcher
from foldwise.models.learners.boost import Boost
from foldwise.utils.system_resources import assign_cpu_count, get_cpu_count

SIMULATED_ROUND_COUNT = 150
MAX_ROUND_COUNT = 600
EARLY_STOPPING_ROUNDS = 20
TOLERANCE = 0.002
# A fit is abandoned once it has taken this many times as long as the faster plain library.
TIMEOUT_FACTOR = 1.3
SIMULATORS: dict[str, Callable[[], Table]] = {
    "numbers": partial(tables.simulate_numbers, 600_000),
    "categories": partial(tables.simulate_categories, 1_000_000),
}


@dataclass(frozen=True)
class OwnBoost:
    """`boost` with the peers' leaves and rate, and otherwise its defaults, on `thread_count` threads."""

    thread_count: int

    def fit(self, train: Table, round_count: int, test: Table | None = None, should_stop: StoppingRule = bool) -> None:
        """Do what `LightGbm.fit` does."""
        learner = Boost(leaves=LEAF_COUNT, learning_rate=LEARNING_RATE, patience=EARLY_STOPPING_ROUNDS)
        task = "binary" if train.class_count == 2 else "multiclass"
        with assign_cpu_count(self.thread_count):
            view = learner.view(frame := train.create_frame())
            view.fit(frame)
            eval_set = test and Examples(view.apply(test.create_frame()), test.y)
            fit_context = Job(task, train.class_count, "logloss", 0, self.thread_count)
            model = learner.fit_rounds(Examples(view.apply(frame), train.y), fit_context, round_count, eval_set)
        any(map(should_stop, model.curve))


Booster = OwnBoost | LightGbm | XgBoost


def run_benchmark(work_directory: Path) -> None:
    for name in os.environ.get("TABLES", "").split() or [*SIMULATORS, *tables.COMPETITIONS]:
        # This loads the kernels, which would otherwise count towards a timeout.
        OwnBoost(1).fit(tables.simulate_categories(5_000), 2)
        if name in SIMULATORS:
            table = SIMULATORS[name]()
            train_count = len(table.y) * 4 // 5
            _compare_boosters(name, table.take_rows(slice(train_count)), table.take_rows(slice(train_count, None)))
        elif (SHARED_DIRECTORY / tables.COMPETITIONS[name][0]).exists():
            _compare_boosters(name, *tables.read_competition(name))
        else:
            print(f"Skipped {name}: it is not in {SHARED_DIRECTORY}. Set FOLDWISE_DATA.")


def _list_boosters(class_count: int) -> dict[str, Booster]:
    boosters: dict[str, Booster] = {"boost": OwnBoost(get_cpu_count()), "boost, one thread": OwnBoost(1)}
    libraries = {"LightGBM": (LightGbm, LIGHTGBM_OPTIONS), "XGBoost": (XgBoost, XGBOOST_OPTIONS)}
    for library, (booster_class, variants) in libraries.items():
        for variant, options in variants.items():
            if class_count > 2 or "multi_strategy" not in options:
                boosters[f"{library}, {variant}"] = booster_class(options, get_cpu_count())
    return boosters


def _record_curve(
    booster: Booster, train: Table, test: Table, round_count: int, target: float, timeout: float
) -> tuple[np.ndarray, float]:
    """Return the loss on `test` after each round, and the seconds taken.

    The fit ends when it reaches `target`, stops improving, or has run for `timeout` seconds.
    """
    early_stopping, start_time = Watcher(EARLY_STOPPING_ROUNDS), time.perf_counter()

    def should_stop(loss: float) -> bool:
        return early_stopping.should_stop(loss) or loss <= target or time.perf_counter() - start_time > timeout

    booster.fit(train, round_count, test, should_stop)
    return np.array(early_stopping.curve), time.perf_counter() - start_time


def _compare_boosters(name: str, train: Table, test: Table) -> None:
    boosters, is_simulated = _list_boosters(train.class_count), name in SIMULATORS
    curves, durations = {}, {}
    for label in ("LightGBM, plain", "XGBoost, plain"):
        round_count = SIMULATED_ROUND_COUNT if is_simulated else MAX_ROUND_COUNT
        timeout = TIMEOUT_FACTOR * min(durations.values(), default=math.inf)
        curves[label], durations[label] = _record_curve(boosters[label], train, test, round_count, 0, timeout)
    faster_label = min(durations, key=durations.__getitem__)
    target = curves[faster_label].min() * (1 if is_simulated else 1 + TOLERANCE)
    timeout, rows, round_counts = TIMEOUT_FACTOR * durations[faster_label], {}, {}
    for label, booster in boosters.items():
        if label not in curves:
            try:
                curves[label], _ = _record_curve(booster, train, test, MAX_ROUND_COUNT, target, timeout)
            except lightgbm.basic.LightGBMError:
                rows[label] = ["the library fails", "", ""]
                continue
        rows[label] = [f"not reached: {curves[label].min():.5f} in {len(curves[label])}", "", ""]
        if curves[label].min() <= target:
            round_counts[label] = int(np.argmax(curves[label] <= target)) + 1
    runs = [
        {label: measure_duration(partial(boosters[label].fit, train, count)) for label, count in round_counts.items()}
        for _ in range(RUN_COUNT)
    ]
    medians = {label: statistics.median(run[label] for run in runs) for label in round_counts}
    for label, seconds in medians.items():
        rows[label] = [round_counts[label], f"{seconds:.3f} s", f"{seconds / medians.get('boost', math.nan):.2f}"]
    print(f"{name}: {len(train.y):,} training rows of {train.x.shape[1]} columns, to a test log loss of {target:.5f}\n")
    print_table(["learner", "rounds", "time", "ratio to `boost`'s"], [[label, *rows[label]] for label in boosters])
