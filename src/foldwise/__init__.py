"""A harness for Kaggle-style competitions."""

from typing import TYPE_CHECKING

from foldwise.errors import FoldwiseError
from foldwise.utils.logging import configure_logging

if TYPE_CHECKING:
    from foldwise.estimators import AutoClassifier, AutoRegressor
    from foldwise.workspace import Workspace

__all__ = ["AutoClassifier", "AutoRegressor", "FoldwiseError", "Workspace"]

configure_logging()


def __getattr__(name: str) -> object:
    # Imported on demand, so that `foldwise --help` loads no data library.
    if name == "Workspace":
        from foldwise.workspace import Workspace

        return Workspace
    if name in ("AutoClassifier", "AutoRegressor"):
        import foldwise.estimators

        return getattr(foldwise.estimators, name)
    raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
