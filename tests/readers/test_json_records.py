import json

import pandas as pd
import pytest

from foldwise import FoldwiseError
from foldwise.readers import json_records
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile

RECORDS = [
    {"id": 12345678901234567890, "q": "two\nlines é", "n": 1.5},
    {"id": 2, "n": "x", "tags": ["a", "b"], "q": None},
]


@pytest.mark.parametrize("header", ["", "2\n", "\ufeff2\r\n\r\n"])
def test_json_lines_with_optional_count_header_reads_every_field(tmp_path, header):
    (tmp_path / "a.json").write_text(header + "\n".join(map(json.dumps, RECORDS)) + "\n\n", "utf-8")
    file = TableFile(tmp_path / "a.json")
    assert file.read_string_columns(file.column_names).rows() == [
        ("12345678901234567890", "two\nlines é", "1.5", ""),
        ("2", "", "x", "a b"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('3\n{"a": 1}\n', "counts 3 rows"),
        ('{"a": 1}\n{"a": ', "line 2"),
        ('[{"a": 1},\n2]', "line 2"),
        ('{"a": 1}\n[1]', "line 2"),
    ],
)
def test_json_lines_when_malformed_names_the_cause(tmp_path, text, message):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(FoldwiseError, match=message):
        TableFile(tmp_path / "a.jsonl").count_rows()


def read_file(path, text, **settings):
    path.write_text(text, "utf-8")
    file = TableFile(path, ReadSpec.model_validate(settings))
    return file, file.read_string_columns(file.column_names).rows()


def test_key_first_met_after_the_first_batch_is_a_column(tmp_path):
    file, rows = read_file(tmp_path / "a.jsonl", '{"a": 1}\n' * 25_001 + '{"a": 2, "late": "x"}\n')
    assert (file.column_names, rows[0], rows[-1]) == (["a", "late"], ("1", ""), ("2", "x"))
    assert file.differs_from_release


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["records", "columns", "split", "table"])
def test_json_from_pandas_gives_the_same_rows(tmp_path, monkeypatch, orient, indent):
    monkeypatch.setattr(json_records, "MAX_ROW_BYTES", 100)
    frame = pd.DataFrame({"n": range(50), "text": ["a}, {b", None] * 25})
    options = {"index": False} if orient == "table" else {}
    file, rows = read_file(tmp_path / "a.json", frame.to_json(orient=orient, indent=indent, **options))
    assert file.column_names == ["n", "text"]
    assert rows == [(str(index), "" if index % 2 else "a}, {b") for index in range(50)]


@pytest.mark.parametrize("text", ['[{"a": 1},\n{"a": 2}', '[{"a": 1}\n{"a": 2}]', '[{"a": 1}]\n[{"a": 2}]'])
def test_truncated_or_concatenated_array_raises_with_the_line(tmp_path, text):
    with pytest.raises(FoldwiseError, match="line 2 is not valid JSON"):
        read_file(tmp_path / "a.json", text)


def test_token_sets_keep_whole_items_and_their_words_in_json_and_parquet(tmp_path):
    frame = pd.DataFrame(
        {"items": [[], ["salt", "olive oil", "salt"], ["olive oil", "salt"], None], "vector": [[0.5]] * 4}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.json", orient="records")
    for name in ("a.json", "a.parquet"):
        file = TableFile(tmp_path / name, ReadSpec(token_sets=["items"]))
        assert (file.list_columns, file.declared_roles) == (["items"], {"items": "text"})
        assert file.read_string_columns(["items"])["items"].to_list() == ["", *["olive oil salt olive_oil"] * 2, ""]
