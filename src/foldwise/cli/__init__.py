"""The `foldwise` command: argument parsing and printing. `Workspace` does the work, and is imported on first use."""

import gc
import io
import os
import sys

from foldwise.cli import build_commands, experiment_commands, io_commands  # noqa: F401 (they register the commands)
from foldwise.cli.app import app
from foldwise.errors import FoldwiseError, detect_disk_full_error
from foldwise.utils.signals import defer_sigint_during_imports
from foldwise.utils.system_resources import raise_gc_threshold


def main() -> None:
    """Run the command in `sys.argv`. An expected error exits with status 1 and a message instead of a traceback."""
    # A column name that the terminal cannot encode must not fail the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    raise_gc_threshold()
    defer_sigint_during_imports()
    # Idle BLAS threads would otherwise spin on the cores that the folds need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
    try:
        app(prog_name="foldwise")
    except MemoryError as error:
        sys.exit(f"error: Out of memory. Finished work is kept. {error}")
    except Exception as error:
        # Typer exits quietly when a reader such as `head` closes the pipe, but polars' error has no `errno`.
        if isinstance(error, OSError) and str(error).startswith("Broken pipe"):
            sys.exit(1)
        if not (detect_disk_full_error(error) or isinstance(error, FoldwiseError | OSError)):
            raise
        sys.exit(f"error: {detect_disk_full_error(error) or error}")
    finally:
        # Skips the full garbage collection at interpreter exit.
        gc.freeze()
