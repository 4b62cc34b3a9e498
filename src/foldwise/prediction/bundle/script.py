"""The command line of a bundle's `predict.py`."""

import argparse
import contextlib
import gc
import logging
import os
import sys
from pathlib import Path

from foldwise.errors import FoldwiseError
from foldwise.prediction.bundle import layout
from foldwise.prediction.bundle.module_filter import hide_modules
from foldwise.utils.named_paths import parse_table_paths
from foldwise.utils.system_resources import raise_gc_threshold


def run_script(bundle_directory: Path) -> None:
    """Run the command in `sys.argv` with the bundle in `bundle_directory`. An expected error exits with status 1."""
    parser = argparse.ArgumentParser(description="Write predictions as CSV, in the submission's format.")
    parser.add_argument(
        "input", type=Path, help="a file of rows, or a directory or archive with the competition's files"
    )
    parser.add_argument("output", type=Path, help="the CSV file to write")
    parser.add_argument("--history", type=Path, metavar="FILE", help="newer labelled rows of a forecast")
    parser.add_argument("--table", action="append", default=[], metavar="NAME=FILE", help="new rows of a side table")
    arguments = parser.parse_args()
    # The default handler needs tqdm, for progress bars that a bundle does not show.
    logging.getLogger("foldwise").handlers = [logging.StreamHandler()]
    raise_gc_threshold()
    try:
        _write_predictions(bundle_directory, arguments)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Run: pip install -r {bundle_directory / layout.REQUIREMENTS_FILE}")
    except (FoldwiseError, OSError) as error:
        sys.exit("\n".join([f"error: {error}", *_list_version_mismatches(bundle_directory)]))
    except Exception as error:
        for note in _list_version_mismatches(bundle_directory):
            error.add_note(note)
        raise
    finally:
        # Skips the full garbage collection at interpreter exit.
        gc.freeze()


def _list_version_mismatches(bundle_directory: Path) -> list[str]:
    """Return a note for each requirement of the bundle in `bundle_directory` that is installed at another version."""
    from importlib import metadata

    notes = []
    for requirement in (bundle_directory / layout.REQUIREMENTS_FILE).read_text("utf-8").split():
        name, _, expected_version = requirement.partition("==")
        with contextlib.suppress(metadata.PackageNotFoundError, ValueError):
            if expected_version and (version := metadata.version(name)).partition("+")[0] != expected_version:
                notes.append(f"note: {layout.REQUIREMENTS_FILE} has {requirement}, but {version} is installed.")
    return notes


def _write_predictions(bundle_directory: Path, arguments: argparse.Namespace) -> None:
    input_path, output_path = arguments.input.resolve(), arguments.output.resolve()
    history_path = arguments.history and arguments.history.resolve()
    table_paths = {name: path.resolve() for name, path in parse_table_paths(arguments.table).items()}
    if output_path in (input_path, history_path, *table_paths.values()):
        raise FoldwiseError(f"output={output_path} is an input file. Choose another output path.")
    # The user's code may open files by paths that are relative to the workspace.
    os.chdir(bundle_directory / layout.MODEL_DIRECTORY)
    # Optional imports, such as LightGBM's of scikit-learn, would double the start-up time.
    unused_modules = Path(layout.UNUSED_MODULES_FILE).read_text("utf-8").split()
    with hide_modules(lambda name: name in unused_modules):
        from foldwise.prediction.bundle.runtime import Bundle
        from foldwise.prediction.sources import open_new_data

        bundle = Bundle(bundle_directory)
    new_data = open_new_data(bundle.competition, history_path, table_paths)
    bundle.write_predictions(input_path, output_path, new_data)
