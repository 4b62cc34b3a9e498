import polars as pl
import pytest

from foldwise import FoldwiseError
from foldwise.competition.id_alignment import align_ids, find_id_indices
from foldwise.competition.id_format import format_ids, split_ids


@pytest.mark.parametrize(
    ("expected_ids", "actual_ids"),
    [
        (["1", "20"], ["20.0", "1.0"]),
        (["001", "020"], ["20", "1"]),
        (["100000", "7"], ["7", "1e+05"]),
        (["ab", "cd"], ["CD", "AB"]),
        (["9007199254740993", "9007199254740992"], ["09007199254740992", "09007199254740993"]),
        (["2020-02-01", "2020-03-01"], ["01/03/2020", "01/02/2020"]),
        (["2020-02-01", "2020-03-01"], ["2020-03-01 00:00:00", "2020-02-01 00:00:00"]),
        (["2020-02-01", "2020-03-01"], ["20200301", "20200201"]),
    ],
)
def test_align_ids_with_other_spelling_matches_rows(expected_ids, actual_ids):
    assert align_ids(pl.Series(expected_ids), pl.Series(actual_ids), "a", "b").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("expected_ids", "actual_ids"),
    [
        (["1", "01"], ["1.0", "001"]),
        (["1e3", "2e3"], ["1000", "2000"]),
        (["2020-01-02", "2020-02-01"], ["01/02/2020", "02/01/2020"]),
    ],
)
def test_align_ids_with_ambiguous_spelling_raises(expected_ids, actual_ids):
    with pytest.raises(FoldwiseError, match="which b lacks"):
        align_ids(pl.Series(expected_ids), pl.Series(actual_ids), "a", "b")


def test_align_ids_with_several_columns_matches_whole_key():
    expected = pl.DataFrame({"store": ["1", "1", "11"], "item": ["11", "2", "1"]})
    assert align_ids(expected, expected[[2, 0, 1]], "a", "b").tolist() == [1, 2, 0]
    with pytest.raises(FoldwiseError, match="a repeats the ids '1'"):
        align_ids(expected["store"], expected["store"].reverse(), "a", "b")


def test_find_id_indices_with_repeated_ids_returns_index_of_each():
    assert find_id_indices(pl.Series(["3", "1", "3"]), pl.Series(["1", "2", "3"]), "a", "b").tolist() == [2, 0, 2]


@pytest.mark.parametrize("id_format", ["{store}_{day}_{item}", "x.{day}-{item}_{store}!", "{item}_{day}"])
def test_split_ids_with_separator_inside_parts_inverts_format_ids(id_format):
    parts = pl.DataFrame({"store": ["air_1", "air_2"], "day": ["2020-01-02", "2020-01-03"], "item": ["a_b_c", "d"]})
    actual = split_ids(id_format, format_ids(id_format, parts), parts, "sample.csv")
    assert actual.equals(parts.select(actual.columns))
