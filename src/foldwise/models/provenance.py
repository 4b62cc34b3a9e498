"""A run's provenance: the git commit, and the text of the files that defined it."""

import shutil
import subprocess
from pathlib import Path

from foldwise.config import Settings
from foldwise.config.toml_files import format_toml, read_text

# For each path, the settings of a file that is not saved yet, or None for a file on disk.
SourceFiles = dict[Path, Settings | None]


def get_git_commit(root: Path) -> str | None:
    """Return the commit that is checked out in the directory `root`, or None outside a repository."""
    if not shutil.which("git") or not any((directory / ".git").exists() for directory in (root, *root.parents)):
        return None
    command = ["git", "describe", "--always", "--abbrev=12", "--exclude=*", "--dirty=, with changes"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False).stdout.strip() or None


def read_source_texts(sources: SourceFiles, root: Path) -> dict[str, str]:
    """Return the text of each of `sources` that is under the directory `root`, by its relative path."""
    return {
        path.relative_to(root).as_posix(): read_text(path) if settings is None else format_toml(settings)
        for path, settings in sources.items()
        if path.is_relative_to(root) and (settings is not None or path.is_file())
    }
