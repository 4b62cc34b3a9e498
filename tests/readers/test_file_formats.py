"""A competition gives the same submission in every format in which its files can be saved."""

import csv
import io
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import Project, simulate_table

from foldwise import FoldwiseError

FRAME = (
    simulate_table()
    .drop(columns="v")
    .assign(
        id=[f"{number:05d}" for number in range(400)],
        when=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(400) * 7 % 300, "D"),
        country=np.array(["NA", "Köln", "DE"])[np.arange(400) % 3],
        postcode=np.array(["01067", "1067", "00501"])[np.arange(400) // 7 % 3],
        note=[f'line "{number % 5}",\nand more' for number in range(400)],
    )
)
TABLES = {
    "train": FRAME[:300],
    "test": FRAME[300:].drop(columns="y"),
    "sample_submission": FRAME[300:][["id"]].assign(y=0.5),
}


# Each serializer returns a file's suffix and its bytes.
def serialize_csv(frame, encoding="utf-8", preamble="", trailer="", **options):
    return ".csv", (preamble + frame.to_csv(index=False, **options) + trailer).encode(encoding)


def serialize_padded_csv(frame):
    return ".csv", frame.to_csv(index=False, sep="\1", quoting=csv.QUOTE_NONNUMERIC).replace("\1", ", ").encode()


def serialize_workbook(frame, title=None):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        frame.to_excel(writer, sheet_name="data", index=False, startrow=2 if title else 0)
        if title:
            writer.sheets["data"]["A1"] = title
        writer.book.create_sheet("Sheet2")
    return ".xlsx", buffer.getvalue()


def serialize_json_lines(frame, encoding):
    rows = frame.astype(dict.fromkeys(frame.columns.intersection(["when"]), str)).to_dict("records")
    return ".jsonl", "\r\n".join(map(json.dumps, rows)).encode(encoding)


def transform_test_file(transform):
    return lambda frame: serialize_csv(transform(frame) if frame is TABLES["test"] else frame)


SERIALIZERS = {
    "byte-order mark": partial(serialize_csv, encoding="utf-8-sig"),
    "UTF-16 with tabs": partial(serialize_csv, encoding="utf-16", sep="\t"),
    "UTF-16 without a byte-order mark": partial(serialize_csv, encoding="utf-16-be"),
    "CRLF": partial(serialize_csv, lineterminator="\r\n"),
    "semicolons with decimal commas": partial(serialize_csv, sep=";", decimal=","),
    "Excel's sep line": partial(serialize_csv, sep=";", preamble="sep=;\n"),
    "tabs": partial(serialize_csv, sep="\t"),
    "spaces after commas": serialize_padded_csv,
    "title": partial(serialize_csv, preamble="Export of 3 May\nAll regions\n\n"),
    "empty rows": partial(serialize_csv, trailer="\n\n,\n  \n"),
    "every cell quoted": partial(serialize_csv, quoting=csv.QUOTE_ALL),
    "day first": partial(serialize_csv, date_format="%d/%m/%Y"),
    "month first with 12-hour time": partial(serialize_csv, date_format="%m/%d/%Y %I:%M %p"),
    "dates with dots": partial(serialize_csv, date_format="%d.%m.%Y"),
    "month names": partial(serialize_csv, date_format="%d %b %Y"),
    "ISO 8601 with a time zone": partial(serialize_csv, date_format="%Y-%m-%dT%H:%M:%SZ"),
    "test header in uppercase": transform_test_file(lambda frame: frame.rename(columns=str.upper)),
    "test columns reversed": transform_test_file(lambda frame: frame[frame.columns[::-1]]),
    "test rows reversed": transform_test_file(lambda frame: frame[::-1]),
    "Excel": serialize_workbook,
    "Excel with a title": partial(serialize_workbook, title="Quarterly figures"),
    "JSON Lines in UTF-16": partial(serialize_json_lines, encoding="utf-16"),
    "Parquet": lambda frame: (".parquet", frame.to_parquet(index=False)),
}


def build_submission(directory, serialize, **settings):
    data_directory = directory / "data"
    data_directory.mkdir(parents=True)
    for name, frame in TABLES.items():
        suffix, content = serialize(frame)
        (data_directory / name).with_suffix(suffix).write_bytes(content)
    project = Project.init(directory / "work", data_directory, metric="logloss", validation={"folds": 3}, **settings)
    return project.read_submission("logistic")


@pytest.fixture(scope="module")
def reference_submission(tmp_path_factory):
    return build_submission(tmp_path_factory.mktemp("reference"), serialize_csv)


def assert_submissions_match(actual, expected):
    assert actual["id"].tolist() == TABLES["test"]["id"].tolist()
    np.testing.assert_allclose(actual["y"].astype(float), expected["y"].astype(float), atol=1e-4)


@pytest.mark.parametrize("file_format", SERIALIZERS)
def test_submission_from_any_format_matches_the_reference(tmp_path, reference_submission, file_format):
    assert_submissions_match(build_submission(tmp_path, SERIALIZERS[file_format]), reference_submission)


def test_cp1252_is_detected_in_every_file(tmp_path, reference_submission):
    submission = build_submission(tmp_path, lambda frame: serialize_csv(frame.rename(columns={"y": "größe"}), "cp1252"))
    assert_submissions_match(submission.rename(columns={"größe": "y"}), reference_submission)


def test_categories_with_na_leading_zeros_or_line_breaks_are_preserved(project):
    dataset = project.write_competition(FRAME).dataset()
    for name in ("country", "postcode", "note"):
        assert dataset[name].tolist() == FRAME[name][dataset.index].tolist()


def test_workbook_with_several_sheets_requires_a_sheet_name(project):
    (project.root / "competition").mkdir(parents=True)
    with pd.ExcelWriter(project.root / "competition/all.xlsx") as writer:
        for name, frame in TABLES.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    settings = {"id": "id", "target": "y", "metric": "auc"}
    for train, message in [("all.xlsx", "has the sheets 'train', 'test'"), ("all.xlsx/trian", "Did you mean 'train'")]:
        project.write_file("competition/competition.toml", settings | {"train": train})
        with pytest.raises(FoldwiseError, match=message):
            project.dataset()
    project.write_file("competition/competition.toml", settings | {"train": "all.xlsx/train", "test": "all.xlsx/test"})
    assert project.create_builder().competition.table.test_frame.values("x").tolist() == TABLES["test"]["x"].tolist()


def test_csv_with_a_workbook_suffix_raises(project):
    project.write_file("competition/t.xlsx", "id,y\n1,0\n")
    project.write_file("competition/competition.toml", {"train": "t.xlsx", "target": "y", "metric": "auc"})
    with pytest.raises(FoldwiseError, match=r"t\.xlsx cannot be read as a spreadsheet"):
        project.dataset()
