import numpy as np
import pandas as pd
import pytest
from validation_helpers import create_competition

from foldwise import FoldwiseError
from foldwise.readers import delimited, source_parser
from foldwise.readers.table_file import TableFile
from foldwise.storage import writer
from foldwise.utils import threads
from foldwise.utils.system_resources import assign_cpu_count


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, value in {"MAX_ROW_BYTES": 5_000, "HEAD_BYTES": 5_000, "_MIN_BLOCK_BYTES_PER_COLUMN": 0}.items():
        monkeypatch.setattr(delimited, name, value)
    monkeypatch.setattr(source_parser, "BLOCK_CELL_COUNT", 1)
    monkeypatch.setattr(writer, "_SHARD_CELL_COUNT", 1)
    monkeypatch.setattr(threads, "_MIN_PARALLEL_ITEM_SIZE", 1)


def test_stored_table_is_the_same_on_any_number_of_cores(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: np.char.add(name, rng.zipf(1.5, 2_000).astype(str)) for name in "abc"})
    frame = frame.assign(note="a, b", x=rng.normal(size=2_000), y=rng.normal(size=2_000))
    frame.loc[1_200, "note"] = "two\nlines"
    contents = []
    for cpu_count in (1, 8):
        with assign_cpu_count(cpu_count):
            competition = create_competition(tmp_path / str(cpu_count), frame[:1_500], frame[1_500:])
            paths = competition.table_directory.glob("[0-9]*")
        contents.append({path.name: path.read_bytes() for path in paths})
        for name in ("a", "note"):
            assert competition.table.labeled_frame.series(name).to_list() == frame[name][:1_500].tolist()
    assert contents[0] == contents[1]


def test_first_invalid_line_is_reported_although_later_blocks_fail_too(tmp_path):
    lines = ["1,2" if number in (2_500, 3_400) else "1,2,3" for number in range(2, 5_000)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c", *lines]))
    with assign_cpu_count(8), pytest.raises(FoldwiseError, match="line 2,500: Expected 3 columns"):
        TableFile(tmp_path / "t.csv").count_rows()


def test_row_that_is_blank_only_in_the_requested_columns_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,d\n1,2,3,4\n,,3,\n,,,\n5,6,7,8\n")
    assert TableFile(tmp_path / "t.csv").read_string_columns(["b"])["b"].to_list() == ["2", "", "6"]
