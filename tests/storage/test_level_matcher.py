import polars as pl
import pytest

from foldwise.storage.level_matcher import NO_MATCH, LevelMatcher


@pytest.mark.parametrize(
    ("labels", "spelling", "expected"),
    [
        (["red", "blue"], " RED\t", "red"),
        ([" red", " blue"], "red", " red"),
        (["Zürich"], "ZU\u0308RICH", "Zürich"),
        (["<=50K", ">50K"], ">50K.", ">50K"),
        (["False", "True"], "1", "True"),
        (["0", "1"], "FALSE", "0"),
        (["No", "Yes"], "true", "Yes"),
        (["01234", "00000"], "1234", "01234"),
        (["01234", "00000"], "0", "00000"),
        (["1234"], "01234.0", "1234"),
        (["250.80", "25.8"], "250.8", "250.80"),
        (["1.5"], "1,50", "1.5"),
        (["-3", "3"], "-3.00", "-3"),
        (["2024-01-31"], "2024-01-31 00:00:00.000000", "2024-01-31"),
        (["2024-01", "2024-02"], "2024-02-01 00:00:00.000000", "2024-02"),
        (["09:30"], "09:30:00", "09:30"),
        (["a", "A"], " A ", "A"),
        (["TRUE", "1"], "true", "TRUE"),
    ],
)
def test_respell_with_another_spelling_gives_the_known_level(labels, spelling, expected):
    assert LevelMatcher(pl.Series(labels)).respell_labels(pl.Series([spelling, None])).to_list() == [expected, None]


@pytest.mark.parametrize(
    ("labels", "spelling"),
    [
        (["ab", "AB"], "Ab"),
        (["01", "001"], "1"),
        (["10", "1"], "100"),
        (["1"], "1,000"),
        (["3"], "-3"),
        (["0a1"], "a1"),
        (["1.2.1"], "1.2.10"),
        (["M", "F"], "false"),
    ],
)
def test_match_codes_with_another_level_gives_no_match(labels, spelling):
    assert LevelMatcher(pl.Series(labels)).match_codes(pl.Series([spelling])).tolist() == [NO_MATCH]
