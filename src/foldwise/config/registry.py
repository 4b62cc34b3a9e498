"""A mapping from names to built-in classes that imports each class on first use."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any

from foldwise.errors import FoldwiseError, suggest_name


class Registry(Mapping[str, Any]):
    """Built-in classes by name. `import_paths` maps each name to a `module.Class` path relative to `package`."""

    def __init__(self, package: str, **import_paths: str) -> None:
        self._package = package
        self._import_paths = import_paths

    def __getitem__(self, name: str) -> Any:
        module_name, _, class_name = self._import_paths[name].rpartition(".")
        return getattr(importlib.import_module(f"{self._package}.{module_name}"), class_name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._import_paths)

    def __len__(self) -> int:
        return len(self._import_paths)

    def resolve_class(self, name: object, error_location: str) -> Any:
        """Return the class for the setting's value `name`, or raise an error that starts with `error_location`."""
        if not isinstance(name, str) or name not in self._import_paths:
            message = "this key is required" if name is None else f"{name!r} is not known"
            raise FoldwiseError(f"{error_location}: {message}. {suggest_name(str(name or ''), self)}")
        return self[name]
