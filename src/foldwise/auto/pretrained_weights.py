"""Which models of a workspace use pretrained weights, and whether `auto` may use them."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from foldwise.competition.competition import Competition
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.features.recipe import Recipe
from foldwise.features.steps.embeddings import Embed
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.estimator_context import LIMITS_BY_PACKAGE
from foldwise.models.spec import Model, ModelSpec
from foldwise.models.torch_learner import PretrainedLearner

PRETRAINED_VARIABLE = "FOLDWISE_PRETRAINED"


@dataclass(frozen=True)
class RequiredWeights:
    """The pretrained model `name`. `fetch` downloads it, and imports no heavy library."""

    name: str
    is_cached: Callable[[], bool]
    fetch: Callable[[], object]


def resolve_pretrained_setting(allows_pretrained: bool | None) -> bool:
    """Return `allows_pretrained`, or for None the value of `PRETRAINED_VARIABLE`, whose default is to allow them."""
    if allows_pretrained is not None:
        return allows_pretrained
    if (value := os.environ.get(PRETRAINED_VARIABLE) or "1") not in ("0", "1"):
        raise FoldwiseError(f"{PRETRAINED_VARIABLE}={value!r} must be 0 or 1.")
    return value == "1"


def list_required_weights(model: Model, competition: Competition) -> list[RequiredWeights]:
    """Return the weights that the built-in learner and steps of `model` load for `competition`."""
    weights = [
        RequiredWeights(step.model, step.has_cached_weights, step.fetch_weights) for step in _iter_embeds(model.recipe)
    ]
    if model.spec.kind in LEARNERS and isinstance(learner := model.learner_factory.create_learner(), PretrainedLearner):
        task = competition.target.problem_type.head_task
        weights.append(
            RequiredWeights(
                learner.model, partial(learner.has_cached_weights, task), partial(learner.fetch_weights, task)
            )
        )
    return weights


def list_pretrained_models(catalog: Catalog) -> list[str]:
    """Return the valid models of `catalog` that use pretrained weights, or that read a run that does."""
    models = []
    for name in catalog.model_names:
        with contextlib.suppress(FoldwiseError):
            models.append(catalog.get_cached_model(name))
    files = {
        catalog.models.config_directory.get_file_path(model.name)
        for model in models
        if list_required_weights(model, catalog.competition) or _is_pretrained_estimator(model.spec)
    }
    return [model.name for model in models if files and not files.isdisjoint(model.get_source_files())]


def _is_pretrained_estimator(spec: ModelSpec) -> bool:
    return spec.kind.partition(".")[0] in LIMITS_BY_PACKAGE or bool(spec.estimator and spec.estimator.checkpoint)


def _iter_embeds(recipe: Recipe) -> Iterator[Embed]:
    for base in recipe.bases:
        yield from _iter_embeds(base)
    for definition in recipe.steps:
        # Creating any other step could run the user's code.
        if definition.settings["use"] == "embed" and isinstance(step := definition.create_step(), Embed):
            yield step
