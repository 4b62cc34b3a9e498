"""The workspaces of the benchmark `transformer`: its settings on each competition, and the models that it joins."""

from dataclasses import dataclass

from foldwise.config import Settings

# A holdout and its refit train side by side, on 1.8 times the rows in all. Five folds would train on 4 times.
HOLDOUT = {"scheme": "holdout", "share": 0.2}
NGRAMS: dict[str, Settings] = {
    "words": {"min_rows": 1},
    "phrases": {"ngrams": 2},
    "tokens": {"ngrams": 3, "symbols": True, "lowercase": False},
    "characters": {"unit": "character", "shortest": 2, "ngrams": 5, "lowercase": False},
    "runs": {"unit": "character", "shortest": 5, "ngrams": 7},
}


@dataclass(frozen=True)
class Recipe:
    """One competition's workspace.

    Attributes:
        columns: The texts that the encoder reads.
        target: The target column.
        validation: The `[validation]` table.
        params: The settings of `transformer`.
        files: The settings of the other recipes, models and ensembles, by path without the suffix.
        comparison_row_count: The default number of rows on which `Trainer` is timed.
    """

    columns: list[str]
    target: str
    validation: Settings
    params: Settings
    files: dict[str, Settings]
    comparison_row_count: int


def _define_blends(**settings: str) -> dict[str, Settings]:
    return {
        "ensembles/others": {**settings, "members": ["*", "!transformer"]},
        "ensembles/blend": {**settings, "members": ["*"]},
    }


def _define_ngram_models(params_by_kind: dict[str, Settings], names: list[str]) -> dict[str, Settings]:
    files: dict[str, Settings] = {}
    for name in names:
        files[f"features/{name}"] = {"step": [{"use": "tfidf", **NGRAMS[name]}, {"use": "select", "columns": "sparse"}]}
        for kind, params in params_by_kind.items():
            files[f"models/{kind}_{name}"] = {"kind": kind, "features": name, "params": params}
    return files


def _define_pair_models() -> dict[str, Settings]:
    pair = {"columns": ["anchor", "target"]}
    steps: list[Settings] = [
        {"use": "text_similarity", **pair},
        {"use": "text_similarity", "unit": "character", **pair},
        {"use": "edit_similarity", **pair},
        {"use": "pair_graph", **pair},
        {"use": "embed", "replace": False, **pair},
        {"use": "embedding_similarity"},
    ]
    for keys in (["anchor"], ["anchor", "context"]):
        group = {"by": keys, "columns": "target", "relevance": "anchor_target_embed_cosine"}
        steps += [
            {"use": "group_similarity", **group},
            {"use": "group_similarity", "unit": "character", **group},
            {"use": "embedding_group_similarity", **group},
            {"use": "within_group", "by": keys, "columns": "anchor_target_embed_cosine"},
        ]
    steps.append({"use": "drop", "columns": ["text", "category", "*_embed_[0-9]*"]})
    return {"features/pairs": {"step": steps}, "models/lightgbm": {"kind": "lightgbm", "features": "pairs"}}


def _define_style_models() -> dict[str, Settings]:
    files = _define_ngram_models({"ridge": {"alpha": 0.5}}, ["tokens", "characters"])
    steps = [
        {"use": "text_stats", "columns": "excerpt"},
        {"use": "tfidf", "columns": "excerpt", **NGRAMS["characters"]},
    ]
    files["features/style"] = {"step": [*steps, {"use": "select", "columns": ["excerpt_*"]}]}
    files["models/ridge_style"] = {"kind": "ridge", "features": "style", "params": {"alpha": 1.0}}
    embed = {"use": "embed", "columns": "excerpt", "model": "distilbert/distilbert-base-uncased"}
    files["features/embedded"] = {"step": [embed, {"use": "select", "columns": ["excerpt_embed_*"]}]}
    files["models/ridge_embedded"] = {"kind": "ridge", "features": "embedded", "params": {"alpha": 1_000.0}}
    files["models/svm_embedded"] = {"kind": "kernel_svm", "features": "embedded"}
    return files


def _define_author_models() -> dict[str, Settings]:
    params_by_kind = {"multinomial_nb": {"smoothing": 0.02}, "nb_logistic": {}, "linear_svm": {"C": 0.5}}
    files = _define_ngram_models(params_by_kind, list(NGRAMS))
    params = {"hidden": [32], "embedding_size": 32, "patience": 2, "rounds": 12}
    files["models/mlp"] = {"kind": "mlp", "features": "tokens", "params": params}
    steps = [{"use": "text_stats"}, {"use": "tfidf", "symbols": True, "min_rows": 10, "max_words": 1_000}]
    files["features/common_words"] = {"step": steps}
    params = {"feature_fraction": 0.3, "learning_rate": 0.1}
    return files | {"models/lightgbm": {"kind": "lightgbm", "features": "common_words", "params": params}}


RECIPES = {
    "patents": Recipe(
        columns=["anchor", "target"],
        target="score",
        validation={
            "scheme": "sklearn.model_selection.GroupShuffleSplit",
            "column": "anchor",
            "params": {"n_splits": 1, "test_size": 0.2},
        },
        params={"epochs": 1, "batch_size": 32},
        files=_define_pair_models() | _define_blends(method="weights"),
        comparison_row_count=960,
    ),
    "readability": Recipe(
        columns=["excerpt"],
        target="target",
        validation=HOLDOUT,
        params={"epochs": 3, "batch_size": 16, "crop_length": 48},
        files=_define_style_models() | _define_blends(method="stack", kind="ridge"),
        comparison_row_count=48,
    ),
    "spooky-authors": Recipe(
        columns=["text"],
        target="author",
        validation=HOLDOUT,
        params={"epochs": 2, "batch_size": 32},
        files=_define_author_models() | _define_blends(method="pool"),
        comparison_row_count=256,
    ),
}
