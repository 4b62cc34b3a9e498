import polars as pl
import pytest

from foldwise.storage.level_matcher import NO_MATCH, LevelMatcher


@pytest.mark.parametrize("missing_code", [NO_MATCH, 0, 1])
@pytest.mark.parametrize("other_spellings", [[], ["AB12", " 77"]])
def test_new_spellings_among_many_hashes_match_as_with_whole_index(missing_code, other_spellings):
    labels = pl.Series([None, "null", "77", "0042", "5", "05", "true", *(f"ab{index}" for index in range(10_000))])
    spellings = pl.Series(["077", "42", "005", "1", "false", "nan", "", "0ab12", "cd3", *other_spellings])
    matcher = LevelMatcher(labels, missing_code)

    codes = matcher.match_new_spellings(spellings).tolist()

    assert ("_index" in vars(matcher)) == bool(other_spellings)
    assert codes == matcher.match_codes(spellings).tolist()
    assert codes[:6] == [2, 3, NO_MATCH, 6, NO_MATCH, missing_code]
