"""`foldwise tune` against a plain Optuna script, 50 trials each, from the files to a submission, once each.

COMPETITIONS selects among the arena's competitions whose metric is rmsle or auc.
"""

import os
import sys
from pathlib import Path

import optuna

from benchmarks.arena import ARENA, init_workspace, load_competitions, score_submission
from benchmarks.measure import FOLDWISE, PEER_SCRIPTS, measure_duration, print_table, run_command
from foldwise.search.study import open_optuna_storage

COMPETITION_NAMES = os.environ.get("COMPETITIONS", "house-prices bike-sharing credit").split()


def run_benchmark(work_directory: Path) -> None:
    metrics = {name: metadata["metric"] for name, metadata in load_competitions().items() if name in COMPETITION_NAMES}
    rows = [_compare_tools(name, metric, work_directory) for name, metric in metrics.items()]
    header = ["competition", "metric", "foldwise", "plain script", "ratio", "foldwise's score", "the script's score"]
    print_table([*header, "folds started, of 250", "complete trials"], rows)


def _compare_tools(name: str, metric: str, work_directory: Path) -> list[object]:
    workspace, peer_submission = work_directory / name, work_directory / f"{name}.csv"

    def run_foldwise() -> None:
        # Five folds and no repeats, as in the script.
        init_workspace(name, metric, workspace, "--set", "validation.folds=5")
        run_command(FOLDWISE, "-C", workspace, "tune", "lightgbm")
        run_command(FOLDWISE, "-C", workspace, "blend", "lightgbm_tuned")

    def run_optuna() -> None:
        run_command(sys.executable, PEER_SCRIPTS / "plain_optuna.py", ARENA / name, peer_submission)

    duration, peer_duration = measure_duration(run_foldwise), measure_duration(run_optuna)
    submissions = [workspace / "submissions/lightgbm_tuned.csv", peer_submission]
    scores = [f"{score_submission(name, submission):.5f}" for submission in submissions]
    durations = [f"{duration:.0f} s", f"{peer_duration:.0f} s", f"{peer_duration / duration:.1f}x"]
    return [name, metric, *durations, *scores, *_count_folds_and_complete_trials(workspace)]


def _count_folds_and_complete_trials(workspace: Path) -> tuple[int, int]:
    (path,) = (workspace / "runs/studies").iterdir()
    trials = optuna.load_study(study_name=path.stem, storage=open_optuna_storage(path)).trials
    complete_count = sum(trial.state == optuna.trial.TrialState.COMPLETE for trial in trials)
    return sum(len(trial.intermediate_values) for trial in trials), complete_count
