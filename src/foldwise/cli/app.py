"""The Typer application, its global options, and the workspace that they select."""

import atexit
import logging
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from foldwise.utils.lazy_imports import require_extra

if TYPE_CHECKING:
    from foldwise.workspace import Workspace

app = Typer(
    help="Turn a competition's files into a scored submission: features, model, blend.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
global_options = SimpleNamespace(workspace_root=Path(), data_directory=None)

# Importing `distributed` gives these child loggers their own levels, so they do not inherit their parent's.
_DASK_CHILD_LOGGERS = ("distributed.client", "distributed.gc", "tornado.application")


@app.callback()
def _set_global_options(
    workspace: Annotated[Path, Option("-C", "--workspace", help="The workspace directory.")] = Path(),
    data: Annotated[Path | None, Option(help="Read the competition's files from this directory.")] = None,
) -> None:
    global_options.workspace_root, global_options.data_directory = workspace, data


def open_workspace(cluster_address: str | None = None) -> "Workspace":
    """Return the workspace that the global options select, with the Dask scheduler at `cluster_address` if any."""
    from foldwise.workspace import Workspace

    workspace = Workspace(global_options.workspace_root, global_options.data_directory, cluster_address or None)
    if cluster_address:
        # Dask logs a traceback for each failure that foldwise also reports. Importing it resets the log levels.
        require_extra("distributed", "cluster")
        for name in ("distributed", "tornado", "asyncio", *_DASK_CHILD_LOGGERS):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        atexit.register(workspace.log_cluster_usage)
    return workspace
