"""The steps that a model's options append to its recipe."""

from foldwise.competition.competition import Competition
from foldwise.features.recipe import Recipe, StepDefinition
from foldwise.features.run_references import RunReference
from foldwise.features.steps.extra_flag import ExtraFlag
from foldwise.features.steps.run_predictions import OffsetPredictions
from foldwise.storage.keys import compute_key


def add_offset_step(recipe: Recipe, run: RunReference, competition: Competition, source: str) -> Recipe:
    """Return `recipe` with the predictions of `run` for `competition`, as the offset of the model file `source`."""
    step = OffsetPredictions.model_validate({"runs": [run.name]})
    step.attach_competition(competition)
    key = compute_key("offset", step.revision, run.key)
    settings = {"use": "predictions", "runs": [run.name], "reads": run.key}
    return _append_step(recipe, StepDefinition(f"{source}: offset", key, settings, lambda: step, runs=(run,)))


def add_flag_step(recipe: Recipe, flag: str, source: str) -> Recipe:
    """Return `recipe` with the column `flag`, if it is named, that marks the extra rows of the model file `source`."""
    if not flag:
        return recipe
    step, key = ExtraFlag.model_validate({"name": flag}), compute_key("extra flag", ExtraFlag.revision, flag)
    return _append_step(recipe, StepDefinition(f"{source}: extra.flag", key, {"use": "extra flag"}, lambda: step))


def _append_step(recipe: Recipe, step: StepDefinition) -> Recipe:
    return Recipe(recipe.name, (recipe,), (step,))
