"""`foldwise auto` against AutoGluon on the arena. The small competitions are scored on several new splits.

The benchmark takes hours, so each run's result is appended to the file AUTO_LOG, and a logged run is not repeated.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.arena import ARENA, compute_error, load_competitions
from benchmarks.measure import FOLDWISE, get_peer_python, measure_duration, print_table, run_command
from benchmarks.splits import write_random_split

TIME_LIMIT_SECONDS = int(os.environ.get("TIME", 60))
PRESETS = os.environ.get("PRESETS", "medium_quality best_quality best_quality_v150").split()
SMALL_COMPETITIONS = ["titanic", "house-prices", "wine", "diseases"]
SPLIT_SEEDS = range(1, 6)
FOLDWISE_TOOL = f"foldwise {TIME_LIMIT_SECONDS}s"


def run_benchmark(work_directory: Path) -> None:
    log_path = Path(os.environ.get("AUTO_LOG", work_directory / "log.jsonl"))
    log_path.touch()
    competitions = load_competitions()
    names = os.environ.get("COMPETITIONS", " ".join(competitions)).split()
    rows = [_compare_tools(name, competitions[name]["metric"], work_directory, log_path) for name in names]
    header = ["competition", "metric", "out-of-fold", "test", "longest wall time", "AutoGluon", "its best of", "error"]
    print_table(header, rows)


def _compare_tools(name: str, metric: str, work_directory: Path, log_path: Path) -> list[object]:
    splits = [ARENA / name]
    runners = {FOLDWISE_TOOL: partial(_run_foldwise, metric, work_directory)}
    if name in SMALL_COMPETITIONS:
        splits = [write_random_split(ARENA / name, seed, work_directory / f"{name}-{seed}") for seed in SPLIT_SEEDS]
        runners |= {f"autogluon {preset} 120s": partial(_run_autogluon, preset) for preset in PRESETS}
    for split in splits:
        for tool, run_tool in runners.items():
            if (split.name, tool) not in _read_log(log_path):
                result = {"name": split.name, "peer": tool} | run_tool(split)
                with log_path.open("a") as file:
                    print(json.dumps(result), file=file)

    results = _read_log(log_path)
    complete_tools = {tool for _, tool in results if all((split.name, tool) in results for split in splits)}
    runs = {tool: [results[split.name, tool] for split in splits] for tool in complete_tools}
    scores = {tool: float(np.mean([run["score"] for run in tool_runs])) for tool, tool_runs in runs.items()}
    if name in SMALL_COMPETITIONS:
        peer_scores = [score for tool, score in scores.items() if tool.startswith("autogluon")]
    else:
        peer_scores = list(json.loads((ARENA / "autogluon.json").read_text())[name].values())
    best_peer_score = min(peer_scores, key=partial(compute_error, metric))
    return [
        name,
        metric,
        f"{np.mean([run['oof'] for run in runs[FOLDWISE_TOOL]]):.5f}",
        f"{scores[FOLDWISE_TOOL]:.5f}",
        f"{max(run['wall'] for run in runs[FOLDWISE_TOOL]):.1f} s",
        f"{best_peer_score:.5f}",
        len(peer_scores),
        f"{compute_error(metric, scores[FOLDWISE_TOOL]) / compute_error(metric, best_peer_score) - 1:+.1%}",
    ]


def _run_foldwise(metric: str, work_directory: Path, split_directory: Path) -> dict:
    workspace = work_directory / "workspaces" / split_directory.name
    run_command(FOLDWISE, "init", workspace, "--data", split_directory / "data", "--metric", metric)
    duration = measure_duration(lambda: run_command(FOLDWISE, "-C", workspace, "auto", "--time", TIME_LIMIT_SECONDS))
    score = float(run_command(sys.executable, ARENA / "score.py", split_directory, workspace / "submissions/auto.csv"))
    last_submission = json.loads((workspace / "submissions/log.jsonl").read_text().splitlines()[-1])
    return {"score": score, "oof": last_submission["score"], "wall": duration}


def _run_autogluon(preset: str, split_directory: Path) -> dict:
    stdout = run_command(get_peer_python(), ARENA / "run_autogluon.py", split_directory, preset, 120)
    return json.loads(stdout.splitlines()[-1])


def _read_log(log_path: Path) -> dict[tuple[str, str], dict]:
    return {(result["name"], result["peer"]): result for result in map(json.loads, log_path.read_text().splitlines())}
