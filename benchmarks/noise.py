"""The cross-validated AUC of blends on simulated random labels, which should average 0.5.

The control fits each fold to the other folds' out-of-fold predictions, as under a strong signal. DRAWS sets the number
of draws at each size, and TIME the seconds of each `auto` call (0 leaves `auto` out).
"""

import contextlib
import logging
import os
import shutil
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.measure import print_table
from foldwise import Workspace
from foldwise.config.toml_files import format_toml

ROW_COUNTS = (300, 2_000, 12_000)
DRAW_COUNTS = [int(count) for count in os.environ.get("DRAWS", "30 10 10").split()]
AUTO_SECONDS = float(os.environ.get("TIME", 12))
TOLERANCE = 0.012
MEMBER_KINDS = ("linear_svm", "kernel_svm", "multinomial_nb", "knn", "decision_tree", "lightgbm")
ENSEMBLES = {
    "mean": {"method": "mean"},
    "stack": {"method": "stack", "kind": "logistic"},
    "weights": {"method": "weights"},
    "hill_climb": {"method": "hill_climb"},
    "pool": {"method": "pool"},
}
_BIAS_THRESHOLDS = (
    "foldwise.ensembles.signal_strength.MIN_SIGNAL_Z_SCORE",
    "foldwise.ensembles.cross_fit_plans.MAX_SMALL_TABLE_ROWS",
    "foldwise.engine.nested_predictions.MAX_SMALL_TABLE_ROWS",
    "foldwise.models.cross_validation._MAX_NESTED_CALIBRATION_ROWS",
)


def run_benchmark(work_directory: Path) -> None:
    logging.disable(logging.INFO)
    for row_count, draw_count in zip(ROW_COUNTS, DRAW_COUNTS, strict=True):
        scores, control_scores = defaultdict(list), defaultdict(list)
        # These two take time quadratic in the rows.
        kinds = [kind for kind in MEMBER_KINDS if row_count <= 2_000 or kind not in ("kernel_svm", "knn")]
        for draw in range(draw_count):
            table = _simulate_table(row_count, draw)
            for name, score in _score_blends(work_directory / "workspace", table, kinds).items():
                scores[name].append(score)
            with contextlib.ExitStack() as patches:
                for threshold in _BIAS_THRESHOLDS:
                    patches.enter_context(mock.patch(threshold, 0))
                for name, score in _score_blends(work_directory / "workspace", table, kinds).items():
                    control_scores[name].append(score)
            if AUTO_SECONDS:
                board = _write_workspace(work_directory / "workspace", table).auto(AUTO_SECONDS)
                scores["auto"].append(board.set_index("name")["score"]["auto"])
        rows = [[name, *_summarize_scores(scores[name]), *_summarize_scores(control_scores[name])] for name in scores]
        within = f"within {TOLERANCE}"
        print_table([f"{draw_count} draws of {row_count:,} rows", "mean AUC", within, "control", within], rows)


def _simulate_table(row_count: int, draw: int) -> pd.DataFrame:
    rng = np.random.default_rng([row_count, draw])
    table = pd.DataFrame(rng.normal(size=(row_count, 20)).round(4)).add_prefix("x")
    for level_count in (4, 15, 60):
        table[f"category{level_count}"] = [f"level{level}" for level in rng.integers(level_count, size=row_count)]
    return table.assign(y=rng.permutation(row_count) % 2)


def _write_workspace(root: Path, table: pd.DataFrame) -> Workspace:
    shutil.rmtree(root, ignore_errors=True)
    for name in ("competition", "models", "ensembles"):
        (root / name).mkdir(parents=True)
    table.to_csv(root / "competition/train.csv", index=False)
    settings = {"train": "train.csv", "target": "y", "metric": "auc"}
    (root / "competition/competition.toml").write_text(format_toml(settings))
    return Workspace(root)


def _score_blends(root: Path, table: pd.DataFrame, kinds: list[str]) -> dict[str, float]:
    workspace = _write_workspace(root, table)
    for kind in kinds:
        (root / f"models/{kind}.toml").write_text(format_toml({"kind": kind}))
    for name, settings in ENSEMBLES.items():
        (root / f"ensembles/{name}.toml").write_text(format_toml(settings))
    scores = workspace.blend().set_index("name")["score"]
    return {name: scores[name] for name in ("linear_svm", "lightgbm", *ENSEMBLES)}


def _summarize_scores(scores: list[float]) -> list[str]:
    """Return the mean of `scores` with its standard error, and whether it is within the tolerance."""
    if not scores:
        return ["", ""]
    mean, standard_error = np.mean(scores), pd.Series(scores).sem()
    return [f"{mean:.4f} ± {standard_error:.4f}", "yes" if abs(mean - 0.5) <= TOLERANCE else "no"]
