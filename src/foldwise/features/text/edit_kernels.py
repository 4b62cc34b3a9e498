"""Bit-parallel edit distances between sequences of integer codes, which take 64 rows of the table at a time.

The Levenshtein distance is Myers' (1999), in blocks. The longest common subsequence is Hyyrö's (2004).
"""

import numpy as np

from foldwise.utils.jit import compile_kernel

# The rows of the result of `compare_sequences`.
EDIT_STATISTICS = ("levenshtein", "partial", "subsequence", "prefix", "suffix")

_BLOCK_SIZE = 64


@compile_kernel
def _advance_distances(masks: np.ndarray, text: np.ndarray, block_length: int, deltas: np.ndarray) -> None:
    """Update `deltas`, the differences along one row of the distance table, to the row `block_length` below it.

    `masks` has, for each code, a bit for each of the block's positions that holds it.
    """
    one, last_bit = np.uint64(1), np.uint64(block_length - 1)
    positive, negative = ~np.uint64(0), np.uint64(0)
    for index in range(len(text)):
        matches, positive_carry, negative_carry = masks[text[index]], deltas[index] > 0, deltas[index] < 0
        vertical = matches | negative
        matches |= np.uint64(negative_carry)
        horizontal = (((matches & positive) + positive) ^ positive) | matches
        increases, decreases = negative | ~(horizontal | positive), positive & horizontal
        deltas[index] = np.int64(increases >> last_bit & one) - np.int64(decreases >> last_bit & one)
        increases = increases << one | np.uint64(positive_carry)
        decreases = decreases << one | np.uint64(negative_carry)
        positive, negative = decreases | ~(vertical | increases), increases & vertical


@compile_kernel
def _advance_subsequences(masks: np.ndarray, text: np.ndarray, deltas: np.ndarray) -> None:
    """Update `deltas`, the differences along one row of the table of subsequence lengths, to the next block's."""
    unmatched = ~np.uint64(0)
    for index in range(len(text)):
        matches = masks[text[index]]
        partial_sum = unmatched + (unmatched & matches)
        total = partial_sum + np.uint64(deltas[index])
        deltas[index] = (partial_sum < unmatched) | (total < partial_sum)
        unmatched = total | (unmatched & ~matches)


@compile_kernel
def _find_partial_distance(masks: np.ndarray, pattern: np.ndarray, text: np.ndarray, deltas: np.ndarray) -> int:
    """Return the least distance from `pattern` to a substring of `text`.

    The three rows of `deltas` become the last rows of the tables of global distances, partial distances and
    subsequence lengths, as differences. `masks` is zero before and after.
    """
    for index in range(len(text)):
        deltas[0, index], deltas[1, index], deltas[2, index] = 1, 0, 0
    for start in range(0, len(pattern), _BLOCK_SIZE):
        block = pattern[start : start + _BLOCK_SIZE]
        for index in range(len(block)):
            masks[block[index]] |= np.uint64(1) << np.uint64(index)
        _advance_distances(masks, text, len(block), deltas[0])
        _advance_distances(masks, text, len(block), deltas[1])
        _advance_subsequences(masks, text, deltas[2])
        for code in block:
            masks[code] = 0
    distance = min_distance = len(pattern)
    for index in range(len(text)):
        distance += deltas[1, index]
        min_distance = min(min_distance, distance)
    return min_distance


@compile_kernel
def compare_sequences(
    codes: np.ndarray, offsets: np.ndarray, code_count: int, first: np.ndarray, second: np.ndarray, max_length: int
) -> np.ndarray:
    """Return the `EDIT_STATISTICS` of each pair of sequences, with shape (statistics, pairs). NaN if one is empty.

    Args:
        codes: The concatenated sequences.
        offsets: The start of each sequence in `codes`, followed by the end of the last.
        code_count: A bound on the codes.
        first: The first sequence of each pair.
        second: The second sequence of each pair.
        max_length: The length to which sequences are cut.
    """
    result = np.full((5, len(first)), np.nan, np.float32)
    masks, deltas = np.zeros(code_count, np.uint64), np.empty((3, min(max_length, len(codes))), np.int8)
    for pair in range(len(first)):
        shorter = codes[offsets[first[pair]] : offsets[first[pair] + 1]][:max_length]
        longer = codes[offsets[second[pair]] : offsets[second[pair] + 1]][:max_length]
        if len(shorter) > len(longer):
            shorter, longer = longer, shorter
        if not len(shorter):
            continue
        partial_distance = _find_partial_distance(masks, shorter, longer, deltas)
        distance, subsequence_length = len(shorter), 0
        for index in range(len(longer)):
            distance += deltas[0, index]
            subsequence_length += deltas[2, index]
        prefix_length = suffix_length = 0
        while prefix_length < len(shorter) and shorter[prefix_length] == longer[prefix_length]:
            prefix_length += 1
        while suffix_length < len(shorter) and shorter[-1 - suffix_length] == longer[-1 - suffix_length]:
            suffix_length += 1
        result[0, pair], result[1, pair] = 1 - distance / len(longer), 1 - partial_distance / len(shorter)
        result[2, pair] = 2 * subsequence_length / (len(shorter) + len(longer))
        result[3, pair], result[4, pair] = prefix_length / len(shorter), suffix_length / len(shorter)
    return result
