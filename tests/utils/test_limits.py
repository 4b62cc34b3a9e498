"""Input over a limit is rejected with an error that names the limit, before the work that it guards."""

import bz2
import gzip
import json
import zipfile

import pytest
from helpers import REPOSITORY, simulate_table
from reader_helpers import create_zip

from foldwise import FoldwiseError, Workspace
from foldwise.readers import archives
from foldwise.utils import limits

REPETITIVE_CSV = b"a,y\n" + b"1,0\n2,1\n" * 200_000
DEEP_FORMULA = "(" * 51 + "x" + ")" * 51
LONG_FORMULA = " + ".join(["x"] * 501)
RATIO_MESSAGE = "unpacks to over 500 times"
ROW_SIZE_MESSAGE = "a row is over 4 MB"


@pytest.fixture
def low_compression_threshold(monkeypatch):
    monkeypatch.setattr(archives, "COMPRESSION_CHECK_THRESHOLD_BYTES", 100_000)


def create_wide_csv(column_count):
    names = [f"a_long_name_of_column_{index}" for index in range(column_count - 1)]
    return ",".join([*names, "y"]) + "\n" + "1," * len(names) + "0"


def read_target(project, file_name, content):
    project.write_file(f"competition/{file_name}", content)
    project.write_file("competition/competition.toml", {"train": file_name, "target": "y", "metric": "auc"})
    return project.create_builder().competition.target


OVERSIZED_FILES = {
    "columns": ("t.csv", lambda: create_wide_csv(limits.MAX_COLUMNS + 1), "50,001 columns, and the limit is 50,000"),
    "classes": ("t.csv", lambda: "a,y\n" + "".join(f"1,c{index}\n" for index in range(1001)), "1,001 classes"),
    "later_cell": ("t.csv", lambda: "a,y\nb,0\n" * 9 + "b" * 3 * limits.MAX_ROW_BYTES + ",1\n", ROW_SIZE_MESSAGE),
    "first_cell": ("t.csv", lambda: "a,y\n" + "b" * 3 * limits.MAX_ROW_BYTES + ",1\n", ROW_SIZE_MESSAGE),
    "json_cell": ("t.jsonl", lambda: json.dumps({"a": "b" * limits.MAX_ROW_BYTES, "y": 1}), ROW_SIZE_MESSAGE),
    "zip": ("t.zip", lambda: create_zip({"t.csv": REPETITIVE_CSV}), RATIO_MESSAGE),
    "gzip": ("t.csv.gz", lambda: gzip.compress(REPETITIVE_CSV), RATIO_MESSAGE),
    "bzip2": ("t.csv.bz2", lambda: bz2.compress(REPETITIVE_CSV), RATIO_MESSAGE),
    "gzip_in_zip": ("t.zip", lambda: create_zip({"t.csv.gz": gzip.compress(REPETITIVE_CSV)}), RATIO_MESSAGE),
    "workbook": ("t.xlsx", lambda: create_zip({"xl/worksheets/sheet1.xml": REPETITIVE_CSV}), RATIO_MESSAGE),
}


@pytest.mark.usefixtures("low_compression_threshold")
@pytest.mark.parametrize("case", OVERSIZED_FILES)
def test_file_over_limit_is_rejected(project, case):
    file_name, create_content, message = OVERSIZED_FILES[case]
    with pytest.raises(FoldwiseError, match=message):
        read_target(project, file_name, create_content())


def record_read_sizes(monkeypatch, stream_class):
    """Return a list that receives the number of bytes that each `stream_class.read` returns."""
    read_sizes, original_read = [], stream_class.read

    def read_and_record(stream, *arguments):
        data = original_read(stream, *arguments)
        read_sizes.append(len(data))
        return data

    monkeypatch.setattr(stream_class, "read", read_and_record)
    return read_sizes


@pytest.mark.usefixtures("low_compression_threshold")
def test_gzip_over_ratio_is_rejected_before_most_of_it_is_decompressed(project, monkeypatch):
    read_sizes = record_read_sizes(monkeypatch, gzip.GzipFile)
    # The ratio counts buffered compressed bytes, so the file must be much larger than one read buffer.
    member_count = 400
    with pytest.raises(FoldwiseError, match=RATIO_MESSAGE):
        read_target(project, "t.csv.gz", gzip.compress(REPETITIVE_CSV) * member_count)
    assert 0 < sum(read_sizes) < member_count * len(REPETITIVE_CSV) / 4


@pytest.mark.usefixtures("low_compression_threshold")
def test_zip_over_ratio_is_rejected_before_any_of_it_is_decompressed(project, monkeypatch):
    read_sizes = record_read_sizes(monkeypatch, zipfile.ZipExtFile)
    with pytest.raises(FoldwiseError, match=RATIO_MESSAGE):
        read_target(project, "t.zip", create_zip({"t.csv": REPETITIVE_CSV}))
    assert read_sizes == []
    # The control: reads of a member below the threshold are recorded.
    read_target(project, "t.zip", create_zip({"t.csv": REPETITIVE_CSV[:804]}))
    assert sum(read_sizes) >= 804


def test_archive_below_threshold_is_read_at_any_ratio(project):
    assert len(read_target(project, "t.csv.gz", gzip.compress(REPETITIVE_CSV)).values) == 400_000


@pytest.mark.parametrize("member", ["../train.csv", "..\\train.csv", "{parent}/train.csv", "C:/train.csv"])
def test_archive_with_member_path_outside_it_is_rejected_and_writes_nothing(tmp_path, member):
    archive_path = tmp_path / "input/all.zip"
    archive_path.parent.mkdir()
    archive_path.write_bytes(create_zip({member.format(parent=tmp_path): "a,y\n1,0\n2,1\n"}))
    with pytest.raises(FoldwiseError, match="points outside it"):
        Workspace.init(tmp_path / "input/workspace", archive_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["input", "all.zip"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"use": "cross", "columns": "number", "order": 5}, "crosses, and the limit is 5,000"),
        ({"use": "cross", "sets": [["x", "z"]] * 5_001}, "at most 5000 items"),
        ({"use": "expression", "add": {"e": DEEP_FORMULA}}, "add.e: a formula may nest 50 brackets"),
        ({"use": "expression", "add": {"e": DEEP_FORMULA.replace("x", "pl.col('x')")}}, "may nest 50 brackets"),
        ({"use": "expression", "add": {"e": LONG_FORMULA}}, "may have 1,000 names, values and signs"),
    ],
)
def test_step_over_limit_is_rejected_with_short_message(project, step, message):
    table = simulate_table().assign(**{f"n{index}": 1.5 for index in range(20)})
    project.write_competition(table).write_recipe("r", step)
    with pytest.raises(FoldwiseError, match=message) as error_info:
        project.features()
    assert len(str(error_info.value)) < 400


@pytest.mark.parametrize(
    ("formula", "compute_expected"),
    [(LONG_FORMULA.removeprefix("x + "), lambda x: 500 * x), ("abs(" * 40 + "x" + ")" * 40, abs)],
    ids=["long", "deep"],
)
def test_formula_within_limits_is_computed(project, formula, compute_expected):
    project.write_competition(test_row_count=0, validation={"folds": 2})
    project.write_recipe("r", {"use": "expression", "add": {"e": formula}})
    dataset = project.dataset("r")
    assert dataset["e"].tolist() == pytest.approx(compute_expected(dataset["x"]).tolist(), rel=1e-4)


def test_train_where_toml_and_derive_when_nested_too_deeply_are_rejected(project):
    project.write_competition().write_model("m", "logistic", train_where=f"{DEEP_FORMULA} > 0")
    project.write_file("models/n.toml", "kind = " + "[" * 5_000)
    with pytest.raises(FoldwiseError, match=r"(?s)train_where: a formula may nest.*n.toml nests its values too deeply"):
        project.model()
    with pytest.raises(FoldwiseError, match=r"derive\.t: a formula may nest"):
        project.write_competition(target="t", derive={"t": DEEP_FORMULA}, metric="rmse").dataset()


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_limits_page_states_each_limit(name):
    value = getattr(limits, name)
    expected = f"{value // 10**6} MB" if name.endswith("BYTES") else f"{value:,g}"
    assert expected in (REPOSITORY / "docs/limits.md").read_text("utf-8")
