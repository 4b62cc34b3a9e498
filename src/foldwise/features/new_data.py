"""Data that arrives after training: newer history of a forecast, and new rows of side tables."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile


@dataclass(frozen=True)
class NewData:
    """The argument of `Step.update_state`, and of a fitted learner's `update_history`.

    Attributes:
        history: Labelled rows of a forecast, with the columns of the training file.
        tables: New rows of side tables, by table name.
    """

    history: "TableFile | None" = None
    tables: "dict[str, TableFile]" = field(default_factory=dict)
