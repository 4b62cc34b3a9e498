"""Converting a splitter object to the settings under [validation]."""

from pathlib import Path
from typing import Any

import numpy as np

from foldwise.config import Settings
from foldwise.config.generated_files import can_write_file, write_generated_file
from foldwise.errors import FoldwiseError
from foldwise.notebook.settings import convert_settings
from foldwise.notebook.source import SourceModuleBuilder, find_public_module, read_arguments

_SPLITTER_FILE = "competition/splitter.py"


def convert_validation(root: Path, validation: Any) -> Any:
    """Return `validation` as settings if it is a splitter, or a dict whose `scheme` is one, and otherwise unchanged.

    A splitter that is not from an installed library is written as source into the workspace `root`.
    """
    settings: Settings = validation if isinstance(validation, dict) else {"scheme": validation}
    splitter = settings.get("scheme")
    if isinstance(splitter, str) or not hasattr(splitter, "split"):
        return validation
    arguments = read_arguments(splitter)
    if isinstance(arguments.get("random_state"), np.random.RandomState):
        raise FoldwiseError("validation: a RandomState cannot be written to a file. Pass an integer as random_state.")
    has_plain_arguments = not any(callable(value) or hasattr(value, "get_n_splits") for value in arguments.values())
    if has_plain_arguments and (module_name := find_public_module(type(splitter))):
        return settings | {"scheme": f"{module_name}.{type(splitter).__name__}", "params": convert_settings(arguments)}
    module, path = SourceModuleBuilder(), root / _SPLITTER_FILE
    source = module.render_source(f"splitter = {module.build_instance(splitter)}")
    if not can_write_file(path):
        raise FoldwiseError(f"{_SPLITTER_FILE} was not written from Python, or was edited. Delete it.")
    write_generated_file(path, source)
    return settings | {"scheme": f"{path.name}:splitter"}
