"""Typed settings read from TOML files. Every validation error is reported with its file and key."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from foldwise.config.settings import Settings
from foldwise.errors import FoldwiseError, suggest_name

# A list of names, which may be written as one string.
NameList = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]

# Marks a field that released keys do not contain: `name: Annotated[int, ADDED_AFTER_RELEASE] = 0`. Its default must
# give the released behavior, so that stored runs stay current.
ADDED_AFTER_RELEASE = "added after release"


class SettingError(ValueError):
    """An error that a table's validator raises about the setting `key` in that table."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Config(BaseModel):
    """Immutable settings with strict types, in which an unknown key is an error."""

    # Deferring the validators keeps start-up short: most classes are not used by most commands.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            for key in data:
                if key not in cls.model_fields:
                    raise SettingError(key, f"unknown key. {suggest_name(key, cls.model_fields)}")
        return data

    @classmethod
    def parse_settings(cls, data: Settings, source: str, key_prefix: str = "") -> Self:
        """Validate `data`, which is the table at the dotted key `key_prefix` in the file `source`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise FoldwiseError(f"{source}: {_format_validation_error(error.errors()[0], key_prefix)}") from None

    def dump_settings(self) -> Settings:
        """Return every setting, including defaults, as JSON values."""
        return self.model_dump(mode="json")

    def dump_key_settings(self, include: set[str] | None = None) -> Settings:
        """Return the settings to hash into a key, leaving out `ADDED_AFTER_RELEASE` fields that have their default.

        Args:
            include: The field names to consider. By default, all.
        """
        settings = self.model_dump(mode="json", include=include)
        for name, field in type(self).model_fields.items():
            if name not in settings:
                continue
            value = getattr(self, name)
            if ADDED_AFTER_RELEASE in field.metadata and value == field.get_default(call_default_factory=True):
                del settings[name]
            else:
                settings[name] = _dump_nested_key_settings(value, settings[name])
        return settings

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Restore `state`, and set each field that was added after this object was pickled to its default."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in vars(self):
                vars(self)[name] = field.get_default(call_default_factory=True)


def _dump_nested_key_settings(value: Any, dumped: Any) -> Any:
    """Return `dumped`, the JSON form of `value`, with the key settings of each `Config` that `value` contains."""
    if isinstance(value, Config):
        return value.dump_key_settings()
    if isinstance(value, list | tuple) and isinstance(dumped, list):
        return list(map(_dump_nested_key_settings, value, dumped))
    if isinstance(value, dict) and isinstance(dumped, dict):
        return dict(zip(dumped, map(_dump_nested_key_settings, value.values(), dumped.values()), strict=True))
    return dumped


def describe_validation_error(details: Mapping[str, Any]) -> str:
    """Return what is wrong with the value in `details`, an entry of pydantic's `ValidationError.errors()`."""
    if cause := details.get("ctx", {}).get("error"):
        return str(cause)
    if details["type"] == "missing":
        return "this key is required."
    if details["type"] == "literal_error":
        choices = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{details['input']!r} is not known. {suggest_name(str(details['input']), choices)}"
    return f"{details['msg'].replace('Input should', 'should')}, not {reprlib.repr(details['input'])}."


def _format_validation_error(details: Mapping[str, Any], key_prefix: str) -> str:
    # Pydantic adds the type name of a union's member to the path, which is not part of the user's key.
    path = [str(part) for part in details["loc"] if "[" not in str(part) and part not in ("str", "int", "float")]
    if isinstance(cause := details.get("ctx", {}).get("error"), SettingError):
        path.append(cause.key)
    key, message = ".".join(filter(None, [key_prefix, *path])), describe_validation_error(details)
    return f"{key}: {message}" if key else message
