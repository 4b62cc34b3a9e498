"""Typed settings, the TOML files that hold them, and the Python files that they reference."""

from foldwise.config.base import ADDED_AFTER_RELEASE, Config, NameList, SettingError
from foldwise.config.settings import Settings

__all__ = ["ADDED_AFTER_RELEASE", "Config", "NameList", "SettingError", "Settings"]
