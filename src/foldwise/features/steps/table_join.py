"""The form of `join` that follows a table's relations, with their cut-offs."""

import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.errors import FoldwiseError
from foldwise.features.column_selection import select_columns
from foldwise.features.new_data import NewData
from foldwise.features.step import Outputs, Step
from foldwise.features.step_inputs import get_raw_frame
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.columns import Column, Frame

if TYPE_CHECKING:
    from foldwise.competition.relations.table import RelatedTable
    from foldwise.features.aggregation.features import Feature
    from foldwise.features.aggregation.paths import TablePath


@dataclass(frozen=True)
class _LookupReader:
    """Reads the columns `names` of `table`, whose path has only lookups without cut-offs, by their output names."""

    table: "RelatedTable"
    names: dict[str, str]

    def compute_outputs(self, main_frame: Frame) -> Outputs:
        rows, outputs = self.table.match_main_rows(main_frame), {}
        frame, unmatched_indices = Frame(self.table.columns, np.maximum(rows, 0)), np.flatnonzero(rows < 0)
        for output_name, name in self.names.items():
            values = frame.series(name).scatter(unmatched_indices, None)
            outputs[output_name] = ColumnChunk.from_text(values) if frame.columns[name].role == "text" else values
        return outputs

    def add_rows(self, new_data: NewData) -> Self:
        return replace(self, table=self.table.add_rows(new_data.tables))


@dataclass(frozen=True)
class _AggregateReader:
    """Computes `features` of the rows on `path` that precede each main row's cut-off."""

    path: "TablePath"
    features: "dict[str, Feature]"

    def compute_outputs(self, main_frame: Frame) -> Outputs:
        from foldwise.features.aggregation.aggregator import Aggregator

        return Aggregator(self.path).compute_outputs(self.features, main_frame)

    def add_rows(self, new_data: NewData) -> Self:
        return replace(self, path=self.path.add_rows(new_data.tables))


class TableJoin(Step):
    """A `join` that is bound to a parsed table. `Join.bind` creates it."""

    _reader: _LookupReader | _AggregateReader = PrivateAttr()
    _recipe_names: list[str] = PrivateAttr()
    _raw_names: list[str] = PrivateAttr()
    _accepts_new_rows: bool = PrivateAttr()

    @classmethod
    def from_table(
        cls,
        competition: Competition,
        table: "RelatedTable",
        patterns: list[str],
        stats: list[str],
        uses_cutoffs: bool = True,
        recipe_names: list[str] | None = None,
    ) -> "TableJoin":
        """Return the step that joins `table` of `competition`.

        Args:
            competition: Provides the validation windows.
            table: The table to read.
            patterns: The selection of its columns. By default, all but its keys.
            stats: The statistics of its rows. Without them, a child gives its latest values.
            uses_cutoffs: Whether the cut-offs of `table` and its ancestors apply.
            recipe_names: For a table that is not declared, the keys to read from the recipe and not from the files.
        """
        available = {name: table.columns[name] for name in table.features}
        names = select_columns(patterns, available) if patterns else list(available)
        step = cls()
        is_plain = all(item.kind == "lookup" and not (uses_cutoffs and item.cutoff) for item in table.path)
        if is_plain and not stats:
            step._reader = _LookupReader(table, {f"{table.name}_{name}": name for name in names})
            output_count = len(names)
        else:
            from foldwise.features.aggregation.paths import TablePath

            path = replace(TablePath.from_tables([table], {}), uses_cutoffs=uses_cutoffs)
            features = _list_features(table, names, stats)
            step._reader, output_count = (
                _AggregateReader(path.mirror_test_staleness(competition), features),
                len(features),
            )
        if not output_count:
            hint = "Of `stats`, only 'count' and 'distinct' apply to a column that is not a number."
            raise FoldwiseError(f"the table {table.name!r} yields no column besides its keys. {hint}")
        step._accepts_new_rows, step._recipe_names = recipe_names is None, recipe_names or []
        step._raw_names = [name for name in table.main_columns if name not in step._recipe_names]
        return step

    @property
    def table_names(self) -> list[str]:
        """The declared tables whose values this step reads."""
        reader = self._reader
        table = reader.table if isinstance(reader, _LookupReader) else reader.path.indexes[-1].table
        return [table.name] if self._accepts_new_rows else []

    def bind(self, available: dict[str, Column]) -> Self:
        return self

    def reads(self) -> list[str]:
        return self._recipe_names

    def reads_raw(self) -> list[str]:
        return self._raw_names

    def transform(self, frame: Frame, state: Any) -> Outputs:
        columns = get_raw_frame(frame).columns | frame.select(self._recipe_names).columns
        return (state or self._reader).compute_outputs(Frame(columns, frame.rows))

    def update_state(self, state: Any, new_data: NewData) -> Any:
        return (state or self._reader).add_rows(new_data) if self._accepts_new_rows else state


def _list_features(table: "RelatedTable", names: list[str], stats: list[str]) -> "dict[str, Feature]":
    from foldwise.features.aggregation.features import Feature

    if not stats:
        if children := [item.name for item in table.path if item.kind == "child" and not item.time]:
            raise FoldwiseError(f"{children[0]!r} has several rows for a key, and no time. Set `stats` to aggregate.")
        return {f"{table.name}_{name}": Feature("last", name) for name in names}
    features = {f"{table.name}_count": Feature("count")} if "count" in stats else {}
    for name, stat in itertools.product(names, stats):
        if stat == "distinct" or (stat != "count" and table.columns[name].role == "number"):
            features[f"{table.name}_{name}_{stat}"] = Feature(stat, name)
    return features
