"""Running a forecast step on one split."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from foldwise.errors import FoldwiseError
from foldwise.features import step_checks
from foldwise.features.forecast.history import History
from foldwise.features.forecast.history_loader import HistoryLoader
from foldwise.features.forecast.step import ForecastStep
from foldwise.features.step import Outputs
from foldwise.features.step_runner import REMOVED_FILE_NAME, StepRunner
from foldwise.storage.column_chunks import CategoryCodes
from foldwise.storage.columns import Column, Frame, load_columns

_PROBE_ROW_COUNT = 16


@dataclass(frozen=True)
class ForecastStepRunner(StepRunner):
    """Gives a forecast step the history that its split may see. A built-in step's columns are not stored."""

    step: ForecastStep

    def write_outputs(self, available_names: list[str], output_directory: Path) -> None:
        from foldwise.storage.writer import TableWriter

        history = self.load_state(output_directory)
        if not (columns := self._create_columns(history)) and self.step.requires_outputs:
            raise FoldwiseError("the step adds no column for this forecast. Set its lags or seasons, or remove it.")
        frame, writer = Frame(columns, range(self.competition.table.row_count)), TableWriter(output_directory)
        if self.step.runs_user_code:
            # Other processes could not unpickle the user's features, so their values are stored.
            for chunk in frame.chunks():
                writer.append_chunks(self._read_outputs(chunk))
        else:
            # An invalid setting is reported here, with the step's location, and not inside a fit.
            frame.spread(_PROBE_ROW_COUNT).in_memory()
        writer.finalize_table()
        removed_names = self.step.removes(available_names, history)
        (output_directory / REMOVED_FILE_NAME).write_text(json.dumps(removed_names), "utf-8")

    def load_outputs(self, output_directory: Path) -> dict[str, Column]:
        if self.step.runs_user_code:
            return load_columns(output_directory)
        columns = self._create_columns(self.load_state(output_directory))
        return {name: replace(column, key=f"{output_directory.name}/{name}") for name, column in columns.items()}

    def load_state(self, output_directory: Path) -> History:
        return self.step.load_history(HistoryLoader(self.competition, self.split_id), self.inputs)

    def transform(self, frame: Frame, state: History) -> Outputs:
        columns = self.step.transform(frame, state)
        return self._read_outputs(Frame(columns, range(len(frame)))) if self.step.runs_user_code else columns

    def _create_columns(self, history: History) -> dict[str, Column]:
        locator = HistoryLoader(self.competition, self.split_id).load_table_rows()
        return self.step.create_columns(history, locator, self.inputs)

    def _read_outputs(self, frame: Frame) -> Outputs:
        outputs: Outputs = {name: frame.values(name) for name in frame.columns}
        outputs |= {
            name: CategoryCodes(outputs[name], frame.columns[name].labels()) for name in frame.names("category")
        }
        return step_checks.normalize_outputs(self.step, outputs, len(frame))
