"""Checking that a command's output path is none of the workspace's inputs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.config.settings import iter_setting_strings
from foldwise.config.toml_files import read_toml
from foldwise.errors import FoldwiseError
from foldwise.readers.files import find_data_files, find_physical_file

_DEFINITION_DIRECTORIES = ("competition", "features", "models", "ensembles")


def check_output_path(path: Path, competition: Competition) -> None:
    """Raise if writing to `path` would replace data, a definition, code or a stored result of `competition`."""
    if not path.exists():
        return
    root = competition.store.root
    is_stored = any(path.resolve().is_relative_to(root.resolve() / name) for name in ("runs", "submissions/log.jsonl"))
    if is_stored or any(file.exists() and file.samefile(path) for file in _iter_input_files(competition)):
        raise FoldwiseError(f"output={path} is a file that this workspace reads. Choose another output path.")


def _iter_input_files(competition: Competition) -> Iterator[Path]:
    """Yield the definition files, and every file that a string in one of them names."""
    for directory in (competition.store.root / name for name in _DEFINITION_DIRECTORIES):
        yield from directory.glob("*.py")
        for definition in directory.glob("*.toml"):
            yield definition
            # An invalid definition, or a string that is no path, names no file.
            with suppress(FoldwiseError):
                for text in iter_setting_strings(read_toml(definition, definition.name)):
                    yield from _find_named_files(text, competition)


def _find_named_files(pattern: str, competition: Competition) -> list[Path]:
    # Without an extension, a pattern such as "*" selects columns or members.
    if "." not in pattern:
        return []
    paths = []
    with suppress(FoldwiseError, OSError, ValueError):
        paths += find_data_files(pattern, competition.directory)
        # With --data, the pattern names a file in another directory too.
        paths += competition.require_files(pattern, "")
    return [find_physical_file(path) or path for path in paths]
