"""`ftrl` against `vw --ftrl` with the same settings, on 4M simulated rows."""

import gzip
import shutil
from pathlib import Path

from benchmarks import vowpal
from benchmarks.click_log import ClickLog
from benchmarks.measure import delete_outputs, measure_duration, measure_median_durations, print_table, run_command
from foldwise.models.learners.ftrl import Ftrl

ROW_COUNT = 4_000_000


def run_benchmark(work_directory: Path) -> None:
    log = ClickLog(work_directory, ROW_COUNT)
    vowpal.write_input_files(log.data_directory, work_directory)
    ftrl = Ftrl()
    vw_flags = ["--ftrl", "--ftrl_alpha", ftrl.alpha, "--ftrl_beta", ftrl.beta, "--l1", ftrl.l1, "--l2", ftrl.l2]
    _measure_one_epoch(log, work_directory, vw_flags)
    _measure_end_to_end(log, work_directory, vw_flags)


def _measure_one_epoch(log: ClickLog, work_directory: Path, vw_flags: list[object]) -> None:
    durations = measure_median_durations(
        {
            "foldwise": log.create_fit_function("ftrl"),
            "text": lambda: vowpal.train_model(work_directory, "train.vw", *vw_flags),
            "cache": lambda: vowpal.train_model(work_directory, "train.vw", "--cache", *vw_flags),
            "startup": lambda: vowpal.train_model(work_directory, "empty.vw", *vw_flags),
        }
    )
    vw_durations = [durations[name] - durations["startup"] for name in ("text", "cache")]
    speedup = min(vw_durations) / durations["foldwise"]
    row = ["", f"{durations['foldwise']:.3f} s", *(f"{duration:.2f} s" for duration in vw_durations), f"{speedup:.1f}x"]
    print_table(["one pass", "ftrl", "VW from text", "VW from its cache", "ratio to the faster"], [row])


def _measure_end_to_end(log: ClickLog, work_directory: Path, vw_flags: list[object]) -> None:
    # VW's `--passes` reads its cache, which can be slower than reading the text three times.
    (work_directory / "repeated.vw").write_bytes((work_directory / "train.vw").read_bytes() * 3)

    def run_vw(*arguments: object) -> None:
        vowpal.train_model(work_directory, *arguments, *vw_flags, "-f", work_directory / "model")
        vowpal.predict_test_rows(work_directory, "model")

    def run_foldwise(**environment: str) -> None:
        run_command(*log.build_command("blend", "ftrl"), **environment)

    durations = measure_median_durations(
        {
            "foldwise": run_foldwise,
            "VW, --passes 3": lambda: run_vw("train.vw", "--cache", "--passes", 3, "--holdout_off"),
            "VW, the text three times": lambda: run_vw("repeated.vw"),
        },
        setup=lambda: delete_outputs(log.root),
    )
    losses = {
        "foldwise": log.compute_test_score("ftrl"),
        "VW, the text three times": vowpal.compute_test_log_loss(work_directory, log.data_directory),
    }

    delete_outputs(log.root)
    cold_duration = measure_duration(lambda: run_foldwise(NUMBA_CACHE_DIR=str(work_directory / "empty-cache")))
    durations["foldwise, first run after installing"] = cold_duration
    for partition in ("train", "test"):
        csv_path = log.data_directory / f"{partition}.csv"
        with csv_path.open("rb") as csv_file, gzip.open(csv_path.with_suffix(".gz"), "wb", 4) as gzip_file:
            shutil.copyfileobj(csv_file, gzip_file)
        csv_path.unlink()
    delete_outputs(log.root)
    durations["foldwise, from .gz"] = measure_duration(run_foldwise)

    vw_duration = min(duration for name, duration in durations.items() if name.startswith("VW"))
    rows = [
        [name, f"{duration:.2f} s", f"{vw_duration / duration:.2f}x", f"{losses[name]:.5f}" if name in losses else ""]
        for name, duration in durations.items()
    ]
    print_table(["whole job", "time", "ratio to the faster VW", "test log loss"], rows)
