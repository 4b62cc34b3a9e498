"""Search spaces: which settings are tuned, and how a trial's values change a model and its recipes."""

import copy
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, model_validator

from foldwise.config import Config
from foldwise.config.settings import Settings, nest_setting
from foldwise.errors import FoldwiseError
from foldwise.features.recipe import RAW_RECIPE_NAME, RecipeLoader
from foldwise.models.spec import get_canonical_name, merge_model_settings


class Range(Config):
    """A numeric range to tune. Its values are integers if `low`, `high` and any `step` are."""

    low: int | float
    """The lower bound, inclusive."""
    high: int | float
    """The upper bound, inclusive."""
    log: bool = False
    """Sample on a logarithmic scale."""
    step: int | float | None = Field(None, gt=0)
    """The spacing of the values, counted from `low`."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low={self.low} is above high={self.high}.")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError(f"log=true needs low > 0 and no step, but low={self.low} and step={self.step}.")
        return self


# A range, or a list of choices.
_Dimension = Range | list[Any]


@dataclass(frozen=True)
class TrialConfig:
    """A model's settings, and the settings of each recipe that differs from its file, by name."""

    model_settings: Settings
    recipe_overrides: dict[str, Settings]


class SearchSpace:
    """The dimensions to tune, by dotted key: `params.depth`, `calibrate`, or `features.RECIPE.STEP_NUMBER.KEY`.

    Args:
        settings: A `[tune]` table, or a learner's default space.
        source: The file to name in error messages.
    """

    def __init__(self, settings: Settings, source: str) -> None:
        self._source = source
        self._dimensions = dict(self._parse_dimensions(settings, ""))
        if not self._dimensions:
            raise FoldwiseError(f"{source}: the learner has no default search space. Add a [tune] table.")

    def to_settings(self) -> Settings:
        """Return the space in the form that is hashed into a study's key."""
        items = self._dimensions.items()
        return {key: values.dump_key_settings() if isinstance(values, Range) else values for key, values in items}

    def validate_param_names(self, model_settings: Settings) -> None:
        """Raise if two dimensions are names of one parameter of the learner that `model_settings` define."""
        names_by_canonical: dict[str, str] = {}
        for name in self._list_param_names():
            first_name = names_by_canonical.setdefault(get_canonical_name(model_settings, name), name)
            if first_name != name:
                raise FoldwiseError(
                    f"{self._source}: tune: {first_name!r} and {name!r} name one parameter. Remove one."
                )

    def list_replaced_aliases(self, model_settings: Settings) -> list[str]:
        """Return the parameters of `model_settings` that a dimension overrides under another name."""
        names = self._list_param_names()
        canonical_names = {get_canonical_name(model_settings, name) for name in names}
        other_names = sorted(model_settings.get("params", {}).keys() - set(names))
        return [name for name in other_names if get_canonical_name(model_settings, name) in canonical_names]

    def build_grid(self, max_size: int) -> list[Settings] | None:
        """Return every combination of the choices, or None if there is a range or more than `max_size` of them."""
        axes = [_serialize_choices(values) for values in self._dimensions.values() if isinstance(values, list)]
        if len(axes) < len(self._dimensions) or math.prod(map(len, axes)) > max_size:
            return None
        return [dict(zip(self._dimensions, values, strict=True)) for values in itertools.product(*axes)]

    def list_boundary_params(self) -> list[Settings]:
        """Return a single-key dictionary for each choice and for each bound of each range."""
        return [
            {key: value}
            for key, values in self._dimensions.items()
            for value in ([values.low, values.high] if isinstance(values, Range) else _serialize_choices(values))
        ]

    def build_distributions(self) -> dict[str, Any]:
        """Return the Optuna distribution of each dimension."""
        return {key: _build_distribution(values) for key, values in self._dimensions.items()}

    def encode_params(self, values: Settings) -> Settings:
        """Return the settings `values`, by dotted key, as a trial's params: clipped to a range, or else left out."""
        params = {}
        for key in values.keys() & self._dimensions.keys():
            value, dimension = values[key], self._dimensions[key]
            if isinstance(dimension, list) and value in dimension:
                params[key] = _serialize_choices(dimension)[dimension.index(value)]
            elif isinstance(dimension, Range) and isinstance(value, int | float):
                params[key] = min(max(value, dimension.low), dimension.high)
        return params

    def decode_params(self, params: Settings) -> Settings:
        """Return the settings, by dotted key, that a trial's `params` stand for."""
        values = {}
        for key, value in params.items():
            if isinstance(choices := self._dimensions[key], list):
                values[key] = choices[_serialize_choices(choices).index(value)]
            else:
                values[key] = float(f"{value:.4g}") if isinstance(value, float) else value
        return values

    def apply_params(self, model_settings: Settings, recipes: RecipeLoader, params: Settings) -> TrialConfig:
        """Return `model_settings`, and the recipes read from `recipes`, with a trial's `params` applied."""
        overrides: dict[str, Settings] = {}
        for key, value in self.decode_params(params).items():
            if not key.startswith("features."):
                model_settings = merge_model_settings(model_settings, nest_setting(key, value))
                continue
            name, _, step_key = key.removeprefix("features.").partition(".")
            step_number, _, setting = step_key.partition(".")
            recipe = overrides.setdefault(name, copy.deepcopy(recipes.read_settings(name, f"{self._source}: tune")))
            steps = recipe.get("step", [])
            if not (setting and step_number.isdigit() and 1 <= int(step_number) <= len(steps)):
                expected = f"features.RECIPE.STEP.KEY, with a step from 1 to {len(steps)}"
                raise FoldwiseError(f"{self._source}: tune.{key}: the key must have the form {expected}.")
            steps[int(step_number) - 1][setting] = value
        return TrialConfig(model_settings, overrides)

    def _list_param_names(self) -> list[str]:
        return [key.removeprefix("params.") for key in self._dimensions if key.startswith("params.")]

    def _parse_dimensions(self, settings: Settings, prefix: str) -> Iterator[tuple[str, _Dimension]]:
        for name, value in settings.items():
            key = prefix + name
            if isinstance(value, list) and value:
                yield key, value
            elif not isinstance(value, dict):
                raise FoldwiseError(f"{self._source}: tune.{key}: give a list of choices, or {{ low = …, high = … }}.")
            elif any(isinstance(value.get(bound), int | float) for bound in ("low", "high")):
                yield key, Range.parse_settings(value, self._source, f"tune.{key}")
            else:
                yield from self._parse_dimensions(value, f"{key}.")


def rename_modified_recipes(config: TrialConfig, recipes: RecipeLoader, suffix: str) -> TrialConfig:
    """Return `config` with `suffix` added to the name of each overridden recipe, and of each that is based on one.

    `recipes` reads the recipes that are not overridden.
    """
    renamed: dict[str, Settings] = {}

    def rename_recipes(names: str | list[str]) -> str | list[str]:
        return rename_recipe(names) if isinstance(names, str) else [rename_recipe(name) for name in names]

    def rename_recipe(name: str) -> str:
        if name == RAW_RECIPE_NAME:
            return name
        settings = config.recipe_overrides.get(name) or recipes.read_settings(name)
        base = rename_recipes(settings.get("base", RAW_RECIPE_NAME))
        if name not in config.recipe_overrides and base == settings.get("base", RAW_RECIPE_NAME):
            return name
        renamed[f"{name}_{suffix}"] = settings | {"base": base}
        return f"{name}_{suffix}"

    features = rename_recipes(config.model_settings.get("features", RAW_RECIPE_NAME))
    return TrialConfig(config.model_settings | {"features": features}, renamed)


def _build_distribution(values: _Dimension) -> Any:
    from optuna import distributions

    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(_serialize_choices(values))
    if isinstance(values.low, int) and isinstance(values.high, int) and not isinstance(values.step, float):
        return distributions.IntDistribution(values.low, values.high, values.log, values.step or 1)
    return distributions.FloatDistribution(values.low, values.high, values.log, values.step)


def _serialize_choices(choices: list[Any]) -> list[Any]:
    """Return `choices` with lists and tables as JSON, since Optuna can store only scalar choices."""
    return [json.dumps(choice) if isinstance(choice, list | dict) else choice for choice in choices]
