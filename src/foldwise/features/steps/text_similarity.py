"""Overlap, TF-IDF, BM25 and edit similarities between the two texts of a pair."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from pydantic import Field

from foldwise.features.ngram_settings import NgramSettings
from foldwise.features.pair_step import PairStep
from foldwise.features.step import FittedStep, Outputs
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.features.text.corpus import Corpus
    from foldwise.features.text.text_batches import TextBatch

SymmetricStatistic = Literal["shared", "jaccard", "cosine", "length_ratio"]
DirectedStatistic = Literal["containment", "idf_containment", "bm25", "missing_idf", "position", "last"]
OverlapStatistic = Literal[SymmetricStatistic, DirectedStatistic]
EditStatistic = Literal["levenshtein", "partial", "subsequence", "prefix", "suffix"]

_LENGTH_SAMPLE_ROW_COUNT = 2_000


class TextSimilarity(NgramSettings, PairStep, FittedStep):
    """Add similarities between the n-grams of two texts, as `A_B_NAME_STAT`.

    A directed statistic is added both ways, as `A_in_B_NAME_STAT` and `B_in_A_NAME_STAT`.
    """

    stats: list[OverlapStatistic] = Field(list(get_args(OverlapStatistic)), min_length=1)
    """`shared` counts the distinct n-grams in both texts, `jaccard` divides it by those in either, `cosine` is of their
    TF-IDF vectors, and `length_ratio` is log((1 + A's n-grams) / (1 + B's)). The others are directed. `containment` is
    the fraction of A's n-grams that B has, and `idf_containment` weights it by IDF. `bm25` scores B for the query A.
    `missing_idf` is the highest IDF that B lacks. `position` is the mean position in A of the shared n-grams, from 0 to
    1, and `last` is whether B has the last new n-gram of A."""

    def fit(self, frame: Frame) -> "tuple[Corpus, dict[str, float]]":
        from foldwise.features.text.text_batches import map_text_batches

        corpus, sample = self.fit_corpus(frame, self.columns), frame.spread(_LENGTH_SAMPLE_ROW_COUNT)

        def count_ngrams(batch: "TextBatch") -> dict[str, np.ndarray]:
            lengths = corpus.weight_ngrams(batch.texts).lengths
            return {name: lengths[indices] for name, indices in batch.indices.items()}

        lengths = map_text_batches(count_ngrams, {name: sample.series(name) for name in self.columns})
        return corpus, {name: max(float(values.mean()), 1.0) for name, values in lengths.items()}

    def transform(self, frame: Frame, state: Any) -> Outputs:
        from foldwise.features.text.text_batches import map_text_batches

        columns = {name: frame.series(name) for name in self.columns}
        return map_text_batches(partial(self._compare_batch, *state), columns)

    def _compare_batch(self, corpus: "Corpus", mean_lengths: dict[str, float], batch: "TextBatch") -> Outputs:
        from foldwise.features.text.similarity_kernels import PAIR_STATISTICS, compare_pairs

        ngrams = corpus.weight_ngrams(batch.texts)
        matrix, idfs, outputs = ngrams.vectors, (ngrams.idf, ngrams.bm25_idf), {}
        arrays, sizes = (matrix.data, matrix.indices, matrix.indptr), np.diff(matrix.indptr)
        for first, second in self.pairs:
            for query, document in ((first, second), (second, first)):
                queries, documents = batch.indices[query], batch.indices[document]
                length_ratios = ngrams.lengths[documents] / mean_lengths[document]
                result = compare_pairs(arrays, ngrams.counts, idfs, queries, documents, length_ratios)
                values = dict(zip(PAIR_STATISTICS, result, strict=True))
                for stat in self.stats:
                    if stat in get_args(DirectedStatistic):
                        outputs[f"{query}_in_{document}_{self.ngram_name}_{stat}"] = values[stat]
            first_texts, second_texts = batch.indices[first], batch.indices[second]
            values["jaccard"] = values["shared"] / (sizes[first_texts] + sizes[second_texts] - values["shared"])
            values["length_ratio"] = np.log((1 + ngrams.lengths[first_texts]) / (1 + ngrams.lengths[second_texts]))
            for stat in self.stats:
                if stat in get_args(SymmetricStatistic):
                    outputs[f"{first}_{second}_{self.ngram_name}_{stat}"] = values[stat]
        return outputs


class EditSimilarity(PairStep):
    """Add edit similarities, from 0 to 1, between two lowercased texts, as `A_B_NAME_STAT`."""

    unit: Literal["character", "word"] = "character"
    """What one edit inserts, deletes or replaces."""
    stats: list[EditStatistic] = Field(list(get_args(EditStatistic)), min_length=1)
    """`levenshtein` is 1 - distance / the longer length. `partial` is 1 - distance / the shorter length, for the
    closest substring of the longer text. `subsequence` is the longest common subsequence over the mean length. `prefix`
    and `suffix` are the common start and end, over the shorter length."""
    sort_words: bool = False
    """Sort each text's words first, so that their order does not matter."""
    max_length: int = Field(1_000, ge=1)
    """Only this many leading units of a text are compared, since the time is quadratic in the length."""
    name: str | None = None
    """The part of the outputs' names that tells this step's from another's. By default `unit`, after `sorted_`."""

    def transform(self, frame: Frame, state: Any) -> Outputs:
        from foldwise.features.text.text_batches import map_text_batches

        return map_text_batches(self._compare_batch, {name: self._read_texts(frame, name) for name in self.columns})

    def _read_texts(self, frame: Frame, name: str) -> "pl.Series":
        texts = frame.series(name).str.strip_chars()
        return texts.str.slice(0, self.max_length) if self.unit == "character" else texts

    def _compare_batch(self, batch: "TextBatch") -> Outputs:
        from foldwise.features.text.edit_kernels import EDIT_STATISTICS, compare_sequences
        from foldwise.features.text.ngrams import NgramExtractor
        from foldwise.features.text.word_overlap import WORD_PATTERN

        texts, name = batch.texts, self.name or f"{'sorted_' if self.sort_words else ''}{self.unit}"
        if self.sort_words:
            texts = texts.str.to_lowercase().str.extract_all(WORD_PATTERN).list.sort().list.join(" ")
        codes, offsets, keys = NgramExtractor(self.unit == "character", True, False, (1, 1, 1)).encode_ngrams(texts)
        outputs: Outputs = {}
        for first, second in self.pairs:
            indices = batch.indices[first], batch.indices[second]
            result = compare_sequences(codes, offsets, len(keys), *indices, self.max_length)
            outputs |= {f"{first}_{second}_{name}_{stat}": result[EDIT_STATISTICS.index(stat)] for stat in self.stats}
        return outputs
