"""TF-IDF vectorization of text, and truncated SVD of the resulting sparse blocks."""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.errors import FoldwiseError
from foldwise.features.levels import select_frequent_levels
from foldwise.features.step import FittedStep, Outputs, split_matrix
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl, sparse

if TYPE_CHECKING:
    from foldwise.storage.vocabulary import Vocabulary

_SVD_SAMPLE_SIZE = 100_000


class Tfidf(FittedStep):
    """Replace each text column with a sparse block of n-gram counts or TF-IDF weights, named `COLUMN_tfidf`."""

    unit: Literal["word", "character"] = "word"
    """The token type. In scripts without spaces, such as Chinese or Thai, each character is a word."""
    ngrams: int = Field(1, ge=1, le=10)
    """The maximum n-gram length, in tokens."""
    shortest: int = Field(1, ge=1)
    """The minimum n-gram length, in tokens."""
    lowercase: bool = True
    symbols: bool = False
    """Count each punctuation mark and emoji as a word."""
    min_length: int = Field(1, ge=1)
    """The minimum word length, in characters."""
    min_rows: int = Field(2, ge=1)
    """The minimum document frequency of an n-gram, like scikit-learn's `min_df`."""
    max_words: int = Field(1_000_000, ge=1)
    """The maximum vocabulary size. The n-grams with the highest document frequency are kept."""
    tf: Literal["log", "count", "binary"] = "log"
    """The term frequency weighting. `log` is 1 + log(count)."""
    idf: bool = True
    """Multiply by the inverse document frequency, 1 + log((1 + rows) / (1 + rows with the n-gram))."""
    norm: Literal["l2", "l1", "none"] = "l2"
    """The per-row normalization."""
    suffix: str = "_tfidf"
    """Appended to the column name to name the block."""
    replace: bool = True
    """Drop the text columns."""

    revision = 2
    default_columns = ["text"]
    roles = ("text", "category")

    @model_validator(mode="after")
    def _validate_ngram_range(self) -> Self:
        if self.shortest > self.ngrams:
            raise ValueError(f"shortest={self.shortest} must not exceed ngrams={self.ngrams}.")
        return self

    def fit(self, frame: Frame) -> Any:
        return self._map_columns(lambda name: self.fit_vocabulary(frame.series(name)), frame)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        matrices = self._map_columns(lambda name: self.vectorize_texts(frame.series(name), *state[name]), frame)
        return {name + self.suffix: matrix for name, matrix in matrices.items()}

    def fit_vocabulary(self, texts: "pl.Series") -> "tuple[Vocabulary, np.ndarray]":
        """Return the selected n-grams of the documents `texts`, and their inverse document frequencies."""
        from foldwise.storage.vocabulary import Vocabulary

        keys, document_counts = self._create_extractor().count_document_frequencies(texts)
        selected = select_frequent_levels(document_counts, self.min_rows, self.max_words)
        idf = 1 + np.log((1 + len(texts)) / (1 + document_counts[selected]), dtype=np.float32)
        return Vocabulary.from_keys(keys[selected]), idf

    def vectorize_texts(self, texts: "pl.Series", vocabulary: "Vocabulary", idf: np.ndarray) -> Any:
        """Return a CSR matrix with a row for each of `texts`. `vocabulary` and `idf` are from `fit_vocabulary`."""
        return self._apply_weights(self._create_extractor().build_count_matrix(texts, vocabulary), idf)

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns if self.replace else []

    def _create_extractor(self) -> Any:
        from foldwise.features.text.ngrams import NgramExtractor

        length_limits = (self.shortest, self.ngrams, self.min_length)
        return NgramExtractor(self.unit == "character", self.lowercase, self.symbols, length_limits)

    def _apply_weights(self, matrix: Any, idf: np.ndarray) -> Any:
        from foldwise.features.text.kernels import normalize_rows

        if self.tf != "count":
            matrix.data = 1 + np.log(matrix.data) if self.tf == "log" else np.ones_like(matrix.data)
        if self.idf:
            matrix.data *= idf[matrix.indices]
        if self.norm != "none":
            normalize_rows(matrix.data, matrix.indptr, self.norm == "l2")
        return matrix


class Svd(FittedStep):
    """Replace sparse blocks with their truncated SVD (latent semantic analysis), as `svd_N`."""

    components: int = Field(50, ge=1, le=1_000)
    """The number of components."""
    name: str = "svd"
    """The prefix of the output columns."""
    replace: bool = True
    """Drop the sparse blocks."""

    default_columns = ["sparse"]
    roles = ("sparse",)

    @property
    def width(self) -> int:
        return self.components

    def fit(self, frame: Frame) -> np.ndarray:
        from sklearn.utils.extmath import randomized_svd

        sample = self._hstack_blocks(frame.spread(_SVD_SAMPLE_SIZE))
        _, _, right_vectors = randomized_svd(sample, self.components, n_iter=2, random_state=0)
        return np.ascontiguousarray(right_vectors.T)

    def transform(self, frame: Frame, state: np.ndarray) -> Outputs:
        return split_matrix(self.name, self._hstack_blocks(frame) @ state)

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns if self.replace else []

    def _hstack_blocks(self, frame: Frame) -> Any:
        if not self.columns:
            raise FoldwiseError("the step requires a sparse block. Add a `tfidf` step before it.")
        return sparse.hstack([frame.values(name) for name in self.columns], "csr")
