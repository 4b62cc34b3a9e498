"""Every step, learner and command, from Python and from the command line, at a base size and at ten times that.

The tables are simulated. A small warm-up run first loads each case's libraries and kernels.
"""

import contextlib
import importlib.util
import io
import os
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.measure import FOLDWISE, delete_outputs, measure_duration, print_table, run_command
from foldwise import Workspace
from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.config.toml_files import format_toml
from foldwise.features.forecast.step import ForecastStep
from foldwise.features.pair_step import PairStep
from foldwise.features.run_references import RunReadingStep
from foldwise.features.step import HistoryStep
from foldwise.features.steps import STEPS
from foldwise.models.learners import LEARNERS
from foldwise.models.torch_learner import PretrainedLearner

SELECTED_NAMES = os.environ.get("ONLY", "").split()
WARMUP_ROW_COUNT = 1_000
# From Python, a shorter duration is the median of three runs, since loading one more kernel can double it.
REPEAT_THRESHOLD_SECONDS = 5
BASE_ROW_COUNTS = {"steps": 100_000, "learners": 10_000, "commands": 20_000}
# These are quadratic in the rows, or run a transformer, so ten times the base size would take hours.
REDUCED_ROW_COUNTS = dict.fromkeys(["gaussian_process", "kernel_svm", "knn", "neighbor_targets", "pnn"], 2_000)
EMBEDDING_ROW_COUNT = 100
STEP_SETTINGS = {
    "select": {"columns": "number"},
    "drop": {"columns": "n0"},
    "as_category": {"columns": "count"},
    "fold_one_hot": {"columns": "flag*", "name": "flag"},
    "user_id": {"columns": ["user", "colour"]},
    "count": {"window": "1d"},
    "distinct": {"by": "user"},
    "frequency_flag": {"above": 9, "below": 3},
    "clip": {"quantile": 0.01},
    "expression": {"add": {"ratio": "n0 / n1", "mean": "pl.col('n2').mean().over('user')"}},
    "aggregate": {"by": "user"},
    "join": {"file": "users.csv", "on": "user"},
    "since_last": {"columns": "user"},
    "string_parts": {"columns": "item"},
    "join_text": {"columns": ["note", "colour"]},
    "clean_text": {"stop_words": "english", "stem": "english"},
    "leaf_indices": {"columns": ["number", "category"]},
    "select_best": {"keep": 5, "columns": ["number", "category"]},
    "lag": {"by": "user", "lags": [1, 2], "rolling": [3]},
    "within_group": {"by": "user"},
    "aggregate_table": {"table": "events"},
    "extra_mean": {"file": "extra.csv"},
    "predictions": {"runs": ["source"]},
    "select_correlated": {"keep": 5},
    "group_similarity": {"columns": "note", "by": "user"},
    "embedding_group_similarity": {"columns": "note", "by": "user"},
    "holidays": {"country": "US"},
}
# The step whose output another step reads.
PRECEDING_STEPS = {
    "svd": {"use": "tfidf"},
    "embedding_similarity": {"use": "embed", "replace": False},
    "embedding_group_similarity": {"use": "embed", "replace": False},
}
BINARY_SETTINGS = {"target": "y", "metric": "logloss", "exclude": ["rating", "note", "title"]}
SIDE_TABLES = {"events": {"path": "events.csv", "on": "user"}}


class Case(NamedTuple):
    """A Python call, the equivalent command-line arguments, and the directories to delete before each run."""

    function: Callable[[], object]
    arguments: list[object]
    output_directories: tuple[str, ...] = ()


def run_benchmark(work_directory: Path) -> None:
    # A pretrained model would take hours at these sizes.
    learner_names = [name for name in LEARNERS if not issubclass(LEARNERS[name], PretrainedLearner)]
    for kind, registry in {"steps": STEPS, "learners": learner_names, "commands": COMMANDS}.items():
        names = [name for name in registry if not SELECTED_NAMES or kind in SELECTED_NAMES or name in SELECTED_NAMES]
        rows = [_measure_growth(work_directory, kind, name) for name in names if _is_installed(name)]
        print_table([kind[:-1], "rows", "Python", "ten times", "growth", "command line", "ten times", "growth"], rows)


def _is_installed(name: str) -> bool:
    library = "transformers" if name.startswith("embed") else {"torch_mlp": "torch", "xgboost": "xgboost"}.get(name)
    return not library or bool(importlib.util.find_spec(library))


def _measure_growth(work_directory: Path, kind: str, name: str) -> list[object]:
    prepare_case = {"steps": _prepare_step, "learners": _prepare_learner, "commands": _prepare_command}[kind]
    base_row_count = REDUCED_ROW_COUNTS.get(name, BASE_ROW_COUNTS[kind])
    if name.startswith("embed"):
        base_row_count = EMBEDDING_ROW_COUNT
    python_durations, cli_durations = [], []
    for row_count in (min(WARMUP_ROW_COUNT, base_row_count // 2), base_row_count, 10 * base_row_count):
        with contextlib.redirect_stderr(io.StringIO()):
            workspace, case = prepare_case(work_directory / kind / str(row_count), row_count, name)
            measure_run = partial(_measure_uncached, workspace.root, case.output_directories)
            durations = [measure_run(case.function)]
            if row_count < base_row_count:
                continue
            if durations[0] < REPEAT_THRESHOLD_SECONDS:
                durations += [measure_run(case.function) for _ in range(2)]
            python_durations.append(statistics.median(durations))
            cli_durations.append(measure_run(partial(run_command, FOLDWISE, "-C", workspace.root, *case.arguments)))
    row = [f"`{name}`", f"{base_row_count:,}", *_format_growth(*python_durations), *_format_growth(*cli_durations)]
    print(*row, flush=True)
    return row


def _measure_uncached(root: Path, output_directories: tuple[str, ...], function: Callable[[], object]) -> float:
    if output_directories:
        delete_outputs(root, *output_directories)
    return measure_duration(function)


def _format_growth(base_duration: float, large_duration: float) -> list[str]:
    return [f"{base_duration:.2f} s", f"{large_duration:.2f} s", f"{large_duration / base_duration:.1f}x"]


def _prepare_step(root: Path, row_count: int, name: str) -> tuple[Workspace, Case]:
    step_class = STEPS[name]
    if issubclass(step_class, ForecastStep):
        workspace = _prepare_forecast(root.with_name(f"{root.name}-forecast"), row_count)
    else:
        validation = {"scheme": "time", "column": "when"} if issubclass(step_class, HistoryStep) else {"folds": 3}
        excluded_names = ["rating"] if issubclass(step_class, PairStep) else ["rating", "title"]
        if issubclass(step_class, RunReadingStep):
            excluded_names.append("note")
        settings = BINARY_SETTINGS | {"exclude": excluded_names, "validation": validation, "tables": SIDE_TABLES}
        workspace = _prepare_workspace(root, row_count, settings)
        (root / "models/source.toml").write_text(format_toml({"kind": "logistic"}))
    steps = [PRECEDING_STEPS[name]] if name in PRECEDING_STEPS else []
    steps.append({"use": name, **STEP_SETTINGS.get(name, {})})
    (workspace.root / "features/timed.toml").write_text(format_toml({"step": steps}))
    output_directories = ".cache/steps", "runs/results"
    if issubclass(step_class, ForecastStep):
        # These steps store nothing: their columns are computed when a learner reads them.
        model = {"kind": "boost", "features": "timed", "params": {"rounds": 1, "patience": 0}}
        (workspace.root / "models/timed.toml").write_text(format_toml(model))
        return workspace, Case(partial(workspace.model, "timed"), ["model", "timed"], output_directories)
    return workspace, Case(partial(workspace.features, "timed"), ["features", "timed"], output_directories)


def _prepare_forecast(root: Path, row_count: int) -> Workspace:
    simulator = PanelSimulator(2, max(row_count // 1_000, 1), period_count=500)
    settings = simulator.write_files(root / "competition")
    (root / "competition/competition.toml").write_text(format_toml(settings))
    for name in ("features", "models"):
        (root / name).mkdir(exist_ok=True)
    return Workspace(root)


def _prepare_learner(root: Path, row_count: int, name: str) -> tuple[Workspace, Case]:
    settings = BINARY_SETTINGS
    if "binary" not in LEARNERS[name]().tasks or LEARNERS[name].needs_ratings:
        settings = {"target": "rating", "metric": "rmse", "exclude": ["y", "note", "title"]}
    roles = {"user": "user", "item": "item"} if LEARNERS[name].needs_ratings else {}
    if LEARNERS[name].needs_panel:
        workspace = _prepare_forecast(root.with_name(f"{root.name}-forecast"), row_count)
    else:
        workspace = _prepare_workspace(root, row_count, settings | {"validation": {"folds": 3}, "columns": roles})
    (workspace.root / "models/timed.toml").write_text(format_toml({"kind": name}))
    return workspace, Case(partial(workspace.model, "timed"), ["model", "timed"], ("runs/results",))


def _prepare_command(root: Path, row_count: int, name: str) -> tuple[Workspace, Case]:
    workspace = _prepare_workspace(root, row_count, BINARY_SETTINGS | {"validation": {"folds": 3}})
    root = workspace.root
    if not (root / "oof.csv").exists():
        workspace.add_recipe("counted", "count", "target_encode")
        workspace.add_model("trees", "lightgbm", features="counted", params={"learning_rate": 0.2})
        workspace.add_model("online", "ftrl")
        workspace.add_ensemble("blend", "hill_climb", members=["trees", "online"])
        workspace.blend()
        workspace.folds().assign(y=workspace.oof("online")["y"].to_numpy()).to_csv(root / "oof.csv", index=False)
        shutil.copytree(root / "runs", root / "snapshot")
    shutil.rmtree(root / "runs")
    shutil.copytree(root / "snapshot", root / "runs")
    workspace.features()
    return workspace, COMMANDS[name](workspace, root)


def _create_reverting_case(root: Path, function: Callable[[], object], arguments: list[object]) -> Case:
    """Return the case of a command that adds runs to those that it reads. Its Python call deletes the added runs."""

    def call_and_revert() -> None:
        function()
        for run_directory in root.glob("runs/results/*"):
            if not (root / "snapshot/results" / run_directory.name).exists():
                shutil.rmtree(run_directory)

    return Case(call_and_revert, arguments, ("runs/studies", "runs/searches", "runs/curves", "runs/imports"))


# Each value takes the workspace and its root, whose name is the row count.
COMMANDS: dict[str, Callable[[Workspace, Path], Case]] = {
    "simulate": lambda workspace, root: Case(
        partial(workspace.simulate, root / "output", int(root.name)),
        ["simulate", root / "output", "--rows", root.name],
        ("output",),
    ),
    "init": lambda workspace, root: Case(
        partial(workspace.init, root / "output", root / "competition", target="y", exclude=["rating"]),
        ["init", "output", "--data", root / "competition", "--target", "y", "--set", "exclude=rating"],
        ("output",),
    ),
    "features": lambda workspace, _: Case(workspace.features, ["features"], (".cache",)),
    "model": lambda workspace, _: Case(
        partial(workspace.model, "trees", "online"), ["model", "trees", "online"], ("runs/results",)
    ),
    "blend": lambda workspace, _: Case(
        workspace.blend, ["blend"], (f"runs/results/{workspace.board().set_index('name').key['blend']}", "submissions")
    ),
    "tune": lambda workspace, root: _create_reverting_case(
        root, partial(workspace.tune, "online", 10), ["tune", "online", "--trials", 10]
    ),
    "search": lambda workspace, root: _create_reverting_case(
        root, partial(workspace.search, "raw", "online"), ["search", "raw", "--model", "online"]
    ),
    "curve": lambda workspace, root: _create_reverting_case(
        root, partial(workspace.curve, "online", plot=root / "curve.png"), ["curve", "online"]
    ),
    "ablate": lambda workspace, root: _create_reverting_case(
        root, partial(workspace.ablate, "counted", "online"), ["ablate", "counted", "--model", "online"]
    ),
    "board": lambda workspace, _: Case(workspace.board, ["board"]),
    "status": lambda workspace, _: Case(workspace.status, ["status"]),
    "show": lambda workspace, _: Case(partial(workspace.show, "trees"), ["show", "trees"]),
    "compare": lambda workspace, _: Case(partial(workspace.compare, "trees", "online"), ["compare", "trees", "online"]),
    "report": lambda workspace, _: Case(workspace.report, ["report"]),
    "log": lambda workspace, _: Case(workspace.log, ["log"]),
    "restore": lambda workspace, _: Case(
        partial(workspace.restore, reference := f"best@{workspace.board()['key'][0]}"), ["restore", reference]
    ),
    "predict": lambda workspace, root: Case(
        partial(workspace.predict, "blend", root / "competition/train.csv"),
        ["predict", "blend", root / "competition/train.csv"],
    ),
    "folds": lambda workspace, _: Case(workspace.folds, ["folds"]),
    "import": lambda workspace, root: _create_reverting_case(
        root,
        partial(workspace.import_, "imported", root / "oof.csv", root / "submissions/blend.csv"),
        ["import", "imported", "--oof", root / "oof.csv", "--test", root / "submissions/blend.csv"],
    ),
    "score": lambda workspace, root: Case(
        partial(workspace.score, root / "submissions/blend.csv", root / "answers.csv"),
        ["score", root / "submissions/blend.csv", root / "answers.csv"],
    ),
    "clean": lambda workspace, _: Case(workspace.clean, ["clean", "--yes"]),
}


def _prepare_workspace(root: Path, row_count: int, settings: dict) -> Workspace:
    """Return the workspace `root` with the competition `settings`, its table parsed and its folds assigned."""
    if not root.exists():
        for name in ("competition", "features", "models"):
            (root / name).mkdir(parents=True)
        table = _simulate_table(row_count + row_count // 4)
        table[:row_count].write_csv(root / "competition/train.csv")
        table[row_count:].drop("y", "rating").write_csv(root / "competition/test.csv")
        table[row_count:]["id", "y"].write_csv(root / "answers.csv")
        table["user", "n0"].unique("user").rename({"n0": "age"}).write_csv(root / "competition/users.csv")
        if root.parent.name == "steps":
            table["user", "when", "n0", "n1", "colour"].write_csv(root / "competition/events.csv")
            table[row_count:].write_csv(root / "competition/extra.csv")
    file_settings = {"train": "train.csv", "test": "test.csv", "id": "id"}
    (root / "competition/competition.toml").write_text(format_toml(file_settings | settings))
    workspace = Workspace(root)
    workspace.features("raw")
    return workspace


def _simulate_table(row_count: int) -> pl.DataFrame:
    """Return a table whose user count is proportional to `row_count`, and whose item count to its square root."""
    rng = np.random.default_rng(0)
    numbers, colors = rng.normal(size=(10, row_count)).round(4), rng.integers(0, 8, row_count)
    users = rng.integers(0, max(row_count // 30, 20), row_count)
    items = rng.integers(0, 3 * int(row_count**0.5), row_count)
    entity_effects = sum(rng.normal(0, 0.6, row_count)[codes] for codes in (users, items))
    signal = numbers[0] + numbers[1] * numbers[2] + 0.2 * colors + entity_effects + rng.normal(-0.7, 1, row_count)
    word_ids = pl.DataFrame(rng.zipf(1.2, (row_count, 8)) % 50_000)
    time_offsets = np.linspace(0, 100 * 86_400, row_count).astype("timedelta64[s]")
    categories = {"colour": colors, "user": users, "item": items}
    return pl.DataFrame(
        {
            "id": np.arange(row_count),
            "when": np.datetime64("2024-01-01", "ms") + time_offsets,
            **{f"n{index}": column for index, column in enumerate(numbers)},
            **{f"flag{index}": (colors % 3 == index).astype(int) for index in range(3)},
            "count": rng.poisson(5, row_count),
            **{name: f"{name}-" + pl.Series(codes).cast(str) for name, codes in categories.items()},
            "note": word_ids.select(pl.concat_str("w" + pl.all().cast(str), separator=" ")).to_series(),
            "title": word_ids.select(pl.concat_str("w" + pl.nth(1, 4, 6).cast(str), separator=" ")).to_series(),
            "rating": np.clip(np.round(3 + signal / 2), 1, 5),
            "y": (signal > 0).astype(int),
        }
    )
