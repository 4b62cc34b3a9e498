import threading

import numpy as np
import pytest
from tiny_encoders import VOCABULARY

from foldwise import FoldwiseError
from foldwise.models.learners.transformer.tokenization import RandomCrop, SegmentTokenizer, truncate_fairly


@pytest.fixture
def library_tokenizer(encoder_directory):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(encoder_directory)


def tokenize_rows(library_tokenizer, segments, max_length=50):
    rows = SegmentTokenizer(library_tokenizer, max_length, threading.Lock()).tokenize_rows(segments)
    return rows.pad_rows(np.arange(len(segments[0])))


def test_fair_truncation_equals_removing_tokens_from_longest_segment():
    lengths = np.random.default_rng(0).integers(0, 15, (300, 3))
    expected = lengths.copy()
    for row in expected:
        while row.sum() > 20:
            row[row.argmax()] -= 1
    actual = truncate_fairly(lengths, 20)
    assert np.array_equal(np.sort(actual), np.sort(expected))
    assert (actual <= lengths).all()


@pytest.mark.parametrize("segments", [[["the film", "", "great é"]], [["the film", "poor"], ["was very fine", "plot"]]])
def test_one_or_two_segments_match_library(library_tokenizer, segments):
    expected = library_tokenizer(*segments, padding=True, return_token_type_ids=True)
    names = ["input_ids", "token_type_ids", "attention_mask"]
    assert [array.tolist() for array in tokenize_rows(library_tokenizer, segments)] == [
        expected[name] for name in names
    ]


def test_three_segments_keep_short_one_and_share_rest(library_tokenizer):
    token_ids, segment_types, _ = tokenize_rows(library_tokenizer, [["the " * 30], ["poor"], ["film " * 9]], 9)
    assert " ".join(VOCABULARY[index] for index in token_ids[0]) == "[CLS] the the [SEP] poor [SEP] film film [SEP]"
    assert segment_types[0].tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1]


def test_crop_keeps_special_tokens_and_any_span_within_max_length(library_tokenizer):
    tokenizer = SegmentTokenizer(library_tokenizer, 8, threading.Lock())
    rows = tokenizer.tokenize_rows([["poor"] * 50, ["a b c d e f"] * 50], RandomCrop(6, np.random.default_rng(0)))
    texts = {" ".join(VOCABULARY[index] for index in row) for row in rows.pad_rows(np.arange(50))[0]}
    assert texts == {f"[CLS] poor [SEP] {span} [SEP]" for span in ("a b", "b c", "c d")}


def test_max_length_without_room_for_each_segment_raises(library_tokenizer):
    with pytest.raises(FoldwiseError, match="max_length=4 is too low for 2 segments and 3 special tokens"):
        tokenize_rows(library_tokenizer, [["the"], ["film"]], 4)


def test_repeated_text_is_tokenized_once(library_tokenizer):
    tokenized_texts = []

    def record_texts(texts, *pair, **options):
        tokenized_texts.extend(texts if isinstance(texts, list) else [])
        return library_tokenizer(texts, *pair, **options)

    record_texts.pad_token_id = 0
    tokenizer = SegmentTokenizer(record_texts, 50, threading.Lock())
    tokenizer.tokenize_rows([["poor", "fine", "poor"]])
    tokenizer.tokenize_rows([["fine", "great"]])
    assert tokenized_texts == ["poor", "fine", "great"]
