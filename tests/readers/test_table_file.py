import gzip

import numpy as np
import pandas as pd
import pytest
from reader_helpers import create_zip, read_features

from foldwise import FoldwiseError

CSV = 'id,size,city,day,y\n1,1.5,Köln,2024-01-31,0\n2,,"Rome, IT",2024-02-01,1\n3,-2000,NA,2024-02-02,0\n'
EXPECTED = pd.DataFrame(
    {
        "size": [1.5, np.nan, -2000],
        "city": ["Köln", "Rome, IT", "NA"],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-02"]).as_unit("us"),
    }
)


FILE_VARIANTS = {
    "reference": ("t.csv", CSV),
    "byte-order mark": ("t.csv", CSV.encode("utf-8-sig")),
    "cp1252": ("t.csv", CSV.encode("cp1252")),
    "utf-16": ("t.csv", CSV.encode("utf-16")),
    "CRLF": ("t.csv", CSV.replace("\n", "\r\n").encode()),
    "CR": ("t.csv", CSV.replace("\n", "\r").encode()),
    "no final newline": ("t.csv", CSV.rstrip()),
    "tabs": ("t.tsv", CSV.replace(",", "\t").replace("\t IT", ", IT")),
    "decimal commas": ("t.csv", CSV.replace(",", ";").replace("; IT", ", IT").replace("1.5", "1,5")),
    "padding": ("t.csv", CSV.replace(",", ", ").replace(",  IT", ", IT")),
    "title": ("t.csv", "Sales report\n\n" + CSV),
    "padded title": ("t.csv", "Sales report,,,,\n,,,,\n" + CSV),
    "empty rows": ("t.csv", CSV.replace("\n2", "\n\n,,,,\n  \n2") + ",,,,\n"),
    "thousands separator": ("t.csv", CSV.replace("-2000", '"-2,000"')),
    "trailing minus": ("t.csv", CSV.replace("-2000", "2000-")),
    "trailing separator": ("t.csv", CSV.replace("\n", ",\n")),
    "missing token": ("t.csv", CSV.replace("2,,", "2,N/A,")),
    "day first": (
        "t.csv",
        CSV.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024").replace("2024-02-02", "02/02/2024"),
    ),
    "gzip": ("t.gz", gzip.compress(CSV.encode())),
    "zip": ("t.csv.zip", create_zip({"t.csv": CSV})),
    "zip member": ("all.zip/t.csv", create_zip({"t.csv": CSV, "other.csv": "a\n1\n"})),
    "gzip in a zip": ("all.zip/t.gz", create_zip({"t.gz": gzip.compress(CSV.encode()), "other.csv": "a\n1\n"})),
    "parquet": ("t.parquet", EXPECTED.assign(id=[1, 2, 3], y=[0, 1, 0]).to_parquet()),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_table_file_in_any_format_gives_the_same_table(project, variant):
    pd.testing.assert_frame_equal(read_features(project, *FILE_VARIANTS[variant]), EXPECTED)


INVALID_FILES = {
    "short row": (CSV + "4,1\n", "Expected 5 columns, got 2"),
    "total row": (CSV + "Total,3,,,1\n", "is a total"),
    "other code page": (CSV.replace("Köln", "メール").encode("shift_jis"), "read.encoding"),
    "empty": ("", "is empty"),
    "header only": ("id,size,y\n", "has no rows"),
    "duplicate name": (CSV.replace("city", "size"), "more than one column named 'size'"),
    "ambiguous dates": ("id,day,y\n1,01/02/2024,0\n2,03/04/2024,1\n", "read.time_format"),
    "no target": (CSV.replace(",y", ",yy"), "no column 'y'. Did you mean 'yy'"),
    "word among numbers": ("id,a,y\n" + "".join(f"{n},{n},0\n" for n in range(30)) + "31,3l0,1\n", "row 31: '3l0'"),
    "unclosed quote": (CSV.replace('IT"', "IT"), "a quote in line 3 is not closed"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_raises_with_the_cause(project, case):
    content, message = INVALID_FILES[case]
    with pytest.raises(FoldwiseError, match=message):
        read_features(project, "t.csv", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.gz", gzip.compress(CSV.encode())), ("t.zip", create_zip({"t.csv": CSV}))],
    ids=["gzip", "zip"],  # The bytes contain a timestamp, and parallel workers must agree on the ids.
)
def test_truncated_archive_raises_with_its_name(project, name, content):
    with pytest.raises(FoldwiseError, match=name):
        read_features(project, name, content[:-30])


def test_read_settings_override_names_separator_and_encoding(project):
    body = CSV.partition("\n")[2].replace(",", "|").replace("| IT", ", IT").encode("cp1252")
    settings = {"header": False, "names": ["id", "size", "city", "day", "y"], "separator": "|", "encoding": "cp1252"}
    pd.testing.assert_frame_equal(read_features(project, "t.txt", body, read=settings), EXPECTED)


def test_file_column_with_glob_names_each_file(project):
    for page in ("nba", "bbc"):
        project.write_file(f"competition/{page}.csv", "id,a,y\n1,2,0\n3,4,1\n")
    settings = {"train": "*.csv", "target": "y", "metric": "auc", "read": {"file_column": "page"}}
    project.write_file("competition/competition.toml", settings)
    pages = project.create_builder().competition.table.labeled_frame.series("page")
    assert pages.to_list() == ["bbc", "bbc", "nba", "nba"]


def test_quoted_line_breaks_across_blocks_are_preserved(project):
    frame = pd.DataFrame({"id": range(60_000), "note": [f'line "{n}"\nnext ' + "x" * 80 for n in range(60_000)]})
    features = read_features(project, "t.csv", frame.assign(y=frame["id"] % 2))
    assert features["note"].tolist() == frame["note"].tolist()


def test_blank_line_in_double_colon_file_is_skipped(project):
    assert read_features(project, "t.dat", "id::a::y\n1::2::0\n  \n2::3::1\n")["a"].tolist() == [2, 3]


def test_comment_in_json_lines_raises_with_the_line_number(project):
    with pytest.raises(FoldwiseError, match="line 1 is not valid JSON"):
        read_features(project, "t.jsonl", '# A note\n{"id": 1, "a": 2, "y": 0}\n{"id": 2, "a": 3, "y": 1}\n')
