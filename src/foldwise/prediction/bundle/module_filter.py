"""Making installed modules look absent, so that a library skips its optional imports."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any


@contextmanager
def hide_modules(is_hidden: Callable[[str], bool]) -> Iterator[None]:
    """Within the block, find no module on `sys.path` for whose name `is_hidden` returns True."""

    class FilteringPathFinder(PathFinder):
        @classmethod
        def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
            return None if is_hidden(fullname) else super().find_spec(fullname, path, target)

    sys.meta_path[sys.meta_path.index(PathFinder)] = FilteringPathFinder
    try:
        yield
    finally:
        sys.meta_path[sys.meta_path.index(FilteringPathFinder)] = PathFinder
