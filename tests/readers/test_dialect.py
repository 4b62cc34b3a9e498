import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from property_testing import deterministic

from foldwise import FoldwiseError
from foldwise.readers.dialect import detect_dialect
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile

cells = st.text(st.sampled_from(list("ab é色,;\t|\"\n'\\:1.")), max_size=8).map(lambda text: text.strip(" \t\n"))


@given(
    cell_pairs=st.lists(st.tuples(cells, cells), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(cell_pairs=[(";\n1", ";")] * 2, separator=",", newline="\n", encoding="utf-8", quoting=csv.QUOTE_MINIMAL)
@settings(deterministic, max_examples=300)
def test_csv_writer_output_round_trips(cell_pairs, separator, newline, encoding, quoting):
    rows = [(str(index), *pair) for index, pair in enumerate(cell_pairs)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting).writerows([("id", "a", "b"), *rows])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "t.csv")
        path.write_bytes(text.getvalue().encode(encoding))
        file = TableFile(path)
        assert file.column_names == ["id", "a", "b"]
        assert file.read_string_columns(file.column_names).rows() == rows


SEPARATOR_CASES = {
    "quoted separators below a title": ('Export\nid,a,b\n0,";\n1",;\n1,";\n1",;\n', ","),
    "quoted separators in the header": ('id;"a,b,c"\n0;"1,2,3"\n', ";"),
    "ragged rows that another separator splits evenly": ("id,a,b\n0,x|y,1\n1,x|y\n2,x|y\n3,x|y,1,1\n4,x|y,1\n", ","),
    "comma in the title and decimal commas": ("Sales, May\nid;a;b\n0;1,5;x\n1;2,5;y\n", ";"),
    "commas in two title rows": ("Sales, May\nNorth, South\nid\ta\n0\tx\n1\ty\n", "\t"),
    "inch marks": ('a\tb\n2" pipe\tx, y\nx, y\t3" pipe\nx, y\tz\n', "\t"),
}


@pytest.mark.parametrize("case", SEPARATOR_CASES)
def test_detect_dialect_with_competing_separators_chooses_the_headers(case):
    text, expected_separator = SEPARATOR_CASES[case]
    assert detect_dialect(text, True, ReadSpec(), "t.csv").separator == expected_separator


def test_tab_separated_header_without_a_cell_for_row_names_gets_an_unnamed_column(tmp_path):
    (tmp_path / "t.tsv").write_text('"a"\t"b"\n"s1"\t1.5\t2\n"s2"\tNA\t3\n')
    file = TableFile(tmp_path / "t.tsv")
    assert file.column_names == ["column_1", "a", "b"]
    assert file.read_string_columns(["column_1", "b"]).rows() == [("s1", "2"), ("s2", "3")]


@pytest.mark.parametrize(
    "text",
    ["a,b\ns1,1,5\ns2,2,5\n", "a\tb\ns1\t1\t\ns2\t2\t\n", "a\tb\ns\t1\t2\ns\t3\t4\n", "a\tb\ns1\t1\t2\ns2\t3\n"],
)
def test_other_short_headers_are_not_shifted(text):
    assert detect_dialect(text, True, ReadSpec(), "t.csv").header == ["a", "b"]


def test_first_row_with_numbers_is_read_as_data(tmp_path):
    (tmp_path / "t.tsv").write_text("0\t5\tab\n1\t\tcd\n")
    file = TableFile(tmp_path / "t.tsv")
    assert file.read_string_columns(file.column_names).rows() == [("0", "5", "ab"), ("1", "", "cd")]


def test_group_headings_are_skipped_and_a_row_of_units_raises():
    body = "a,1,2\n" * 10
    assert detect_dialect("Details,Values,\nname,mass,size\n" + body, True, ReadSpec(), "t.csv").header == [
        "name",
        "mass",
        "size",
    ]
    assert detect_dialect("name,mass,size\nb,NA,null\n" + body, True, ReadSpec(), "t.csv").data_line_offset == 1
    with pytest.raises(FoldwiseError, match=r"Line 2 of t\.csv has words above numbers"):
        detect_dialect("name,mass,size\n,kg,cm\n" + body, True, ReadSpec(), "t.csv")
