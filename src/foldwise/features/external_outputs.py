"""Storing the outputs of a step that computes them for all table rows at once."""

import json
from pathlib import Path
from typing import Any

from foldwise.features.step import Outputs
from foldwise.features.step_runner import REMOVED_FILE_NAME, STATE_FILE_NAME
from foldwise.storage.pickles import dump_object


def write_external_outputs(state: Any, outputs: Outputs, output_directory: Path) -> None:
    """Write a step's `state` and `outputs` to `output_directory`, as `StepRunner.write_outputs` does."""
    from foldwise.storage.writer import TableWriter

    writer = TableWriter(output_directory)
    writer.append_chunks(outputs)
    writer.finalize_table()
    (output_directory / REMOVED_FILE_NAME).write_text(json.dumps([]), "utf-8")
    with (output_directory / STATE_FILE_NAME).open("wb") as file:
        dump_object(state, file)
