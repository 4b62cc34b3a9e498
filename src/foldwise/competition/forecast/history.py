"""Reading newer history, at prediction time, as the training rows were read."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.row_groups import encode_labels
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.target_parser import read_target_values
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.schema import Schema
from foldwise.storage.columns import CODED_ROLES, Column, Frame, mask_to_indices
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile


@dataclass(frozen=True)
class HistoryReader:
    """Reads one column of a history file. It refers to no stored file.

    Attributes:
        name: The column: a target, or another column of the training file.
        spec: The competition's settings.
        schema: The types of the columns.
        classes: The target's classes, if it has any.
        labels: The stored label of each code, for the categories among `name` and the series' keys.
    """

    name: str
    spec: CompetitionSpec
    schema: Schema
    classes: list[str]
    labels: "dict[str, pl.Series]"

    @property
    def is_target(self) -> bool:
        return self.name in self.spec.target

    def read_rows(self, file: "TableFile") -> tuple[Frame, np.ndarray]:
        """Return the rows of `file` that have a target, with the key columns, and their values of `name` as floats."""
        from foldwise.competition.column_plan import get_target_source_columns

        assert self.spec.forecast
        names = [*self.spec.forecast.key_columns, *get_target_source_columns(self.spec)]
        frame = self._parse_columns(file, list(dict.fromkeys(names if self.is_target else [*names, self.name])))
        targets, is_labeled = read_target_values(self.spec, self.classes, frame)
        if not is_labeled.any():
            raise FoldwiseError(f"{file.path.name} has no value of {format_names(self.spec.target)} in any row.")
        if np.isinf(targets).any():
            row, column = np.argwhere(np.isinf(targets))[0]
            raise FoldwiseError(f"{file.path.name}, data row {row + 1:,}: {self.spec.target[column]!r} is infinite.")
        values = targets[:, self.spec.target.index(self.name)] if self.is_target else frame.values(self.name)
        return frame.take(mask_to_indices(is_labeled)), values[is_labeled].astype(np.float64)

    def _parse_columns(self, file: "TableFile", names: list[str]) -> Frame:
        from foldwise.readers.source_parser import SourceParser

        if missing_names := [name for name in names if not file.find_column(name)]:
            raise FoldwiseError(f"The history {file.path.name} lacks the columns {format_names(missing_names)}.")
        batches = [chunks for _, chunks in SourceParser(file, self.schema, names).iter_chunks()]
        if not batches:
            raise FoldwiseError(f"The history {file.path.name} has no rows.")
        columns = {}
        for name, first_chunk in batches[0].items():
            parts = [chunks[name].values for chunks in batches]
            if first_chunk.role in CODED_ROLES:
                columns[name] = self._encode_category(name, pl.concat([pl.Series(part) for part in parts]))
            else:
                columns[name] = Column(first_chunk.role, "", np.concatenate(parts))
        return Frame(columns, range(len(columns[names[0]].data)))

    def _encode_category(self, name: str, cells: "pl.Series") -> Column:
        """Return `cells` with the stored codes, however they are spelled. Unseen levels get later codes."""
        from foldwise.storage.level_matcher import NO_MATCH, LevelMatcher

        column = encode_labels(cells.replace("", None))
        if name not in self.labels:
            return column
        stored_labels, levels = self.labels[name], column.labels()[1:]
        stored_codes = pl.int_range(len(stored_labels), eager=True)
        codes = levels.replace_strict(stored_labels, stored_codes, default=NO_MATCH).to_numpy(writable=True)
        missing_code = self.schema.types[name].missing_code
        if (is_unseen := codes == NO_MATCH).any():
            codes[is_unseen] = LevelMatcher(stored_labels, missing_code).match_codes(levels.filter(is_unseen))
        is_unseen = codes == NO_MATCH
        codes[is_unseen] = len(stored_labels) + np.arange(np.count_nonzero(is_unseen))
        labels = pl.concat([stored_labels, levels.filter(is_unseen)])
        row_codes = np.append(missing_code, codes).astype(np.int32)[column.data]
        return replace(column, data=row_codes, size=len(labels), label_source=labels)
