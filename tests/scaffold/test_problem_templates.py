"""The starter files and the playbook for ranking, survival and token sets, on simulated tables."""

import tomllib

import numpy as np
import pandas as pd
from helpers import REPOSITORY, copy_playbook

from foldwise import Workspace
from foldwise.scaffold.templates import render_template_files

ROW_COUNT = 200
X = np.random.default_rng(0).normal(size=ROW_COUNT)
TABLE = pd.DataFrame({"id": range(ROW_COUNT), "x": X, "y": np.digitize(X, [0, 1]), "key": np.arange(ROW_COUNT) % 20})


def render_settings(project, table, **settings):
    project.write_competition(table, test_row_count=0, **settings)
    files = render_template_files(project.create_builder().competition, has_side_features=False)
    return {path: tomllib.loads(text) for path, text in files.items() if path.endswith(".toml")}


def test_ranking_templates_compare_rows_within_queries_despite_ratings(project):
    table, roles = TABLE.assign(movie=np.arange(ROW_COUNT) % 7), {"key": "user", "movie": "item"}
    files = render_settings(project, table, metric="ndcg@5", query="key", columns=roles)
    assert files["features/trees.toml"]["step"] == [{"use": "within_group", "stats": ["rank"]}]
    assert files["models/lightgbm_squared.toml"]["params"] == {"ranking_loss": "squared"}


def test_survival_templates_add_a_cox_model(project):
    files = render_settings(project, TABLE.assign(key=TABLE["key"] % 2), metric="concordance", event="key")
    assert files["models/lightgbm_cox.toml"]["params"] == {"survival_loss": "cox"}


def test_token_set_templates_use_no_ngrams(project):
    table = TABLE.assign(items=["egg salt", "oil rice"] * 100, note="some words")
    files = render_settings(project, table, read={"token_sets": ["items"]}, columns={"note": "text"})
    set_step, text_step = files["features/linear.toml"]["step"][:2]
    assert set_step == {"use": "tfidf", "columns": ["items"], "tf": "binary"}
    assert text_step == {"use": "tfidf", "ngrams": 2}


def test_ranking_playbook_reads_letor_format(tmp_path):
    root = copy_playbook(REPOSITORY / "examples/ranking", tmp_path / "work")
    lines = [f"{row.y} qid:{row.key} 1:{row.x}\n" for row in TABLE.itertuples()]
    (tmp_path / "train.txt").write_text("".join(lines))
    assert Workspace(root, tmp_path).model("lambdarank_compared")["score"][0] > 0.95
