"""The models that follow the portfolio: larger versions of its most useful models, then variants of their settings."""

import math
import random
from dataclasses import replace

from foldwise.auto.portfolio import PortfolioModel
from foldwise.config import Settings
from foldwise.models.learners import LEARNERS
from foldwise.search.space import SearchSpace

_ROW_COUNT_PARAMS = ("min_rows", "min_data_in_leaf", "min_samples_leaf", "k")
_PARAM_PREFIX = "params."
# With fewer finished variants, a density estimate of the good settings is mostly its prior.
MIN_TPE_TRIAL_COUNT = 5
_LARGE_TIME_FACTOR = 2.5
_LARGE_RATE_FACTOR = 0.4
_LARGE_WIDTH_FACTOR = 2
_LARGE_EPOCH_FACTOR = 2
_BAGGED_SEED_COUNT = 4


def bag_model(parent: PortfolioModel) -> PortfolioModel | None:
    """Return a booster or network that averages several seeds, or None if `parent` is neither."""
    if LEARNERS[parent.kind].round_type not in ("tree", "epoch"):
        return None
    return replace(
        parent,
        name=f"{parent.name}_bagged",
        max_time_fraction=_BAGGED_SEED_COUNT * parent.max_time_fraction,
        options=parent.options | {"seed": 200, "seeds": _BAGGED_SEED_COUNT},
        is_required=False,
    )


def scale_up_model(parent: PortfolioModel) -> PortfolioModel | None:
    """Return a booster with a lower rate or a wider network, or None if `parent` is neither."""
    learner = LEARNERS[parent.kind].model_construct(**parent.params)
    model = replace(
        parent,
        name=f"{parent.name}_scaled",
        max_time_fraction=_LARGE_TIME_FACTOR * parent.max_time_fraction,
        options=parent.options | {"seed": 100},
        is_required=False,
    )
    if learner.round_type == "tree" and not parent.total_step_size:
        return replace(model, rate_factor=_LARGE_RATE_FACTOR)
    if learner.round_type == "epoch" and (widths := getattr(learner, "hidden", None)):
        params = parent.params | {"hidden": [_LARGE_WIDTH_FACTOR * width for width in widths]}
        return replace(model, params=params, epoch_scale=_LARGE_EPOCH_FACTOR * parent.epoch_scale)
    return None


def has_shorter_training(settings: Settings, parent_settings: Settings) -> bool:
    """Return whether the time limit has left `settings` with fewer rows or steps than `parent_settings`."""
    if settings.get("train_share", 1) < parent_settings.get("train_share", 1):
        return True
    params, parent_params = settings.get("params", {}), parent_settings.get("params", {})
    if LEARNERS[settings["kind"]].round_type == "tree":
        return params["learning_rate"] > parent_params.get("learning_rate", math.inf)
    return params["rounds"] < parent_params.get("rounds", 0)


def sample_variant(parent: PortfolioModel, variant_number: int, row_count: int) -> PortfolioModel:
    """Return a variant whose numeric settings are halfway between the parent's and a sample from the search space.

    Args:
        parent: The model to vary.
        variant_number: The variant's seed, and the suffix of its name.
        row_count: The number of training rows, which limits leaf sizes and neighbor counts.
    """
    rng, params = random.Random(variant_number), {}
    learner = LEARNERS[parent.kind].model_construct(**parent.params)
    for key, space in learner.default_space.items():
        name = key.removeprefix(_PARAM_PREFIX)
        if isinstance(space, list):
            params[name] = rng.choice(space)
            continue
        transform, inverse = (math.log, math.exp) if space.get("log") else (float, float)
        high = min(space["high"], max(space["low"], row_count / 25)) if name in _ROW_COUNT_PARAMS else space["high"]
        value = rng.uniform(transform(space["low"]), transform(high))
        parent_value = getattr(learner, name, None)
        if isinstance(parent_value, int | float) and parent_value > 0:
            value = (value + transform(parent_value)) / 2
        params[name] = round(inverse(value)) if isinstance(space["low"], int) else float(f"{inverse(value):.2g}")
    return _create_variant(parent, variant_number, params)


def suggest_variant(
    parent: PortfolioModel, variant_number: int, trials: list[tuple[Settings, float]]
) -> PortfolioModel:
    """Return the variant that Optuna's tree-structured Parzen estimator suggests (Bergstra et al., 2011).

    Args:
        parent: The model to vary.
        variant_number: The variant's seed, and the suffix of its name.
        trials: The params and the error of each finished variant.
    """
    import optuna

    from foldwise.search.study import create_study

    space = SearchSpace(LEARNERS[parent.kind].model_construct(**parent.params).default_space, parent.name)
    distributions = space.build_distributions()
    study = create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=0, seed=variant_number))
    for params, error in trials:
        values = space.encode_params({_PARAM_PREFIX + name: value for name, value in params.items()})
        known_distributions = {key: distributions[key] for key in values}
        study.add_trial(optuna.create_trial(params=values, distributions=known_distributions, value=error))
    values = space.decode_params(study.ask(distributions).params)
    return _create_variant(parent, variant_number, {key.removeprefix(_PARAM_PREFIX): values[key] for key in values})


def _create_variant(parent: PortfolioModel, variant_number: int, params: Settings) -> PortfolioModel:
    name, options = f"{parent.name}_{variant_number}", parent.options | {"seed": variant_number}
    return replace(parent, name=name, params=parent.params | params, options=options, is_required=False)
