import pytest

from foldwise import FoldwiseError
from foldwise.readers.table_file import TableFile

HEADER = (
    "% A comment\n@RELATION r\n\n@attribute 'the size' REAL\n@attribute note string\n@attribute grade{3, '4'}\n@DATA\n"
)


def test_arff_reads_quoted_missing_and_sparse_values(tmp_path):
    (tmp_path / "a.arff").write_text(
        HEADER + "1.5, 'it\\'s, so', 4\n% skipped\n?,'?',3\n{1 \"a, b\"}\n{0 2, 2 4}\n{}\n"
    )
    file = TableFile(tmp_path / "a.arff")
    assert (file.column_names, file.declared_roles) == (["the size", "note", "grade"], {"grade": "category"})
    expected = [("1.5", "it's, so", "4"), ("", "?", "3"), ("0", "a, b", "3"), ("2", "", "4"), ("0", "", "3")]
    assert file.read_string_columns(file.column_names).rows() == expected


@pytest.mark.parametrize(
    ("row", "message"), [("1,a", "has 2 values"), ("{7 1}", "has the index 7"), ("{0 1", "is not a sparse")]
)
def test_invalid_arff_row_raises_with_its_line(tmp_path, row, message):
    (tmp_path / "a.arff").write_text(HEADER + row)
    with pytest.raises(FoldwiseError, match=f"line 8 {message}"):
        TableFile(tmp_path / "a.arff").count_rows()
