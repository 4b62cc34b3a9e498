"""`ablate`: the effect of each step of a recipe on a model's score."""

from foldwise.config import Settings
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Row
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.models.cross_validation import run_model
from foldwise.models.runs import Run
from foldwise.utils.progress import track_progress


def run_ablation(builder: Builder, recipe_name: str, model_name: str) -> list[Row]:
    """Run `model_name` on `builder` without each step of `recipe_name` in turn, and return a row for each step.

    The `worth` column is the improvement in score from including the step.
    """
    catalog, competition = builder.catalog, builder.competition
    recipe_settings = catalog.recipes.read_settings(recipe_name)
    model_settings = catalog.models.read_settings(model_name)
    if not catalog.recipes.get_recipe(recipe_name).steps:
        raise FoldwiseError(f"The recipe {recipe_name!r} defines no steps, so there is nothing to ablate.")
    if recipe_name not in catalog.models.get_model(model_name).recipe.collect_recipe_names():
        model_settings |= {"features": recipe_name}

    def run_with_recipes(name_suffix: str, unsaved_recipes: dict[str, Settings]) -> Run:
        loader = builder.catalog.create_model_loader(unsaved_recipes)
        model = loader.create_model(f"{model_name} on {recipe_name}{name_suffix}", model_settings)
        return run_model(model, competition, builder.datasets, builder.executor)

    full_run = run_with_recipes("", {})
    steps, rows = recipe_settings["step"], []
    for index, step in enumerate(track_progress(steps, "ablation")):
        row: Row = {"step": index + 1, "use": step["use"], "without it": None, "worth": None, "give or take": None}
        ablated_recipe = recipe_settings | {"step": steps[:index] + steps[index + 1 :]}
        try:
            ablated_run = run_with_recipes(f" without step {index + 1}", {recipe_name: ablated_recipe})
        except FoldwiseError as error:
            raise_if_fatal(error)
            rows.append(row | {"verdict": f"needed: {error}"})
            continue
        difference = ablated_run.compute_score_difference(full_run)
        gain = competition.metric.convert_to_error(difference.value) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        row |= {"without it": ablated_run.score, "worth": gain, "give or take": difference.margin}
        rows.append(row | {"verdict": _get_verdict(gain, difference.is_clear)})
    return rows


def _get_verdict(gain: float, is_significant: bool) -> str:
    if is_significant:
        return "helps" if gain > 0 else "hurts"
    return "unclear" if gain else "no effect"
