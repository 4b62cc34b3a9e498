"""Recipes of many sampled features, as in TabPrep. A model joins them to the tree models' recipe.

Their sizes count only the columns that they add. Trees do the screening, with `boost`'s `column_focus`.
"""

from foldwise.auto.profile import BASE_RECIPE, DatasetProfile
from foldwise.auto.recipe_candidate import RecipeCandidate
from foldwise.config import Settings

# Binning and storing this many cells takes a few seconds, and four times as many features were no more accurate.
_CELL_COUNT = 8_000_000
_MIN_FEATURE_COUNT, _MAX_FEATURE_COUNT = 80, 400
_MAX_ROW_COUNT = 500_000
# A number with more distinct values is binned before it is crossed.
_MAX_KEY_CARDINALITY = 32
_MAX_KEY_COLUMN_COUNT = 250
_MIN_AGGREGATED_CARDINALITY = 9
# Among more columns, few sampled combinations would be of informative ones, so each fold selects this many first.
_SELECTED_COLUMN_COUNT = 24
_MAX_UNSELECTED_COLUMN_COUNT = 45
_SELECTION_ROW_COUNT = 10_000
_MAX_OUTPUT_COUNT = 10


class MassRecipeBuilder:
    """Builds recipes for `profile`, whose predictions have `output_count` columns.

    `replaced_columns` are the categories that the tree models' recipe replaces, which a recipe must not restore.
    """

    def __init__(self, profile: DatasetProfile, output_count: int, replaced_columns: list[str]) -> None:
        self._profile, self._output_count, self._replaced_columns = profile, output_count, replaced_columns
        cardinalities = profile.numeric_cardinalities
        self._continuous_columns = [name for name, count in cardinalities.items() if count > _MAX_KEY_CARDINALITY]
        self._discrete_columns = [name for name, count in cardinalities.items() if 1 < count <= _MAX_KEY_CARDINALITY]

    def build_recipes(self) -> dict[str, RecipeCandidate]:
        """Return the recipes that apply, by name."""
        profile = self._profile
        if profile.row_count > _MAX_ROW_COUNT or profile.is_text_only:
            return {}
        count = min(max(_CELL_COUNT // profile.row_count, _MIN_FEATURE_COUNT), _MAX_FEATURE_COUNT)
        recipes = {
            "auto_formulas": self._build_formulas(count),
            "auto_groups": self._build_groups(count // 2),
            "auto_encodings": self._build_encodings(count),
        }
        return {name: recipe for name, recipe in recipes.items() if recipe}

    def _build_formulas(self, count: int) -> RecipeCandidate | None:
        names = [name for name, cardinality in self._profile.numeric_cardinalities.items() if cardinality > 2]
        if len(names) < 2:
            return None
        selection_steps, seconds = self._build_selection(names)
        rotate = {"use": "rotate", "orders": [2, 3, 4], "random": count // 3}
        arithmetic: Settings = {"use": "arithmetic", "columns": ["*", "!*_rotated_*"], "orders": [2, 3]}
        arithmetic |= {"operations": ["+", "-", "*", "/"], "random": count - count // 3}
        steps = [{"use": "select", "columns": names}, *selection_steps, rotate, arithmetic]
        count = min(count, 8) if len(names) == 2 else count
        # Without a selection, all folds share the columns.
        seconds += count * (3e-5 + 6e-9 * self._profile.row_count) / (1 if selection_steps else 5)
        return RecipeCandidate({"base": BASE_RECIPE, "step": steps}, count, fold_seconds=seconds)

    def _build_groups(self, count: int) -> RecipeCandidate:
        """Return group-by features. If there are none the recipe adds no column, since it accompanies the formulas."""
        profile, keys = self._profile, [*self._discrete_columns, *self._profile.category_cardinalities]
        names = [name for name, size in profile.numeric_cardinalities.items() if size >= _MIN_AGGREGATED_CARDINALITY]
        pair_count = min(count // 2, len(names) * len(keys) * (len(keys) + 1) // 2)
        aggregate = {"use": "aggregate", "columns": names, "by": keys, "stats": ["mean", "difference"]}
        steps: list[Settings] = [aggregate | {"orders": [1, 2], "random": pair_count}] if pair_count else []
        if self._replaced_columns:
            steps.append({"use": "drop", "columns": self._replaced_columns})
        seconds = pair_count * (1e-4 + 2e-8 * profile.row_count)
        return RecipeCandidate({"base": BASE_RECIPE, "step": steps}, 2 * pair_count, fold_seconds=seconds)

    def _build_encodings(self, count: int) -> RecipeCandidate | None:
        profile, continuous, discrete = self._profile, self._continuous_columns, self._discrete_columns
        names = [*continuous, *discrete, *profile.category_cardinalities]
        if not 3 <= len(names) <= _MAX_KEY_COLUMN_COUNT or self._output_count > _MAX_OUTPUT_COUNT:
            return None
        cross_count = count // self._output_count
        key_names = [*(f"{name}_bin" for name in continuous), *(f"{name}_level" for name in discrete)]
        selection_steps, seconds = self._build_selection([*key_names, *profile.category_cardinalities])
        key_count = _SELECTED_COLUMN_COUNT if selection_steps else len(names)
        # A cross of most columns finds rows that are nearly duplicates.
        high_orders = sorted({5, 7, key_count // 2, 3 * key_count // 4, key_count - 1} & {*range(5, key_count + 1)})
        exact = {"use": "cross_encode", "columns": names, "orders": [1, 2], "random": cross_count // 4}
        steps: list[Settings] = [{"use": "select", "columns": names}, exact | {"smoothing": 3.0}]
        if continuous:
            bin_count = int(min(max(profile.row_count ** (1 / 3) / 1.5, 4), 24))
            steps.append({"use": "bins", "columns": continuous, "bins": bin_count, "suffix": "_bin"})
        if discrete:
            steps.append({"use": "as_category", "columns": discrete, "suffix": "_level"})
        steps += [*selection_steps, {"use": "cross_encode", "orders": [2, 3, 4], "random": cross_count // 2}]
        if high_orders:
            steps.append({"use": "cross_encode", "orders": high_orders, "random": cross_count // 4, "smoothing": 1.0})
        steps.append({"use": "select", "columns": ["*_te", "*_te_*"][self._output_count > 1]})
        count = min(count, self._output_count * (2**key_count + key_count**2 // 2))
        return RecipeCandidate({"base": BASE_RECIPE, "step": steps}, count, encoded=count, fold_seconds=seconds)

    def _build_selection(self, names: list[str]) -> tuple[list[Settings], float]:
        """Return the steps, if any, that keep the best of the columns `names`, and their seconds."""
        column_count = len(names)
        if column_count <= _MAX_UNSELECTED_COLUMN_COUNT or self._output_count > _MAX_OUTPUT_COUNT:
            return [], 0.0
        tree_count = round(30 / self._output_count**0.5)
        step = {"use": "select_best", "columns": names, "keep": _SELECTED_COLUMN_COUNT, "trees": tree_count}
        row_count = min(self._profile.row_count, _SELECTION_ROW_COUNT)
        seconds = self._output_count**0.5 * column_count * (5e-4 + 2e-7 * row_count)
        return [step | {"leaves": 15, "max_rows": _SELECTION_ROW_COUNT}], seconds
