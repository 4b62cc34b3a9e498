import math
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from step_helpers import apply_step, assert_close

from foldwise import FoldwiseError

WORDS = ["cat", "Cats", "dog", "a", "the", "собака", "café", "x1", "über"]


def simulate_texts(row_count, max_word_count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, max_word_count))) for _ in range(row_count)]


def list_ngrams(text, unit):
    padded = f" {text.lower()} "
    return padded.split() if unit == "word" else [padded[start : start + 3] for start in range(len(padded) - 2)]


def compute_reference_overlap(query, document, corpus, mean_length):
    """Return the statistics of the n-gram list `query` in `document`, by their definitions."""
    queries, documents = Counter(query), Counter(document)
    frequencies = {ngram: sum(ngram in text for text in corpus) for ngram in queries | documents}
    idf = {ngram: 1 + math.log((1 + len(corpus)) / (1 + count)) for ngram, count in frequencies.items()}
    vectors = [{ngram: (1 + math.log(n)) * idf[ngram] for ngram, n in text.items()} for text in (queries, documents)]
    shared, saturation = queries.keys() & documents.keys(), 1.2 * (0.25 + 0.75 * len(document) / mean_length)
    bm25_idf = {ngram: math.log(1 + (len(corpus) - n + 0.5) / (n + 0.5)) for ngram, n in frequencies.items()}
    positions = [(index + 0.5) / len(queries) for index, ngram in enumerate(queries) if ngram in shared]
    norm = math.prod(math.hypot(*vector.values()) for vector in vectors)
    return {
        "shared": len(shared),
        "jaccard": len(shared) / len(frequencies),
        "cosine": sum(vectors[0][ngram] * vectors[1][ngram] for ngram in shared) / norm,
        "length_ratio": math.log((1 + len(query)) / (1 + len(document))),
        "containment": len(shared) / len(queries),
        "idf_containment": sum(map(idf.get, shared)) / sum(map(idf.get, queries)),
        "bm25": sum(bm25_idf[ngram] * documents[ngram] * 2.2 / (documents[ngram] + saturation) for ngram in shared),
        "missing_idf": max(map(idf.get, queries.keys() - shared), default=0),
        "position": np.mean(positions) if shared else np.nan,
        "last": list(queries)[-1] in shared,
    }


def count_leading_matches(first, second):
    return [*(one == other for one, other in zip(first, second, strict=False)), False].index(False)


def compute_reference_edits(first, second):
    """Return the edit similarities of two sequences, by dynamic programming."""
    shorter, longer = sorted((first, second), key=len)
    distances, partials, lengths = list(range(len(longer) + 1)), [0] * (len(longer) + 1), [0] * (len(longer) + 1)
    for row, item in enumerate(shorter, 1):
        old_distances, old_partials, old_lengths = distances, partials, lengths
        distances, partials, lengths = [row], [row], [0]
        for index, other in enumerate(longer):
            for old, new in ((old_distances, distances), (old_partials, partials)):
                new.append(min(old[index] + (item != other), old[index + 1] + 1, new[-1] + 1))
            lengths.append(old_lengths[index] + 1 if item == other else max(old_lengths[index + 1], lengths[-1]))
    return {
        "levenshtein": 1 - distances[-1] / len(longer),
        "partial": 1 - min(partials) / len(shorter),
        "subsequence": 2 * lengths[-1] / (len(first) + len(second)),
        "prefix": count_leading_matches(first, second) / len(shorter),
        "suffix": count_leading_matches(first[::-1], second[::-1]) / len(shorter),
    }


@pytest.mark.parametrize("unit", ["word", "character"])
def test_text_similarity_in_several_batches_matches_definitions(unit, monkeypatch):
    monkeypatch.setattr("foldwise.features.text.text_batches.BATCH_BYTES", 200)
    texts = {"a": simulate_texts(40, 4, 0), "b": simulate_texts(40, 9, 1)}
    outputs = apply_step("text_similarity", texts, unit=unit)
    ngrams = {name: [list_ngrams(text, unit) for text in texts[name]] for name in texts}
    corpus = [list_ngrams(text, unit) for text in {*texts["a"], *texts["b"]}]
    expected = {}
    for query, document in ("ba", "ab"):
        mean_length, pairs = (
            np.mean(list(map(len, ngrams[document]))),
            zip(ngrams[query], ngrams[document], strict=True),
        )
        stats = pd.DataFrame([compute_reference_overlap(*pair, corpus, mean_length) for pair in pairs])
        expected |= {f"{query}_in_{document}_{unit}_{stat}": stats[stat] for stat in stats.columns[4:]}
    expected |= {f"a_b_{unit}_{stat}": stats[stat] for stat in stats.columns[:4]}
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        assert_close(outputs[name], values)


@pytest.mark.parametrize("unit", ["word", "character"])
def test_edit_similarity_across_64_bit_blocks_matches_dynamic_programming(unit):
    first, second = (simulate_texts(8, 5, seed) + simulate_texts(8, 45, seed) for seed in (0, 1))
    first += ["ab" * 32, "a" * 128, "b" + "a" * 129, "a b " * 40 + "c"]
    second += ["ba" * 32, "a" * 130, "a" * 129 + "b", "b a " * 41 + "c"]
    outputs = apply_step("edit_similarity", {"a": first, "b": second}, unit=unit)
    tokens = [[text.lower().split() if unit == "word" else text.lower() for text in texts] for texts in (first, second)]
    expected = pd.DataFrame(map(compute_reference_edits, *tokens))
    for stat in expected:
        assert_close(outputs[f"a_b_{unit}_{stat}"], expected[stat])


def test_edit_similarity_with_sorted_words_or_max_length_ignores_order_or_the_rest():
    texts = {"a": ["red, Big car", "same" + "a" * 500_000], "b": ["car big red", "same" + "b" * 500_000]}
    assert apply_step("edit_similarity", texts, sort_words=True)["a_b_sorted_character_levenshtein"][0] == 1
    assert_close(apply_step("edit_similarity", texts, max_length=8)["a_b_character_levenshtein"][1], 0.5)


@pytest.mark.parametrize("unit", ["word", "character"])
def test_similarities_of_empty_texts_are_missing_and_other_scripts_match(unit):
    texts = {"a": [None, "", " ", "x", "北京大学", "हिन्दी भाषा"], "b": ["x", None, "x", "X", "北京大学生", "हिन्दी"]}
    cosines = apply_step("text_similarity", texts, unit=unit)[f"a_b_{unit}_cosine"]
    partials = apply_step("edit_similarity", texts, unit=unit)[f"a_b_{unit}_partial"]
    assert_close(partials, [np.nan] * 3 + [1] * 3)
    assert_close(cosines[:4], [np.nan] * 3 + [1])
    assert (cosines[4:] > 0.4).all()


@pytest.mark.parametrize("use", ["text_similarity", "edit_similarity", "pair_graph"])
def test_pair_steps_on_only_missing_texts_do_not_fail(use):
    outputs = apply_step(use, {"a": [None, None], "b": [None, ""]})
    assert not np.nan_to_num(list(outputs.values())).any()


def test_text_similarity_on_new_rows_matches_words_that_the_corpus_lacks():
    outputs = apply_step("text_similarity", {"a": ["cat"], "b": ["dog"]}, {"a": ["new word"], "b": ["word new"]})
    assert_close(outputs["a_b_word_cosine"], [1])


def test_pair_tfidf_separates_shared_from_unshared_words():
    texts = {"a": ["cat dog", "fox", None], "b": ["dog fox", "fox", "cat"]}
    blocks = apply_step("pair_tfidf", texts, min_rows=1, idf=False, norm="none")
    shared, first_only, second_only = (blocks[f"{name}_tfidf"].toarray() for name in ("a_and_b", "a_not_b", "b_not_a"))
    dog, cat, fox = shared[0], first_only[0], second_only[0]
    assert_close(dog + cat + fox, [1, 1, 1])
    assert_close([shared[1:], first_only[1:], second_only[1:]], [[fox, 0 * fox], [0 * fox] * 2, [0 * fox, cat]])


def test_pair_graph_on_fitted_and_new_pairs_matches_neighbor_sets():
    first, second = (np.random.default_rng(seed).zipf(1.4, 200).astype(str).tolist() for seed in (0, 1))
    neighbors = {text: set() for text in first + second}
    for one, other in zip(first[:150], second[:150], strict=True):
        neighbors[one].add(other)
        neighbors[other].add(one)
    outputs = apply_step("pair_graph", {"a": first[:150], "b": second[:150]}, {"a": first, "b": second})
    sets = [[neighbors[text] - set(pair) for text in pair] for pair in zip(first, second, strict=True)]
    assert outputs["a_b_min_degree"].tolist() == [min(map(len, pair)) for pair in sets]
    assert outputs["a_b_max_degree"].tolist() == [max(map(len, pair)) for pair in sets]
    assert outputs["a_b_common_neighbors"].tolist() == [len(one & other) for one, other in sets]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": ["a"]}, "at least two columns, but has 'a'"),
        ({"pairs": [["a", "a"]]}, "paired with itself"),
        ({"pairs": [["a", "c"]]}, "there is no column 'c'"),
        ({"pairs": [["a", "b"]], "columns": ["a"]}, "either `pairs` or `columns`"),
    ],
)
def test_pair_step_with_invalid_columns_raises(settings, message):
    with pytest.raises(FoldwiseError, match=re.escape(message)):
        apply_step("text_similarity", {"a": ["x"], "b": ["y"]}, **settings)
