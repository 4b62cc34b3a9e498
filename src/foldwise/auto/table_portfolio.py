"""The changes that the features of side tables make to the standard portfolio.

They are many, correlated and often sparse, and a few of them carry most of the signal.
"""

from collections.abc import Iterator
from dataclasses import replace

from foldwise.auto.portfolio import SELECTED_FEATURES, PortfolioModel
from foldwise.auto.problem_portfolios import ModelEdit
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.recipes import COMPACT_RECIPE, COUNTS_RECIPE, should_select_columns
from foldwise.config import Settings
from foldwise.models.learners.boosting import compute_default_leaf_count, compute_default_leaf_size

# With more classes, a tree for each costs more than it gains over trees that all classes share.
_MAX_SEPARATE_TREE_CLASSES = 6
# Boosters on such features lose more to a higher rate than to stopping before their best round.
_MAX_LEARNING_RATE = 0.1

# By model. An empty list removes the model.
_WIDE_EDITS: dict[str, list[ModelEdit]] = {
    "auto_boost": [ModelEdit(gain_factor=0.4)],
    "auto_boost_random": [ModelEdit(gain_factor=0.7, features=[COMPACT_RECIPE])],
    "auto_boost_shallow": [ModelEdit(gain_factor=0.6)],
    "auto_boost_plain": [ModelEdit(gain_factor=0.5)],
    "auto_catboost": [ModelEdit(features=[COMPACT_RECIPE])],
    "auto_extra_trees": [ModelEdit(features=[COMPACT_RECIPE])],
    "auto_forest": [ModelEdit(features=[COMPACT_RECIPE])],
    "auto_mlp_searched": [ModelEdit(features=[COMPACT_RECIPE])],
    "auto_mlp_plain": [ModelEdit(gain_factor=0.6)],
    "auto_linear_crosses": [],
}
# The linear solvers converge very slowly on tokens beside correlated dense columns, and pivots give trees the tokens.
_LEVEL_LIST_EDITS: dict[str, list[ModelEdit]] = {
    "auto_svm_items": [],
    "auto_logistic_items": [ModelEdit(params={"C": 2.0}, features=["auto_items"])],
    "auto_ridge_items": [ModelEdit(gain_factor=0.4)],
    "auto_mlp_items": [ModelEdit(gain_factor=0.5)],
    "auto_lightgbm_words": [],
    "auto_bayes_items": [],
}


def adapt_to_side_tables(
    models: list[PortfolioModel], profile: DatasetProfile, output_count: int
) -> list[PortfolioModel]:
    """Return `models`, the first of which is the reference model, adapted to the side features of `profile`.

    `output_count` is the number of classes of a multiclass target, or else the number of targets.
    """
    if not profile.tables:
        return models
    edits = _LEVEL_LIST_EDITS if profile.tables.token_set_names else {}
    if should_select_columns(profile, output_count):
        edits = edits | _WIDE_EDITS | {"auto_lightgbm": []}
    adapted = [edit.apply_to_model(model) for model in models for edit in edits.get(model.name, [ModelEdit()])]
    if not should_select_columns(profile, output_count):
        return adapted
    # Sampling columns keeps the reference model fast enough to train on every row.
    reference = replace(adapted[0], params={"column_share": 0.3, "bins": 64} | adapted[0].params)
    others = [*adapted[1:], *_generate_wide_models(profile, output_count)]
    return [reference, *(replace(model, max_learning_rate=_MAX_LEARNING_RATE) for model in others)]


def _generate_wide_models(profile: DatasetProfile, output_count: int) -> Iterator[PortfolioModel]:
    leaf_count = round(1.3 * compute_default_leaf_count(profile.row_count))
    leaf_size = max(3, compute_default_leaf_size(profile.row_count) // 4)
    params: Settings = {"leaves": leaf_count, "min_rows": leaf_size, "depth": 16, "bins": 255}
    params |= {"column_share": 0.4, "split_share": 1.0, "learning_rate": 0.06}
    # It starts before any duration has been measured, and deep trees are slower than estimated.
    yield PortfolioModel("auto_boost_compact", "boost", [COMPACT_RECIPE], 14, 0.15, params, is_required=True)

    factor = 2.5 if 2 < output_count <= _MAX_SEPARATE_TREE_CLASSES else 1
    # Small leaves and no bagging let a tree use the pivot of a rare level.
    params = {"num_leaves": leaf_count, "min_data_in_leaf": leaf_size, "lambda_l2": 3.0, "max_bin": 127}
    params |= {"feature_fraction": 0.25, "feature_fraction_bynode": 1.0, "bagging_fraction": 1.0, "learning_rate": 0.05}
    yield PortfolioModel("auto_lightgbm", "lightgbm", [SELECTED_FEATURES], 6 * factor, 0.35, params)
    yield PortfolioModel("auto_lightgbm_counts", "lightgbm", [COUNTS_RECIPE], 5 * factor, 0.3, params, {"seed": 1})
    params = params | {"feature_fraction": 0.35}
    yield PortfolioModel("auto_lightgbm_compact", "lightgbm", [COMPACT_RECIPE], 7, 0.3, params, {"seed": 2})
