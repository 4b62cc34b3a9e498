"""Finding columns of short phrases, which the readers take for categories. `init` declares them as text.

The readers' own rule stays as it is, since a stored workspace may rely on it for an undeclared column.
"""

from functools import cache

import polars as pl

from foldwise.features.text.word_overlap import (
    OVERLAP_SAMPLE_ROW_COUNT,
    UNSEGMENTED_SCRIPT_PATTERN,
    WordOverlap,
    extract_word_sets,
)
from foldwise.readers.column_types import has_many_distinct_values

_MIN_DISTINCT_COUNT = 21
_MIN_MEAN_WORD_COUNT = 1.5
# With this many characters to a word, a Chinese personal name is too short to be a phrase.
_UNSEGMENTED_WORD_LENGTH = 2.5
_WORD_START_PATTERN = r"(?:^|\s)\p{L}[\p{L}\p{M}]"
_UNCAPITALIZED_WORD_PATTERN = r"(?:^|\s)[\p{Ll}\p{Lo}]"


def find_phrase_columns(categories: dict[str, pl.Series], texts: dict[str, pl.Series]) -> list[str]:
    """Return the names of the `categories` that hold phrases. Both arguments map names to cells of the same rows.

    A phrase column has several words in a typical value. It also has two of these three properties: its values seldom
    repeat; they are not capitalized as proper names are; they share words with another text of the same row.
    """
    is_varied, is_uncapitalized = {}, {}
    for name, cells in categories.items():
        values = cells.filter(cells != "")
        distinct_values = values.unique()
        if len(distinct_values) >= _MIN_DISTINCT_COUNT and _count_mean_words(distinct_values) >= _MIN_MEAN_WORD_COUNT:
            is_varied[name] = has_many_distinct_values(values, distinct_values)
            is_uncapitalized[name] = (
                distinct_values.str.contains(_UNCAPITALIZED_WORD_PATTERN).sum() > len(distinct_values) / 2
            )
    partner_names = [*texts, *filter(is_varied.get, is_varied)]

    @cache
    def get_word_sets(name: str) -> pl.Series:
        cells = texts[name] if name in texts else categories[name]
        return extract_word_sets(cells.gather_every(1 + len(cells) // OVERLAP_SAMPLE_ROW_COUNT))

    def has_related_text(name: str) -> bool:
        others = (get_word_sets(other) for other in partner_names if other != name)
        return any(WordOverlap.from_word_sets(get_word_sets(name), words).is_related for words in others)

    counts = {name: is_varied[name] + is_uncapitalized[name] for name in is_varied}
    return [name for name, count in counts.items() if count == 2 or (count == 1 and has_related_text(name))]


def _count_mean_words(values: pl.Series) -> float:
    """Return the mean number of words in `values`. Numbers and codes, as in "location 118", are not words."""
    character_count = values.str.count_matches(UNSEGMENTED_SCRIPT_PATTERN).sum()
    word_count = values.str.replace_all(UNSEGMENTED_SCRIPT_PATTERN, " ").str.count_matches(_WORD_START_PATTERN).sum()
    return (float(word_count) + float(character_count) / _UNSEGMENTED_WORD_LENGTH) / len(values)
