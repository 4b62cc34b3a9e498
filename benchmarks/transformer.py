"""`transformer` with all-MiniLM-L6-v2 on three competitions, and its speed against the library's `Trainer`.

COMPETITIONS selects competitions, and PARTS is "scores", "trainer" or both. EPOCHS multiplies the epochs of "scores".
"trainer" trains on ROWS rows, by default about 8,000 tokens, and scores half as many, with RUNS seeds, on DEVICE.
"""

import json
import os
import statistics
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.arena import score_file, select_competitions
from benchmarks.measure import FOLDWISE, RUN_COUNT, measure_duration, print_table, run_command
from benchmarks.peers.library_trainer import train_and_predict
from benchmarks.transformer_recipes import RECIPES, Recipe
from foldwise.competition.losses import compute_log_losses, compute_rmse
from foldwise.config.toml_files import format_toml, read_toml
from foldwise.features.views.text import TextRows
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.transformer.learner import Transformer
from foldwise.storage.atomic import write_text
from foldwise.utils.system_resources import get_cpu_count

# `Trainer` has one rate for all parameters.
EQUAL_PARAMS = {"model": "sentence-transformers/all-MiniLM-L6-v2", "max_length": 256, "epochs": 1, "warmup": 0.1}
EQUAL_PARAMS |= {"learning_rate": 2e-4, "head_rate_factor": 1, "embedding_rate_factor": 1, "weight_decay": 0.01}
EQUAL_PARAMS["device"] = os.environ.get("DEVICE", "cpu")
WARM_UP_ROW_COUNT = 4


@dataclass(frozen=True)
class Sample:
    """Rows of a training file: every row's text for each of `segments`, and the labels `y`."""

    segments: list[list[str]]
    y: np.ndarray

    def take_rows(self, rows: slice) -> "Sample":
        return Sample([texts[rows] for texts in self.segments], self.y[rows])


def run_benchmark(work_directory: Path) -> None:
    competitions = [path for path in select_competitions("arena", "arena2") if path.name in RECIPES]
    parts = os.environ.get("PARTS", "scores trainer").split()
    if "scores" in parts:
        rows = [row for path in competitions for row in _measure_scores(path, work_directory / path.name)]
        print_table(["competition", "run", "metric", "validation", "test", "cumulative time", "cores"], rows)
    if "trainer" in parts:
        header = [
            "competition",
            "rows",
            "`transformer`",
            "`Trainer`",
            "speed-up",
            "error",
            "`Trainer`'s error",
            "cores",
        ]
        print_table(header, [_compare_with_trainer(path) for path in competitions])


def write_workspace(competition: Path, workspace: Path) -> None:
    """Write a `workspace` for the directory `competition`, with only the models of its recipe."""
    recipe, metric = RECIPES[competition.name], json.loads((competition / "about.json").read_text())["metric"]
    run_command(FOLDWISE, "init", workspace, "--data", competition / "data", "--metric", metric)
    for path in workspace.glob("models/*.toml"):
        path.unlink()
    settings_path = workspace / "competition/competition.toml"
    write_text(
        settings_path, format_toml(read_toml(settings_path, settings_path.name) | {"validation": recipe.validation})
    )
    params = recipe.params | {"epochs": recipe.params["epochs"] * float(os.environ.get("EPOCHS", 1))}
    model = {"kind": "transformer", "params": params | {"columns": recipe.columns}}
    for path, settings in (recipe.files | {"models/transformer": model}).items():
        write_text(workspace / f"{path}.toml", format_toml(settings))


def _measure_scores(competition: Path, workspace: Path) -> list[list[object]]:
    """Return the table's rows for the blend of the other models, for `transformer`, and for the blend of all."""
    rows, duration = [], measure_duration(partial(write_workspace, competition, workspace))
    for name in ("others", "transformer", "blend"):
        duration += measure_duration(partial(run_command, FOLDWISE, "-C", workspace, "blend", name))
        board = json.loads(run_command(FOLDWISE, "-C", workspace, "board", "--json"))
        entry = next(entry for entry in board if entry["name"] == name)
        scores = entry["score"], score_file(competition, workspace / f"submissions/{name}.csv")
        cells = [entry["metric"], *(f"{score:.4f}" for score in scores), f"{duration:.0f} s", get_cpu_count()]
        rows.append([competition.name, name, *cells])
    return rows


def _compare_with_trainer(competition: Path) -> list[object]:
    recipe = RECIPES[competition.name]
    row_count = int(os.environ.get("ROWS", recipe.comparison_row_count))
    sample, params = _read_sample(competition, recipe), EQUAL_PARAMS | {"batch_size": recipe.params["batch_size"]}
    train, valid = sample.take_rows(slice(row_count)), sample.take_rows(slice(-row_count // 2, None))
    warm_up = Sample(
        [texts[:WARM_UP_ROW_COUNT] for texts in train.segments], np.unique(train.y)[np.arange(WARM_UP_ROW_COUNT) % 3]
    )
    durations, errors = {"foldwise": [], "library": []}, {"foldwise": [], "library": []}
    for seed in range(RUN_COUNT):
        for name, fit in {"foldwise": _train_and_predict, "library": train_and_predict}.items():
            if not seed:
                fit(params, warm_up.segments, warm_up.y, warm_up.segments, seed)
            duration, y_pred = fit(params, train.segments, train.y, valid.segments, seed)
            durations[name].append(duration)
            errors[name].append(_compute_error(valid.y[:, None], y_pred))
    own_duration, library_duration = map(statistics.median, durations.values())
    timings = [f"{own_duration:.1f} s", f"{library_duration:.1f} s", f"{library_duration / own_duration:.2f}x"]
    scores = [f"{np.mean(values):.3f} ± {np.std(values):.3f}" for values in errors.values()]
    return [competition.name, row_count, *timings, *scores, get_cpu_count()]


def _read_sample(competition: Path, recipe: Recipe) -> Sample:
    table = pl.read_csv(competition / "data/train.csv").sample(fraction=1, shuffle=True, seed=0)
    y = table[recipe.target].to_numpy()
    labels = y if y.dtype.kind == "f" else np.unique(y, return_inverse=True)[1]
    return Sample([table[name].to_list() for name in recipe.columns], labels)


def _train_and_predict(
    params: dict, train_segments: list[list[str]], y: np.ndarray, valid_segments: list[list[str]], seed: int
) -> tuple[float, np.ndarray]:
    """Return the seconds of a whole fit with `params`, and its predictions."""
    problem = ("regression", 0, "rmse") if y.dtype.kind == "f" else ("multiclass", int(y.max()) + 1, "logloss")
    start_time = time.perf_counter()
    predictor = Transformer(**params).fit(Examples(TextRows(train_segments), y), Job(*problem, seed, get_cpu_count()))
    return time.perf_counter() - start_time, predictor.predict(TextRows(valid_segments))


def _compute_error(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    return compute_rmse(y_true, y_pred) if y_true.dtype.kind == "f" else compute_log_losses(y_true, y_pred).mean()
