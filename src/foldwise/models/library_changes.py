"""Reporting that a stored run was made with other library versions than are installed.

Versions are in no key: a run's scores and predictions stay valid after an upgrade, and refitting may take hours.
"""

import logging

from foldwise.execution.versions import get_installed_version
from foldwise.models.runs import Run

logger = logging.getLogger(__name__)


def describe_library_changes(run: Run) -> list[str]:
    """Return a clause for each library whose installed version differs from the one that made `run`."""
    return [
        f"made with {library} {version}, now {get_installed_version(library) or 'not installed'}"
        for library, version in run.record.get("libraries", {}).items()
        # foldwise outdates its own results by revisions.
        if library != "foldwise" and get_installed_version(library) != version
    ]


def warn_of_library_changes(name: str, run: Run) -> None:
    """Log a warning if `run`, which is about to be used as the model `name`, was made with other library versions."""
    if changes := describe_library_changes(run):
        remedy = f"To fit it again, delete runs/results/{run.key}."
        logger.warning(f"{name} uses a stored run {'; '.join(changes)}. {remedy}")
