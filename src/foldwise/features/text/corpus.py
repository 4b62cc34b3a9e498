"""The document frequencies of a corpus, and the weighted n-grams of any texts, including n-grams that it lacks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from foldwise.features.text import kernels
from foldwise.features.text.ngrams import NgramExtractor
from foldwise.storage.vocabulary import Vocabulary


@dataclass(frozen=True)
class WeightedNgrams:
    """The n-grams of some texts. Columns are numbered for these texts alone.

    Attributes:
        vectors: A CSR matrix of TF-IDF rows with unit length. A row's entries are in order of first occurrence.
        counts: The count of each entry of `vectors`.
        lengths: The number of n-grams in each text, with repeats.
        idf: The inverse document frequency of each column, as in `tfidf`.
        bm25_idf: The same, as in Lucene's BM25.
    """

    vectors: Any
    counts: np.ndarray
    lengths: np.ndarray
    idf: np.ndarray
    bm25_idf: np.ndarray


@dataclass(frozen=True)
class Corpus:
    """The document frequencies of n-grams.

    Attributes:
        extractor: Defines the n-grams.
        max_characters: The length to which texts are cut, if any.
        vocabulary: The n-grams that occur in several documents.
        frequencies: The number of documents with each code. Code 0, of every other n-gram, has 1.
        document_count: The number of documents.
    """

    extractor: NgramExtractor
    max_characters: int | None
    vocabulary: Vocabulary
    frequencies: np.ndarray
    document_count: int

    @classmethod
    def from_texts(cls, extractor: NgramExtractor, texts: pl.Series, max_characters: int | None) -> Self:
        """Count the n-grams that `extractor` finds in the first `max_characters` of the documents `texts`."""
        keys, counts = extractor.count_document_frequencies(_pad_texts(extractor, texts.str.slice(0, max_characters)))
        is_repeated = counts > 1
        frequencies = np.concatenate([[1], counts[is_repeated]]).astype(np.float32)
        return cls(extractor, max_characters, Vocabulary.from_keys(keys[is_repeated]), frequencies, max(len(texts), 1))

    def weight_ngrams(self, texts: pl.Series) -> WeightedNgrams:
        """Return the n-grams of `texts`, which has no nulls. Two texts can match on an n-gram that the corpus lacks."""
        texts = texts.str.slice(0, self.max_characters)
        codes, offsets, keys = self.extractor.encode_ngrams(_pad_texts(self.extractor, texts))
        counts, indices, indptr = kernels.count_codes(codes, offsets)
        frequencies = self.frequencies[self.vocabulary.lookup_codes(keys[1:])]
        idf = 1 + np.log((1 + self.document_count) / (1 + frequencies))
        weights = (1 + np.log(counts)) * idf[indices]
        vectors = sparse.csr_matrix((weights, indices, indptr), (len(texts), len(keys)))
        kernels.normalize_rows(vectors.data, vectors.indptr, True)
        bm25_idf = np.log((1 + self.document_count) / (0.5 + frequencies))
        return WeightedNgrams(vectors, counts, np.diff(offsets), idf, bm25_idf)


def _pad_texts(extractor: NgramExtractor, texts: pl.Series) -> pl.Series:
    """Return `texts` between spaces for character n-grams, so that a word has the same ones at any position."""
    if not extractor.by_character:
        return texts
    text = pl.col("text").str.strip_chars()
    padded = pl.when(text == "").then(text).otherwise(pl.concat_str(pl.lit(" "), text, pl.lit(" ")))
    return texts.to_frame("text").select(padded).to_series()
