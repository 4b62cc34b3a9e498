"""Matching other spellings of a category's levels, such as `TRUE` for `True` or `1234` for `01234`."""

from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.storage.vocabulary import Vocabulary, compute_string_keys, get_string_buffers

NO_MATCH = -1
# The spellings that pandas reads as a missing value. A frame has lost the difference between them.
NA_SPELLINGS = ["NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"]

# Most labels need only lowercasing and stripping. This pattern selects the others.
_IRREGULAR_PATTERN = r"^[-+0]\d*$|^\d{4}-\d\d$|^(true|false)$|[.,:[:^ascii:]]"
_REPLACEMENTS = [
    (r"^true$", "1"),
    (r"^false$", "0"),
    (r"^([-+]?\d+),(\d{1,2}|\d{4,})$", "${1}.${2}"),
    (r"^([-+]?\d+\.\d*?|.*\d:\d\d:\d\d\.\d*?)0+$", "${1}"),
    (r"(.)\.$", "${1}"),
    (r"^(?:\+|(-))?0*(\d+(\.\d+)?)$", "${1}${2}"),
    (r"^(\d{4}-\d\d-\d\d)t", "${1} "),
    (r"(\d:\d\d):00$", "${1}"),
    (r"^(\d{4}-\d\d-\d\d) 00:00$", "${1}"),
    # A frame's monthly period arrives as its first day.
    (r"^((?:19|20)\d\d-(?:0[1-9]|1[0-2]))$", "${1}-01"),
]
_PLAIN_BYTES = b"0123456789abcdefghijklmnopqrstuvwxyz_"
# Any other label of plain bytes has no second spelling of plain bytes.
_PLAIN_NUMBER_PATTERN = "^([0-9]*|true|false)$"
_MIN_FILTERED_LABEL_COUNT = 10_000
_BOOLEAN_WORD_PAIRS = [("no", "yes"), ("n", "y"), ("f", "t")]


def normalize_levels(labels: pl.Series) -> pl.Series:
    """Return a string for each of `labels` that is equal for all spellings of one level.

    Spellings may differ in case, padding, Unicode normalization and a final full stop, and in the format of a number,
    a boolean or an ISO time.
    """
    normalized = labels.fill_null("").str.strip_chars().str.to_lowercase()
    indices = normalized.str.contains(_IRREGULAR_PATTERN).arg_true()
    if indices.is_empty():
        return normalized
    expression = pl.first().str.normalize("NFC")
    for pattern, replacement in _REPLACEMENTS:
        expression = expression.str.replace(pattern, replacement)
    return normalized.scatter(indices, normalized.gather(indices).to_frame().select(expression).to_series())


class LevelMatcher:
    """A lookup of known levels by any spelling. Its index is built on first use.

    Args:
        labels: The known levels. A null is a missing value.
        missing_code: The index in `labels` for a blank, or for an NA spelling that is not a known level.
    """

    def __init__(self, labels: pl.Series, missing_code: int = NO_MATCH) -> None:
        self._labels, self._missing_code = labels, missing_code

    def match_codes(self, spellings: pl.Series) -> np.ndarray:
        """Return the index of the known level for each of `spellings`, or NO_MATCH.

        If several known levels are spellings of each other, their differences matter, and only padding is ignored.
        """
        vocabulary, codes_by_entry, ambiguous_codes = self._index
        stripped = spellings.fill_null("").str.strip_chars()
        entries = vocabulary.lookup_codes(_compute_normalized_keys(spellings))
        codes = codes_by_entry[entries]
        for index in np.flatnonzero((entries > 0) & (codes == NO_MATCH)).tolist():
            candidates = (spellings[index], stripped[index])
            codes[index] = next((ambiguous_codes[text] for text in candidates if text in ambiguous_codes), NO_MATCH)
        for word, code in self._boolean_codes.items():
            codes[(stripped.str.to_lowercase() == word).to_numpy()] = code
        codes[(codes == NO_MATCH) & stripped.is_in(["", *NA_SPELLINGS]).to_numpy()] = self._missing_code
        return codes

    def match_new_spellings(self, spellings: pl.Series) -> np.ndarray:
        """Return `match_codes(spellings)`, given that none of them equals a known level."""
        if not self._number_matcher or not _has_only_plain_bytes(to_arrow_strings(spellings)):
            return self.match_codes(spellings)
        matcher, codes = self._number_matcher
        return codes[matcher.match_codes(spellings)]

    def respell_labels(self, spellings: pl.Series) -> pl.Series:
        """Return the strings `spellings`, with each that matches a known level replaced by that level."""
        distinct = spellings.drop_nulls().unique()
        codes = self.match_codes(distinct)
        is_matched = codes != NO_MATCH
        return spellings.replace(distinct.filter(is_matched), self._labels.gather(codes[is_matched]))

    @cached_property
    def _index(self) -> tuple[Vocabulary, np.ndarray, dict[str, int]]:
        """The normalized labels, the code of each unless it is ambiguous, and the ambiguous codes by label."""
        vocabulary = Vocabulary()
        entries, first_indices = vocabulary.encode_keys(_compute_normalized_keys(self._labels))
        codes_by_entry = np.concatenate([[NO_MATCH], first_indices])
        is_ambiguous = np.bincount(entries, minlength=vocabulary.size) > 1
        is_ambiguous[0] = False
        codes_by_entry[is_ambiguous] = NO_MATCH
        codes = np.flatnonzero(is_ambiguous[entries])
        exact_codes = dict(zip(self._labels.gather(codes), codes.tolist(), strict=True))
        padded_codes = {label.strip(): code for label, code in exact_codes.items()}
        # A typed boolean has no case of its own.
        boolean_codes = {text.lower(): code for text, code in padded_codes.items() if text.lower() in ("true", "false")}
        return vocabulary, codes_by_entry, boolean_codes | padded_codes | exact_codes

    @cached_property
    def _number_matcher(self) -> "tuple[LevelMatcher, np.ndarray] | None":
        """For many plain levels, such as hashes, a matcher of the few numbers, and the codes of its results."""
        if len(self._labels) < _MIN_FILTERED_LABEL_COUNT or not _has_only_plain_bytes(to_arrow_strings(self._labels)):
            return None
        codes = self._labels.str.contains(_PLAIN_NUMBER_PATTERN).fill_null(True).arg_true()
        matcher = LevelMatcher(self._labels.gather(codes), missing_code=len(codes))
        return matcher, np.concatenate([codes.to_numpy(), [self._missing_code, NO_MATCH]])

    @cached_property
    def _boolean_codes(self) -> dict[str, int]:
        """The codes of "false" and "true", if the levels are a pair of words such as "No" and "Yes"."""
        if len(self._labels) - self._labels.null_count() != 2:
            return {}
        codes = {word: code for code, word in enumerate(normalize_levels(self._labels))}
        for false_word, true_word in _BOOLEAN_WORD_PAIRS:
            if false_word in codes and true_word in codes:
                return {"false": codes[false_word], "true": codes[true_word]}
        return {}


def _has_only_plain_bytes(strings: pa.Array) -> bool:
    offsets, data = get_string_buffers(strings)
    return not data[offsets[0] : offsets[-1]].tobytes().translate(None, _PLAIN_BYTES)


def _compute_normalized_keys(labels: pl.Series) -> np.ndarray:
    strings = to_arrow_strings(labels)
    if not _has_only_plain_bytes(strings):
        return compute_string_keys(to_arrow_strings(normalize_levels(labels)))
    # The largest vocabularies are of numbers or hashes, of which few change.
    keys = compute_string_keys(strings)
    may_change = labels.str.starts_with("0") | labels.is_in(["true", "false"])
    indices = may_change.arg_true()
    keys[indices.to_numpy()] = compute_string_keys(to_arrow_strings(normalize_levels(labels.gather(indices))))
    return keys
