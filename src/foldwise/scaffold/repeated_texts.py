"""Giving the models of `init` and `auto` a category for each text column whose values repeat."""

from foldwise.competition.competition import Competition
from foldwise.config import Settings

_MAX_DISTINCT_FRACTION = 0.75
_CATEGORY_SUFFIX = "_category"


def build_text_category_steps(competition: Competition) -> list[Settings]:
    """Return the steps, if any, that add the repeated texts of `competition` as categories, beside the texts."""
    table, names = competition.table, []
    for name, column in table.features.items():
        # The size includes the code of a missing value, so a constant column has 2.
        is_repeated_text = column.role == "text" and 2 < column.size <= _MAX_DISTINCT_FRACTION * table.row_count
        if is_repeated_text and name not in competition.spec.read.token_sets and not is_held_out(competition, name):
            names.append(name)
    return [{"use": "as_category", "columns": names, "suffix": _CATEGORY_SUFFIX}] if names else []


def is_held_out(competition: Competition, name: str) -> bool:
    """Return whether the validation of `competition` holds out each value of the column `name` whole."""
    validation = competition.spec.validation
    has_whole_groups = validation.scheme == "group" and validation.unseen_share == 1 and not validation.pattern
    return has_whole_groups and validation.column == name
