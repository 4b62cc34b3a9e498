"""SIGKILL or Ctrl-C at a random moment of a sequence of commands. A rerun must give the same files and redo nothing."""

import os
import random
import sys
from collections import Counter
from pathlib import Path

from benchmarks.measure import REPOSITORY, print_table

STOP_COUNTS = {"kill": int(os.environ.get("KILLS", 60)), "interrupt": int(os.environ.get("INTERRUPTS", 20))}


def run_benchmark(work_directory: Path) -> None:
    sys.path.append(str(REPOSITORY / "tests/support"))
    import crash_helpers
    from crash_helpers import COMMANDS, copy_project, run_commands

    template, rng = crash_helpers.write_project(work_directory / "template"), random.Random(0)
    run_commands(copy_project(template, work_directory / "warm-up"))
    reference = copy_project(template, work_directory / "reference")
    snapshots, durations, rows = [], [], []
    for command in COMMANDS:
        snapshots.append(copy_project(reference, work_directory / command[0]))
        durations += run_commands(reference, [command])
    for stop_method, stop_count in STOP_COUNTS.items():
        recovery_counts: Counter[str] = Counter()
        while recovery_counts.total() < stop_count:
            index = rng.choices(range(len(COMMANDS)), durations)[0]
            project, command = copy_project(snapshots[index], work_directory / "work"), COMMANDS[index]
            if crash_helpers.stop_command_after(project, command, rng.uniform(0, durations[index]), stop_method):
                mtimes = crash_helpers.read_result_mtimes(project)
                run_commands(project, COMMANDS[index:])
                print(stop_method, command[0], end=" ", flush=True)
                crash_helpers.assert_recovered(project, reference, mtimes)
                print("recovered", flush=True)
                recovery_counts[command[0]] += 1
        rows.append([stop_method, *(recovery_counts[command[0]] for command in COMMANDS), recovery_counts.total()])
    print_table(["stopped by", *(command[0] for command in COMMANDS), "recovered"], rows)
