"""Helpers that all benchmarks share. A duration is the median of `RUNS` alternating runs, after one warm-up run."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parent.parent
SHARED_DIRECTORY = Path(os.environ.get("FOLDWISE_DATA", REPOSITORY.parent / "shared")).resolve()
PEER_VENV = Path(os.environ.get("PEERS", REPOSITORY / ".venv-peers"))
PEER_SCRIPTS = REPOSITORY / "benchmarks/peers"
RUN_COUNT = int(os.environ.get("RUNS", 5))
FOLDWISE = str(Path(sys.executable).with_name("foldwise"))

# `auto` is measured without pretrained models, whichever extras are installed, unless FOLDWISE_PRETRAINED=1.
os.environ.setdefault("FOLDWISE_PRETRAINED", "0")


def run_command(*command: object, **environment: str) -> str:
    """Run `command` with the additional `environment` variables and return its stdout. Exit if it fails."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed with returncode={result.returncode}:\n{result.stderr}")
    return result.stdout


def get_peer_python(group: str = "") -> Path:
    """Return the interpreter of the peers' environment, or of that of `GROUP_requirements.txt`. Create it if needed."""
    venv = PEER_VENV.with_name(f"{PEER_VENV.name}-{group}") if group else PEER_VENV
    if not venv.exists():
        requirements = PEER_SCRIPTS / (f"{group}_requirements.txt" if group else "requirements.txt")
        run_command(sys.executable, "-m", "venv", venv)
        run_command(venv / "bin/pip", "install", "-r", requirements)
    return venv / "bin/python"


def measure_duration(function: Callable[[], object]) -> float:
    """Call `function` and return its wall time in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_durations(
    functions: dict[str, Callable[[], object]], setup: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """Return the median wall time of each of `functions`, by name. `setup` runs before each round, untimed."""
    rounds = []
    for _ in range(1 + RUN_COUNT):
        setup()
        rounds.append({name: measure_duration(function) for name, function in functions.items()})
    return {name: statistics.median(durations[name] for durations in rounds[1:]) for name in functions}


def measure_duration_and_memory(*command: object) -> tuple[float, float]:
    """Run `command`. Return its wall time in seconds, and the peak RSS of its process tree in gigabytes."""
    start_time, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed with returncode={process.returncode}.")
    return time.perf_counter() - start_time, peak_bytes / 1e9


def delete_outputs(workspace: Path, *directory_names: str) -> None:
    """Delete `directory_names` in `workspace`, or by default its cache, runs and submissions."""
    for name in directory_names or (".cache", "runs", "submissions"):
        shutil.rmtree(workspace / name, ignore_errors=True)


def copy_playbook(source: Path, workspace: Path) -> Path:
    """Copy the definitions in the workspace `source` to `workspace`, and return `workspace`."""
    for name in ("competition", "features", "models", "ensembles"):
        shutil.copytree(source / name, workspace / name, ignore=shutil.ignore_patterns("simulated"))
    return workspace


def print_table(header: list[str], rows: list[list[object]]) -> None:
    """Print `header` and `rows` as a Markdown table."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
