"""A generated recipe, with the estimated size of its dataset."""

from dataclasses import dataclass

from foldwise.config import Settings


@dataclass(frozen=True)
class RecipeCandidate:
    """A generated recipe and its size. The field names are stored in `AutoState.verdicts`.

    The sizes of a feature candidate's recipe count only the columns that it adds.

    Attributes:
        settings: The contents of its file.
        numbers: The number of numeric and time columns.
        categories: The number of category columns.
        levels: Their total number of levels.
        entries: The mean number of nonzeros per row in its sparse columns.
        words: The width of its sparse columns.
        encoded: The number of target-encoded columns, which are computed for each fold.
        fold_seconds: The time that its other steps take for each fold, if it is significant.
    """

    settings: Settings
    numbers: float = 0
    categories: int = 0
    levels: float = 0
    entries: float = 0
    words: float = 0
    encoded: int = 0
    fold_seconds: float = 0
