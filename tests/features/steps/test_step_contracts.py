"""Every built-in step passes `check_step`."""

import pytest

from foldwise.features.steps import STEPS
from foldwise.testing import check_step
from foldwise.testing.tables import SPECIAL_NAME_CATEGORICAL_COLUMN, SPECIAL_NAME_NUMERIC_COLUMN

# The settings that a step needs in order to change the table. Other steps run with their defaults.
STEP_SETTINGS = {
    "select": {"columns": ["category", SPECIAL_NAME_NUMERIC_COLUMN]},
    "drop": {"columns": SPECIAL_NAME_NUMERIC_COLUMN},
    "drop_correlated": {"above": 0.2},
    "drop_duplicate": {"columns": ["flag_a", "noise", "twin"]},
    "as_category": {"columns": ["noise", "flag_a", "empty"]},
    "rare": {"below": 8},
    "fold_one_hot": {"columns": "flag_*", "name": "flag"},
    "user_id": {"id": "shop", "placeholder": "s1", "columns": [SPECIAL_NAME_CATEGORICAL_COLUMN, "flag_a"]},
    "count": {"window": "1d"},
    "distinct": {"by": SPECIAL_NAME_CATEGORICAL_COLUMN},
    "frequency_flag": {"above": 9, "below": 3},
    "clip": {"quantile": 0.1},
    "expression": {"add": {"twice": "noise * 2", "share": "pl.col('flag_a').mean().over('shop')"}},
    "aggregate": {"by": "shop", "stats": ["mean", "std", "difference", "ratio"]},
    "within_group": {"by": "shop"},
    "join": {"file": "side.csv", "on": "shop", "stats": ["count", "mean"]},
    "since_last": {"columns": "shop"},
    "string_parts": {"columns": ["note", SPECIAL_NAME_CATEGORICAL_COLUMN]},
    "join_text": {"columns": ["note", "shop"]},
    "clean_text": {"remove": ["digits"], "stop_words": "english", "stem": "english"},
    "svd": {"components": 3},
    **{name: {"pairs": [["note", "shop"]]} for name in ("text_similarity", "edit_similarity")},
    "pair_tfidf": {"pairs": [["note", SPECIAL_NAME_CATEGORICAL_COLUMN]]},
    "pair_graph": {"pairs": [["shop", SPECIAL_NAME_CATEGORICAL_COLUMN]]},
    "group_similarity": {"by": "shop", "relevance": "noise"},
    "embedding_similarity": {"stats": ["cosine", "difference"]},
    "embedding_group_similarity": {"by": "shop"},
    "cross_encode": {"orders": [1, 2], "random": 4, "stats": ["mean", "std", "frequency"], "quantiles": [0.5]},
    "rotate": {"orders": [2, 3], "random": 4},
    "extra_mean": {"file": "original.csv", "columns": ["shop", "flag_a"]},
    "predictions": {"runs": "prior"},
    "select_best": {"keep": 2},
    "select_correlated": {"keep": 1},
    "leaf_indices": {"trees": 3},
    "neighbor_targets": {"steps": 1},
    "lag": {"by": "shop", "lags": [1, 2], "rolling": [3]},
    "aggregate_table": {"table": "visits", "stats": ["count", "mean", "last", "target_mean"]},
    "holidays": {"country": "US"},
    "lag_window": {"lags": [7, "4w"]},
}
# Columns with the names that `embed` gives stand in for a model's embeddings.
EMBEDDING_FORMULAS = {"note_embed_1": "flag_a", "note_embed_2": "flag_b - 1", "shop_embed_1": "1 - flag_a"}
EMBEDDING_STEP = {"use": "expression", "add": EMBEDDING_FORMULAS | {"shop_embed_2": "flag_b + 2"}}
PRECEDING_STEPS = {
    "svd": [{"use": "tfidf"}],
    "embedding_similarity": [EMBEDDING_STEP],
    "embedding_group_similarity": [EMBEDDING_STEP],
}


@pytest.mark.parametrize("step_name", STEPS)
def test_step_builtin_passes_contract(step_name, tmp_path):
    (tmp_path / "side.csv").write_text("shop,price\ns1,3\ns1,5\ns2,\ns101,9\n")
    (tmp_path / "prior.toml").write_text('kind = "constant"')
    (tmp_path / "original.csv").write_text(
        "when,shop,flag_a,won,grade,large,value\n2023-01-01,s1,1,yes,low,no,900\n2023-01-02,s999,0,no,top,yes,1100\n"
    )
    if step_name == "embed":
        pytest.importorskip("sentence_transformers")
    preceding_steps = PRECEDING_STEPS.get(step_name, [])
    directory = tmp_path if step_name in ("join", "extra_mean", "predictions") else None
    check_step([*preceding_steps, {"use": step_name, **STEP_SETTINGS.get(step_name, {})}], directory)


def test_sampled_formulas_and_aggregates_pass_contract():
    aggregate = {"use": "aggregate", "by": "category", "stats": ["std", "ratio"], "orders": [1, 2], "random": 4}
    check_step([{"use": "arithmetic", "orders": [2, 3], "random": 6}, aggregate])


def test_check_step_with_step_that_reads_labels_fails(tmp_path):
    (tmp_path / "custom.py").write_text(
        "import pathlib, pandas as pd\n"
        "def read_labels(frame):\n"
        "    train = pd.read_csv(pathlib.Path(__file__).parent / '../competition/train.csv')\n"
        "    return {'leak': train['value'].reindex(frame.index)}\n"
    )
    with pytest.raises(AssertionError, match="held-out labels"):
        check_step({"use": "custom.py:read_labels"}, tmp_path)
