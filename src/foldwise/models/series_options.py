"""A model's `series_transform` and `recursive`, which become a last step of its recipe, an offset and a scale."""

from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator

from foldwise.competition.competition import Competition
from foldwise.competition.metrics.regression import Mape, RelativeErrorMetric
from foldwise.config import Config, Settings
from foldwise.errors import FoldwiseError
from foldwise.features.forecast.durations import Duration
from foldwise.features.forecast.series_transform import Anchor, SeriesTransform, get_offset_name, get_scale_name
from foldwise.features.recipe import Recipe, StepDefinition
from foldwise.models.target_transforms import TARGET_TRANSFORMS
from foldwise.storage.keys import compute_key

_ANCHORS: tuple[Anchor, ...] = ("level", "difference", "seasonal_difference")
_LOG_TRANSFORMS = ("log1p", "signed_log1p")


def _validate_transforms(names: list[str]) -> list[str]:
    if len(anchors := [name for name in _ANCHORS if name in names]) > 1:
        raise ValueError(f"{anchors[0]!r} and {anchors[1]!r} both subtract a past value. Choose one.")
    return names


SeriesTransforms = Annotated[
    list[Literal["ratio", "level", "difference", "seasonal_difference", "trend", "log"]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(_validate_transforms),
]


class ForecastOptions(Config):
    """The options of a model in a competition with a [forecast]."""

    series_transform: SeriesTransforms = []
    """Fit the target relative to what each row's origin knew of its series: `ratio`, `level`, `difference`,
    `seasonal_difference`, `trend`, `log`, or a list of them. The target's forecast features are rescaled alike."""
    series_window: Duration | None = None
    """The window of the recent level in `series_transform`. A trend is fitted to three such windows. By default at
    least four short cycles and the horizon, or a year if that exceeds a fifth of one."""
    recursive: bool = False
    """Train on the next period, and forecast later ones from the model's own forecasts."""


Options = TypeVar("Options", bound=ForecastOptions)


def apply_forecast_options(
    spec: Options, recipe: Recipe, competition: Competition, source: str
) -> tuple[Options, Recipe]:
    """Return a model's `spec` and `recipe` with the forecast options carried out. Errors name the file `source`."""
    if not (spec.series_transform or spec.recursive or spec.series_window):
        return spec, recipe
    location = f"{source}: {'series_transform' if spec.series_transform or spec.series_window else 'recursive'}"
    options = spec.model_dump(exclude_defaults=True)
    _validate_options(spec, options, competition, location)
    metric, names = competition.metric, set(spec.series_transform)
    transform = options.get("target_transform") or ("log1p" if metric.uses_log_scale else "none")
    if "log" in names and transform not in _LOG_TRANSFORMS:
        transform = "signed_log1p"
    is_log = transform in _LOG_TRANSFORMS
    anchor: Anchor | None = next((name for name in _ANCHORS if name in names), None)
    if is_log and "ratio" in names and "trend" not in names:
        # The log of a ratio is a difference of logs.
        anchor = anchor or "level"
    # A relative error is an absolute error divided by the level, in rows that all count equally.
    is_relative = isinstance(metric, RelativeErrorMetric) and bool(names) and not is_log
    step = SeriesTransform(
        anchor=anchor,
        has_trend="trend" in names,
        has_scale=is_relative or ("ratio" in names and not is_log),
        window=spec.series_window,
        target_transform=transform,
        is_recursive=spec.recursive,
        # These metrics train on no zero, so the forecasts would have none where the history has, as on closed days.
        ignores_zeros=spec.recursive and isinstance(metric, Mape),
    ).with_function(None if transform == "none" else TARGET_TRANSFORMS[transform][0])

    updates: Settings = {"target_transform": transform} if names else {}
    if step.has_offset:
        updates["offset_column"] = list(map(get_offset_name, competition.spec.target))
    if step.has_scale:
        updates["scale_column"] = list(map(get_scale_name, competition.spec.target))
    if is_relative and "scale_weight_power" not in options:
        updates["scale_weight_power"] = 0.0
    settings = {"use": "series_transform", **step.dump_key_settings()}
    definition = StepDefinition(location, compute_key(settings, step.revision), settings, lambda: step)
    return spec.model_copy(update=updates), Recipe(recipe.name, (recipe,), (definition,))


def _validate_options(spec: ForecastOptions, options: Settings, competition: Competition, location: str) -> None:
    names = spec.series_transform
    if not competition.spec.forecast:
        raise FoldwiseError(f"{location}: this needs a [forecast] table in competition.toml.")
    if competition.metric.has_classes:
        raise FoldwiseError(f"{location}: this needs a numeric target, but {competition.metric.name} scores classes.")
    if spec.series_window and not set(names) - {"log"}:
        raise FoldwiseError(f"{location}: series_window={spec.series_window!r} needs a transform other than 'log'.")
    if "log" in names and (transform := options.get("target_transform")) not in (None, *_LOG_TRANSFORMS):
        raise FoldwiseError(f"{location}: 'log' contradicts target_transform={transform!r}. Remove one.")
    if names and (keys := [key for key in ("offset", "offset_column", "scale_column") if options.get(key)]):
        raise FoldwiseError(f"{location}: this sets the model's offset and scale. Remove `{keys[0]}`.")
    if spec.recursive and (keys := [key for key in ("per", "extra", "pseudo_labels") if options.get(key)]):
        raise FoldwiseError(f"{location}: a recursive model is one fit to the competition's rows. Remove `{keys[0]}`.")
