"""The rating learners against Surprise and myfm on one random 80/20 split, and then `blend` and `auto`."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import (
    FOLDWISE,
    PEER_SCRIPTS,
    RUN_COUNT,
    SHARED_DIRECTORY,
    get_peer_python,
    measure_duration,
    print_table,
    run_command,
)
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.models.fit_inputs import create_fit_plan
from foldwise.models.fitted_model import FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.storage.columns import Frame

PEER_FILTERS = os.environ.get("ONLY", "").split() or [""]
_NO_SHRINKAGE = {"shrinkage": 0.0}
# For each peer, the foldwise learner and params that match its defaults.
EQUIVALENT_LEARNERS = {
    "BaselineOnly": ("baseline", {}),
    "KNNBasic, users, msd": ("user_knn", _NO_SHRINKAGE | {"similarity": "msd", "centre": "none"}),
    "KNNWithMeans, users, pearson": ("user_knn", _NO_SHRINKAGE | {"similarity": "pearson", "centre": "mean"}),
    "KNNWithMeans, items, cosine": ("item_knn", _NO_SHRINKAGE | {"similarity": "cosine", "centre": "mean"}),
    "KNNBaseline, users": ("user_knn", {}),
    "KNNBaseline, items": ("item_knn", {}),
    "SlopeOne": ("slope_one", {"weighted": False}),
    "SVD": ("mf", {"factors": 100, "passes": 20, "learning_rate": 0.005, "l2": 0.02, "init": 0.1}),
    "SVDpp": ("svdpp", {"factors": 20, "passes": 20, "learning_rate": 0.007, "l2": 0.02, "init": 0.1}),
    "NMF": ("nmf", {"factors": 15, "passes": 50, "l2": 0.06}),
    "myfm": ("bayesian_fm", {"rank": 10, "passes": 200}),
}


def run_benchmark(work_directory: Path) -> None:
    if not (SHARED_DIRECTORY / "data/movielens").is_dir():
        print(f"Skipped: there are no ratings in {SHARED_DIRECTORY}. Set FOLDWISE_DATA.")
        return
    peers = [peer for peer in EQUIVALENT_LEARNERS if any(substring in peer for substring in PEER_FILTERS)]
    for name in ("movielens", "filmtrust"):
        print(f"### {name}\n")
        directory = work_directory / name
        y_true = write_split(name, directory)
        run_command(FOLDWISE, "init", directory / "workspace", "--data", directory / "data", "--metric", "rmse")
        rows = [_compare_with_peer(peer, directory, y_true) for peer in peers]
        print_table(["peer", "its RMSE", "foldwise's", "its time", "foldwise's", "ratio"], rows)
        rows = [_measure_command(directory, y_true, *command) for command in (["blend"], ["auto", "--time", "60"])]
        print_table(["after `init`", "RMSE", "time"], rows)


def write_split(name: str, directory: Path) -> np.ndarray:
    """Write the dataset `name` to `directory`, for foldwise and for the peers. Return the test rows' ratings."""
    (directory / "data").mkdir(parents=True)
    if name == "movielens":
        table = pd.read_csv(SHARED_DIRECTORY / "data/movielens/ratings.csv")
        shutil.copyfile(SHARED_DIRECTORY / "data/movielens/movies.csv", directory / "data/movies.csv")
    else:
        table = pd.read_csv(SHARED_DIRECTORY / "data/filmtrust/ratings.txt", names=["user", "item", "rating"])
    is_test = np.random.default_rng(0).random(len(table)) < 0.2
    table[~is_test].to_csv(directory / "data/train.csv", index=False)
    table[is_test].drop(columns="rating").to_csv(directory / "data/test.csv", index=False)
    peer_table = table.set_axis(["user", "item", "rating", "day"][: table.shape[1]], axis=1)
    if "day" in peer_table:
        peer_table = peer_table.assign(day=peer_table["day"] // 86_400)
    peer_table[~is_test].to_csv(directory / "train.csv", index=False)
    peer_table[is_test].to_csv(directory / "test.csv", index=False)
    return table["rating"][is_test].to_numpy()


def run_foldwise(peer: str, directory: Path, seed: int) -> tuple[float, np.ndarray]:
    """Fit the equivalent of `peer` with `seed` to the parsed training rows in `directory`, on one thread.

    Returns:
        The seconds taken to fit and predict, and the test predictions.
    """
    builder = Builder(Catalog(directory / "workspace"))
    competition, table = builder.competition, builder.competition.table
    kind, params = EQUIVALENT_LEARNERS[peer]
    model = builder.catalog.models.create_model("timed", {"kind": kind, "params": params, "seed": seed})
    frame = table.labeled_frame.select(table.features)
    y_train = LabeledFrame.from_competition(competition, frame).y_true
    train = LabeledFrame(frame, y_train, context_frame=Frame(frame.columns, range(table.row_count)))
    start_time = time.perf_counter()
    plan = create_fit_plan(competition, model.learner_factory.create_learner, model.spec.fit_options)
    predictions = FittedModel(plan, train).predict(table.test_frame.select(table.features))
    return time.perf_counter() - start_time, predictions[:, 0]


def _compare_with_peer(peer: str, directory: Path, y_true: np.ndarray) -> list[object]:
    """Return the mean RMSEs and median durations over `RUN_COUNT` seeds, after one warm-up run."""
    run_foldwise(peer, directory, 0)
    durations, rmses = [], []
    for seed in range(RUN_COUNT):
        duration, predictions = run_foldwise(peer, directory, seed)
        peer_stdout = run_command(get_peer_python(), PEER_SCRIPTS / "recommenders.py", directory, peer, seed)
        durations.append([float(peer_stdout), duration])
        rmses.append([_compute_rmse(y_true, y_pred) for y_pred in (np.load(directory / "peer.npy"), predictions)])
    peer_duration, duration = np.median(durations, axis=0)
    mean_rmses = [f"{rmse:.4f}" for rmse in np.mean(rmses, axis=0)]
    return [peer, *mean_rmses, f"{peer_duration:.3g} s", f"{duration:.2g} s", f"{peer_duration / duration:.1f}x"]


def _measure_command(directory: Path, y_true: np.ndarray, *command: str) -> list[object]:
    workspace = directory / command[0]
    run_command(FOLDWISE, "init", workspace, "--data", directory / "data", "--metric", "rmse")
    duration = measure_duration(lambda: run_command(FOLDWISE, "-C", workspace, *command))
    predictions = pd.read_csv(workspace / f"submissions/{command[0]}.csv")["rating"].to_numpy()
    return [f"`{' '.join(command)}`", f"{_compute_rmse(y_true, predictions):.4f}", f"{duration:.0f} s"]


def _compute_rmse(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    return float(np.sqrt(np.square(y_true - y_pred).mean()))
