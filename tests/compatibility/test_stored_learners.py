"""Every learner, step and ensemble method stored by a release must load and predict without being refitted.

Never regenerate these archives. Each holds simulated workspaces, and in `expected/` the release's own results.
"""

import importlib.util
import json
import os
import shutil
import zipfile
from dataclasses import asdict
from pathlib import PurePosixPath

import pandas as pd
import pytest
from helpers import REPOSITORY, Project
from library_versions import requires_release_sklearn

from foldwise.auto.state import AutoState
from foldwise.ensembles import METHODS
from foldwise.models.learners import LEARNERS

ARCHIVE = REPOSITORY / "tests/stored/format-1-complete.zip"
# The `.cache` directories that the release builds for three of those workspaces.
CACHE_ARCHIVE = REPOSITORY / "tests/stored/format-1-cache.zip"
OPTIONAL_LIBRARY_BY_MODEL = {"xgboost": "xgboost", "torch_mlp": "torch"}
# The learners and ensemble methods that release 0.1.0 had.
RELEASED_KIND_COUNT = 40
# Its Platt calibrator reversed the ranking of one fold.
OUTDATED_MODELS = {"vw_hinge"}

with zipfile.ZipFile(ARCHIVE) as archive:
    EXPECTED_FILES = [PurePosixPath(name) for name in sorted(archive.namelist()) if "/expected/" in name]
WORKSPACE_NAMES = [path.parts[0] for path in EXPECTED_FILES if path.name == "board.json"]
PREDICTION_CASES = [(path.parts[0], path.stem) for path in EXPECTED_FILES if path.suffix == ".parquet"]
PREDICTION_CASES = [case for case in PREDICTION_CASES if case[1] not in OUTDATED_MODELS]


def assert_predicts_stored_values(project, name):
    predictions = project.predict(name, project.root / "competition/test.csv")
    expected = pd.read_parquet(project.root / f"expected/{name}.parquet")
    # The release returned ids and labels as strings.
    predictions = predictions.astype(expected.dtypes)
    # The tolerance allows for another processor's floating-point rounding.
    pd.testing.assert_frame_equal(predictions, expected, rtol=1e-5, atol=1e-6)


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(ARCHIVE, directory)
    return directory


@pytest.fixture(autouse=True)
def forbid_fitting(monkeypatch):
    def fail_test(*_, **__):
        pytest.fail("A stored model was fitted again.")

    monkeypatch.setattr("foldwise.models.fit_task.FitTask.__init__", fail_test)


def test_archive_has_every_released_learner_and_method(archive_directory):
    kinds = {json.loads(path.read_bytes())["kind"] for path in archive_directory.glob("*/runs/results/*/run.json")}
    assert len(kinds & {*LEARNERS, *METHODS}) == RELEASED_KIND_COUNT


def read_expected_board(project):
    return json.loads((project.root / "expected/board.json").read_bytes())


def is_score_outdated(project, name):
    """Return whether `name` is a fitted ensemble on several folds. These tables are small, so its score was biased."""
    catalog = project.create_builder().catalog
    if catalog.is_model(name) or not catalog.get_ensemble(name).method.is_supervised:
        return False
    return catalog.competition.folds.fold_count > 1 or catalog.competition.folds.is_temporal


@pytest.mark.parametrize("workspace_name", WORKSPACE_NAMES)
def test_blend_reuses_stored_runs_and_rewrites_identical_submissions(archive_directory, workspace_name):
    project = Project(archive_directory / workspace_name)
    run_keys = project.list_entries("runs/results")
    expected_board = [row for row in read_expected_board(project) if not is_score_outdated(project, row["name"])]
    expected_board = [row for row in expected_board if row["name"] not in OUTDATED_MODELS]
    paths = [project.root / f"submissions/{row['name']}.csv" for row in expected_board]
    expected_submissions = {path: path.read_bytes() for path in paths if path.exists()}
    for path in expected_submissions:
        path.unlink()

    board = project.blend(*(path.stem for path in expected_submissions or paths[:1]))

    rows = board[["name", "score", "key"]].to_dict("records")
    assert [row for row in rows if row["name"] not in OUTDATED_MODELS] == expected_board
    assert project.list_entries("runs/results") == run_keys
    assert {path: path.read_bytes() for path in expected_submissions} == expected_submissions


@requires_release_sklearn
@pytest.mark.parametrize(("workspace_name", "name"), PREDICTION_CASES)
def test_predict_returns_stored_values(archive_directory, workspace_name, name):
    library = OPTIONAL_LIBRARY_BY_MODEL.get(name)
    if library and not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    assert_predicts_stored_values(Project(archive_directory / workspace_name), name)


def test_auto_state_loads_with_its_stored_values(archive_directory):
    project = Project(archive_directory / "auto")
    (state_path,) = project.root.glob("runs/auto/*.json")
    state = AutoState.load(project.create_builder().competition)
    assert {"format": 1, **asdict(state)} == json.loads(state_path.read_bytes())


@requires_release_sklearn
@pytest.mark.parametrize("workspace_name", ["regression", "steps", "temporal"])
def test_predict_with_released_cache_refits_no_step(tmp_path, monkeypatch, workspace_name):
    """A user's step may be nondeterministic, so refitting it would change the inputs of the stored models."""
    for archive_path in (ARCHIVE, CACHE_ARCHIVE):
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(tmp_path, [name for name in archive.namelist() if name.startswith(f"{workspace_name}/")])
    project = Project(tmp_path / workspace_name)
    # A cache entry is valid only with its recorded modification times, which a zip file does not keep exactly.
    for signatures_path in project.root.glob(".cache/*/*/stamps-1.json"):
        for name, (_, mtime_ns) in json.loads(signatures_path.read_bytes()).items():
            os.utime(signatures_path.with_name(name), ns=(mtime_ns, mtime_ns))
    monkeypatch.setattr(
        "foldwise.features.step_runner.StepRunner.write_outputs", lambda *_: pytest.fail("A step was refitted.")
    )

    names = [name for workspace, name in PREDICTION_CASES if workspace == workspace_name]
    assert len(names) > 5
    for name in names:
        assert_predicts_stored_values(project, name)


def test_stored_ensemble_on_a_large_table_stays_current(archive_directory, monkeypatch):
    monkeypatch.setattr("foldwise.ensembles.cross_fit_plans.MAX_SMALL_TABLE_ROWS", 10)
    project = Project(archive_directory / "regression")
    assert project.board()[["name", "score", "key"]].to_dict("records") == read_expected_board(project)
