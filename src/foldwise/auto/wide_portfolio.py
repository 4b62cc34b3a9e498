"""The recipes and the portfolio for a table with thousands of number columns, and not many more rows.

Most standard models would not finish there, or would fit noise. A signal in a few columns needs a selection, and one
that is spread over many needs a linear model of all of them. Each fold selects from its own training rows, and the
blend weighs the sizes of selection against each other.
"""

from dataclasses import replace

from foldwise.auto.portfolio import PortfolioModel, has_long_text
from foldwise.auto.profile import BASE_RECIPE, DatasetProfile
from foldwise.auto.recipe_candidate import RecipeCandidate
from foldwise.auto.recipes import create_base_candidate
from foldwise.config import Settings

_MIN_COLUMN_COUNT = 2_000
_MAX_ROWS_PER_COLUMN = 2
# The number of columns that each recipe keeps, and the expected gain of a linear model of them.
_GAINS_BY_SIZE = {1_000: 5, 200: 7, 50: 12, 15: 12}
_SELECTION_CELL_SECONDS = 1e-8


def is_wide_table(profile: DatasetProfile) -> bool:
    """Return whether `profile` has so many number columns for its rows that it needs this portfolio."""
    min_column_count = max(_MIN_COLUMN_COUNT, profile.row_count / _MAX_ROWS_PER_COLUMN)
    has_other_portfolio = profile.tables or profile.ratings_recipe or profile.has_queries or has_long_text(profile)
    return len(profile.numeric_cardinalities) >= min_column_count and not has_other_portfolio


def build_wide_recipes(profile: DatasetProfile) -> dict[str, RecipeCandidate]:
    """Return the base recipe of `profile` and those that select from it, by name. Each selects from the last."""
    base = create_base_candidate(profile)
    recipes, parent = {BASE_RECIPE: base}, BASE_RECIPE
    fold_seconds = _SELECTION_CELL_SECONDS * profile.row_count * base.numbers
    for size in _GAINS_BY_SIZE:
        settings = {"base": parent, "step": [{"use": "select_correlated", "keep": size}]}
        parent = _get_recipe_name(size)
        recipes[parent] = replace(base, settings=settings, numbers=size, fold_seconds=fold_seconds)
    return recipes


def build_wide_portfolio(profile: DatasetProfile, is_regression: bool) -> list[PortfolioModel]:
    """Return the models for the wide table of `profile`, whose target is numeric if `is_regression`."""

    def create_linear_model(name: str, recipe: str, penalty: float, gain: float) -> PortfolioModel:
        params = {"alpha": float(f"{penalty:.2g}")} if is_regression else {"C": float(f"{4 / penalty:.2g}")}
        return PortfolioModel(name, "ridge" if is_regression else "logistic", [recipe], gain, 0.6, params)

    def create_model(kind: str, size: int, gain: float, params: Settings) -> PortfolioModel:
        return PortfolioModel(f"auto_{kind}_top_{size}", kind, [_get_recipe_name(size)], gain, 0.3, params)

    # With a penalty equal to the column count, the prior variance of the prediction is the same for any count. Far more
    # columns than rows shrink new rows' predictions by themselves, and a blend would underweight such a model.
    penalty = profile.column_count * min(profile.row_count / profile.column_count, 1) ** 2
    models = [replace(create_linear_model("auto_linear", BASE_RECIPE, penalty, 30), is_required=True)]
    for size, gain in _GAINS_BY_SIZE.items():
        models.append(create_linear_model(f"auto_linear_top_{size}", _get_recipe_name(size), size, gain))
    boost_params = {"bins": 32, "column_share": 0.3}
    models += [
        create_model("boost", 50, 6, {"bins": 64}),
        create_model("boost", 200, 4, boost_params),
        create_model("boost", 1_000, 2, boost_params),
        create_model("extra_trees", 50, 3, {}),
        create_model("gaussian_process", 50, 3, {}),
        # Only this model can find an effect that has no correlation with the target.
        PortfolioModel("auto_boost", "boost", [BASE_RECIPE], 4, 0.5, boost_params),
    ]
    if not is_regression:
        params = {"prior": "laplace", "C": float(f"{1.2 / profile.row_count**0.5:.2g}")}
        models.append(replace(create_model("logistic", 1_000, 8, params), name="auto_lasso_top_1000"))
    return models


def _get_recipe_name(size: int) -> str:
    return f"auto_top_{size}"
