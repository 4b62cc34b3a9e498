import pytest
from step_helpers import apply_text_step

from foldwise import FoldwiseError


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "the 2 dogs were running!"),
        ({"lowercase": False, "remove": ["links", "digits", "symbols"]}, "The Dogs were running"),
        ({"stop_words": "english", "more_stop_words": "DOGS"}, "2 running !"),
        ({"stem": "english", "remove": ["links", "symbols"]}, "the 2 dog were run"),
    ],
)
def test_clean_text_applies_each_setting(settings, expected):
    outputs = apply_text_step("clean_text", ["The 2 Dogs  were running! https://example.org/a?b=1", ""], **settings)
    assert outputs["t"].values.to_pylist() == [expected, ""]


def test_clean_text_with_unknown_stemmer_suggests_language():
    with pytest.raises(FoldwiseError, match="Did you mean 'russian'"):
        apply_text_step("clean_text", ["a"], stem="rusian")


def test_text_stats_match_manual_counts():
    stats = {name: values[0] for name, values in apply_text_step("text_stats", ["The cat sat. The end!"]).items()}
    assert (stats["t_characters"], stats["t_words"], stats["t_sentences"]) == (21, 5, 2)
    assert stats["t_distinct"] == pytest.approx(0.8)
    assert stats["t_readability"] == pytest.approx(206.835 - 1.015 * 2.5 - 84.6)
