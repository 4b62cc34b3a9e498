"""Properties of content keys and of vocabulary keys."""

import math
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from property_testing import deterministic

from foldwise.config.toml_files import format_toml, read_toml
from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.storage.keys import compute_key
from foldwise.storage.vocabulary import Vocabulary, compute_number_keys, compute_string_keys

scalars = st.one_of(st.booleans(), st.integers(-(2**62), 2**62), st.floats(allow_nan=False), st.text(max_size=8))
toml_tables = st.dictionaries(st.text(max_size=4), scalars | st.lists(scalars, min_size=1, max_size=3), max_size=5)


@given(toml_tables, toml_tables)
@deterministic
def test_compute_key_ignores_only_the_order_of_settings(first, second):
    assert compute_key(first) == compute_key(dict(reversed(first.items())))
    assert (compute_key(first) == compute_key(second)) == (repr(sorted(first.items())) == repr(sorted(second.items())))


@given(toml_tables)
@deterministic
def test_compute_key_after_toml_round_trip_is_unchanged(settings):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "m.toml")
        path.write_bytes(format_toml(settings).encode())
        assert compute_key(read_toml(path, "m.toml")) == compute_key(settings)


def assert_vocabulary_matches_dictionary(batches):
    vocabulary, expected = Vocabulary(), {"": 0}
    for words in batches:
        codes, _ = vocabulary.encode_keys(compute_string_keys(to_arrow_strings(pl.Series(words, dtype=pl.String))))
        assert codes.tolist() == [expected.setdefault(word, len(expected)) for word in words]


@given(st.lists(st.lists(st.text(max_size=20), max_size=40), min_size=1, max_size=3))
@deterministic
def test_vocabulary_on_any_strings_matches_a_dictionary(batches):
    assert_vocabulary_matches_dictionary(batches)


def test_vocabulary_on_many_similar_strings_matches_a_dictionary():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("ab\0é"), length)) for length in rng.integers(0, 20, 20_000)]
    assert_vocabulary_matches_dictionary([words[:7_000], words[7_000:]])


@given(st.floats(), st.floats())
@deterministic
def test_number_keys_are_equal_only_for_equal_numbers(first, second):
    keys = compute_number_keys(np.array([first, second]))
    assert (keys[0] == keys[1]) == (first == second or (math.isnan(first) and math.isnan(second)))
