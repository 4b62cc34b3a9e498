"""Run the named benchmarks, or all of them. Each is a module with a function `run_benchmark(work_directory)`."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

BENCHMARK_NAMES = [
    "startup",
    "relational_auto",
    "bundles",
    "clean_bundles",
    "clicks",
    "scale",
    "online",
    "search",
    "ladder",
    "encoding",
    "blending",
    "boosting",
    "cores",
    "wide",
    "ranking",
    "tuning",
    "arena",
    "text",
    "text_pairs",
    "transformer",
    "gpu",
    "ratings",
    "ratings_scale",
    "forecast_speed",
    "forecast_scale",
    "aggregation",
    "aggregation_scale",
    "campaign",
    "cluster",
    "kills",
    "install",
    "growth",
    "competition_growth",
    "report",
    "deadline",
    "auto",
    "noise",
    "many_classes",
    "intervals",
    "competitions",
    "chronos",
    "tabarena",
]


def main() -> None:
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in sys.argv[1:] or BENCHMARK_NAMES:
        print(f"\n## {name}\n")
        with tempfile.TemporaryDirectory() as work_directory:
            importlib.import_module(f"benchmarks.{name}").run_benchmark(Path(work_directory))


if __name__ == "__main__":
    main()
