import pytest

from foldwise import FoldwiseError
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile


def read_texts(tmp_path, texts, encoding, spec=None):
    (tmp_path / "t.csv").write_bytes("".join(f"1,{text}\n" for text in texts).join(["n,text\n", ""]).encode(encoding))
    return TableFile(tmp_path / "t.csv", spec).read_string_columns(["text"]).to_series().to_list()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("text", ["Köln", "é", "£5", "€12 for “it”…", "São João", "½ m² at ±3 °C", "ÉTÉ", "größe"])
def test_western_text_is_decoded_however_short(tmp_path, text, encoding):
    assert read_texts(tmp_path, [text], encoding) == [text]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_first_accent_after_the_first_block_is_decoded(tmp_path, encoding):
    texts = ["x" * 1_000] * 6_000 + ["Besançon"]
    assert read_texts(tmp_path, texts, encoding) == texts


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Москва", "cp1251"),
        ("Αθήνα", "cp1253"),
        ("こんにちは", "shift_jis"),
        ("北京市", "gbk"),
        ("Wrocław", "cp1250"),
        ("Zürich", "mac_roman"),
    ],
)
def test_other_code_page_is_decoded_when_set(tmp_path, text, encoding):
    assert read_texts(tmp_path, [text], encoding, ReadSpec(encoding=encoding)) == [text]


def test_utf8_character_across_two_blocks_is_decoded(tmp_path):
    for padding in range(4_080, 4_096):
        assert read_texts(tmp_path, ["x" * padding + "€"], "utf-8") == ["x" * padding + "€"]


def test_utf8_file_with_later_cp1252_row_raises(tmp_path):
    content = "n,text\n1,Köln\n".encode() + (b"1," + b"x" * 1_000 + b"\n") * 6_000 + "2,Zürich\n".encode("cp1252")
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(FoldwiseError, match=r"Set read\.encoding"):
        TableFile(tmp_path / "t.csv").count_rows()


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_auxiliary_file_has_the_configured_encoding_unless_it_is_unicode(tmp_path, encoding):
    assert read_texts(tmp_path, ["Москва"], encoding, ReadSpec(encoding="cp1251").auxiliary_file_spec) == ["Москва"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_with_few_ascii_characters_is_decoded_wherever_a_block_ends(tmp_path, encoding):
    for padding in range(4):
        texts = ["x" * padding + "上海市浦东新区😀" * 20] * 30
        assert read_texts(tmp_path, texts, encoding) == texts
