"""Telling an installed library from the user's own code."""

import sys
from pathlib import Path


def is_installed_module(module_name: str) -> bool:
    """Return whether the imported module `module_name` is part of the standard library or of an installed package."""
    package_name = module_name.partition(".")[0]
    if package_name in sys.stdlib_module_names or package_name == "foldwise":
        return True
    path = Path(getattr(sys.modules.get(package_name), "__file__", None) or "")
    # `pip install --target` puts a package and its metadata into any directory.
    return "-packages" in str(path) or (path.stem == "__init__" and any(path.parents[1].glob("*.dist-info")))
