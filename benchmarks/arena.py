"""The workspace that `init` writes, on each competition of the arena, scored by the arena's `score.py`."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import FOLDWISE, SHARED_DIRECTORY, measure_duration, print_table, run_command

ARENA = SHARED_DIRECTORY / "arena"
LOWER_IS_BETTER = {"logloss", "balanced_logloss", "rmse", "rmsle", "mae", "median_ae", "smape"}
SCORER_BY_COLLECTION = {"arena": "arena/score.py", "arena2": "arena2/score.py", "tabarena": "arena2/score.py"}


def load_competitions() -> dict[str, dict]:
    """Return the metadata of each competition in the arena, by name."""
    competitions = {path.parent.name: json.loads(path.read_text()) for path in sorted(ARENA.glob("*/about.json"))}
    if not competitions:
        print(f"Skipped: there is no arena in {SHARED_DIRECTORY}. Set FOLDWISE_DATA.")
    return competitions


def score_submission(name: str, submission: Path) -> float:
    """Return the test score of the file `submission` in the competition `name`."""
    return score_file(ARENA / name, submission)


def select_competitions(*collections: str) -> list[Path]:
    """Return the directories of the competitions in `collections`: all, or those that COMPETITIONS names."""
    paths = [path for name in collections for path in sorted(SHARED_DIRECTORY.glob(f"{name}/*/about.json"))]
    selected_names = os.environ.get("COMPETITIONS", "").split()
    directories = [path.parent for path in paths if not selected_names or path.parent.name in selected_names]
    if not directories:
        print(f"Skipped: there are no datasets in {SHARED_DIRECTORY}. Set FOLDWISE_DATA.")
    return directories


def score_file(competition: Path, submission: Path) -> float:
    """Return the test score of `submission` in the directory `competition`, whose parent names its collection."""
    scorer = SHARED_DIRECTORY / SCORER_BY_COLLECTION[competition.parent.name]
    return float(run_command(sys.executable, scorer, competition, submission))


def run_auto(competition: Path, workspace: Path, time_limit: str) -> tuple[dict, float]:
    """Run `init` and `auto` in a new `workspace` for the directory `competition`, for `time_limit` seconds.

    Return the blend's row of the board, and its test score.
    """
    shutil.rmtree(workspace, ignore_errors=True)
    metadata = json.loads((competition / "about.json").read_text())
    flags = metadata.get("init", ["--metric", metadata["metric"]])
    run_command(FOLDWISE, "init", workspace, "--data", competition / "data", *flags)
    run_command(FOLDWISE, "-C", workspace, "auto", "--time", time_limit)
    board = json.loads(run_command(FOLDWISE, "-C", workspace, "board", "--json"))
    test_score = score_file(competition, workspace / "submissions/auto.csv")
    return next(row for row in board if row["name"] == "auto"), test_score


def compute_error(metric: str, score: float) -> float:
    """Convert a `score` of `metric` to an error, for which lower is better and 0 is perfect."""
    return score if metric in LOWER_IS_BETTER else 1 - score


def init_workspace(name: str, metric: str, workspace: Path, *flags: str) -> None:
    """Run `foldwise init` with `metric` and `flags`, to create `workspace` for the competition `name`."""
    run_command(FOLDWISE, "init", workspace, "--data", ARENA / name / "data", "--metric", metric, *flags)


def run_benchmark(work_directory: Path) -> None:
    blend_rows, mlp_rows = [], []
    for name, metadata in load_competitions().items():
        blend_rows.append(_measure_blend(name, metadata, work_directory / name))
        mlp_rows.append(_compare_mlp_with_lightgbm(name, metadata["metric"], work_directory / name))
    print_table(["competition", "mlp", "lightgbm", "mlp's error"], mlp_rows)
    header = ["competition", "metric", "OOF", "score.py", "`foldwise score`", "sample", "less error", "time"]
    print_table(header, blend_rows)


def _measure_blend(name: str, metadata: dict, workspace: Path) -> list[object]:
    metric, submission = metadata["metric"], workspace / "submissions/blend.csv"
    run_foldwise = partial(run_command, FOLDWISE, "-C", workspace)
    duration = measure_duration(partial(init_workspace, name, metric, workspace))
    duration += measure_duration(partial(run_foldwise, "blend"))
    arena_score = score_submission(name, submission)
    sample_score = score_submission(name, ARENA / name / "data" / metadata["sample"])
    foldwise_score = float(run_foldwise("score", submission, ARENA / name / "answers.csv"))
    oof_score = next(row["score"] for row in json.loads(run_foldwise("board", "--json")) if row["name"] == "blend")
    error_reduction = 1 - compute_error(metric, arena_score) / compute_error(metric, sample_score)
    scores = [f"{score:.5f}" for score in (oof_score, arena_score, foldwise_score, sample_score)]
    return [name, metric, *scores, f"{error_reduction:.0%}", f"{duration:.0f} s"]


def _compare_mlp_with_lightgbm(name: str, metric: str, workspace: Path) -> list[object]:
    """Score `mlp` and `lightgbm` on the same recipe, both with default settings."""
    scores = []
    for kind in ("mlp", "lightgbm"):
        (workspace / f"models/default_{kind}.toml").write_text(f'kind = "{kind}"\nfeatures = "trees"\n')
        run_command(FOLDWISE, "-C", workspace, "blend", f"default_{kind}")
        scores.append(score_submission(name, workspace / f"submissions/default_{kind}.csv"))
    relative_error = compute_error(metric, scores[0]) / compute_error(metric, scores[1]) - 1
    return [name, *(f"{score:.5f}" for score in scores), f"{relative_error:+.1%}"]
