"""What Chronos adds to `auto` on each forecast of arena2: alone, and in the same blend, on validation and on test.

TIME sets the seconds of each `auto` call, and COMPETITIONS selects competitions by name. CHRONOS_MODEL and
CHRONOS_HISTORY set the model and its context length. Chronos runs after `auto`, outside its time limit.
"""

import json
import os
import sys
import tomllib
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.arena import run_auto, score_file, select_competitions
from benchmarks.competitions import COLLECTION, FORECAST_NAMES, TIME_LIMIT_SECONDS
from benchmarks.measure import FOLDWISE, measure_duration, print_table, run_command
from foldwise import Workspace
from foldwise.config.toml_files import format_toml

MODEL = os.environ.get("CHRONOS_MODEL", "amazon/chronos-bolt-small")
HISTORY = int(os.environ.get("CHRONOS_HISTORY", 512))


def run_benchmark(work_directory: Path) -> None:
    # The baseline must not contain Chronos already.
    os.environ["FOLDWISE_PRETRAINED"] = "0"
    rows, ratios = [], []
    for competition in select_competitions(COLLECTION):
        if competition.name not in FORECAST_NAMES:
            continue
        scores, weight, seconds = _compare_blends(competition, work_directory / competition.name)
        ratios.append(scores["with"] / scores["without"])
        cells = [f"{score:.5g}" for part in np.array(list(scores.values())).T for score in part]
        rows.append(
            [
                competition.name,
                *cells,
                *(f"{ratio - 1:+.2%}" for ratio in ratios[-1]),
                f"{weight:.2f}",
                f"{seconds:.0f} s",
            ]
        )
        print(*rows[-1], file=sys.stderr, flush=True)
    if not rows:
        return
    print(f"{MODEL}, with history={HISTORY}. Every score is an error.\n")
    header = [f"{part}: {name}" for part in ("validation", "test") for name in ("alone", "without", "with")]
    print_table(["competition", *header, "validation change", "test change", "weight", "time"], rows)
    validation_ratio, test_ratio = np.exp(np.log(ratios).mean(axis=0))
    print(
        f"The geometric mean of the error ratios is {validation_ratio:.4f} on validation and {test_ratio:.4f} on test."
    )


def _compare_blends(competition: Path, workspace: Path) -> tuple[dict[str, np.ndarray], float, float]:
    """Return the validation and test errors of Chronos alone and of the two blends, its weight, and its duration."""
    run_auto(competition, workspace, TIME_LIMIT_SECONDS)
    run_foldwise = partial(run_command, FOLDWISE, "-C", workspace)
    settings = {"kind": "chronos", "features": "auto_known", "params": {"model": MODEL, "history": HISTORY}}
    (workspace / "models/alone.toml").write_text(format_toml(settings))
    seconds = measure_duration(partial(run_foldwise, "model", "alone"))
    blend = tomllib.loads((workspace / "ensembles/auto.toml").read_text())
    (workspace / "ensembles/with.toml").write_text(format_toml(blend | {"members": [*blend["members"], "alone"]}))
    run_foldwise("blend", "alone", "with")
    validation_scores = {row["name"]: row["score"] for row in json.loads(run_foldwise("board", "--json"))}
    scores = {
        label: np.array([validation_scores[name], score_file(competition, workspace / f"submissions/{name}.csv")])
        for label, name in {"alone": "alone", "without": "auto", "with": "with"}.items()
    }
    weights = Workspace(workspace).create_runner().builder.require_run("with").member_weights
    return scores, weights.get("alone", 0.0), seconds
