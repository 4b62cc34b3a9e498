"""The recipes that the portfolio's models use, each with the estimated size of its dataset."""

import math
from dataclasses import replace
from typing import Any

from foldwise.auto.mass_recipes import MassRecipeBuilder
from foldwise.auto.profile import BASE_RECIPE, DatasetProfile
from foldwise.auto.recipe_candidate import RecipeCandidate
from foldwise.config import Settings

TREES_RECIPE = "auto_trees"
COMPACT_RECIPE = "auto_compact"
COUNTS_RECIPE = "auto_unencoded"
RATINGS_RECIPE = "auto_ratings"
WITHIN_QUERY_RECIPE = "auto_smooth_query"
PAIR_WORDS_RECIPE = "auto_pair_words"
PAIR_NUMBERS_RECIPE = "auto_pair_numbers"
ITEM_STEMS_RECIPE = "auto_item_stems"

# Trees overfit a category with more levels than this, so they get its count and target encodings instead.
HIGH_CARDINALITY_THRESHOLD = 24
MAX_ENCODED_COLUMNS = 250
_MAX_CROSSED_COLUMNS = 10
_MAX_WITHIN_QUERY_COLUMNS = 150
_COMPACT_COLUMN_COUNT = 70
_MAX_SELECTION_OUTPUTS = 12
_SELECTION_TREE_COUNT = 30
_SELECTION_ROW_COUNT = 20_000
_TAIL_ROW_COUNT = 20
_BYTES_PER_WORD = 5.5
_CATEGORY_BYTES = 16
_MAX_STEMMED_BYTES = 20_000_000


def build_standard_recipes(profile: DatasetProfile, output_count: int) -> dict[str, RecipeCandidate]:
    """Return, by name, the recipes that apply to `profile` for predictions with `output_count` columns."""
    row_count, cardinalities = profile.row_count, profile.category_cardinalities
    numeric_count, category_count = profile.column_count - len(cardinalities), len(cardinalities)
    base = create_base_candidate(profile)

    def derive_recipe(steps: list[Settings], parent: str = BASE_RECIPE, **sizes: Any) -> RecipeCandidate:
        return replace(base, settings={"base": parent, "step": steps}, **sizes)

    encoded_columns = select_high_cardinality_columns(profile, output_count)
    time_part_steps, clip_steps = _build_time_part_steps(profile), _build_clip_steps(profile)
    rare_step: Settings = {"use": "rare", "below": 2 if row_count < 1_000_000 else 5}
    recipes = {
        BASE_RECIPE: base,
        TREES_RECIPE: derive_recipe(
            build_encoding_steps(encoded_columns) if encoded_columns else [],
            numbers=numeric_count + len(encoded_columns) * (1 + output_count),
            categories=category_count - len(encoded_columns),
            levels=base.levels - sum(cardinalities[name] for name in encoded_columns),
            encoded=len(encoded_columns) * output_count,
        ),
        "auto_smooth": derive_recipe([*profile.skew_correction_steps, *clip_steps, *time_part_steps, rare_step]),
        "auto_ranks": derive_recipe([*clip_steps, {"use": "scale", "method": "normal"}, rare_step]),
        "auto_levels": derive_recipe([*time_part_steps, rare_step]),
    }
    if should_select_columns(profile, output_count):
        recipes |= _build_wide_recipes(recipes, encoded_columns, output_count)
    if profile.numeric_cardinalities:
        bins = int(min(max(row_count ** (1 / 3) / 1.5, 4), 40))
        steps: list[Settings] = [{"use": "bins", "bins": bins, "suffix": "_bin"}, {"use": "scale", "method": "rank"}]
        categories, levels = category_count + numeric_count, base.levels + bins * numeric_count
        recipes["auto_bins"] = derive_recipe([*steps, rare_step], categories=categories, levels=levels)
    if len(cross_columns := select_cross_columns(profile)) >= 2 and COMPACT_RECIPE not in recipes:
        orders = [2, 3] if len(cross_columns) >= 3 and row_count < 200_000 else [2]
        steps = [*({"use": "cross", "columns": cross_columns, "order": order} for order in orders), rare_step]
        cross_count = sum(math.comb(len(cross_columns), order) for order in orders)
        categories, levels = category_count + cross_count, base.levels + cross_count * row_count / 8
        recipes["auto_crosses"] = derive_recipe(steps, "auto_smooth", categories=categories, levels=levels)
    if profile.has_queries:
        steps = build_within_query_steps(profile)
        added_count = sum(len(step["columns"]) for step in steps)
        recipes[WITHIN_QUERY_RECIPE] = derive_recipe(steps, "auto_smooth", numbers=numeric_count + added_count)
    if profile.ratings_recipe:
        time_count = len(profile.time_columns)
        categories, levels = category_count + 2 * time_count, base.levels + time_count * row_count / 10
        recipes[RATINGS_RECIPE] = RecipeCandidate(profile.ratings_recipe, categories=categories, levels=levels)
    recipes |= MassRecipeBuilder(profile, output_count, encoded_columns).build_recipes()
    if profile.text_pairs:
        recipes |= _build_pair_recipes(profile)
    return recipes | (_build_text_recipes(profile) if profile.mean_text_bytes else {})


def create_base_candidate(profile: DatasetProfile) -> RecipeCandidate:
    """Return the base recipe of `profile`, with its size."""
    levels = profile.category_cardinalities.values()
    return RecipeCandidate(profile.base_recipe, profile.column_count - len(levels), len(levels), sum(levels))


def should_select_columns(profile: DatasetProfile, output_count: int) -> bool:
    """Return whether side tables make `profile` so wide that some models should get only its most important columns."""
    is_wide = profile.column_count > 1.3 * _COMPACT_COLUMN_COUNT
    # The selection fits trees for each output, and its gains between queries would mislead a ranking.
    return profile.tables is not None and is_wide and output_count <= _MAX_SELECTION_OUTPUTS and not profile.has_queries


def build_encoding_steps(columns: list[str]) -> list[Settings]:
    """Return the steps that replace the category `columns` with their count and target encodings."""
    return [{"use": "count", "columns": columns}, {"use": "target_encode", "columns": columns, "replace": True}]


def build_within_query_steps(profile: DatasetProfile) -> list[Settings]:
    """Return the steps, if any, that add the z-score of each numeric column of `profile` within the row's query."""
    time_parts = _list_time_parts(profile)
    columns = [name for name in profile.numeric_cardinalities if name not in time_parts][:_MAX_WITHIN_QUERY_COLUMNS]
    return [{"use": "within_group", "columns": columns, "stats": ["zscore"]}] if columns else []


def select_high_cardinality_columns(profile: DatasetProfile, output_count: int) -> list[str]:
    """Return the categories of `profile` to target-encode, each into `output_count` columns, most levels first."""
    return _select_categories(profile, HIGH_CARDINALITY_THRESHOLD, math.inf)[: MAX_ENCODED_COLUMNS // output_count]


def select_cross_columns(profile: DatasetProfile) -> list[str]:
    """Return the categories of `profile` to cross exhaustively, most levels first, leaving out nearly unique ones."""
    return _select_categories(profile, 2, profile.row_count / 2.5)[:_MAX_CROSSED_COLUMNS]


def _build_wide_recipes(
    recipes: dict[str, RecipeCandidate], encoded_columns: list[str], output_count: int
) -> dict[str, RecipeCandidate]:
    """Return the recipes to add to `recipes`, or to replace there, for a table with many side features.

    Each fold selects columns from its own training rows, so the selection cannot bias a score.
    """
    tree_count = round(_SELECTION_TREE_COUNT / math.sqrt(output_count))
    step = {"use": "select_best", "keep": _COMPACT_COLUMN_COUNT, "trees": tree_count, "max_rows": _SELECTION_ROW_COUNT}

    def select_columns(recipe: RecipeCandidate, settings: Settings) -> RecipeCandidate:
        categories = min(recipe.categories, _COMPACT_COLUMN_COUNT // 10)
        return replace(recipe, settings=settings, numbers=_COMPACT_COLUMN_COUNT - categories, categories=categories)

    trees, smooth = recipes[TREES_RECIPE], recipes["auto_smooth"]
    count_steps = [{"use": name, "columns": encoded_columns} for name in ("count", "drop") if encoded_columns]
    unencoded = {"base": BASE_RECIPE, "step": count_steps}
    return {
        COMPACT_RECIPE: select_columns(trees, {"base": TREES_RECIPE, "step": [step]}),
        COUNTS_RECIPE: replace(trees, settings=unencoded, numbers=trees.numbers - trees.encoded, encoded=0),
        "auto_smooth": select_columns(smooth, smooth.settings | {"step": [*smooth.settings["step"], step]}),
    }


def _select_categories(profile: DatasetProfile, lower_bound: float, upper_bound: float) -> list[str]:
    """Return the categories whose cardinality is strictly between the bounds, most levels first."""
    names = [name for name, count in profile.category_cardinalities.items() if lower_bound < count < upper_bound]
    return sorted(names, key=lambda name: -profile.category_cardinalities[name])


def _list_time_parts(profile: DatasetProfile) -> list[str]:
    prefixes = tuple(f"{name}_" for name in profile.time_columns)
    return [name for name in profile.numeric_cardinalities if name.startswith(prefixes)]


def _build_time_part_steps(profile: DatasetProfile) -> list[Settings]:
    """Return steps that turn calendar parts into categories, since their effects are seldom monotonic."""
    parts = _list_time_parts(profile)
    columns = [name for name in parts if profile.numeric_cardinalities[name] <= 60] or parts
    return [{"use": "as_category", "columns": columns}] if columns else []


def _build_clip_steps(profile: DatasetProfile) -> list[Settings]:
    """Return steps that winsorize numeric columns, so that smooth models do not extrapolate from a few rows."""
    parts = _list_time_parts(profile)
    columns = [name for name, count in profile.numeric_cardinalities.items() if count > 3 and name not in parts]
    quantile = round(min(max(_TAIL_ROW_COUNT / profile.row_count, 0.002), 0.03), 3)
    return [{"use": "clip", "columns": columns, "quantile": quantile}] if columns else []


def _build_text_recipes(profile: DatasetProfile) -> dict[str, RecipeCandidate]:
    byte_count = sum(profile.mean_text_bytes.values())
    word_count = byte_count / _BYTES_PER_WORD
    recipes = {}

    def add_tfidf_recipe(name: str, nonzeros_per_row: float, **settings: object) -> None:
        steps = [{"use": "tfidf", **settings, "suffix": f"_{name}"}, {"use": "select", "columns": ["sparse"]}]
        vocabulary_size = min(nonzeros_per_row * profile.row_count / 12, 1_000_000)
        recipe = profile.source_settings | {"step": steps}
        recipes[f"auto_{name}"] = RecipeCandidate(recipe, entries=nonzeros_per_row, words=vocabulary_size)

    add_tfidf_recipe("words", word_count, min_rows=1)
    add_tfidf_recipe("items", word_count, tf="binary")
    if counts := profile.token_counts:
        recipes["auto_items"] = replace(recipes["auto_items"], entries=counts.per_row, words=counts.vocabulary_size)
        stem_steps = [{"use": "clean_text", "stem": "english"}, {"use": "tfidf", "tf": "binary", "suffix": "_stems"}]
        settings = profile.source_settings | {"step": [*stem_steps, {"use": "select", "columns": ["sparse"]}]}
        recipes[ITEM_STEMS_RECIPE] = replace(recipes["auto_items"], settings=settings)
    add_tfidf_recipe("phrases", 1.7 * word_count, ngrams=2)
    add_tfidf_recipe("tokens", 2.2 * word_count, ngrams=3, symbols=True, lowercase=False)
    add_tfidf_recipe("characters", 3 * byte_count, unit="character", shortest=2, ngrams=5, lowercase=False)
    add_tfidf_recipe("runs", 2 * byte_count, unit="character", shortest=5, ngrams=7)
    add_tfidf_recipe("common_words", 0.7 * word_count, symbols=True, min_rows=10, max_words=1_000)
    return recipes


def _build_pair_recipes(profile: DatasetProfile) -> dict[str, RecipeCandidate]:
    pair = list(profile.text_pairs[0])
    byte_count = sum(profile.mean_text_bytes.get(name, _CATEGORY_BYTES) for name in pair)
    word_count, numeric_count = byte_count / _BYTES_PER_WORD, len(profile.numeric_cardinalities)
    steps: list[Settings] = [{"use": "pair_tfidf", "pairs": [pair]}, {"use": "select", "columns": ["sparse"]}]
    if byte_count * profile.row_count <= _MAX_STEMMED_BYTES:
        steps.insert(0, {"use": "clean_text", "columns": pair, "stem": "english"})
    vocabulary_size = 3 * min(word_count * profile.row_count / 12, 1_000_000)
    words = RecipeCandidate(profile.source_settings | {"step": steps}, entries=word_count, words=vocabulary_size)
    # The words say what the categories of first and last words would, and a network overfits those sooner.
    numbers = {"base": "auto_smooth", "step": [{"use": "select", "columns": ["number"]}]}
    return {PAIR_WORDS_RECIPE: words, PAIR_NUMBERS_RECIPE: RecipeCandidate(numbers, numeric_count)}
