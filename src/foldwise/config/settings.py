"""Operations on nested settings dictionaries."""

import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

from foldwise.errors import FoldwiseError

Settings = dict[str, Any]


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """Parse `assignments` of the form `a.b=value` into nested settings. A value that is not valid TOML is a string."""
    settings: Settings = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise FoldwiseError(f"Expected KEY=VALUE, not {assignment!r}.")
        settings = merge_settings(settings, nest_setting(key.strip(), _parse_toml_value(text)))
    return settings


def parse_toml_list(text: str) -> list[Any]:
    """Parse the comma-separated values in `text`. A value that is not valid TOML is a string."""
    values = _parse_toml_value(f"[{text}]")
    return values if isinstance(values, list) else [_parse_toml_value(item.strip()) for item in text.split(",")]


def _parse_toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def nest_setting(dotted_key: str, value: Any) -> Settings:
    """Return nested settings that hold only `value`, at `dotted_key`."""
    key, _, subkey = dotted_key.partition(".")
    return {key: nest_setting(subkey, value) if subkey else value}


def flatten_settings(settings: Settings, key_prefix: str = "") -> Settings:
    """Return the values of the nested `settings` by dotted key. Each key starts with `key_prefix`."""
    flat: Settings = {}
    for key, value in settings.items():
        flat |= flatten_settings(value, f"{key_prefix}{key}.") if isinstance(value, dict) else {key_prefix + key: value}
    return flat


def iter_setting_strings(value: object) -> Iterator[str]:
    """Yield every string in `value`, which may be nested tables and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_setting_strings(item)


def merge_settings(base: Settings, overrides: Settings) -> Settings:
    """Return `base` updated with `overrides`. Tables are merged recursively, and other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_settings(base[key], value) if are_tables else value
    return merged
