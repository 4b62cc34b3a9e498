"""Converting the Python values that users pass as settings to values that TOML can hold."""

import inspect
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

import numpy as np

from foldwise.config import Settings
from foldwise.config.settings import merge_settings, nest_setting
from foldwise.errors import FoldwiseError

# The settings of a competition or a step that name columns, which a frame may label with numbers.
_COLUMN_KEYS = ("id", "target", "exclude", "weight", "query", "event", "column", "columns", "by")


def convert_settings(settings: Mapping[Any, Any]) -> Settings:
    """Return `settings` with numpy scalars, arrays, tuples and paths as plain values. A key set to None is omitted."""
    return {str(key): convert_value(value) for key, value in settings.items() if value is not None}


def convert_overrides(overrides: Mapping[str, Any]) -> Settings:
    """Return `overrides`, whose keys may be dotted as in `--set`, as nested settings."""
    settings: Settings = {}
    for key, value in convert_settings(overrides).items():
        settings = merge_settings(settings, nest_setting(key, value))
    return settings


def convert_value(value: Any) -> Any:
    """Return one setting's `value` as for `convert_settings`."""
    if isinstance(value, np.floating):
        # The shortest decimal form keeps float32(0.1) from becoming 0.10000000149.
        return float(str(value))
    if isinstance(value, Mapping):
        return convert_settings(value)
    if isinstance(value, PathLike):
        return fspath(value)
    for method_name in ("to_list", "tolist"):
        if hasattr(value, method_name) and not isinstance(value, type):
            return convert_value(getattr(value, method_name)())
    if isinstance(value, set | frozenset):
        return sorted(map(convert_value, value))
    return [convert_value(item) for item in value] if isinstance(value, list | tuple | range) else value


def convert_column_names(settings: Settings) -> Settings:
    """Return `settings`, as `convert_settings` gives them, with each column label as a string."""
    converted = dict(settings)
    for key in settings.keys() & _COLUMN_KEYS:
        if isinstance(value := settings[key], list):
            converted[key] = [str(name) for name in value]
        elif not isinstance(value, dict):
            converted[key] = str(value)
    return converted


def require_none_is_default(function: Any, arguments: Mapping[str, Any], remedy: str) -> None:
    """Raise if one of `arguments` is None although `function` has another default, which omitting it would select."""
    for name, parameter in inspect.signature(function).parameters.items():
        if name in arguments and arguments[name] is None and parameter.default is not None:
            raise FoldwiseError(f"{name}=None cannot be written to a TOML file, and is not the default. {remedy}")
