"""Tests on real data, which are skipped when it is absent. `make bench` runs the whole arena."""

import json
import subprocess
import sys

import pytest
from helpers import REPOSITORY, copy_playbook

from foldwise import Workspace

ARENA_COMPETITIONS = ["amazon", "bike-sharing", "diseases", "house-prices", "steel-plates", "wine"]


@pytest.mark.parametrize("name", ARENA_COMPETITIONS)
@pytest.mark.slow
def test_linear_starter_under_arena_scorer_beats_sample_submission(shared, tmp_path, name):
    directory = shared / "arena" / name
    metadata = json.loads((directory / "about.json").read_text())

    def run_arena_scorer(path):
        return float(subprocess.check_output([sys.executable, shared / "arena/score.py", directory, path]))

    workspace = Workspace.init(tmp_path, directory / "data", metric=metadata["metric"])
    model_name = "ridge" if (tmp_path / "models/ridge.toml").exists() else "logistic"
    workspace.blend(model_name)
    submission_path = tmp_path / f"submissions/{model_name}.csv"
    score = run_arena_scorer(submission_path)
    sample_score = run_arena_scorer(directory / "data" / metadata["sample"])
    assert workspace.score(submission_path, directory / "answers.csv") == pytest.approx(score, abs=1e-5)
    if metadata["metric"] in ("logloss", "rmsle"):
        assert score < 0.9 * sample_score
    else:
        assert 1 - score < 0.9 * (1 - sample_score)


@pytest.mark.slow
def test_click_playbook_on_avazu_reaches_expected_logloss(shared, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.csv").symlink_to(shared / "data/avazu/ten-days.csv")
    workspace = Workspace(copy_playbook(REPOSITORY, tmp_path / "work"), tmp_path / "data")
    assert workspace.model("ftrl", "ffm_winners", "vw", "per_app")["score"].max(skipna=False) < 0.45


def test_online_learners_on_headerless_criteo_reach_expected_auc(shared, tmp_path):
    workspace = Workspace.init(tmp_path, shared / "data/criteo/sample.tsv", target="column_1", metric="auc")
    for kind in ("ftrl", "ffm", "sparse_mlp"):
        (tmp_path / f"models/{kind}.toml").write_text(f'kind = "{kind}"\nfeatures = "linear"\n')
    assert workspace.model("ftrl", "ffm", "sparse_mlp")["score"].min(skipna=False) > 0.7


def test_init_with_semicolons_and_decimal_commas_parses_numbers(shared, tmp_path):
    workspace = Workspace.init(tmp_path, shared / "data/news/semicolons.csv", target="shares", metric="rmsle")
    assert workspace.dataset()["average_token_length"].median() == pytest.approx(4.66, abs=0.05)


@pytest.mark.slow
def test_init_with_semicolons_quoted_text_and_no_id_reaches_expected_auc(shared, tmp_path):
    path = shared / "data/bank/bank-additional-full.csv"
    workspace = Workspace.init(tmp_path, path, metric="auc", exclude=["duration"])
    dataset = workspace.dataset()
    assert dataset["nr.employed"].max() == pytest.approx(5228.1)
    assert "admin." in set(dataset["job"])
    assert 0.76 < workspace.model("logistic")["score"][0] < 0.82
