"""Running a bundle as if only its requirements were installed, in order to find them."""

import inspect
import traceback
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from foldwise.prediction.bundle import module_filter

_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", module_filter.__name__, __name__)


class ImportGuard:
    """A filter for `hide_modules` that hides every distribution which the bundle has not asked for.

    A library's optional imports, such as LightGBM's of matplotlib, thus fail as in a clean environment.

    Args:
        bundle_directory: The code under this directory may import anything.
        required_names: The distributions that are known to be required.

    Attributes:
        required_names: These, and each distribution that the bundle's own code or pickles have imported.
    """

    def __init__(self, bundle_directory: Path, required_names: Iterable[str]) -> None:
        self.required_names: set[str] = set()
        self._hidden_modules: dict[str, str] = {}
        self._bundle_directory = bundle_directory
        self._distributions = metadata.packages_distributions()
        self._visible_names: set[str] = set()
        for name in required_names:
            self._require_distribution(name)

    def is_hidden(self, module_name: str) -> bool:
        """Return whether the module `module_name`, which is about to be imported, must look absent."""
        names = [] if module_name == "foldwise" else self._distributions.get(module_name, [])
        if not names:
            return False
        if self._is_imported_by_bundle():
            self._require_distribution(names[0])
        if any(canonicalize_name(name) in self._visible_names for name in names):
            return False
        self._hidden_modules[module_name] = names[0]
        return True

    def list_hidden_modules(self) -> dict[str, str]:
        """Return the distribution of each top-level module that is still hidden, in the order of the attempts."""
        hidden = self._hidden_modules.items()
        return {module: name for module, name in hidden if canonicalize_name(name) not in self._visible_names}

    def _is_imported_by_bundle(self) -> bool:
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            module_name = frame.f_globals.get("__name__", "")
            if not module_name.startswith(_IMPORT_MACHINERY):
                return Path(frame.f_code.co_filename).is_relative_to(self._bundle_directory)
        return False

    def _require_distribution(self, name: str) -> None:
        self.required_names.add(name)
        self._visible_names |= _find_dependency_closure(name)


def _find_dependency_closure(name: str) -> set[str]:
    """Return the normalized names of the distribution `name` and of all that installing it installs."""
    pending, visited = [Requirement(name)], set()
    while pending:
        requirement = pending.pop()
        if (key := (canonicalize_name(requirement.name), frozenset(requirement.extras))) in visited:
            continue
        visited.add(key)
        for dependency in map(Requirement, _list_dependencies(requirement.name)):
            extras = ["", *requirement.extras]
            if not dependency.marker or any(dependency.marker.evaluate({"extra": extra}) for extra in extras):
                pending.append(dependency)
    return {name for name, _ in visited}


def _list_dependencies(name: str) -> list[str]:
    try:
        return metadata.requires(name) or []
    except metadata.PackageNotFoundError:
        return []
