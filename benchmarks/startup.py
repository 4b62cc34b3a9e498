"""The duration of a command when every result is up to date."""

import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    FOLDWISE,
    REPOSITORY,
    copy_playbook,
    measure_duration,
    measure_median_durations,
    print_table,
    run_command,
)


def run_benchmark(work_directory: Path) -> None:
    run_command(sys.executable, "-m", "compileall", "-q", REPOSITORY / "src")
    copy_playbook(REPOSITORY, work_directory)
    for name in ("Makefile", "playbook.mk", "pyproject.toml", "constraints.txt"):
        shutil.copy2(REPOSITORY / name, work_directory)
    targets = ["features", "model", "blend"]
    # The nested make would inherit NAME from `make bench NAME=startup` and pass it to each stage.
    run_make = partial(run_command, "make", "-s", "-C", work_directory, f"VENV={sys.prefix}", "NAME=", *targets)
    cold_duration = measure_duration(partial(run_make, NUMBA_CACHE_DIR=str(work_directory / "empty-cache")))
    durations = measure_median_durations(
        {
            "`foldwise --help`": partial(run_command, FOLDWISE, "--help"),
            "`make features model blend`, nothing to do": run_make,
        }
    )
    durations["`make features model blend`, first run after installing"] = cold_duration
    print_table(["command", "time"], [[name, f"{duration:.2f} s"] for name, duration in durations.items()])
