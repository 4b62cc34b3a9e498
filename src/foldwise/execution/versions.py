"""The versions of the libraries that a fit depends on."""

import contextlib
import functools
import sys
from collections.abc import Iterable
from pathlib import Path

from foldwise.errors import FatalError
from foldwise.storage.keys import compute_key

_DISTRIBUTIONS_BY_MODULE = {"sklearn": ["scikit-learn"], "xgboost": ["xgboost", "xgboost-cpu"]}
# Every task pickles their objects or reads their files, whatever its learner.
_SERIALIZATION_MODULES = ("cloudpickle", "polars", "pydantic", "scipy")


class VersionMismatchError(FatalError):
    """Another machine has other software than this one."""

    @classmethod
    def from_description(cls, machine: str, difference: str) -> "VersionMismatchError":
        """Return the error for a `machine` that has `difference`."""
        return cls(f"{machine} has {difference}. Install the same versions on every machine.")


def get_library_versions(modules: Iterable[str]) -> dict[str, str]:
    """Return the versions of foldwise, numpy and the top-level packages of `modules`, by name."""
    names = ["foldwise", *sorted({"numpy", *(module.partition(".")[0] for module in modules)})]
    return {name: get_installed_version(name) for name in names}


@functools.cache
def get_installed_version(module: str) -> str:
    """Return the version of the distribution that provides `module`, or "" if none is installed."""
    from importlib import metadata

    for distribution in _DISTRIBUTIONS_BY_MODULE.get(module, [module]):
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
    return ""


def get_environment_versions(modules: Iterable[str] = ()) -> dict[str, str]:
    """Return the versions on which two machines must agree to run a task that imports `modules`.

    Local version labels, as in 2.1+cpu, are ignored.
    """
    library_versions = get_library_versions([*_SERIALIZATION_MODULES, *modules])
    versions = {name: version.partition("+")[0] for name, version in library_versions.items()}
    versions["foldwise"] += f" (source {_compute_source_key()})"
    return versions | {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def require_same_versions(machine: str, local_versions: dict[str, str], remote_versions: dict[str, str]) -> None:
    """Raise VersionMismatchError unless the `remote_versions` of `machine` agree with `local_versions`."""
    differences = []
    for name, local_version in local_versions.items():
        if (version := remote_versions.get(name)) != local_version:
            differences.append(f"{name} {version} where this machine has {local_version}" if version else f"no {name}")
    if differences:
        raise VersionMismatchError.from_description(machine, ", and ".join(differences))


@functools.cache
def _compute_source_key() -> str:
    """Hash foldwise's source, which changes between releases while the version number does not."""
    return compute_key(sorted(path.read_text("utf-8") for path in Path(__file__).parents[1].rglob("*.py")))[:8]
