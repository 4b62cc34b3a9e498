"""Every GPU path beside the CPU: the duration and score of a cross-validation on simulated data.

Each is timed once, after a small run that imports and compiles. `GPU_CASES` selects cases by name, and `GPU_SCALE`
multiplies the row counts. `CHRONOS_MODEL` names another Chronos model, and `TABICL_FOLDER` a directory of checkpoints.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import measure_duration, print_table
from foldwise import FoldwiseError, Workspace
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.storage.atomic import write_text

SCALE = float(os.environ.get("GPU_SCALE", 1))
WARM_UP_DIVISOR = 20
DEVICES = ("gpu", "cpu")
POSITIVE_WORDS = ["good", "great", "fine", "lovely", "superb", "pleasant"]
NEGATIVE_WORDS = ["bad", "awful", "poor", "dreadful", "terrible", "dull"]
NEUTRAL_WORDS = ["the", "film", "was", "a", "story", "with", "some", "actors", "and", "music", "in", "it", "very"]


def _write_table(directory: Path, row_count: int, column_count: int = 50) -> Settings:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count)).astype(np.float32)
    log_odds = x[:, :10].sum(axis=1) / 3 + x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2])
    y = (rng.logistic(size=row_count) < log_odds).astype(np.int8)
    pl.DataFrame(x).with_columns(y=y).write_parquet(directory / "train.parquet")
    return {"train": "train.parquet", "target": "y", "metric": "logloss"}


def _write_texts(directory: Path, row_count: int) -> Settings:
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, row_count)
    common_words = 4 * NEUTRAL_WORDS + POSITIVE_WORDS + NEGATIVE_WORDS
    vocabularies = [common_words + NEGATIVE_WORDS, common_words + POSITIVE_WORDS]
    texts = [" ".join(rng.choice(vocabularies[label], rng.integers(20, 100))) for label in y]
    pl.DataFrame({"text": texts, "y": y}).write_parquet(directory / "train.parquet")
    return {"train": "train.parquet", "target": "y", "metric": "logloss", "columns": {"text": "text"}}


def _write_panel(directory: Path, series_count: int) -> Settings:
    simulator = PanelSimulator(store_count=max(1, series_count // 10), item_count=10, period_count=730, horizon=28)
    return simulator.write_files(directory, "parquet")


@dataclass(frozen=True)
class _Case:
    """A learner `kind` with `params`, on the data of `size` rows or series from `write_data`."""

    kind: str
    write_data: Callable[[Path, int], Settings]
    size: int
    params: Settings = field(default_factory=dict)

    def define_model(self, workspace: Workspace, device: str) -> None:
        workspace.add_model(device, self.kind, params=self.params | {"device": device})


class _EmbedCase(_Case):
    def define_model(self, workspace: Workspace, device: str) -> None:
        workspace.add_recipe(device, {"use": "embed", "device": device})
        workspace.add_model(device, self.kind, features=device)


def _list_cases() -> dict[str, _Case]:
    trees = {"rounds": 300, "patience": 0}
    chronos = {"model": name} if (name := os.environ.get("CHRONOS_MODEL")) else {}
    tabicl = {"folder": directory} if (directory := os.environ.get("TABICL_FOLDER")) else {}
    return {
        "catboost": _Case("catboost", _write_table, 500_000, trees),
        "xgboost": _Case("xgboost", _write_table, 500_000, trees),
        "lightgbm": _Case("lightgbm", _write_table, 500_000, trees),
        "torch_mlp": _Case("torch_mlp", _write_table, 200_000, {"rounds": 5, "patience": 0, "hidden": [512, 256]}),
        "embed": _EmbedCase("logistic", _write_texts, 10_000),
        "transformer": _Case("transformer", _write_texts, 2_000, {"epochs": 1}),
        "tabicl": _Case("tabicl", partial(_write_table, column_count=20), 2_000, tabicl),
        "chronos": _Case("chronos", _write_panel, 2_000, chronos),
    }


def run_benchmark(work_directory: Path) -> None:
    cases, rows = _list_cases(), []
    for name in os.environ.get("GPU_CASES", "").split() or cases:
        try:
            case, size = cases[name], round(cases[name].size * SCALE)
            _measure_case(case, size // WARM_UP_DIVISOR, work_directory / f"{name}-warm-up")
            rows.append([name, *_measure_case(case, size, work_directory / name)])
        except FoldwiseError as error:
            print(f"{name} was skipped: {error}\n")
    print_table(["case", "rows or series", "CPU", "GPU", "ratio", "CPU score", "GPU score"], rows)


def _measure_case(case: _Case, size: int, root: Path) -> list[object]:
    seconds, scores = {}, {}
    (root / "competition").mkdir(parents=True)
    write_text(root / "competition/competition.toml", format_toml(case.write_data(root / "competition", size)))
    workspace = Workspace(root)
    workspace.dataset()
    for device in DEVICES:
        case.define_model(workspace, device)
        seconds[device] = measure_duration(partial(workspace.model, device))
        scores[device] = workspace.model(device).set_index("name")["score"][device]
    durations = [f"{seconds['cpu']:.1f} s", f"{seconds['gpu']:.1f} s", f"{seconds['cpu'] / seconds['gpu']:.1f}x"]
    return [f"{size:,}", *durations, f"{scores['cpu']:.4f}", f"{scores['gpu']:.4f}"]
