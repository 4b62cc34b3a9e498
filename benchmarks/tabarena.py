"""`init` and `auto` on the datasets of TabArena-Lite, beside the benchmark's published errors.

TIME sets the seconds of each `auto` call, and COMPETITIONS selects datasets by name. Each result is appended to the
file AUTO_LOG, and a result that is logged for the same time limit and source code is not measured again.
"""

import csv
import hashlib
import json
import os
import sys
from pathlib import Path

from benchmarks.arena import compute_error, run_auto, select_competitions
from benchmarks.measure import REPOSITORY, SHARED_DIRECTORY, print_table, run_command

COLLECTION = "tabarena"
TIME_LIMIT_SECONDS = os.environ.get("TIME", "60")
LOG_PATH = Path(os.environ.get("AUTO_LOG", REPOSITORY / ".cache/tabarena.jsonl"))
PEER_METHODS = {
    "AutoGluon best": "AutoGluon 1.4 (best, 4h)",
    "tuned RealMLP": "REALMLP_GPU (tuned + ensemble)",
    "TabPFN-3": "TA-TABPFN-3 (default)",
}


def run_benchmark(work_directory: Path) -> None:
    if not (competitions := select_competitions(COLLECTION)):
        return
    conditions = {"time": TIME_LIMIT_SECONDS, "source": _hash_source_files()}
    results = _read_log(conditions)
    with (SHARED_DIRECTORY / COLLECTION / "published.csv").open(newline="") as file:
        peer_errors = {(row["dataset"], row["method"]): float(row["metric_error"]) for row in csv.DictReader(file)}
    rows, scores = [], {}
    for competition in competitions:
        name, metric = competition.name, json.loads((competition / "about.json").read_text())["metric"]
        if name not in results:
            results[name] = conditions | _measure_auto(competition, work_directory / "workspace")
            with LOG_PATH.open("a") as file:
                print(json.dumps(results[name]), file=file)
        scores[name] = results[name]["score"]
        oof_error, error = (compute_error(metric, results[name][key]) for key in ("oof", "score"))
        differences = [f"{error / peer_errors[name, method] - 1:+.1%}" for method in PEER_METHODS.values()]
        rows.append([name, metric, results[name]["models"], f"{oof_error:.5f}", f"{error:.5f}", *differences])
        print(*rows[-1], file=sys.stderr, flush=True)
    peer_columns = [f"against {label}" for label in PEER_METHODS]
    print_table(["dataset", "metric", "models", "OOF error", "test error", *peer_columns], rows)
    scores_path = work_directory / "scores.json"
    scores_path.write_text(json.dumps(scores))
    print(run_command(sys.executable, SHARED_DIRECTORY / COLLECTION / "elo.py", scores_path))


def _measure_auto(competition: Path, workspace: Path) -> dict:
    board_row, score = run_auto(competition, workspace, TIME_LIMIT_SECONDS)
    model_count = len(list(workspace.glob("models/auto_*.toml")))
    return {"name": competition.name, "score": score, "oof": board_row["score"], "models": model_count}


def _hash_source_files() -> str:
    paths = sorted(path for path in (REPOSITORY / "src").rglob("*") if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _read_log(conditions: dict[str, str]) -> dict[str, dict]:
    """Return the logged results that were measured under `conditions`, by dataset. Create the log if there is none."""
    LOG_PATH.parent.mkdir(parents=True, exist_ok=True)
    LOG_PATH.touch()
    results = map(json.loads, LOG_PATH.read_text().splitlines())
    return {result["name"]: result for result in results if conditions.items() <= result.items()}
