"""N-gram document frequencies and count matrices, for text in any script."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from foldwise.features.text import kernels
from foldwise.features.text.word_overlap import UNSEGMENTED_SCRIPT_PATTERN
from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.storage.vocabulary import Vocabulary, get_string_buffers
from foldwise.utils.threads import prefetch_items

# Higher code points are mostly rare Han characters, and share the class of this one.
_MAX_CODE_POINT = 0x20000
_CHUNK_BYTES = 1 << 20


@functools.cache
def _build_character_classes() -> np.ndarray:
    code_points = np.arange(_MAX_CODE_POINT + 1, dtype="<u4")
    code_points[0xD800:0xE000] = 0  # Surrogates cannot be decoded.
    characters = pl.Series(list(code_points.tobytes().decode("utf-32-le")))
    classes = np.full(len(code_points), kernels.SYMBOL, np.uint8)
    classes[characters.str.contains(r"\s").to_numpy()] = kernels.SPACE
    # Unlike Python's, polars' \w matches combining marks, which Indic words contain.
    classes[characters.str.contains(r"\w").to_numpy()] = kernels.LETTER
    classes[characters.str.contains(UNSEGMENTED_SCRIPT_PATTERN).to_numpy()] = kernels.SINGLE_CHARACTER_WORD
    return classes


@dataclass(frozen=True)
class NgramExtractor:
    """Hashes and counts the n-grams of texts.

    Attributes:
        by_character: Whether tokens are characters instead of words.
        use_lowercase: Whether to lowercase the texts first.
        use_symbols: Whether each punctuation mark or emoji is a word.
        length_limits: The minimum and maximum n-gram length, and the minimum word length.
    """

    by_character: bool
    use_lowercase: bool
    use_symbols: bool
    length_limits: tuple[int, int, int]

    def count_document_frequencies(self, texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the hash of each distinct n-gram, and the number of `texts` that contain it."""
        vocabulary, counts, first_row = Vocabulary(), np.zeros((1, 2), np.int32), 0
        for keys, offsets in self._iter_key_chunks(texts):
            codes, _ = vocabulary.encode_keys(keys)
            if vocabulary.size > len(counts):
                counts = np.pad(counts, ((0, vocabulary.size), (0, 0)))
            kernels.add_document_frequencies(codes, offsets, first_row, counts)
            first_row += len(offsets) - 1
        return vocabulary.keys[1:], counts[1 : vocabulary.size, 0]

    def build_count_matrix(self, texts: pl.Series, vocabulary: Vocabulary) -> Any:
        """Return a CSR matrix of counts, with a row for each of `texts` and a column per n-gram in `vocabulary`."""
        blocks = []
        for keys, offsets in self._iter_key_chunks(texts):
            shape = (len(offsets) - 1, max(vocabulary.size - 1, 1))
            blocks.append(sparse.csr_matrix(kernels.count_codes(vocabulary.lookup_codes(keys), offsets), shape))
        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, "csr")

    def encode_ngrams(self, texts: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the n-grams of `texts` as concatenated codes from 1, each text's offset, and each code's hash."""
        vocabulary, (keys, offsets) = Vocabulary(), self._compute_keys(texts)
        return vocabulary.encode_keys(keys)[0], offsets, vocabulary.keys

    def _iter_key_chunks(self, texts: pl.Series) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        chunk_size = max(1, _CHUNK_BYTES * len(texts) // (int(texts.str.len_bytes().cast(pl.Int64).sum()) + 1))
        chunks = (self._compute_keys(texts.slice(start, chunk_size)) for start in range(0, len(texts), chunk_size))
        return prefetch_items(chunks) if len(texts) > chunk_size else chunks

    def _compute_keys(self, texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        buffers = get_string_buffers(to_arrow_strings(texts.str.to_lowercase() if self.use_lowercase else texts))
        classes = _build_character_classes()
        return kernels.compute_ngram_keys(*buffers, classes, self.by_character, self.use_symbols, self.length_limits)
