"""`init` and `auto` on the competitions of arena2, beside each sample submission and each competitor's script.

TIME sets the seconds of each `auto` call, and COMPETITIONS selects competitions by name.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.arena import compute_error, run_auto, score_file, select_competitions
from benchmarks.measure import SHARED_DIRECTORY, print_table

COLLECTION = "arena2"
TIME_LIMIT_SECONDS = os.environ.get("TIME", "60")
COMPARED_NAMES = ("search", "transplants", "hazards", "hardness", "conditions")
TEXT_NAMES = ("patents", "cooking")
FORECAST_NAMES = ("walmart", "store-items", "restaurants", "courses", "dengue")
TINY_NAME = "conditions"
SPLIT_COUNT = 5
TEST_FRACTION = 0.3


def run_benchmark(work_directory: Path) -> None:
    if not (competitions := select_competitions(COLLECTION)):
        return
    peers = json.loads((SHARED_DIRECTORY / COLLECTION / "peers.json").read_text())
    rows, error_ratios, scores = [], {}, {}
    for competition in competitions:
        name, metadata = competition.name, json.loads((competition / "about.json").read_text())
        board_row, score = run_auto(competition, work_directory / "workspace", TIME_LIMIT_SECONDS)
        scores[name] = score
        sample_score = score_file(competition, competition / "data" / metadata["sample"])
        row = [name, metadata["metric"], *(f"{value:.5f}" for value in (board_row["score"], score, sample_score))]
        if script_score := peers.get(name, {}).get("script"):
            error, script_error = (compute_error(metadata["metric"], value) for value in (score, script_score))
            error_ratios[name] = error / script_error
        rows.append(row + ([f"{script_score:.5f}", f"{error_ratios[name]:.4f}"] if script_score else ["", ""]))
        print(*rows[-1], file=sys.stderr, flush=True)
    print_table(["competition", "metric", "OOF", "test", "sample", "script", "error ratio"], rows)
    for compared_names in (COMPARED_NAMES, TEXT_NAMES):
        if names := [name for name in compared_names if name in error_ratios]:
            mean_ratio = np.exp(np.mean(np.log([error_ratios[name] for name in names])))
            print(f"The geometric mean of the error ratios on {', '.join(names)} is {mean_ratio:.4f}.\n")
    if forecast_scores := {name: scores[name] for name in FORECAST_NAMES if name in scores}:
        _compare_forecasts(forecast_scores, peers)
    if TINY_NAME in error_ratios:
        _compare_on_fresh_splits(SHARED_DIRECTORY / COLLECTION / TINY_NAME, work_directory)


def _compare_forecasts(scores: dict[str, float], peers: dict[str, dict[str, float]]) -> None:
    """Print the forecasts' `scores`, all of which are errors, beside the better of their `peers`."""
    rows, ratios = [], []
    for name, score in scores.items():
        peer_name, peer_score = min(peers[name].items(), key=lambda item: item[1])
        ratios.append(score / peer_score)
        rows.append([name, f"{score:.5f}", peer_name, f"{peer_score:.5f}", f"{ratios[-1]:.4f}"])
    print_table(["forecast", "test", "better peer", "its score", "error ratio"], rows)
    print(f"The geometric mean of the error ratios on the forecasts is {np.exp(np.mean(np.log(ratios))):.4f}.\n")


def _compare_on_fresh_splits(competition: Path, work_directory: Path) -> None:
    """Print the scores of `auto` and of the script's method on random splits of the training file of `competition`."""
    scores = []
    for seed in range(SPLIT_COUNT):
        split_directory = work_directory / COLLECTION / f"split{seed}"
        script_submission = write_split(competition, split_directory, seed)
        auto_score = run_auto(split_directory, work_directory / "workspace", TIME_LIMIT_SECONDS)[1]
        scores.append([auto_score, score_file(split_directory, script_submission)])
    labels = [*range(SPLIT_COUNT), "mean"]
    pairs = zip(labels, [*scores, np.mean(scores, axis=0)], strict=True)
    rows = [[label, f"{ours:.5f}", f"{theirs:.5f}", f"{ours / theirs:.4f}"] for label, (ours, theirs) in pairs]
    print_table([f"split of {competition.name}", "auto", "script's method", "error ratio"], rows)


def write_split(competition: Path, directory: Path, seed: int) -> Path:
    """Write a competition to `directory` from a split, by `seed`, of the training file of the binary `competition`.

    Return the path of the submission that the script's method makes for it.
    """
    metadata = json.loads((competition / "about.json").read_text())
    table = pd.read_csv(competition / "data/train.csv")
    id_column, *class_columns = pd.read_csv(competition / "data" / metadata["sample"], nrows=0).columns
    (target,) = table.columns.difference(pd.read_csv(competition / "data/test.csv", nrows=0).columns)
    parts = train_test_split(table, test_size=TEST_FRACTION, random_state=seed, stratify=table[target])
    train, test = (part.sort_index() for part in parts)
    (directory / "data").mkdir(parents=True)
    shutil.copy(competition / "about.json", directory)
    train.to_csv(directory / "data/train.csv", index=False)
    test.drop(columns=target).to_csv(directory / "data/test.csv", index=False)

    def write_submission(path: Path, probabilities: np.ndarray | float) -> Path:
        columns = dict(zip(class_columns, [1 - probabilities, probabilities], strict=True))
        test[[id_column]].assign(**columns).to_csv(path, index=False)
        return path

    write_submission(directory / "answers.csv", test[target].to_numpy())
    write_submission(directory / "data" / metadata["sample"], 0.5)
    features = pd.get_dummies(table.drop(columns=[id_column, target]))
    x_train, x_test = (features.loc[part.index].to_numpy(float) for part in (train, test))
    return write_submission(directory / "script.csv", _predict_as_script(x_train, train[target].to_numpy(), x_test))


def _predict_as_script(x_train: np.ndarray, y_train: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Return LightGBM's probabilities with the class prior divided out.

    The script's settings are not published, so the rounds are chosen by cross-validation on the training rows.
    """
    params = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 8, "feature_fraction": 0.5, "verbose": -1}
    params |= {"min_data_in_leaf": 10, "num_threads": 1}
    train_set, stopping = lightgbm.Dataset(x_train, y_train), lightgbm.early_stopping(50, verbose=False)
    round_count = len(lightgbm.cv(params, train_set, 1_000, callbacks=[stopping])["valid binary_logloss-mean"])
    probabilities, prior = np.asarray(lightgbm.train(params, train_set, round_count).predict(x_test)), y_train.mean()
    return probabilities / prior / (probabilities / prior + (1 - probabilities) / (1 - prior))
