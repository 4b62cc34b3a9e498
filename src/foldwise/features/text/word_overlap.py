"""Measuring, on a sample of rows, whether two text columns share words. It needs no compiled kernel."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

UNSEGMENTED_SCRIPT_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
WORD_PATTERN = rf"{UNSEGMENTED_SCRIPT_PATTERN}|\w+"
OVERLAP_SAMPLE_ROW_COUNT = 2_000

_MAX_CHARACTERS = 500
_MIN_EXCESS = 0.1
_MIN_STANDARD_ERRORS = 3


def extract_word_sets(texts: pl.Series) -> pl.Series:
    """Return the distinct lowercase words at the start of each of `texts`."""
    starts = texts.fill_null("").str.slice(0, _MAX_CHARACTERS).str.to_lowercase()
    return starts.str.extract_all(WORD_PATTERN).list.unique()


@dataclass(frozen=True)
class WordOverlap:
    """The overlap coefficients of two columns: the shared words, as a fraction of the shorter text's.

    Attributes:
        coefficients: The coefficient of each row.
        excesses: `coefficients` less those with the second column's rows rotated, which chance alone gives.
    """

    coefficients: np.ndarray
    excesses: np.ndarray

    @classmethod
    def from_word_sets(cls, first: pl.Series, second: pl.Series) -> Self:
        """Compare `first` and `second`, which are results of `extract_word_sets` for the same rows."""
        coefficients = _compute_coefficients(first, second)
        rotated = second.gather(np.roll(np.arange(len(second)), len(second) // 3))
        return cls(coefficients, coefficients - _compute_coefficients(first, rotated))

    @property
    def is_related(self) -> bool:
        """Whether a row's two texts share clearly more words than those of different rows do."""
        standard_error = self.excesses.std() / np.sqrt(len(self.excesses))
        return bool(self.excesses.mean() >= max(_MIN_EXCESS, _MIN_STANDARD_ERRORS * standard_error))


def _compute_coefficients(first: pl.Series, second: pl.Series) -> np.ndarray:
    shorter_lengths = np.minimum(first.list.len().to_numpy(), second.list.len().to_numpy())
    return first.list.set_intersection(second).list.len().to_numpy() / np.maximum(shorter_lengths, 1)
