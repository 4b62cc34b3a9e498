"""Giving later rows' spellings the codes of earlier rows' levels, by comparing only the distinct labels."""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.storage.level_matcher import NA_SPELLINGS, NO_MATCH, LevelMatcher


class SpellingMerger:
    """A mapping from a vocabulary's codes to stored codes, in which all spellings of a known level share one code.

    Args:
        labels: The labels of the training rows, by code.
        count_codes: Returns the number of training rows that have each code. It is None for class labels and
            other columns in which a blank is never a level.

    Attributes:
        missing_code: The code of a blank. It is 0, unless the training rows always spell a missing value as NA.
        has_folded: Whether any row got another level's code.
    """

    def __init__(self, labels: pl.Series, count_codes: Callable[[], np.ndarray] | None) -> None:
        self.missing_code = _find_missing_code(labels, count_codes) if count_codes else 0
        self.has_folded = False
        self._has_class_labels = count_codes is None
        self._size = len(labels)
        self._stored_codes = np.arange(len(labels), dtype=np.int32)
        self._stored_codes[0] = self.missing_code
        self._is_identity = not self.missing_code
        self.set_known_labels(labels)

    def set_known_labels(self, labels: pl.Series) -> None:
        """Match later spellings against `labels`, the stored labels so far."""
        self._matcher = LevelMatcher(labels, NO_MATCH if self._has_class_labels else self.missing_code)

    def add_labels(self, new_labels: pa.Array) -> pa.Array:
        """Register the labels of the vocabulary's newest codes, and return those that are new levels."""
        spellings = pl.Series(new_labels)
        codes = self._matcher.match_new_spellings(spellings)
        if self._has_class_labels:
            # The target's parser already treats 1, 1.0 and True as one class.
            is_number = spellings.cast(pl.Float64, strict=False).is_not_null()
            codes[(is_number | spellings.str.contains("(?i)^(true|false)$")).to_numpy()] = NO_MATCH
        is_new = codes == NO_MATCH
        codes[is_new] = self._size + np.arange(is_new.sum())
        self._size += int(is_new.sum())
        self._stored_codes = np.concatenate([self._stored_codes, codes], dtype=np.int32)
        if is_new.all():
            return new_labels
        self.has_folded, self._is_identity = True, False
        return new_labels.filter(pl.Series(is_new).to_arrow())

    def map_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return the stored code for each of the vocabulary's `codes`."""
        if self._is_identity:
            return codes
        self.has_folded |= bool(self.missing_code) and not codes.all()
        return self._stored_codes[codes]


def _find_missing_code(labels: pl.Series, count_codes: Callable[[], np.ndarray]) -> int:
    na_codes = labels.is_in(NA_SPELLINGS).arg_true().to_numpy()
    if not len(na_codes):
        return 0
    counts = count_codes()
    return 0 if counts[0] else int(na_codes[counts[na_codes].argmax()])
