import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from step_helpers import apply_text_step

WORDS = ["a", "I", "Cat", "cat", "naïve", "ÉTÉ", "Привет", "x_1", "42", "don't", "well-known", "dog,", "!", "😀"]


def sort_columns(matrix):
    """Return `matrix` as a dense array, in a column order that does not depend on the vocabulary's order."""
    dense = matrix.toarray()
    return dense[:, np.argsort(np.random.default_rng(0).random(len(dense)) @ dense)]


@pytest.mark.parametrize(
    ("settings", "sklearn_params"),
    [
        ({"ngrams": 2, "min_length": 2, "tf": "count", "min_rows": 1}, {"ngram_range": (1, 2)}),
        ({"min_length": 2, "norm": "l1", "min_rows": 90}, {"sublinear_tf": True, "norm": "l1", "min_df": 90}),
        ({"tf": "count", "idf": False, "norm": "none"}, {"use_idf": False, "norm": None, "token_pattern": r"\w+"}),
        (
            {"tf": "binary", "symbols": True, "lowercase": False},
            {"binary": True, "lowercase": False, "token_pattern": r"\w+|\S"},
        ),
        (
            {"unit": "character", "shortest": 2, "ngrams": 4},
            {"analyzer": "char", "ngram_range": (2, 4), "min_df": 2, "sublinear_tf": True},
        ),
    ],
)
def test_tfidf_over_several_chunks_matches_scikit_learn(settings, sklearn_params, monkeypatch):
    monkeypatch.setattr("foldwise.features.text.ngrams._CHUNK_BYTES", 1_000)
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, rng.integers(0, 12))) for _ in range(300)]
    actual = apply_text_step("tfidf", texts, **settings)["t_tfidf"]
    expected = TfidfVectorizer(**sklearn_params).fit_transform(texts)
    np.testing.assert_allclose(sort_columns(actual), sort_columns(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "word_count"), [("हिन्दी भाषा", 2), ("東京に行く", 5), ("مرحبا بالعالم", 2), ("안녕 세계", 2), ("", 0)]
)
def test_tfidf_on_non_latin_scripts_finds_each_word(text, word_count):
    assert apply_text_step("tfidf", [text, "other"], min_rows=1)["t_tfidf"][0].nnz == word_count


def test_tfidf_without_repeated_words_returns_empty_block():
    block = apply_text_step("tfidf", ["one", "two"])["t_tfidf"]
    assert (block.shape[0], block.nnz) == (2, 0)
