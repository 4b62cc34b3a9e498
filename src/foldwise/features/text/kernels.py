"""Numba kernels over UTF-8 bytes and n-gram codes. An n-gram is a 64-bit hash, and is never built as a string."""

import numpy as np

from foldwise.storage.vocabulary import mix_bits
from foldwise.utils.jit import compile_inline, compile_kernel, prefetch_element

# Character classes. A SINGLE_CHARACTER_WORD belongs to a script that has no spaces between words.
SPACE, SYMBOL, LETTER, SINGLE_CHARACTER_WORD = range(4)


@compile_inline
def _decode_code_point(data: np.ndarray, offset: int) -> tuple[np.int64, int]:
    """Return the code point at `offset` in the UTF-8 `data`, and the offset of the next one."""
    lead_byte = np.int64(data[offset])
    if lead_byte < 0x80:
        return lead_byte, offset + 1
    length = 2 if lead_byte < 0xE0 else 3 if lead_byte < 0xF0 else 4
    code_point = lead_byte & (0x7F >> length)
    for index in range(offset + 1, offset + length):
        code_point = code_point << 6 | data[index] & 0x3F
    return code_point, offset + length


@compile_kernel
def _tokenize_characters(text: np.ndarray, classes: np.ndarray, tokens: np.ndarray) -> int:
    """Write the code points of `text` to `tokens`, collapsing whitespace, and return their count."""
    count, offset = 0, 0
    while offset < len(text):
        code_point, offset = _decode_code_point(text, offset)
        if classes[min(code_point, len(classes) - 1)] == SPACE:
            code_point = 32
        if code_point != 32 or not count or tokens[count - 1] != 32:
            tokens[count] = code_point
            count += 1
    return count


@compile_kernel
def _tokenize_words(text: np.ndarray, classes: np.ndarray, use_symbols: bool, min_length: int, out: np.ndarray) -> int:
    """Write the hash of each word of `text` to `out`, and return their count."""
    count, offset, length, word_hash = 0, 0, 0, np.uint64(0)
    while offset <= len(text):
        code_point, offset = _decode_code_point(text, offset) if offset < len(text) else (np.int64(32), offset + 1)
        character_class = classes[min(code_point, len(classes) - 1)]
        if character_class == LETTER:
            word_hash = mix_bits(word_hash + np.uint64(code_point))
            length += 1
            continue
        if length >= min_length:
            out[count] = word_hash
            count += 1
        length, word_hash = 0, np.uint64(0)
        if character_class == SINGLE_CHARACTER_WORD or (use_symbols and character_class == SYMBOL):
            out[count] = code_point
            count += 1
    return count


@compile_kernel
def compute_ngram_keys(
    offsets: np.ndarray, data: np.ndarray, classes: np.ndarray, by_character: bool, use_symbols: bool, limits: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated n-gram hashes of all texts, and the offset of each text's hashes.

    Args:
        offsets: The start of each text in `data`, followed by the end of the last.
        data: The UTF-8 bytes.
        classes: The character class of each code point.
        by_character: Whether tokens are characters instead of words.
        use_symbols: Whether each symbol is a word.
        limits: The minimum and maximum n-gram length, and the minimum word length.
    """
    min_length, max_length, min_word_length = limits
    keys = np.empty((offsets[-1] - offsets[0]) * (max_length - min_length + 1), np.uint64)
    tokens = np.empty(offsets[-1] - offsets[0], np.uint64)
    key_offsets = np.zeros(len(offsets), np.int64)
    key_count = 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        token_count = (
            _tokenize_characters(text, classes, tokens)
            if by_character
            else _tokenize_words(text, classes, use_symbols, min_word_length, tokens)
        )
        for start in range(token_count):
            key = np.uint64(1)
            for length in range(1, min(max_length, token_count - start) + 1):
                key = mix_bits(key + tokens[start + length - 1])
                if length >= min_length:
                    keys[key_count] = key
                    key_count += 1
        key_offsets[row + 1] = key_count
    return keys[:key_count], key_offsets


@compile_kernel
def add_document_frequencies(codes: np.ndarray, offsets: np.ndarray, first_row: int, counts: np.ndarray) -> None:
    """Accumulate the document frequencies of one chunk of texts.

    Args:
        codes: The concatenated n-gram codes of the texts.
        offsets: The start of each text in `codes`, followed by the end of the last.
        first_row: The number of texts in earlier chunks.
        counts: For each code, the number of texts that contain it and the 1-based number of the last of them.
    """
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            prefetch_element(counts, np.uintp(2 * codes[min(index + 16, len(codes) - 1)]))
            if counts[codes[index], 1] != first_row + row + 1:
                counts[codes[index], 0] += 1
                counts[codes[index], 1] = first_row + row + 1


@compile_kernel
def count_codes(codes: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays of the counts of `codes` in the texts delimited by `offsets`.

    Code c is column c - 1, and code 0 is skipped.
    """
    counts, columns = np.empty(len(codes), np.float32), np.empty(len(codes), np.int32)
    indptr = np.zeros(len(offsets), np.int64)
    table_size = 1
    for row in range(len(offsets) - 1):
        while table_size < 2 * (offsets[row + 1] - offsets[row]):
            table_size *= 2
    # A linear-probing hash table from column to CSR entry. Entries of earlier rows count as empty.
    entries = np.full(table_size, -1, np.int64)
    entry_count = 0
    for row in range(len(offsets) - 1):
        for code in codes[offsets[row] : offsets[row + 1]]:
            if code == 0:
                continue
            slot = np.int64(mix_bits(np.uint64(code)) & np.uint64(table_size - 1))
            while entries[slot] >= indptr[row] and columns[entries[slot]] != code - 1:
                slot = (slot + 1) & (table_size - 1)
            if entries[slot] < indptr[row]:
                entries[slot], columns[entry_count], counts[entry_count] = entry_count, code - 1, 0
                entry_count += 1
            counts[entries[slot]] += 1
        indptr[row + 1] = entry_count
    return counts[:entry_count].copy(), columns[:entry_count].copy(), indptr


@compile_kernel
def normalize_rows(values: np.ndarray, indptr: np.ndarray, use_l2_norm: bool) -> None:
    """Scale the positive CSR `values` in place, so each row in `indptr` has unit L1 norm, or L2 if `use_l2_norm`."""
    for row in range(len(indptr) - 1):
        total = 0.0
        for index in range(indptr[row], indptr[row + 1]):
            total += values[index] * values[index] if use_l2_norm else values[index]
        scale = 1 / (np.sqrt(total) if use_l2_norm else total)
        for index in range(indptr[row], indptr[row + 1]):
            values[index] *= scale
