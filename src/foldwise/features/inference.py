"""Computing a dataset's columns for new rows, on demand, from each step's stored state."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.competition.competition import Competition
from foldwise.competition.time_axis import TimeAxis
from foldwise.features.cross_row_replay import CrossRowReplay
from foldwise.features.dataset import ColumnLineage, DatasetBuilder, translate_step_errors
from foldwise.features.new_data import NewData
from foldwise.features.numeric_limits import ignore_overflow
from foldwise.features.step import HistoryStep, Step
from foldwise.storage.columns import Column, Frame
from foldwise.storage.recoder import Recoder

# Maps an output's name and its stored column to the column of the new rows.
_ColumnGetter = Callable[[str, Column], Column]


class FittedStepCache:
    """The step states and vocabularies behind the columns that `datasets` has built, loaded once for all batches.

    Attributes:
        lineages: The lineage of each derived column, by key.
        raw_names: The name of each raw column, by key.
    """

    def __init__(self, competition: Competition, datasets: DatasetBuilder) -> None:
        self.competition = competition
        self.lineages = datasets.column_lineages
        self.raw_names = {column.key: name for name, column in competition.table.columns.items()}
        self._time_axis: TimeAxis | None = None
        self._states: dict[Path, Any] = {}
        self._recoders: dict[str, Recoder] = {}
        self._replays: dict[Path, CrossRowReplay] = {}

    @property
    def has_cross_row_step(self) -> bool:
        """Whether any step reads across rows, and so cannot run in batches."""
        return any(not lineage.runner.step.row_by_row for lineage in self.lineages.values())

    def get_state(self, lineage: ColumnLineage) -> Any:
        """Return the fitted state of the step of `lineage`."""
        if lineage.directory not in self._states:
            self._states[lineage.directory] = lineage.runner.load_state(lineage.directory)
        return self._states[lineage.directory]

    def apply_new_data(self, new_data: NewData) -> None:
        """Update every step's state with `new_data`."""
        for lineage in {lineage.directory: lineage for lineage in self.lineages.values()}.values():
            with translate_step_errors(lineage.location, self.competition.store.root):
                self._states[lineage.directory] = lineage.runner.step.update_state(self.get_state(lineage), new_data)

    def load_states(self) -> set[str]:
        """Load all that prediction needs except for columns, and return the keys of those whose values it reads."""
        keys = set()
        for key, lineage in self.lineages.items():
            runner = lineage.runner
            self.get_state(lineage)
            if isinstance(runner.step, HistoryStep):
                runner.history_cutoffs  # noqa: B018
                self.get_time_axis().compute_times(Frame(self.get_time_axis().columns, range(0)))
            elif _needs_replay(runner.step):
                self.get_cross_row_replay(lineage)
                keys |= {key, *(column.key for column in runner.inputs.values())}
        return keys

    def recode_column(self, stored_column: Column, values: Any) -> Column:
        """Return `values` as a column with the role and the category codes of `stored_column`."""
        if isinstance(values, Column):
            return replace(values, key=stored_column.key)
        return self._recoders.setdefault(stored_column.key, Recoder(stored_column)).recode_column(values)

    def get_cross_row_replay(self, lineage: ColumnLineage) -> CrossRowReplay:
        """Return the replay of the step of `lineage`, which reads across rows."""
        if lineage.directory not in self._replays:
            replay = CrossRowReplay(lineage.runner, self.get_state(lineage), self.recode_column)
            self._replays[lineage.directory] = replay
        return self._replays[lineage.directory]

    def get_time_axis(self) -> TimeAxis:
        if self._time_axis is None:
            self._time_axis = self.competition.folds.time_axis
        return self._time_axis

    def retain_ancestors(self, columns: Iterable[Column]) -> None:
        """Reduce `lineages` and `raw_names` to `columns` and the columns that they are derived from."""
        pending, keys, visited_directories = list(columns), set(), set()
        while pending:
            key = pending.pop().key
            keys.add(key)
            if (lineage := self.lineages.get(key)) and lineage.directory not in visited_directories:
                visited_directories.add(lineage.directory)
                pending += lineage.runner.inputs.values()
                if isinstance(lineage.runner.step, HistoryStep):
                    pending += self.get_time_axis().columns.values()
        self.lineages = {key: lineage for key, lineage in self.lineages.items() if key in keys}
        self.raw_names = {key: name for key, name in self.raw_names.items() if key in keys}


def _needs_replay(step: Step) -> bool:
    return not (step.row_by_row or step.transforms_new_rows_alone)


class InferenceBatch:
    """One batch of new rows. A column that several folds or models share is computed once.

    Args:
        step_cache: The stored states.
        row_count: The number of rows in the batch.
        raw_values: The parsed values of each raw column, by name.
    """

    def __init__(self, step_cache: FittedStepCache, row_count: int, raw_values: dict[str, Any]) -> None:
        self._step_cache, self.row_count, self._raw_values = step_cache, row_count, raw_values
        self._columns: dict[str, Column] = {}
        self._outputs: dict[Path, _ColumnGetter] = {}

    def build_frame(self, columns: dict[str, Column]) -> Frame:
        """Return this batch's values of the stored `columns`."""
        return Frame({name: self._get_column(column) for name, column in columns.items()}, range(self.row_count))

    def _get_column(self, stored_column: Column) -> Column:
        if stored_column.key not in self._columns:
            self._columns[stored_column.key] = self._compute_column(stored_column)
        return self._columns[stored_column.key]

    def _compute_column(self, stored_column: Column) -> Column:
        if (raw_name := self._step_cache.raw_names.get(stored_column.key)) is not None:
            return self._step_cache.recode_column(stored_column, self._raw_values[raw_name])
        lineage = self._step_cache.lineages[stored_column.key]
        with ignore_overflow(), translate_step_errors(lineage.location, self._step_cache.competition.store.root):
            if lineage.directory not in self._outputs:
                self._outputs[lineage.directory] = self._run_step(lineage)
            return self._outputs[lineage.directory](lineage.output_name, stored_column)

    def _run_step(self, lineage: ColumnLineage) -> _ColumnGetter:
        step_cache, runner = self._step_cache, lineage.runner
        frame, state = self.build_frame(runner.inputs), step_cache.get_state(lineage)
        if isinstance(runner.step, HistoryStep):
            time_axis = step_cache.get_time_axis()
            outputs = runner.look_back(frame, state, time_axis.compute_times(self.build_frame(time_axis.columns)))
        elif _needs_replay(runner.step):
            return step_cache.get_cross_row_replay(lineage).run_batch(frame)
        else:
            outputs = runner.transform(frame, state)
        # A step may output a column only when it changes it.
        return lambda name, column: step_cache.recode_column(
            column, outputs[name] if name in outputs else frame.series(name)
        )
