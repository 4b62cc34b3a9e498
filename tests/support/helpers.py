"""Small simulated workspaces."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foldwise import Workspace
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog

REPOSITORY = Path(__file__).parents[2]
requires_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

# Started as a shell's background job, this process and all that it starts would ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


def simulate_table(row_count=400, seed=0):
    """Return a table whose binary target `y` and numeric target `v` both depend on `x` and `colour`."""
    rng = np.random.default_rng(seed)
    x, colour = rng.normal(size=row_count), rng.integers(0, 4, row_count)
    score = x + 0.7 * (colour - 1.5) + rng.normal(0, 0.7, row_count)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 1000,
            "x": x.round(4),
            "z": rng.normal(size=row_count).round(4),
            "colour": np.array(["red", "green", "blue", "grey"])[colour],
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(row_count), "h"),
            "y": (score > 0).astype(int),
            "v": np.exp(3 + score / 2).round(3),
        }
    )


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "foldwise", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def run_shell(script, directory, **environment):
    """Run `script` with bash in `directory`, and assert that every command succeeds."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | environment | {"PATH": path}
    result = subprocess.run(["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@contextmanager
def open_browser_page():
    """Yield a headless Chromium page, a list of its console messages and errors, and a list of its request URLs."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        messages, requests = [], []
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        yield page, messages, requests


def copy_playbook(source, root):
    for name in ("competition", "features", "models", "ensembles"):
        shutil.copytree(source / name, root / name, ignore=shutil.ignore_patterns("simulated"))
    return root


class Project(Workspace):
    def write_file(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content.to_csv(file, index=False)
        elif isinstance(content, bytes):
            file.write_bytes(content)
        else:
            file.write_text(format_toml(content) if isinstance(content, dict) else content, "utf-8")
        return file

    def write_competition(self, frame=None, test_row_count=100, **settings):
        """Write `frame` as a competition, with its last `test_row_count` rows, without targets, as the test file."""
        frame = simulate_table() if frame is None else frame
        settings = {"train": "train.csv", "id": "id", "target": "y", "metric": "logloss"} | settings
        targets = np.atleast_1d(settings["target"]).tolist()
        other_targets = [name for name in ("y", "v") if name in frame and name not in targets]
        settings.setdefault("exclude", other_targets)
        self.write_file("competition/train.csv", frame[: len(frame) - test_row_count])
        if test_row_count:
            self.write_file(
                "competition/test.csv", frame[-test_row_count:].drop(columns=targets + other_targets, errors="ignore")
            )
            settings["test"] = "test.csv"
        self.write_file(
            "competition/competition.toml", {key: value for key, value in settings.items() if value is not None}
        )
        return self

    def write_recipe(self, name, *steps, **settings):
        self.write_file(f"features/{name}.toml", settings | {"step": list(steps)})

    def build_dataset(self, *steps):
        """Return the first fold's dataset for a recipe of `steps`, on every row that the steps may read."""
        self.write_recipe("made", *steps)
        builder = self.create_builder()
        folds = builder.competition.folds
        dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe("made"), folds.splits[0])
        return dataset.get_frame(folds.get_visible_rows(folds.splits[0])).to_polars().to_pandas()

    def write_model(self, name, kind, **settings):
        self.write_file(f"models/{name}.toml", {"kind": kind, **settings})

    def write_ensemble(self, name, method, **settings):
        self.write_file(f"ensembles/{name}.toml", {"method": method, **settings})

    def create_builder(self):
        return Builder(Catalog(self.root, self.data))

    def read_run_record(self, name):
        return self.create_builder().require_run(name).record

    def read_submission(self, name):
        self.blend(name)
        return pd.read_csv(self.root / f"submissions/{name}.csv", dtype=str, keep_default_na=False)

    def list_entries(self, directory):
        return {path.name for path in (self.root / directory).glob("*")}
