"""The speed-up on 1, 2, 4, 8 and 16 cores of one fit, of parsing, of a recipe and of `auto`, on simulated tables.

Each core count runs in its own process, which is pinned to that many cores, so this needs Linux or Windows. A fit's
control is one independent single-thread fit on each core at once. Its speed-up is what the hardware allows.

    PARTS       any of: boost mlp realmlp parse recipe auto
    CORES       the core counts, of which those above the machine's are skipped
    SCALE       a factor on every row count
    TIME        the seconds for each call of `auto`
    REPEATS     how often the core counts alternate for the other parts, for a median
"""

import json
import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil
import xxhash

from benchmarks.measure import FOLDWISE, delete_outputs, measure_duration, print_table, run_command
from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.execution.executor import TaskContext
from foldwise.models import Job
from foldwise.models.fitted_model import FitPlan, FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learners import LEARNERS
from foldwise.models.spec import FitOptions
from foldwise.storage.atomic import write_text
from foldwise.storage.columns import Column, Frame
from foldwise.utils.system_resources import get_cpu_count

PARTS = os.environ.get("PARTS", "boost mlp realmlp parse recipe auto").split()
CPU_COUNT = get_cpu_count()
CORE_COUNTS = [count for count in map(int, os.environ.get("CORES", "1 2 4 8 16").split()) if count <= CPU_COUNT]
SCALE = float(os.environ.get("SCALE", 1))
TIME_LIMIT_SECONDS = int(os.environ.get("TIME", 30))
REPEAT_COUNT = int(os.environ.get("REPEATS", 5))

NUMBER_COUNT, CATEGORY_COUNT = 40, 10
PARSED_ROW_COUNT, AUTO_ROW_COUNT, WARM_UP_ROW_COUNT = int(1_000_000 * SCALE), int(100_000 * SCALE), 3_000
# The row count and the params of each fit.
FITS = {
    "boost": (int(600_000 * SCALE), {"rounds": 150, "leaves": 63}),
    "mlp": (int(100_000 * SCALE), {"rounds": 8}),
    "realmlp": (int(100_000 * SCALE), {"rounds": 12}),
}
STEPS = [
    {"use": "rare"},
    {"use": "count"},
    {"use": "target_encode"},
    {"use": "scale", "columns": ["x*"], "method": "rank"},
    {"use": "cross_encode"},
]


class Timing(NamedTuple):
    """One run of a part. `control_duration` is the wall time of the concurrent fits, divided by their number."""

    duration: float
    control_duration: float | None
    digest: str


def run_benchmark(work_directory: Path) -> None:
    if timed_parts := [part for part in PARTS if part != "auto"]:
        _measure_timed_parts(timed_parts, work_directory)
    if "auto" in PARTS:
        _measure_auto(work_directory)


def _simulate_table(row_count: int, category_count: int) -> pl.DataFrame:
    """Return numbers and skewed categories, whose effects and interactions give the log odds of the binary `y`."""
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((NUMBER_COUNT, row_count), np.float32).round(4)
    log_odds = np.sin(2 * numbers[:8]).sum(0) / 2 + (numbers[8:16] * numbers[16:24]).sum(0) / 3
    columns = {f"x{index}": pl.Series(values) for index, values in enumerate(numbers)}
    for index, level_count in enumerate(np.geomspace(5, 20_000, category_count).astype(int)):
        codes = (level_count * rng.random(row_count) ** 2).astype(np.int32)
        log_odds += rng.normal(0, 0.3, level_count)[codes]
        columns[f"c{index}"] = "level" + pl.Series(codes).cast(pl.String)
    return pl.DataFrame(columns | {"y": (rng.logistic(size=row_count) < log_odds).astype(np.int8)})


def _write_workspace(root: Path, row_count: int, test_row_count: int = 0) -> Path:
    table = _simulate_table(row_count + test_row_count, CATEGORY_COUNT).with_row_index("id")
    settings = {"train": "train.csv", "id": "id", "target": "y", "metric": "logloss"}
    settings |= {"test": "test.csv"} if test_row_count else {"validation": {"scheme": "holdout"}}
    columns = dict.fromkeys(table.select("^c.*$").columns, "category")
    write_text(root / "competition/competition.toml", format_toml(settings | {"columns": columns}))
    table[:row_count].write_csv(root / "competition/train.csv")
    if test_row_count:
        table[row_count:].drop("y").write_csv(root / "competition/test.csv")
        table[row_count:].select("id", "y").write_csv(root / "answers.csv")
    else:
        write_text(root / "features/timed.toml", format_toml({"step": STEPS}))
    return root


@contextmanager
def _pin_to_cores(core_count: int) -> Iterator[None]:
    """Limit the processes that start within the context to `core_count` cores."""
    process = psutil.Process()
    cpu_ids = process.cpu_affinity()
    process.cpu_affinity(cpu_ids[:core_count])
    try:
        yield
    finally:
        process.cpu_affinity(cpu_ids)


def _measure_timed_parts(parts: list[str], work_directory: Path) -> None:
    if {"parse", "recipe"} & set(parts):
        _write_workspace(work_directory / "large", PARSED_ROW_COUNT)
        _write_workspace(work_directory / "small", PARSED_ROW_COUNT // 10)
    timings: dict[tuple[str, int], list[Timing]] = defaultdict(list)
    # The kernels compile in the first process, so that one has every core.
    for core_count in CORE_COUNTS[::-1] * REPEAT_COUNT:
        with _pin_to_cores(core_count):
            stdout = run_command(sys.executable, "-m", "benchmarks.cores", work_directory, *parts)
        for part, fields in json.loads(stdout.splitlines()[-1]).items():
            timings[part, core_count].append(Timing(*fields))
    rows = []
    for part in parts:
        base_duration = statistics.median(timing.duration for timing in timings[part, CORE_COUNTS[0]])
        cells = [_format_speedup(timings[part, core_count], base_duration) for core_count in CORE_COUNTS]
        digests = {timing.digest for core_count in CORE_COUNTS for timing in timings[part, core_count]}
        row_count = FITS[part][0] if part in FITS else PARSED_ROW_COUNT
        rows.append([part, f"{row_count:,}", *cells, "yes" if len(digests) == 1 else "NO"])
    print_table(["cores", "rows", *map(str, CORE_COUNTS), "identical results"], rows)


def _format_speedup(timings: list[Timing], base_duration: float) -> str:
    duration = statistics.median(timing.duration for timing in timings)
    text = f"{duration:.2f} s, {base_duration / duration:.2f}x"
    if control_durations := [timing.control_duration for timing in timings if timing.control_duration]:
        text += f" (control {base_duration / statistics.median(control_durations):.2f}x)"
    return text


def _prepare_fit(kind: str, is_warm_up: bool) -> Callable[..., np.ndarray]:
    """Return a function that encodes a table, fits the learner `kind` to it, and predicts a tenth of its rows."""
    row_count, params = FITS[kind]
    table = _simulate_table(row_count // 10 if is_warm_up else row_count, 0)
    frame = Frame({name: Column.from_numbers(table[name].to_numpy()) for name in table.columns[:-1]}, range(len(table)))
    learner = LEARNERS[kind](**params | {"patience": 0} | ({"rounds": 2} if is_warm_up else {}))
    plan = FitPlan(lambda: learner, FitOptions(), PROBLEM_TYPES["binary"], 1, False, Job("binary", 2, "logloss", 0))
    train = LabeledFrame(frame, table.select("y").to_numpy().astype(np.int64))

    def fit_and_predict(thread_count: int = CPU_COUNT) -> np.ndarray:
        with plan.apply_task_context(TaskContext(Path(), thread_count)) as task_plan:
            return FittedModel(task_plan, train).predict(frame.take(range(len(frame) // 10)))

    return fit_and_predict


def _prepare_parse(root: Path) -> Callable[[], np.ndarray]:
    delete_outputs(root)

    def parse_table() -> np.ndarray:
        table = Catalog(root).competition.table
        return table.labeled_frame.spread(1_000).matrix(list(table.features))

    return parse_table


def _prepare_recipe(root: Path) -> Callable[[], np.ndarray]:
    """Return a function that builds the recipe of the workspace `root` for one split."""
    delete_outputs(root, ".cache/steps")
    builder = Builder(Catalog(root))
    split = builder.competition.folds.splits[0]

    def build_dataset() -> np.ndarray:
        dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe("timed"), split)
        return dataset.get_frame(split.train_rows).spread(1_000).matrix(list(dataset.columns))

    return build_dataset


def _time_part(part: str, work_directory: Path) -> Timing:
    """Time `part` in this process, after a smaller warm-up."""
    if part in FITS:
        warm_up, prepare = (partial(_prepare_fit, part, is_warm_up) for is_warm_up in (True, False))
    else:
        prepare_part = _prepare_parse if part == "parse" else _prepare_recipe
        warm_up, prepare = (partial(prepare_part, work_directory / name) for name in ("small", "large"))
    warm_up()()
    function, results, control_duration = prepare(), [], None
    duration = measure_duration(lambda: results.append(function()))
    if part in FITS and CPU_COUNT > 1:
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            control_duration = measure_duration(lambda: list(pool.map(function, [1] * CPU_COUNT))) / CPU_COUNT
    return Timing(duration, control_duration, xxhash.xxh64_hexdigest(results[0].tobytes()))


def _measure_auto(work_directory: Path) -> None:
    template = _write_workspace(work_directory / "template", AUTO_ROW_COUNT, AUTO_ROW_COUNT // 2)
    warm_up_root = _write_workspace(work_directory / "warm-up", WARM_UP_ROW_COUNT, WARM_UP_ROW_COUNT)
    run_command(FOLDWISE, "-C", warm_up_root, "auto", "--time", TIME_LIMIT_SECONDS)
    rows = []
    for core_count in CORE_COUNTS:
        root = shutil.copytree(template, work_directory / f"auto-{core_count}")
        run_command(FOLDWISE, "-C", root, "features")
        command = FOLDWISE, "-C", root, "auto", "--time", TIME_LIMIT_SECONDS
        with _pin_to_cores(core_count):
            start_cpu_seconds = _measure_busy_seconds()
            duration = measure_duration(partial(run_command, *command))
            busy_core_count = (_measure_busy_seconds() - start_cpu_seconds) / duration
        records = [json.loads(path.read_bytes()) for path in root.glob("runs/results/*/run.json")]
        model_count = sum(record["kind"] != "constant" and "members" not in record for record in records)
        score = float(run_command(FOLDWISE, "-C", root, "score", root / "submissions/auto.csv", root / "answers.csv"))
        rows.append([core_count, model_count, f"{score:.5f}", f"{duration:.1f} s", f"{busy_core_count:.1f}"])
    title = f"cores for `auto --time {TIME_LIMIT_SECONDS}` on {AUTO_ROW_COUNT:,} rows"
    print_table([title, "models finished", "test log loss", "wall time", "mean busy cores"], rows)


def _measure_busy_seconds() -> float:
    """Return the CPU time of the whole machine, since killed workers are missing from that of a process's children."""
    times = psutil.cpu_times()
    return times.user + times.system


if __name__ == "__main__":
    print(json.dumps({part: _time_part(part, Path(sys.argv[1])) for part in sys.argv[2:]}))
