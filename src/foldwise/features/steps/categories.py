"""Steps that create categorical columns or regroup their levels."""

import re
from typing import Any

import numpy as np
from pydantic import Field

from foldwise.errors import FoldwiseError, format_names
from foldwise.features.levels import count_levels, map_codes
from foldwise.features.step import FittedStep, Outputs, Step, coded
from foldwise.storage.column_chunks import CategoryCodes, CategoryHashes
from foldwise.storage.columns import CODED_ROLES, Frame, get_code_dtype
from foldwise.utils.lazy_imports import pl

RARE_LABEL = "(rare)"


class AsCategory(Step):
    """Convert columns to categories, with one level for each distinct value."""

    suffix: str = ""
    """Appended to the output name, which keeps the original column too."""

    def transform(self, frame: Frame, state: Any) -> Outputs:
        return self._collect_outputs(lambda name: {name + self.suffix: _convert_to_category(frame, name)}, frame)


def _convert_to_category(frame: Frame, name: str) -> "pl.Series | CategoryHashes":
    from foldwise.storage.vocabulary import compute_number_keys

    if frame.columns[name].role in CODED_ROLES:
        return frame.series(name)
    return CategoryHashes(compute_number_keys(frame.values(name)), frame.series(name))


class Rare(FittedStep):
    """Merge infrequent values into one level, `(rare)`."""

    below: int = Field(5, ge=1)
    """Values that occur fewer times than this are rare. Missing values stay missing."""

    default_columns = ["category"]
    by_level = True

    def reads(self) -> list[str]:
        return self.columns

    def fit(self, frame: Frame) -> dict[str, tuple[np.ndarray, "pl.Series"]]:
        tables = self._map_columns(lambda name: self._fit_column(frame, name), frame)
        return {name: table for name, table in tables.items() if table}

    def transform(self, frame: Frame, state: Any) -> Outputs:
        def recode_column(name: str) -> Outputs:
            if name not in state:
                return {}
            code_table, labels = state[name]
            return {name: CategoryCodes(map_codes(code_table, frame.values(coded(name))), labels)}

        return self._collect_outputs(recode_column, frame)

    def _fit_column(self, frame: Frame, name: str) -> tuple[np.ndarray, "pl.Series"] | None:
        """Return the new code of each level of the column `name`, and the new labels, unless it needs no recoding."""
        counts = count_levels(frame, coded(name))
        frequent_levels = 1 + np.flatnonzero(counts[1:] >= self.below)
        # Without rare values the merged level would be empty.
        has_rare_values = len(frequent_levels) < np.count_nonzero(counts[1:])
        if not has_rare_values and self.fit_on == "all" and frame.columns[name].role == "category":
            return None
        code_table = np.ones(len(counts), get_code_dtype(len(frequent_levels) + 2))
        code_table[0], code_table[frequent_levels] = 0, 2 + np.arange(len(frequent_levels))
        labels = frame.columns[coded(name)].labels().gather(frequent_levels)
        return code_table, pl.Series([None, RARE_LABEL]).append(labels)


class FoldOneHot(Step):
    """Replace one-hot encoded columns with one category. A row of zeros becomes a missing value."""

    name: str
    """The name of the category. Its levels are the column names, without their common prefix."""

    roles = ("number",)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        names, indicators = self.columns, np.nan_to_num(frame.matrix(self.columns))
        if not np.isin(indicators, (0, 1)).all() or indicators.sum(axis=1).max() > 1:
            raise FoldwiseError(f"{format_names(names)} are not one-hot: a row may have one 1, and otherwise only 0.")
        prefixes = [names[0][: separator.end()] for separator in re.finditer(r"[\W_]", names[0])]
        common_prefix = max((text for text in prefixes if all(name.startswith(text) for name in names)), default="")
        labels = pl.Series([None, *(name.removeprefix(common_prefix) or name for name in names)])
        return {self.name: CategoryCodes((indicators @ np.arange(1, len(names) + 1)).astype(np.int32), labels)}

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns
