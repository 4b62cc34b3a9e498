"""The copy of foldwise that a bundle runs on."""

import py_compile
import shutil
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# Prediction imports nothing from these.
_OMITTED_NAMES = {"auto", "cli", "experiments", "notebook", "report", "scaffold", "search", "testing"}
_OMITTED_NAMES |= {"__main__.py", "commands.py", "workspace.py"}


def copy_library(library_directory: Path) -> None:
    """Copy the packages that prediction may import into `library_directory`, with numba's compiled kernels."""

    def list_omitted_names(directory: str, names: list[str]) -> list[str]:
        is_top_level = Path(directory) == _PACKAGE_DIRECTORY
        return [
            name
            for name in names
            if (is_top_level and name in _OMITTED_NAMES) or name == "templates" or name.endswith((".pyc", ".html"))
        ]

    output_directory = library_directory / _PACKAGE_DIRECTORY.name
    shutil.copytree(_PACKAGE_DIRECTORY, output_directory, ignore=list_omitted_names, copy_function=shutil.copyfile)


def prepare_caches(library_directory: Path, module_files: set[Path]) -> None:
    """Compile the bytecode of `module_files` in `library_directory`, and delete the caches of all other modules."""
    for path in list(library_directory.rglob("__pycache__/*")):
        source_path = path.parents[1] / f"{path.name.partition('.')[0]}.py"
        if path.suffix == ".pyc" or source_path not in module_files:
            path.unlink()
    for path in module_files:
        # An upload changes modification times, but not hashes.
        mode, name = py_compile.PycInvalidationMode.CHECKED_HASH, path.relative_to(library_directory).as_posix()
        py_compile.compile(str(path), dfile=name, invalidation_mode=mode)
