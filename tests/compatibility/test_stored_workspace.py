"""A workspace stored by a release must open in full. Never regenerate an archive: add one for each new format.

Each holds a simulated competition with models, an import, a study, a search, a curve, ensembles and a noted submission.
"""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY, Project
from library_versions import requires_release_sklearn

from foldwise import FoldwiseError
from foldwise.storage.store import FORMAT_VERSION

ARCHIVES = sorted((REPOSITORY / "tests/stored").glob("format-?.zip"))


def unpack_project(archive, directory):
    shutil.unpack_archive(archive, directory)
    return Project(directory)


def read_only_match(project, pattern):
    (path,) = project.root.glob(pattern)
    return path.read_bytes()


def read_stored_scores(project):
    return {row["name"]: row["score"] for row in json.loads(read_only_match(project, "board.json"))}


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path):
    return unpack_project(request.param, tmp_path)


def test_current_format_has_an_archive():
    assert f"format-{FORMAT_VERSION}" in [path.stem for path in ARCHIVES]


@requires_release_sklearn
def test_blend_rescores_fitted_ensembles_and_keeps_their_predictions(stored):
    stored_rows, fitted_names = json.loads(read_only_match(stored, "board.json")), {"blend", "stack"}
    current_rows = [row for row in stored_rows if row["name"] not in fitted_names]
    assert stored.board()[["name", "score", "key"]].to_dict("records") == current_rows
    run_keys, paths = stored.list_entries("runs/results"), [stored.root / f"submissions/{n}.csv" for n in fitted_names]
    expected_submissions = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
    board = stored.blend()
    assert stored.list_entries("runs/results") - run_keys == set(board.query("name in @fitted_names")["key"])
    assert len(board) == len(stored_rows)
    assert [path.read_bytes() for path in paths] == expected_submissions


def test_new_ensemble_averages_stored_predictions(stored):
    stored.write_ensemble("pair", "mean", members=["linear", "theirs"])
    expected = (stored.oof("linear") + stored.oof("theirs")) / 2
    assert stored.oof("pair").to_numpy() == pytest.approx(expected.to_numpy())


def test_compare_gives_the_difference_of_stored_scores(stored):
    scores, comparison = read_stored_scores(stored), stored.compare("linear", "trees")
    assert comparison.difference.value == pytest.approx(scores["trees"] - scores["linear"])
    assert len(comparison.folds) == 2


@requires_release_sklearn
def test_stored_stack_predicts_its_submission(stored):
    predictions = stored.predict("stack", stored.root / "competition/test.csv")["y"]
    assert predictions.tolist() == pytest.approx(pd.read_csv(stored.root / "submissions/stack.csv")["y"], abs=1e-5)


def test_report_shows_stored_scores(stored):
    page = stored.report().read_text("utf-8")
    for score in read_stored_scores(stored).values():
        assert f"{score:.5f}" in page


def test_log_keeps_the_stored_note_and_score(stored):
    assert stored.log().query("note == 'first try'")["public"].tolist() == [0.5]


def test_tune_appends_to_the_stored_study(stored):
    stored_journal = read_only_match(stored, "runs/studies/*.log")
    assert stored.tune("linear", trials=5)["tried"].tolist() == [5]
    journal = read_only_match(stored, "runs/studies/*.log")
    assert journal.startswith(stored_journal)
    assert len(journal) > len(stored_journal)


def test_search_resumes_from_the_stored_state(stored):
    stored_state = json.loads(read_only_match(stored, "runs/searches/*.json"))
    stored.search("raw", "online", trials=stored_state["drawn"] + 1)
    state = json.loads(read_only_match(stored, "runs/searches/*.json"))
    assert (state["drawn"], state["tried"]) == (stored_state["drawn"] + 1, stored_state["tried"] + 1)


def test_curve_returns_the_stored_scores(stored):
    stored_scores = json.loads(read_only_match(stored, "runs/curves/*/curve.json"))["scores"]
    assert stored.curve("linear")["score"].tolist() == pytest.approx(np.mean(stored_scores, axis=1))
    assert len(stored.list_entries("runs/curves")) == 1


def test_restore_rewrites_a_deleted_definition(stored):
    key, path = stored.create_builder().require_run("linear").key, stored.root / "models/linear.toml"
    expected_text = path.read_text("utf-8")
    path.unlink()
    stored.restore(f"linear@{key}")
    assert path.read_text("utf-8") == expected_text


COMMANDS_BY_FILE_PATTERN = {
    "competition/competition.toml": lambda project: project.board(),
    "runs/results/*/run.json": lambda project: project.board(),
    "runs/folds/*/folds.json": lambda project: project.blend(),
    "runs/studies/*.log": lambda project: project.tune("linear"),
    "runs/searches/*.json": lambda project: project.search("raw", "online"),
    "runs/curves/*/curve.json": lambda project: project.curve("linear"),
    "submissions/log.jsonl": lambda project: project.log(),
}


@pytest.mark.parametrize("pattern", COMMANDS_BY_FILE_PATTERN)
def test_newer_format_is_rejected_and_left_unchanged(tmp_path, pattern):
    project, texts = unpack_project(ARCHIVES[-1], tmp_path), {}
    for path in tmp_path.glob(pattern):
        text = path.read_text("utf-8").replace(f"format = {FORMAT_VERSION}", "format = 99\nnovelty = 1")
        for key in ('"format": ', '"format":'):
            text = text.replace(f"{key}{FORMAT_VERSION}", f"{key}99")
        path.write_bytes(text.encode())
        texts[path] = text
    with pytest.raises(FoldwiseError, match="written by a newer foldwise, in format 99"):
        COMMANDS_BY_FILE_PATTERN[pattern](project)
    assert {path: path.read_text("utf-8") for path in texts} == texts
