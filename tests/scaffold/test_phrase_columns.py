import tomllib

import numpy as np
import polars as pl
import pytest
from helpers import Project
from text_pair_helpers import WORDS, simulate_phrase_pairs

from foldwise.scaffold.phrase_columns import find_phrase_columns
from foldwise.scaffold.workspace_writer import create_workspace

PAIRS = simulate_phrase_pairs()
ANCHORS, PHRASES = PAIRS["anchor"], PAIRS["phrase"]
HAN_CHARACTERS = np.random.default_rng(0).choice(list("北京大学生上海天气怎么样"), (len(PAIRS), 6))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        pytest.param({"a": ANCHORS, "b": PHRASES}, ["a", "b"], id="repeated query"),
        pytest.param({"a": ANCHORS[::-1], "b": PHRASES}, ["b"], id="unrelated category"),
        pytest.param({"a": ANCHORS}, [], id="lone category"),
        pytest.param({"a": PHRASES.str.title()}, [], id="personal names"),
        pytest.param({"a": ANCHORS.str.title(), "b": PHRASES}, ["b"], id="brand in a title"),
        pytest.param({"a": PHRASES.str.title(), "b": PHRASES.str.title() + "s"}, ["a", "b"], id="names to match"),
        pytest.param({"a": [f"{WORDS[row % 3]} {row}" for row in PAIRS.index]}, [], id="numbered labels"),
        pytest.param({"a": list(map("".join, HAN_CHARACTERS))}, ["a"], id="Chinese phrases"),
        pytest.param({"a": list(map("".join, HAN_CHARACTERS[:, :3]))}, [], id="Chinese names"),
        pytest.param({"a": [""] * 30}, [], id="blank"),
    ],
)
def test_find_phrase_columns_separates_phrases_from_categories(columns, expected):
    assert find_phrase_columns({name: pl.Series(list(cells)) for name, cells in columns.items()}, {}) == expected


@pytest.mark.parametrize("has_new_anchors", [True, False])
def test_init_on_phrase_pairs_keeps_the_repeated_text_as_a_group_or_a_category(tmp_path, has_new_anchors):
    is_test = PAIRS.index >= 400 if has_new_anchors else PAIRS.index % 5 == 0
    PAIRS[~is_test].to_csv(tmp_path / "train.csv", index=False)
    PAIRS[is_test].drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    create_workspace(tmp_path / "work", tmp_path, {"metric": "auc"})
    settings = tomllib.loads((tmp_path / "work/competition/competition.toml").read_text())
    assert settings["columns"] == {"anchor": "text", "phrase": "text"}
    assert (settings["validation"].get("column") == "anchor") == has_new_anchors
    project = Project(tmp_path / "work")
    dataset = project.build_dataset(*tomllib.loads((tmp_path / "work/features/trees.toml").read_text())["step"])
    assert ("anchor_category" in dataset) != has_new_anchors
    assert dataset["anchor_phrase_word_cosine"].max() > 0


def test_undeclared_phrase_columns_of_a_workspace_stay_categories(project):
    features = project.write_competition(PAIRS).create_builder().competition.table.features
    assert {column.role for column in features.values()} == {"category"}
