import pytest

from foldwise import FoldwiseError
from foldwise.readers.table_file import TableFile


def test_svmlight_has_target_qid_and_zero_for_omitted_features(tmp_path):
    (tmp_path / "train.txt").write_text("# LETOR\n2 qid:10 1:0.5 3:-1e-2 #docid = a\n0 qid:11 2:7\n")
    file = TableFile(tmp_path / "train.txt")
    assert (file.column_names, file.target_column, file.query_column) == (
        ["target", "qid", "f1", "f2", "f3"],
        "target",
        "qid",
    )
    rows = file.read_string_columns([*file.column_names, file.find_column("f9")]).rows()
    assert rows == [("2", "10", "0.5", "0", "-0.01", "0"), ("0", "11", "0", "7", "0", "0")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 1:2\n0 1:x\n", "line 2 is not in SVMlight"), ("1 qid:1 1:2\n0 1:3\n", "qid in 1 of its 2 rows")],
)
def test_invalid_svmlight_raises_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.svm").write_text(text)
    with pytest.raises(FoldwiseError, match=message):
        TableFile(tmp_path / "a.svm")
