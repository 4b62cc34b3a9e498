import io
import lzma
import tarfile

import pandas as pd
import py7zr
import pyarrow as pa
import pytest
from reader_helpers import create_zip

from foldwise import FoldwiseError
from foldwise.readers import archives
from foldwise.readers.files import find_data_files, list_table_files
from foldwise.readers.table_file import TableFile

CSV = b"id,a\n1,x\n2,y\n"
OTHER_CSV = b"b\n1\n"
FRAME = pd.DataFrame({"id": [1, 2], "a": ["x", "y"]})
TWO_TABLES = {"other.csv": OTHER_CSV, "t.csv": CSV}


def create_7z(members):
    buffer = io.BytesIO()
    filters = [{"id": py7zr.FILTER_LZMA2, "preset": 0}]
    with py7zr.SevenZipFile(buffer, "w", filters=filters) as archive:
        for name, content in members.items():
            archive.writestr(content, name)
    return buffer.getvalue()


def create_tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def create_arrow(create_writer):
    buffer, table = io.BytesIO(), pa.Table.from_pandas(FRAME)
    with create_writer(buffer, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    return buffer.getvalue()


def write_file(directory, path, content):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / path.split("/")[0]).write_bytes(content)
    return directory / path


FILES = {
    "t.csv.xz": lambda: lzma.compress(CSV, preset=0),
    "t.csv.zst": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "t.csv.7z": lambda: create_7z({"t.csv": CSV}),
    "all.7z/t.csv": lambda: create_7z(TWO_TABLES),
    "all.zip/t.csv.7z": lambda: create_zip({"t.csv.7z": create_7z({"t.csv": CSV}), "other.csv": OTHER_CSV}),
    "all.zip/inner.zip/t.csv": lambda: create_zip({"inner.zip": create_zip(TWO_TABLES), "b.csv": OTHER_CSV}),
    "all.tar/data/t.csv": lambda: create_tar({"./data/t.csv": CSV, "./data/other.csv": OTHER_CSV}),
    "all.tgz/t.csv": lambda: create_tar(TWO_TABLES, "w:gz"),
    "all.tar.zst/t.csv": lambda: pa.compress(create_tar(TWO_TABLES), "zstd", asbytes=True),
    "t.feather": lambda: create_arrow(pa.ipc.new_file),
    "t.arrow": lambda: create_arrow(pa.ipc.new_stream),
    "t.parquet": lambda: FRAME.to_parquet(),
    "t.parquet.zip": lambda: create_zip({"t.parquet": FRAME.to_parquet()}),
    "t [1].csv": lambda: CSV,
}


@pytest.mark.parametrize("name", FILES)
def test_table_in_any_container_is_listed_and_read(tmp_path, name):
    directory = tmp_path / "Kaggle [2027] ~a"
    path = write_file(directory, name, FILES[name]())
    assert path in list_table_files(directory)
    assert find_data_files(name, directory) == find_data_files(name, tmp_path, directory) == [path]
    assert TableFile(path).read_string_columns(["id", "a"]).rows() == [("1", "x"), ("2", "y")]


def test_glob_in_a_directory_with_brackets_matches_its_files(tmp_path):
    paths = [write_file(tmp_path / "a [1]", name, CSV) for name in ("part1.csv", "part2.csv", "~nobody.csv")]
    assert find_data_files(str(tmp_path / "a [1]/part*.csv"), tmp_path / "elsewhere") == paths[:2]
    assert find_data_files("~nobody.csv", tmp_path / "a [1]") == paths[2:]


def test_subdirectory_contributes_only_the_table_with_its_name(tmp_path):
    expected = write_file(tmp_path / "train", "train.csv", CSV)
    write_file(tmp_path / "train", "notes.csv", CSV)
    assert list_table_files(tmp_path) == [expected]


INVALID_FILES = {
    "all.zip/inner.zip": (FILES["all.zip/inner.zip/t.csv"], "Name one as inner.zip/FILE"),
    "one.zip/missing.csv": (lambda: create_zip({"t.csv": CSV}), "contains 't.csv'"),
    "cut.7z": (lambda: create_7z({"t.csv": CSV})[:40], "cut.7z"),
    "cut.csv.xz": (lambda: lzma.compress(CSV, preset=0)[:30], "cut.csv.xz cannot be read"),
    "escape.tar": (lambda: create_tar({"../t.csv": CSV}), "points outside it"),
    "large.7z": (lambda: create_7z({"t.csv": b"1\n" * 500_000}), "times its size"),
    "large.csv.zst": (lambda: pa.compress(b"1\n" * 500_000, "zstd", asbytes=True), "times its size"),
    "large.tar.xz": (lambda: lzma.compress(create_tar({"t.csv": b"1\n" * 500_000}), preset=0), "times its size"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_container_raises_with_the_cause(tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "COMPRESSION_CHECK_THRESHOLD_BYTES", 100_000)
    create_content, message = INVALID_FILES[name]
    with pytest.raises(FoldwiseError, match=message):
        TableFile(write_file(tmp_path, name, create_content())).count_rows()
