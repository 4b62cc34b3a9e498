"""`blend ftrl` end to end at 0.4M, 4M and 40M simulated rows, once each. It needs about 13 GB of disk space."""

from pathlib import Path

from benchmarks.click_log import ClickLog
from benchmarks.measure import delete_outputs, measure_duration_and_memory, print_table, run_command


def run_benchmark(work_directory: Path) -> None:
    rows = []
    for row_count in (400_000, 4_000_000, 40_000_000):
        log = ClickLog(work_directory, row_count)
        command = log.build_command("blend", "ftrl")
        if not rows:
            # A warm-up run compiles the kernels.
            run_command(*command)
            delete_outputs(log.root)
        duration, peak_gb = measure_duration_and_memory(*command)
        score = log.compute_test_score("ftrl")
        rows.append([f"{row_count:,}", f"{duration:.1f} s", f"{peak_gb:.2f} GB", f"{score:.5f}"])
        log.delete_files()
    print_table(["training rows", "time", "peak memory", "test log loss"], rows)
