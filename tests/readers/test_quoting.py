import csv
import io
import random

import pytest

from foldwise import FoldwiseError
from foldwise.readers import delimited
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 5_000)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 5_000)
    monkeypatch.setattr(delimited, "_MIN_BLOCK_BYTES_PER_COLUMN", 0)


def read_rows(tmp_path, text, keeps_blank_rows=False, **settings):
    (tmp_path / "t.csv").write_bytes(text.encode())
    file = TableFile(tmp_path / "t.csv", ReadSpec.model_validate(settings))
    file.keeps_blank_rows = keeps_blank_rows
    return file.read_string_columns(file.column_names).rows()


def create_rows(texts_by_index, text_column=2, row_count=1_000):
    rows = [[str(index), str(index % 2)] for index in range(row_count)]
    for index, row in enumerate(rows):
        row.insert(text_column, texts_by_index.get(index, "some words"))
    return list(map(tuple, rows))


def join_rows(rows, separator=",", newline="\n"):
    return "".join(separator.join(row) + newline for row in [("a", "b", "c"), *rows])


STRAY_QUOTES = {
    "unclosed": {400: '"Best film'},
    "in the first row": {0: '"Best film'},
    "in the last row": {999: '"Best film'},
    "two that open": {300: '"Best film', 310: '"Worst film'},
    "one that seems to close": {300: '"Best film', 310: 'pipe of 12"'},
    "far apart": {100: '"Best film', 900: 'pipe of 12"'},
    "ditto marks": {5: '"', 9: '"'},
}


@pytest.mark.parametrize(("separator", "newline"), [(",", "\n"), ("\t", "\r\n"), (";", "\r")])
@pytest.mark.parametrize("text_column", [1, 2])
@pytest.mark.parametrize("case", STRAY_QUOTES)
def test_stray_quotes_are_ordinary_characters(tmp_path, case, text_column, separator, newline):
    rows = create_rows(STRAY_QUOTES[case], text_column)
    assert read_rows(tmp_path, join_rows(rows, separator, newline)) == rows


def test_stray_quote_beside_quoted_cells_leaves_them_quoted(tmp_path):
    text = 'id,title,city\n1,"Best film,"Rome, IT"\n2,b,Oslo\n3,"two\nlines","say ""hi"""\n'
    assert read_rows(tmp_path, text) == [
        ("1", '"Best film', "Rome, IT"),
        ("2", "b", "Oslo"),
        ("3", "two\nlines", 'say "hi"'),
    ]


def test_stray_quote_in_a_padded_file_is_an_ordinary_character(tmp_path):
    text = 'id, y, text\n1, 0, "a, b"\n2, 1, "Best film\n3, 0, words\n4, 1, "c"\n'
    assert [row[2] for row in read_rows(tmp_path, text)] == ["a, b", '"Best film', "words", "c"]


def test_quotes_around_two_possible_rows_raise_until_quoting_is_set(tmp_path):
    text = 'id,y,text\n1,0,"Best film\n2,1,pipe of 12"\n3,0,x\n'
    with pytest.raises(FoldwiseError, match=r"lines 2 and 3 enclose either one cell or 2 rows. Set read.quoting"):
        read_rows(tmp_path, text)
    assert [row[2] for row in read_rows(tmp_path, text, quoting=True)] == ["Best film\n2,1,pipe of 12", "x"]
    assert [row[2] for row in read_rows(tmp_path, text, quoting=False)] == ['"Best film', 'pipe of 12"', "x"]


@pytest.mark.parametrize(
    ("text", "settings"), [('"Best, film', {}), ('"cut off\nin a cell', {}), ('"Best film', {"quoting": True})]
)
def test_unclosed_quote_that_leaves_no_valid_row_raises_with_its_line(tmp_path, text, settings):
    with pytest.raises(FoldwiseError, match="a quote in line 902 is not closed"):
        read_rows(tmp_path, join_rows(create_rows({900: text})), **settings)


def test_unclosed_quote_in_the_header_raises(tmp_path):
    with pytest.raises(FoldwiseError, match="A quote in the header"):
        read_rows(tmp_path, 'id,y,"text\n' + "1,0,a\n" * 9 + '2,1,12"\n3,1,b\n')


@pytest.mark.parametrize("separator", [",", "\t"])
def test_prose_with_line_breaks_commas_and_quotes_round_trips_across_blocks(tmp_path, separator):
    generator = random.Random(0)
    pieces = ["Well, yes", "no", '"so"', "and\nthen", "\n\nHi, you", "1,000", '12"']
    rows = [(str(index), " ".join(generator.choices(pieces, k=4)).strip()) for index in range(2_000)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "text"), *rows])
    assert read_rows(tmp_path, text.getvalue()) == rows


def test_short_row_raises_with_its_line(tmp_path):
    with pytest.raises(FoldwiseError, match="line 903: Expected 3 columns, got 4"):
        read_rows(tmp_path, join_rows(create_rows({3: '"two\nlines"', 900: "a,b"})))


@pytest.mark.parametrize("index", [0, 300, 999])
def test_row_over_the_limit_raises_wherever_it_is(tmp_path, index):
    with pytest.raises(FoldwiseError, match=f"a row is over .* in line {index + 2:,}"):
        read_rows(tmp_path, join_rows(create_rows({index: "a" * 16_000})))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n,\n1,2\n\n,\n3,4\n,\n,\n", [("", ""), ("1", "2"), ("", ""), ("3", "4")]),
        ('a\n1\n\n""\n2\n\n\n', [("1",), ("",), ("",), ("2",)]),
        ("a\r\r\n1\r\r\n2\r\r\n", [("1",), ("2",)]),
        ('a, b\n1, "x"\n, \n2, "y"\n', [("1", "x"), ("", ""), ("2", "y")]),
        ("a,b\n1,2\n" + ",\n" * 9_000 + "3,4\n", [("1", "2"), *[("", "")] * 9_000, ("3", "4")]),
    ],
    ids=["two columns", "one column", "doubled CR", "padded", "across blocks"],
)
def test_blank_rows_are_kept_within_a_table_if_requested_and_never_below_it(tmp_path, text, expected):
    assert read_rows(tmp_path, text, keeps_blank_rows=True) == expected
    assert read_rows(tmp_path, text) == [row for row in expected if any(row)]


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("id,0,1,2\na,1.5,2,3\nb,4,5,6\n", 2),
        ("id,0,1\nx1,0,1\nx2,1,1\n", 2),
        ("a,0,1\nb,1,1\na,0,0\n", 3),
        ("u7,0,1\nu8,1,1\n", 2),
    ],
)
def test_first_row_that_numbers_the_columns_is_a_header_unless_it_resembles_the_data(tmp_path, text, row_count):
    assert len(read_rows(tmp_path, text)) == row_count
