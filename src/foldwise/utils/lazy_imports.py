"""Heavy libraries that load on first use, so that a command with nothing to do starts quickly."""

import importlib
from typing import TYPE_CHECKING, Any

from foldwise.errors import FoldwiseError

__all__ = ["pd", "pl", "require_extra", "sparse"]


def require_extra(module_name: str, extra: str) -> Any:
    """Import and return `module_name`, or raise an error that says to install the optional dependency group `extra`."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        remedy = f"In foldwise's source directory, run: pip install '.[{extra}]'"
        raise FoldwiseError(f"The module {module_name!r} is required but cannot be imported. {remedy}") from None


class _LazyModule:
    """A proxy that imports a module when one of its public attributes is first read."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module_name), name)


if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from scipy import sparse
else:
    pd = _LazyModule("pandas")
    pl = _LazyModule("polars")
    sparse = _LazyModule("scipy.sparse")
