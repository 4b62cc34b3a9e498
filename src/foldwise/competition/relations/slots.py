"""Reading repeated columns, such as `part_1` to `part_8`, as one row for each filled slot."""

import re
from collections.abc import Generator

import numpy as np
import polars as pl

from foldwise.errors import FoldwiseError
from foldwise.readers.cell_parser import is_missing
from foldwise.readers.table_file import Batch, TableFile, TableFileView
from foldwise.readers.typed_cells import format_cells
from foldwise.storage.column_chunks import to_arrow_strings

SLOT_COLUMN = "slot"


def get_slot_column_name(pattern: str) -> str:
    """Return the name of the column that the slots `pattern` become: `part_id` for `part_*_id`."""
    return re.sub(r"^\*[-_. ]?|[-_. ]?\*", "", pattern) or "value"


class SlotRowsFile(TableFileView):
    """The filled slots of `file`, each with its row's `shared_names`, its number, and a column per `patterns`."""

    def __init__(self, file: TableFile, shared_names: list[str], patterns: list[str], missing_tokens: list[str]):
        self._shared_names, self._missing_tokens = shared_names, missing_tokens
        self._slot_columns = {get_slot_column_name(pattern): _find_slots(file, pattern) for pattern in patterns}
        self._slot_numbers = sorted(set().union(*self._slot_columns.values()))
        super().__init__(file, [*shared_names, *self._slot_columns, SLOT_COLUMN])
        self.is_on_disk = file.is_on_disk

    def iter_batches(self, column_names: list[str]) -> Generator[Batch]:
        slot_names = [name for names in self._slot_columns.values() for name in names.values()]
        for batch in self._file.iter_batches([*self._shared_names, *slot_names]):
            row_count, slot_count = len(batch[slot_names[0]]), len(self._slot_numbers)
            stacked = {name: self._stack_slots(batch, name, row_count) for name in self._slot_columns}
            is_empty = np.all([is_missing(cells, self._missing_tokens).to_numpy() for cells in stacked.values()], 0)
            rows, slots = np.nonzero(~is_empty.reshape(slot_count, row_count).T)
            columns = {name: cells.gather(slots * row_count + rows) for name, cells in stacked.items()}
            columns |= {name: format_cells(batch[name]).gather(rows) for name in self._shared_names}
            columns[SLOT_COLUMN] = pl.Series(self._slot_numbers).gather(slots)
            if len(rows):
                yield {name: to_arrow_strings(columns[name]) for name in column_names}

    def _stack_slots(self, batch: Batch, name: str, row_count: int) -> pl.Series:
        names, blanks = self._slot_columns[name], pl.repeat("", row_count, eager=True)
        return pl.concat(format_cells(batch[names[slot]]) if slot in names else blanks for slot in self._slot_numbers)


def _find_slots(file: TableFile, pattern: str) -> dict[int, str]:
    """Return the columns of `file` that match `pattern`, by their number."""
    expression = re.compile(r"(\d+)".join(map(re.escape, pattern.split("*"))), re.IGNORECASE)
    slots = {int(match[1]): name for name in file.column_names if (match := expression.fullmatch(name.strip()))}
    if not slots:
        raise FoldwiseError(f"slots: {file.describe_missing_column(pattern.replace('*', '1'))}")
    return slots
