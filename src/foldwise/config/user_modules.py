"""Executing the user's Python files, so that each imports the current version of its own helper modules."""

import builtins
import contextlib
import importlib.util
import os
import sys
import threading
import types
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.config.file_tracking import list_watched_modules

IMPORT_LOCK = threading.RLock()

# The entries that were added to `sys.path`, with the workspace of each.
_roots_by_sys_path: dict[str, Path] = {}
# The modification time and size of each helper module's file when it could last have been imported.
_signatures: dict[str, tuple[int, int]] = {}


@dataclass(frozen=True)
class ImportContext:
    """What the file `path` imports.

    Attributes:
        path: The Python file.
        search_directories: The directories from which it may import. The last is the workspace.
        module_names: The names of the helper modules that it is known to import.
        module_files: The files of those and of any other helper modules.
    """

    path: Path
    search_directories: tuple[Path, ...]
    module_names: tuple[str, ...]
    module_files: tuple[Path, ...]

    def execute_module(self, module_name: str) -> types.ModuleType:
        """Run the file as the module `module_name`, with newly imported helpers."""
        self.activate_modules()
        # A helper that is imported already would not show that this file uses it too.
        _unload_modules(list_watched_modules())
        module = types.ModuleType(module_name)
        module.__file__ = str(self.path)

        # An import inside a function runs later, when another file's directories may come first on `sys.path`.
        def import_in_context(name: str, *arguments: Any, **options: Any) -> Any:
            if name.partition(".")[0] in self.module_names:
                self.activate_modules()
            return builtins.__import__(name, *arguments, **options)

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_in_context}
        sys.modules[module_name] = module
        previous_entries = set(sys.path)
        previous_flag, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
        finally:
            sys.dont_write_bytecode = previous_flag
            root = self.search_directories[-1]
            added_entries = [entry for entry in sys.path if entry not in previous_entries]
            _roots_by_sys_path.update({entry: root for entry in added_entries if Path(entry).is_relative_to(root)})
        return module

    def activate_modules(self) -> None:
        """Make imports find this file's helpers, which are imported again if one has changed."""
        with IMPORT_LOCK:
            self._update_sys_path()
            signatures = dict(_read_signatures(self.module_files))
            if not signatures.items() <= _signatures.items():
                _signatures.update(signatures)
                _unload_modules(signatures)
            for name in self.module_names:
                # Another directory or workspace has a helper of the same name.
                file_name = _get_file_name(sys.modules.get(name))
                if file_name in _signatures and file_name not in signatures:
                    _unload_package(name)

    @property
    def is_on_sys_path(self) -> bool:
        return str(self.search_directories[0]) in sys.path

    def _update_sys_path(self) -> None:
        # The directories go last, so that a user's `models/lightgbm.py` does not shadow a library.
        root, own_entries = self.search_directories[-1], list(dict.fromkeys(map(str, self.search_directories)))
        _roots_by_sys_path.update({entry: root for entry in own_entries if entry not in sys.path})
        outside_entries = [entry for entry in sys.path if entry not in _roots_by_sys_path]
        workspace_entries = [*own_entries, *_roots_by_sys_path]
        entries = [entry for entry in dict.fromkeys(workspace_entries) if _roots_by_sys_path.get(entry) == root]
        if sys.path != outside_entries + entries:
            sys.path[:] = outside_entries + entries
            importlib.invalidate_caches()


def _read_signatures(paths: Iterable[Path]) -> Iterable[tuple[str, tuple[int, int]]]:
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            yield str(path), (status.st_mtime_ns, status.st_size)


def _get_file_name(module: object) -> str | None:
    # `vars` avoids the `__getattr__` of a lazily loaded module.
    file_name = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return os.path.realpath(file_name) if isinstance(file_name, str) else None


def _unload_package(name: str) -> None:
    for loaded_name in list(sys.modules):
        if loaded_name == name or loaded_name.startswith(f"{name}."):
            sys.modules.pop(loaded_name, None)


def _unload_modules(file_names: Iterable[str]) -> None:
    """Make the next import of each of the Python files `file_names` read its source."""
    file_names = set(file_names)
    stems = {Path(name).parent.name if name.endswith("__init__.py") else Path(name).stem for name in file_names}
    for name, module in list(sys.modules.items()):
        parent_name, _, stem = name.rpartition(".")
        if stem in stems and _get_file_name(module) in file_names:
            sys.modules.pop(name, None)
            # `from package import module` would otherwise find the old module on a namespace package.
            if parent_name in sys.modules:
                vars(sys.modules[parent_name]).pop(stem, None)
    for file_name in file_names:
        # Cached bytecode is validated by a timestamp in seconds, which would miss a quick edit.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(file_name)).unlink()
    importlib.invalidate_caches()
