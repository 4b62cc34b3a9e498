"""foldwise on single-thread Dask workers on loopback. PARTS is "transfer", "tuning" or both.

"transfer" counts the client's bytes while WORKERS workers run a recipe, two models and a stack on a simulated table of
ROWS rows. "tuning" times a tune of LightGBM on one worker and on two, and once on this machine without Dask.
"""

import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.arena import init_workspace, load_competitions
from benchmarks.measure import (
    FOLDWISE,
    REPOSITORY,
    RUN_COUNT,
    delete_outputs,
    measure_duration,
    print_table,
    run_command,
)
from foldwise import Workspace

sys.path.append(str(REPOSITORY / "tests/support"))

PARTS = os.environ.get("PARTS", "transfer tuning").split()
COMPETITION_NAMES = os.environ.get("COMPETITIONS", "bike-sharing house-prices").split()
TRIAL_COUNT = int(os.environ.get("TRIALS", 40))
WORKER_COUNT = int(os.environ.get("WORKERS", 10))
ROW_COUNT = int(os.environ.get("ROWS", 100_000))
COLUMN_COUNT = 100


def run_benchmark(work_directory: Path) -> None:
    if "transfer" in PARTS:
        _measure_transfer(work_directory / "transfer")
    if "tuning" in PARTS:
        rows = [_measure_competition(name, work_directory / name) for name in COMPETITION_NAMES]
        print_table(["competition", "one worker", "two workers", "two against one", "no cluster"], rows)


def _measure_transfer(directory: Path) -> None:
    from counting_proxy import CountingProxy
    from dask_cluster import DaskCluster

    root = _write_simulated_workspace(directory / "workspace")
    with DaskCluster(directory / "cluster") as cluster, CountingProxy(cluster.address) as proxy:
        cluster.add_workers(WORKER_COUNT)
        _run_foldwise(root, "blend", "--cluster", proxy.address)
        logs = cluster.client.run(lambda dask_worker: [entry["total"] for entry in dask_worker.transfer_incoming_log])
        used_count = len(list(cluster.directory.rglob("foldwise-blobs")))
    dataset_bytes = _sum_file_sizes(root, ".cache/tables/*/*.data")
    sizes = {
        "the parsed table": dataset_bytes,
        "sent by the client": proxy.sent_bytes,
        "received by the client": proxy.received_bytes,
        "the steps' outputs": _sum_file_sizes(root, ".cache/steps/*/*"),
        "the stored models": _sum_file_sizes(root, "runs/results/**/*.model"),
        "sent between workers, as Dask estimates it": sum(map(sum, logs.values())),
    }
    print(f"{used_count} of {WORKER_COUNT} workers ran a task.")
    rows = [[name, f"{size / 1e6:.1f} MB", f"{size / dataset_bytes:.2f}x"] for name, size in sizes.items()]
    print_table(["bytes", "size", "against the table"], rows)


def _write_simulated_workspace(root: Path) -> Path:
    rng = np.random.default_rng(0)
    values, shops = rng.normal(size=(ROW_COUNT, COLUMN_COUNT)).round(3), rng.integers(0, 50, ROW_COUNT)
    labels = values[:, :5].sum(axis=1) + shops % 3 + rng.logistic(size=ROW_COUNT) > 1
    train = pl.DataFrame(values).with_columns(shop=np.char.add("s", shops.astype(str)), y=labels.astype(int))
    workspace = Workspace.init(root, train, target="y", metric="logloss")
    for path in [*root.glob("models/*.toml"), *root.glob("ensembles/*.toml"), *root.glob("features/*.toml")]:
        path.unlink()
    workspace.add_recipe("encoded", {"use": "target_encode", "columns": "shop"})
    for name, recipe in {"plain": "raw", "encoded": "encoded"}.items():
        workspace.add_model(name, "lightgbm", features=recipe, params={"rounds": 5})
    workspace.add_ensemble("stack", "stack", kind="lightgbm", members="*", params={"rounds": 5})
    return root


def _sum_file_sizes(root: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in root.glob(pattern))


def _measure_competition(name: str, directory: Path) -> list[object]:
    from dask_cluster import DaskCluster

    init_workspace(name, load_competitions()[name]["metric"], workspace := directory / "workspace")
    durations_by_worker_count, best_keys = {1: [], 2: []}, set()
    for repeat in range(RUN_COUNT):
        for worker_count, durations in durations_by_worker_count.items():
            # Only one cluster runs at a time, since an idle one uses a few percent of a core.
            with DaskCluster(directory / f"{repeat}-{worker_count}") as cluster:
                cluster.add_workers(worker_count)
                durations.append(_measure_tuning(workspace, best_keys, "--cluster", cluster.address))
    local_duration = _measure_tuning(workspace, best_keys)
    assert len(best_keys) == 1, f"The studies differ: best_keys={best_keys}"
    one_worker, two_workers = map(statistics.median, durations_by_worker_count.values())
    speedup = one_worker / two_workers
    return [name, f"{one_worker:.1f} s", f"{two_workers:.1f} s", f"{speedup:.2f}x", f"{local_duration:.1f} s"]


def _measure_tuning(workspace: Path, best_keys: set[str], *flags: str) -> float:
    """Return the seconds of a tune after one warm-up model, and add the best trial's key to `best_keys`."""
    _run_foldwise(workspace, "model", "lightgbm", *flags)
    duration = measure_duration(
        partial(_run_foldwise, workspace, "tune", "lightgbm", f"--trials={TRIAL_COUNT}", *flags)
    )
    print(f"{duration:.1f} s", flush=True)
    best_keys.add(run_command(FOLDWISE, "-C", workspace, "show", "lightgbm_tuned").splitlines()[0])
    return duration


def _run_foldwise(workspace: Path, *command: str) -> None:
    delete_outputs(workspace, "runs/studies", "runs/results")
    stderr = subprocess.run([FOLDWISE, "-C", workspace, *command], capture_output=True, text=True, check=True).stderr
    if "--cluster" in command:
        print(f"{command[0]}: {stderr.splitlines()[-1]}", flush=True)
