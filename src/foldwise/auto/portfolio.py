"""The diverse set of models that `auto` starts from, each with its expected gain in a blend."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from foldwise.auto.profile import BASE_RECIPE, DatasetProfile
from foldwise.auto.recipes import (
    HIGH_CARDINALITY_THRESHOLD,
    ITEM_STEMS_RECIPE,
    PAIR_NUMBERS_RECIPE,
    PAIR_WORDS_RECIPE,
    RATINGS_RECIPE,
    TREES_RECIPE,
    select_cross_columns,
)
from foldwise.config import Settings
from foldwise.models.learners.boosting import compute_default_leaf_count

# A placeholder for `TREES_RECIPE` plus the recipes that the feature search selected.
SELECTED_FEATURES = "searched"
SMALL_ROW_COUNT = 5_000
LARGE_ROW_COUNT = 500_000
# On fewer rows, initializing a GPU takes longer than it saves.
MIN_GPU_ROW_COUNT = 20_000
GPU_LIBRARIES = ("catboost", "xgboost", "torch")
_TAIL_ROW_COUNT = 8
_MAX_ONE_VS_REST_CLASSES = 6
_EXTRAPOLATING_KINDS = ("ridge", "mlp", "kernel_svm")
_GAINS_BY_TOKENIZATION = {"words": 6, "phrases": 5, "tokens": 7, "characters": 8, "runs": 4}


@dataclass(frozen=True)
class PortfolioModel:
    """A model that `auto` may fit.

    Attributes:
        name: The name of its model file.
        kind: Its learner.
        features: The names of its recipes.
        expected_gain: Its expected contribution to a blend, relative to the other models.
        max_time_fraction: The largest fraction of the time limit that it may take.
        params: The learner's settings. A booster's `learning_rate` is a minimum.
        options: Other top-level settings of its model file.
        is_required: Whether to train it on a subsample of the rows rather than skip it.
        total_step_size: If set, a booster runs without early stopping, until its learning rates add up to this.
        max_learning_rate: A booster that is short of time stops before its best round rather than exceed this rate.
        min_train_share: The smallest fraction of the rows that it may train on, unless it is required.
        rate_factor: The factor on the lowest rate that a booster gets.
        epoch_scale: If set, a network's schedule spans up to this many epochs, divided by the root of the row count.
        row_factor: The number of rows that it trains on, with its extra rows, as a multiple of the table's.
    """

    name: str
    kind: str
    features: list[str]
    expected_gain: float
    max_time_fraction: float = 0.2
    params: Settings = field(default_factory=dict)
    options: Settings = field(default_factory=dict)
    is_required: bool = False
    total_step_size: float | None = None
    max_learning_rate: float = math.inf
    min_train_share: float = 1.0
    rate_factor: float = 1.0
    epoch_scale: float = 0.0
    row_factor: float = 1.0


# The first model fitted. It calibrates the time estimates, and is the baseline for the feature search.
REFERENCE_MODEL = PortfolioModel("auto_scout", "boost", [TREES_RECIPE], 100, 0.1, is_required=True)

_RATING_MODELS = [
    PortfolioModel("bayesian_fm", "bayesian_fm", [RATINGS_RECIPE], 40, 0.6, {"rank": 12}),
    PortfolioModel("bayesian_fm_deep", "bayesian_fm", [RATINGS_RECIPE], 12, 0.6, {"rank": 24}, {"seed": 1}),
    PortfolioModel("baseline", "baseline", [BASE_RECIPE], 20, 0.5, {"user_l2": 5.0, "item_l2": 3.0}, is_required=True),
    PortfolioModel("item_knn", "item_knn", [BASE_RECIPE], 12, 0.6),
    PortfolioModel("svdpp", "svdpp", [BASE_RECIPE], 10, 0.6),
    PortfolioModel("user_knn", "user_knn", [BASE_RECIPE], 6, 0.6),
    PortfolioModel("mf", "mf", [BASE_RECIPE], 4, 0.6),
    PortfolioModel(
        "item_knn_jaccard", "item_knn", [BASE_RECIPE], 8, 0.4, {"similarity": "jaccard", "k": 20, "shrinkage": 3.0}
    ),
]


def build_portfolio(
    profile: DatasetProfile, is_regression: bool, class_count: int, can_have_trend: bool = False
) -> list[PortfolioModel]:
    """Return the models that suit a dataset.

    Args:
        profile: The dataset's size and column types.
        is_regression: Whether the target is numeric.
        class_count: The number of outputs for each target, which is 1 unless the target is multiclass.
        can_have_trend: Whether test targets may lie outside the training range, so predictions must not be clipped.
    """
    models = [
        *_generate_tree_models(profile, class_count),
        *_generate_network_models(profile),
        *_generate_linear_models(profile, is_regression),
        *_generate_svm_bayes_knn_models(profile, is_regression),
        *_generate_gpu_only_models(profile),
    ]
    if profile.is_text_only:
        models = [_deprioritize_model(models[0], gain_divisor=8, time_divisor=3)]
    if profile.ratings_recipe:
        models = _RATING_MODELS + [_deprioritize_model(model, gain_divisor=3, time_divisor=2) for model in models]
    if not is_regression:
        models += _generate_online_models(profile)
    if profile.has_only_token_sets:
        models += _generate_token_set_models(profile, is_regression)
    elif profile.mean_text_bytes:
        models += _generate_text_models(profile, is_regression)
    if profile.token_counts:
        if profile.is_text_only and class_count > _MAX_ONE_VS_REST_CLASSES:
            # These take several times as long as `quadratic_svm`, which fits all classes at once.
            models = [model for model in models if model.kind not in ("linear_svm", "logistic", "nb_logistic")]
        models += _generate_list_models(profile)
    if profile.text_pairs:
        models += _generate_pair_models(profile, is_regression)
    if is_regression and profile.row_count < SMALL_ROW_COUNT and not can_have_trend:
        # These learners extrapolate badly on outliers, and the folds of a small table may have none to reveal it.
        options = {"clip": round(min(_TAIL_ROW_COUNT / profile.row_count, 0.01), 4)}
        models = [replace(model, options=options) if model.kind in _EXTRAPOLATING_KINDS else model for model in models]
    return [replace(model, name=f"auto_{model.name}") for model in models]


def has_long_text(profile: DatasetProfile) -> bool:
    """Return whether the text of `profile` is more than a name or a title, which rarely adds to the other columns."""
    return profile.is_text_only or sum(profile.mean_text_bytes.values()) > 60


def _deprioritize_model(model: PortfolioModel, gain_divisor: float, time_divisor: float) -> PortfolioModel:
    gain, time_fraction = model.expected_gain / gain_divisor, model.max_time_fraction / time_divisor
    return replace(model, expected_gain=gain, max_time_fraction=time_fraction)


def _count_high_cardinality_columns(profile: DatasetProfile) -> int:
    return sum(cardinality > HIGH_CARDINALITY_THRESHOLD for cardinality in profile.category_cardinalities.values())


def _generate_tree_models(profile: DatasetProfile, class_count: int) -> Iterator[PortfolioModel]:
    is_small = profile.row_count < SMALL_ROW_COUNT
    # With many columns, sampling few for each tree is both faster and more accurate.
    is_wide = profile.column_count > 40
    leaf_count = compute_default_leaf_count(profile.row_count, class_count)

    params: Settings = {"column_share": 0.3, "bins": 64} if is_wide else {"bins": 255}
    shallow_params = params | {"leaves": max(3, leaf_count // 4), "l2": 10.0, "split_share": 0.5}
    yield PortfolioModel("boost", "boost", [SELECTED_FEATURES], 10, 0.45, params, is_required=True)
    params = {"random_cuts": True, "leaves": (2 if is_small else 3) * leaf_count, "depth": 14}
    params |= {"min_rows": 4 if is_small else 10, "split_share": 1.0, "column_share": 0.35 if is_wide else 0.6}
    yield PortfolioModel("boost_random", "boost", [SELECTED_FEATURES], 7, 0.5, params | {"bins": 64})
    yield PortfolioModel("boost_shallow", "boost", [SELECTED_FEATURES], 5, 0.3, shallow_params)
    params = {"column_share": 0.4 if is_wide else 0.9, "split_share": 0.5, "row_share": 0.6}
    yield PortfolioModel("boost_plain", "boost", [BASE_RECIPE], 4, 0.25, params)
    params = {"feature_fraction": 0.3, "feature_fraction_bynode": 1.0} if is_wide else {}
    yield PortfolioModel("lightgbm", "lightgbm", [SELECTED_FEATURES], 4, 0.4, params)

    # CatBoost gains more on a GPU, where it does not support `rsm`.
    has_gpu = "catboost" in profile.gpu_libraries
    gain_factor = 1.5 if has_gpu else 1
    device: Settings = {"device": "gpu"} if has_gpu else {}
    params = {"depth": 4, "border_count": 64} if is_small else {"depth": 6, "border_count": 128}
    params |= {"one_hot_max_size": HIGH_CARDINALITY_THRESHOLD, "bootstrap_type": "Bernoulli", "subsample": 0.7}
    params |= device or {"rsm": 0.3 if is_wide else 1.0}
    yield PortfolioModel("catboost", "catboost", [SELECTED_FEATURES], 5 * gain_factor, 0.35, params)
    if _count_high_cardinality_columns(profile):
        params = {"border_count": 64, **device}
        yield PortfolioModel("catboost_categories", "catboost", [BASE_RECIPE], 4 * gain_factor, 0.5, params)

    leaf_size = max(2, round(math.sqrt(profile.row_count) / 25))
    params = {"trees": 100, "min_samples_leaf": leaf_size, "max_features": 0.4}
    yield PortfolioModel("extra_trees", "extra_trees", [SELECTED_FEATURES], 2.5, params=params)
    params = {"trees": 100, "min_samples_leaf": leaf_size + 1}
    yield PortfolioModel("forest", "random_forest", [TREES_RECIPE], 2, params=params)


def _generate_network_models(profile: DatasetProfile) -> Iterator[PortfolioModel]:
    ramp_count = min(12, round(math.sqrt(profile.row_count) / 4), 600 // profile.column_count)
    base_params: Settings = {"hidden": [96, 64], "learning_rate": 3e-3}
    yield PortfolioModel("mlp", "mlp", ["auto_smooth"], 7, 0.25, base_params | {"ramps": ramp_count})
    params = base_params | {"ramps": 0, "hidden": [128, 128], "dropout": 0.15}
    yield PortfolioModel("mlp_plain", "mlp", ["auto_smooth"], 5, 0.25, params)
    params = base_params | {"ramps": min(ramp_count, 8), "dropout": 0.2}
    yield PortfolioModel("mlp_searched", "mlp", [SELECTED_FEATURES], 6, 0.25, params)
    yield PortfolioModel("mlp_large", "mlp", ["auto_smooth"], 3, 0.3, {"hidden": [256, 256], "dropout": 0.25})


def _generate_linear_models(profile: DatasetProfile, is_regression: bool) -> Iterator[PortfolioModel]:
    def create_model(name: str, recipe: str, gain: float, l2: float, time_fraction: float = 0.1) -> PortfolioModel:
        kind, params = ("ridge", {"alpha": l2}) if is_regression else ("logistic", {"C": round(1 / l2, 4)})
        return PortfolioModel(name, kind, [recipe], gain, time_fraction, params)

    is_small = profile.row_count < SMALL_ROW_COUNT
    yield create_model("linear", "auto_smooth", gain=6 if is_small else 1, l2=2.0)
    if is_small:
        yield create_model("linear_firm", "auto_smooth", gain=6, l2=15.0)
        yield create_model("linear_ranks", "auto_ranks", gain=5, l2=15.0)
        yield create_model("linear_firmest", "auto_smooth", gain=3, l2=80.0)
    if profile.numeric_cardinalities:
        yield create_model("linear_bins", "auto_bins", gain=2 if is_small else 1, l2=10.0)
    if len(select_cross_columns(profile)) >= 2:
        gain = 9 if 2 * _count_high_cardinality_columns(profile) > profile.column_count else 2
        yield create_model("linear_crosses", "auto_crosses", gain, l2=8.0, time_fraction=0.3)


def _generate_svm_bayes_knn_models(profile: DatasetProfile, is_regression: bool) -> Iterator[PortfolioModel]:
    if profile.row_count < 4 * SMALL_ROW_COUNT:
        yield PortfolioModel("svm", "kernel_svm", ["auto_smooth"], 5)
        gamma = float(f"{0.15 / profile.column_count:.2g}")
        yield PortfolioModel("svm_wide", "kernel_svm", ["auto_ranks"], 4, params={"C": 3.0, "gamma": gamma})
    if not is_regression:
        gain = 3 if profile.row_count < SMALL_ROW_COUNT else 0.5
        yield PortfolioModel("bayes", "multinomial_nb", ["auto_levels"], gain, params={"smoothing": 2.0})
    neighbor_count = max(10, round(profile.row_count**0.5 / 8))
    yield PortfolioModel("knn", "knn", ["auto_smooth"], 2, params={"k": neighbor_count, "weights": "distance"})


def _generate_gpu_only_models(profile: DatasetProfile) -> Iterator[PortfolioModel]:
    """Yield the models whose gain justifies their duration only on a GPU."""
    if "xgboost" in profile.gpu_libraries:
        yield PortfolioModel("xgboost", "xgboost", [SELECTED_FEATURES], 7, 0.4, {"device": "gpu"})
    if "torch" in profile.gpu_libraries:
        params = {"device": "gpu", "hidden": [512, 256], "dropout": 0.2}
        yield PortfolioModel("torch_mlp", "torch_mlp", ["auto_smooth"], 6, 0.4, params)


def _generate_online_models(profile: DatasetProfile) -> Iterator[PortfolioModel]:
    """Yield the classifiers that stream from disk, which may be the only ones that a large table leaves time for."""
    is_large, high_cardinality_count = profile.row_count >= LARGE_ROW_COUNT, _count_high_cardinality_columns(profile)
    if not is_large and high_cardinality_count < 3:
        return
    gain = 10 if is_large and high_cardinality_count else 2
    features, params = ["auto_levels"], {"passes": 1 if is_large else 4}
    yield PortfolioModel("ftrl", "ftrl", features, 5 * gain if is_large else 1, 0.8, params, is_required=is_large)
    yield PortfolioModel("sparse_mlp", "sparse_mlp", features, 1.2 * gain, 0.6, params)
    yield PortfolioModel("fm", "fm", features, 0.6 * gain, 0.5, params)
    if profile.column_count <= 40:
        yield PortfolioModel("ffm", "ffm", features, 1.5 * gain, 0.8, params)


def _generate_text_models(profile: DatasetProfile, is_regression: bool) -> Iterator[PortfolioModel]:
    # Where two texts must be compared, the n-grams of each alone say less.
    scale = (1 if has_long_text(profile) else 0.3) * (0.5 if profile.has_predictive_pair else 1)
    for name, base_gain in _GAINS_BY_TOKENIZATION.items():
        features, gain = [f"auto_{name}"], scale * base_gain
        if is_regression:
            yield PortfolioModel(f"ridge_{name}", "ridge", features, gain, 0.3, {"alpha": 2.0})
        else:
            yield PortfolioModel(f"bayes_{name}", "multinomial_nb", features, gain, params={"smoothing": 0.02})
            yield PortfolioModel(f"weighted_{name}", "nb_logistic", features, 0.9 * gain, 0.4)
            yield PortfolioModel(f"svm_{name}", "linear_svm", features, 0.7 * gain, 0.4, {"C": 0.5})
    params = {"hidden": [32], "embedding_size": 32, "patience": 2, "rounds": 12}
    yield PortfolioModel("mlp_tokens", "mlp", ["auto_tokens", "auto_smooth"], 5 * scale, 0.3, params)
    features = ["auto_common_words", TREES_RECIPE]
    yield PortfolioModel("lightgbm_words", "lightgbm", features, 4 * scale, 0.3, {"feature_fraction": 0.3})
    if not profile.is_text_only:
        kind = "ridge" if is_regression else "logistic"
        yield PortfolioModel("linear_all", kind, ["auto_phrases", "auto_smooth"], 6 * scale, 0.3)


def _generate_pair_models(profile: DatasetProfile, is_regression: bool) -> Iterator[PortfolioModel]:
    """Yield models of which words two texts share or lack, beside their similarities."""
    scale, features = 1 if profile.has_predictive_pair else 0.3, [PAIR_WORDS_RECIPE, PAIR_NUMBERS_RECIPE]
    params: Settings = {"hidden": [128, 64], "dropout": 0.2, "ramps": 0, "patience": 2}
    yield PortfolioModel("mlp_pairs", "mlp", features, 16 * scale, 0.5, params | {"embedding_dropout": 0.4})
    yield PortfolioModel("mlp_similarities", "mlp", [PAIR_NUMBERS_RECIPE], 8 * scale, 0.3, params)
    yield PortfolioModel("quadratic_pairs", "quadratic_svm", [PAIR_WORDS_RECIPE], 5 * scale, 0.3)
    kind, params = ("ridge", {"alpha": 3.0}) if is_regression else ("logistic", {"C": 1.0})
    yield PortfolioModel("linear_pairs", kind, features, 1.5 * scale, 0.3, params)


def _generate_list_models(profile: DatasetProfile) -> Iterator[PortfolioModel]:
    """Yield models of which tokens occur together in a row's lists, such as the ingredients of a recipe."""
    yield PortfolioModel("quadratic_items", "quadratic_svm", ["auto_items"], 20, 0.6, is_required=profile.is_text_only)
    params: Settings = {"C": 0.3, "product_scale": 2.0}
    yield PortfolioModel("quadratic_stems", "quadratic_svm", [ITEM_STEMS_RECIPE], 12, 0.5, params, {"seed": 1})
    yield PortfolioModel("linear_items", "quadratic_svm", ["auto_items"], 5, params={"product_scale": 0.0})
    features = [ITEM_STEMS_RECIPE] if profile.is_text_only else [ITEM_STEMS_RECIPE, "auto_smooth"]
    params = {"hidden": [256], "embedding_size": 64, "embedding_rate": 0.5, "embedding_dropout": 0.4}
    yield PortfolioModel("mlp_stems", "mlp", features, 16, 0.6, params | {"dropout": 0.3, "rounds": 25})


def _generate_token_set_models(profile: DatasetProfile, is_regression: bool) -> Iterator[PortfolioModel]:
    """Yield models of which tokens a row has. A set has no word order, so its n-grams would be noise."""
    features = ["auto_items"] if profile.is_text_only else ["auto_items", "auto_smooth"]
    if is_regression:
        yield PortfolioModel("ridge_items", "ridge", features, 9, 0.4, {"alpha": 2.0}, is_required=profile.is_text_only)
    else:
        yield PortfolioModel("svm_items", "linear_svm", features, 9, 0.6, {"C": 0.5}, is_required=profile.is_text_only)
        yield PortfolioModel("logistic_items", "logistic", features, 6, 0.5, {"C": 8.0})
        yield PortfolioModel("bayes_items", "multinomial_nb", ["auto_items"], 3, params={"smoothing": 0.05})
        yield PortfolioModel("weighted_items", "nb_logistic", ["auto_items"], 3, 0.4)
    # Lists in the main table get the network of `_generate_list_models` instead.
    if not profile.token_counts:
        params = {"hidden": [128], "embedding_size": 128, "dropout": 0.3, "patience": 2, "rounds": 15}
        yield PortfolioModel("mlp_items", "mlp", ["auto_items", "auto_smooth"], 9, 0.6, params)
    features = ["auto_common_words", TREES_RECIPE]
    yield PortfolioModel("lightgbm_words", "lightgbm", features, 4, 0.3, {"feature_fraction": 0.3})
