"""The parsed rows of a competition."""

from dataclasses import dataclass, field

from foldwise.readers.schema import INSTANTS_SUFFIX
from foldwise.storage.columns import Column, Frame


@dataclass(frozen=True)
class CompetitionTable:
    """The parsed rows: train, then extra, then test.

    Attributes:
        columns: Every column that was read, including the targets.
        features: The columns that recipes may use.
        train_row_count: The number of train rows.
        labeled_row_count: The number of train and extra rows.
        row_count: The number of rows, including test rows.
        past_columns: In a forecast, the columns that are known only up to an origin. They are not features.
    """

    columns: dict[str, Column]
    features: dict[str, Column]
    train_row_count: int
    labeled_row_count: int
    row_count: int
    past_columns: list[str] = field(default_factory=list)

    @property
    def labeled_frame(self) -> Frame:
        return Frame(self.columns, range(self.labeled_row_count))

    @property
    def test_frame(self) -> Frame:
        return Frame(self.columns, range(self.labeled_row_count, self.row_count))

    @property
    def has_ratings(self) -> bool:
        """Whether the features include a user and an item."""
        return {"user", "item"} <= {column.side for column in self.features.values()}

    def get_ordering_name(self, name: str) -> str:
        """Return the column that orders the rows by the column `name`: its instants in UTC, if it has time zones."""
        return name + INSTANTS_SUFFIX if name + INSTANTS_SUFFIX in self.columns else name
