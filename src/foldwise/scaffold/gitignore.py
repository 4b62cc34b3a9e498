"""A workspace's `.gitignore`, which lists only what can be rebuilt."""

import re
from pathlib import Path

from foldwise.storage.atomic import write_bytes

_RUNS_RULES = "runs/*\n!runs/imports/"
GITIGNORE_TEXT = f".cache/\n{_RUNS_RULES}\nsubmissions/*.csv\nreport.html\n"


def unignore_imports(root: Path) -> None:
    """Replace the rule `runs/`, which version 0.1.0 wrote, in the `.gitignore` of the workspace `root`."""
    path = root / ".gitignore"
    if path.is_file():
        content, match_count = re.subn(rb"(?m)^runs/(?=\r?$)", _RUNS_RULES.encode(), path.read_bytes())
        if match_count:
            write_bytes(path, content)
