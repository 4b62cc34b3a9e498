"""Parsing the `--table NAME=FILE` options of a command."""

from pathlib import Path

from foldwise.errors import FoldwiseError


def parse_table_paths(assignments: list[str]) -> dict[str, Path]:
    """Return the path of each table in `assignments`, which have the form NAME=FILE."""
    paths = {}
    for assignment in assignments:
        name, _, path = assignment.partition("=")
        if not (name and path):
            raise FoldwiseError(f"--table={assignment!r} must have the form NAME=FILE.")
        if name in paths:
            raise FoldwiseError(f"--table names {name!r} twice. Put its new rows in one file.")
        paths[name] = Path(path)
    return paths
