"""The types in which consecutive rows of a column are passed to `TableWriter`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.storage.columns import Role
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class CategoryCodes:
    """A category column that is already encoded. `values` index `labels`, which starts with a null for code 0."""

    values: np.ndarray
    labels: "pl.Series"


@dataclass(frozen=True)
class CategoryHashes:
    """A category column as 64-bit `keys`, with 0 for missing. Levels are labeled by the rows' `values`, or numbered."""

    keys: np.ndarray
    values: "pl.Series | None" = None


@dataclass(frozen=True)
class ColumnChunk:
    """Consecutive `values` of one column, with an explicit `role` instead of one inferred from their type."""

    role: Role
    values: Any

    @classmethod
    def from_text(cls, texts: "pl.Series") -> "ColumnChunk":
        """Return `texts` as a chunk with the role "text"."""
        return cls("text", to_arrow_strings(texts))


def to_arrow_strings(values: "pl.Series") -> "pa.Array":
    """Convert `values` to an Arrow `large_string` array, in which a null becomes the empty string."""
    # polars cannot export a name with a NUL character, which internal columns have.
    return values.rename("").cast(pl.String).fill_null("").to_arrow(compat_level=pl.CompatLevel.oldest())
