"""Translating a boosting library's own settings, as a notebook has them, into a learner's fields."""

from collections.abc import Collection, Mapping

from foldwise.config import Settings
from foldwise.utils.logging import warn_once

# Canonical names of the settings that foldwise applies itself, whatever a library calls them.
FIELD_NAMES = ("rounds", "patience", "device")
APPLIED_NAMES = ("seed", "threads", "class_weight", "cat_features", "missing", "fobj", "feval", "maximize")
METRIC_NAMES = ("eval_metric", "metric")
# The canonical name of arguments that affect no fit, such as those for logging.
IGNORED = "ignored"


def invert_aliases(aliases_by_name: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Return the canonical name for each key of `aliases_by_name` and for each of its aliases."""
    return {alias: name for name, aliases in aliases_by_name.items() for alias in [name, *aliases]}


def remove_redundant_params(
    params: Settings, canonical_names: Mapping[str, str], main_names: Collection[str] = ()
) -> Settings:
    """Return `params` without ignored keys, and without each alias whose meaning another key settles.

    Args:
        params: The model file's `[params]`.
        canonical_names: The canonical name for each alias.
        main_names: The names that override their aliases. Other conflicting aliases are kept, to be reported.
    """
    kept: Settings = {}
    first_names: dict[str, str] = {}
    for name in sorted(params, key=lambda name: name not in main_names):
        canonical_name = canonical_names.get(name, name)
        first_name = first_names.setdefault(canonical_name, name)
        if canonical_name == IGNORED:
            continue
        if first_name == name:
            kept[name] = params[name]
        elif params[first_name] == params[name] or canonical_name == "threads":
            continue
        elif first_name in main_names:
            warn_once(f"params.{name}={params[name]!r} is ignored, since its main name {first_name!r} is set.")
        else:
            kept[name] = params[name]
    return {name: value for name, value in params.items() if name in kept}


def rename_field_aliases(params: Settings, canonical_names: Mapping[str, str]) -> Settings:
    """Return `params` with each alias of a field in `FIELD_NAMES` renamed, unless the field has several."""
    renamed = dict(params)
    for field_name in FIELD_NAMES:
        names = [name for name in params if canonical_names.get(name, name) == field_name]
        if len(names) == 1:
            value = renamed.pop(names[0])
            # Notebooks write 1e4 for a number of rounds.
            renamed[field_name] = int(value) if isinstance(value, float) and value.is_integer() else value
    return renamed


def find_conflicting_aliases(names: Collection[str], canonical_names: Mapping[str, str]) -> dict[str, str]:
    """Return an error message for each of `names` that has the same canonical name as an earlier one."""
    first_names: dict[str, str] = {}
    problems = {}
    for name in sorted(names):
        first_name = first_names.setdefault(canonical_names.get(name, name), name)
        if first_name != name:
            problems[name] = f"{first_name!r} and {name!r} name the same parameter. Remove one."
    return problems


def format_problems(problems: Mapping[str, str]) -> str:
    """Return one message for `problems`, which maps keys of `[params]` to what is wrong with them."""
    lines = [f"params.{key}: {message}" for key, message in problems.items()]
    return lines[0] if len(lines) == 1 else "\n  ".join([f"{len(lines)} parameters are invalid:", *lines])
