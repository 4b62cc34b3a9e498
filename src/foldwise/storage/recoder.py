"""Encoding new values with the codes of a stored column, so that fitted steps and models can read them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from foldwise.storage.column_chunks import CategoryCodes, CategoryHashes, to_arrow_strings
from foldwise.storage.columns import CODED_ROLES, Column
from foldwise.storage.level_matcher import NO_MATCH, LevelMatcher
from foldwise.storage.vocabulary import MISSING_KEY, Vocabulary, compute_string_keys
from foldwise.storage.writer import to_column_chunk
from foldwise.utils.lazy_imports import sparse


class Recoder:
    """An encoder of new values for `stored_column`. It loads that column's labels and vocabulary once."""

    def __init__(self, stored_column: Column) -> None:
        self._column = stored_column

    def recode_column(self, values: Any) -> Column:
        """Return `values` as an in-memory column with the stored encoding. Unseen levels get codes after its last."""
        column, values = self._column, to_column_chunk(values).values
        if column.role == "sparse":
            return replace(column, data=sparse.csr_matrix(values, dtype=np.float32))
        if column.role not in CODED_ROLES:
            return replace(column, data=values.astype(column.dtype))
        if isinstance(values, CategoryCodes):
            return replace(column, data=values.values, label_source=values.labels)
        # A step's output with only missing values has no type, and so arrives as numbers.
        if isinstance(values, np.ndarray):
            values = to_arrow_strings(pl.Series(values, nan_to_null=True))
        keys = values.keys if isinstance(values, CategoryHashes) else compute_string_keys(values)
        codes = self._vocabulary.lookup_codes(keys)
        unseen_rows = np.flatnonzero((codes == 0) & (keys != MISSING_KEY))
        if column.missing_code is not None:
            codes[keys == MISSING_KEY] = column.missing_code
            unseen_rows = self._match_spellings(values, keys, codes, unseen_rows)
        new_codes, first_indices = Vocabulary().encode_keys(keys[unseen_rows])
        codes[unseen_rows] = column.size - 1 + new_codes
        labels = None
        row_labels = values.values if isinstance(values, CategoryHashes) else pl.Series(values)
        if row_labels is not None:
            new_labels = row_labels.gather(unseen_rows[first_indices]).cast(pl.String)
            labels = pl.concat([self._labels, new_labels], rechunk=False)
        return replace(column, data=codes, size=column.size + len(first_indices), label_source=labels)

    def _match_spellings(self, values: Any, keys: np.ndarray, codes: np.ndarray, unseen_rows: np.ndarray) -> np.ndarray:
        """Set the `codes` of the `unseen_rows` that spell a stored level otherwise, and return the remaining rows."""
        if not len(unseen_rows):
            return unseen_rows
        spelling_codes, first_indices = Vocabulary().encode_keys(keys[unseen_rows])
        spellings = pl.Series(values).gather(unseen_rows[first_indices])
        matched_codes = self._matcher.match_codes(spellings)[spelling_codes - 1]
        codes[unseen_rows] = matched_codes
        return unseen_rows[matched_codes == NO_MATCH]

    @cached_property
    def _matcher(self) -> LevelMatcher:
        return LevelMatcher(self._labels, self._column.missing_code or 0)

    @cached_property
    def _labels(self) -> pl.Series:
        return self._column.labels()

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        keys_path = self._column.data.with_suffix(".keys")
        if keys_path.exists():
            return Vocabulary.from_keys(np.fromfile(keys_path, np.uint64))
        return Vocabulary.from_keys(compute_string_keys(to_arrow_strings(self._labels)))
