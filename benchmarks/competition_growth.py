"""The commands from `init` to `export` on each type of competition, at a base size and at ten times that.

The files are simulated. Each command is timed once from Python and once from the command line, after a small warm-up.
ONLY selects types, and ROWS sets the base size.
"""

import contextlib
import io
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measure import FOLDWISE, measure_duration, print_table, run_command
from benchmarks.simulated_competitions import WRITERS, Settings
from foldwise import Workspace
from foldwise.config.toml_files import format_toml

BASE_ROW_COUNT = int(os.environ.get("ROWS", 20_000))
WARM_UP_ROW_COUNT = 2_000
COMMAND_NAMES = ["init", "features", "blend", "predict", "report", "export"]
# A fixed number of small trees keeps the learner's own work proportional to the rows.
MODEL = {"kind": "boost", "params": {"rounds": 50, "patience": 0, "leaves": 31}}


def run_benchmark(work_directory: Path) -> None:
    rows = []
    for name in os.environ.get("ONLY", "").split() or WRITERS:
        durations: dict[str, list[list[float]]] = {"Python": [], "command line": []}
        for row_count in (WARM_UP_ROW_COUNT, BASE_ROW_COUNT, 10 * BASE_ROW_COUNT):
            directory = work_directory / f"{name}-{row_count}"
            settings = WRITERS[name](directory / "data", row_count)
            durations["Python"].append(_time_calls(_create_python_calls, directory / "python", settings))
            if row_count != WARM_UP_ROW_COUNT:
                durations["command line"].append(_time_calls(_create_cli_calls, directory / "cli", settings))
            shutil.rmtree(directory)
        for interface, (*_, base_durations, large_durations) in durations.items():
            cells = [f"{base:.2f}, {large:.2f}" for base, large in zip(base_durations, large_durations, strict=True)]
            rows.append([name, interface, *cells])
            print(*rows[-1], sep=" | ", flush=True)
    print(f"\nSeconds at {BASE_ROW_COUNT:,} and at {10 * BASE_ROW_COUNT:,} rows\n")
    print_table(["competition", "interface", *COMMAND_NAMES], rows)


def _time_calls(create_calls: Callable[..., list[Callable[[], object]]], root: Path, settings: Settings) -> list[float]:
    """Return the seconds that each of `COMMAND_NAMES` takes in the new workspace `root`."""
    run_init, *later_calls = create_calls(root, root.parent / "data", settings)
    with contextlib.redirect_stderr(io.StringIO()):
        durations = [measure_duration(run_init)]
        # This is the recipe that `init` writes for trees.
        recipe_name = "history" if (root / "features/history.toml").exists() else "trees"
        (root / "models/timed.toml").write_text(format_toml(MODEL | {"features": recipe_name}))
        return durations + [measure_duration(call) for call in later_calls]


def _create_python_calls(root: Path, data_directory: Path, settings: Settings) -> list[Callable[[], object]]:
    return [
        lambda: Workspace.init(root, data_directory, **settings),
        lambda: Workspace(root).features(),
        lambda: Workspace(root).blend("timed"),
        lambda: Workspace(root).predict("timed", data_directory / "test.csv"),
        lambda: Workspace(root).report(),
        lambda: Workspace(root).export("timed", root / "bundle"),
    ]


def _create_cli_calls(root: Path, data_directory: Path, settings: Settings) -> list[Callable[[], object]]:
    run_foldwise = partial(run_command, FOLDWISE, "-C", root)
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    return [
        lambda: run_command(FOLDWISE, "init", root, "--data", data_directory, *flags),
        lambda: run_foldwise("features"),
        lambda: run_foldwise("blend", "timed"),
        lambda: run_foldwise("predict", "timed", data_directory / "test.csv"),
        lambda: run_foldwise("report"),
        lambda: run_foldwise("export", "timed", root / "bundle"),
    ]
