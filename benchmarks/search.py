"""`foldwise search` on simulated logs with and without true interactions, once each."""

from pathlib import Path

from benchmarks.click_log import ClickLog
from benchmarks.measure import measure_duration, print_table, run_command
from foldwise.competition.simulate import INTERACTION_PAIRS
from foldwise.storage.store import read_record


def run_benchmark(work_directory: Path) -> None:
    rows = [_measure_search(work_directory, 4_000_000, 0), _measure_search(work_directory, 1_000_000, 3)]
    print_table(
        ["rows", "pairs planted", "time", "sets a minute", "candidates a minute", "planted pairs kept", "others kept"],
        rows,
    )


def _measure_search(work_directory: Path, row_count: int, pair_count: int) -> list[object]:
    log = ClickLog(work_directory, row_count, pair_count)
    run_command(*log.build_command("features", "clean"))
    duration = measure_duration(lambda: run_command(*log.build_command("search", "clean", "--model", "ftrl")))
    state = read_record(next((log.root / "runs/searches").iterdir()))
    selected_pairs = {frozenset(entry["cross"]) for entry in state["kept"]}
    true_positives = selected_pairs.intersection(map(frozenset, INTERACTION_PAIRS[:pair_count]))
    false_positives = selected_pairs - true_positives
    rates = [f"{60 * state[key] / duration:.0f}" for key in ("drawn", "tried")]
    return [f"{row_count:,}", pair_count, f"{duration:.0f} s", *rates, len(true_positives), len(false_positives)]
