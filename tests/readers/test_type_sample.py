import pandas as pd
import polars as pl
import pytest
from helpers import Project, simulate_table

from foldwise import FoldwiseError
from foldwise.readers import table_file, type_sample

HEAD_ROW_COUNT, TAIL_ROW_COUNT = 1_000_000, 20_000


@pytest.fixture(scope="module")
def boundary_rows(tmp_path_factory):
    """The last head row and the first two tail rows, of columns whose head suggests another type than their tail."""
    index = pl.col("index")
    head = pl.DataFrame({"index": range(HEAD_ROW_COUNT)}).select(
        price=(index % 50).cast(str), ticket=(index % 50).cast(str), remark=pl.lit(""), day=pl.lit("01/01/24")
    )
    tail = pl.DataFrame({"index": range(TAIL_ROW_COUNT)}).select(
        price=(index / 4).cast(str),
        ticket=pl.format("A{}", index % 50),
        remark=pl.format("r{}", index % 3),
        day=pl.format("01/{}/24", index % 30 + 2),
    )
    project = Project(tmp_path_factory.mktemp("long"))
    project.write_file("competition/competition.toml", {"train": "t.csv", "target": "y", "metric": "auc"})
    pl.concat([head, tail]).with_columns(y=pl.int_range(pl.len()) % 2).write_csv(project.root / "competition/t.csv")
    frame = project.create_builder().competition.table.labeled_frame
    return frame.take(range(HEAD_ROW_COUNT - 1, HEAD_ROW_COUNT + 2)).to_polars()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("price", [49, 0, 0.25]),
        ("ticket", ["49", "A0", "A1"]),
        ("remark", [None, "r0", "r1"]),
        ("day", list(pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"]))),
    ],
)
def test_type_that_changes_after_a_million_rows_is_inferred_from_all_rows(boundary_rows, name, expected):
    assert boundary_rows[name].to_list() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(100), "12 kg"], "data row 101: '12 kg' in the column 'a' is not a number"),
        (["01/01/2024"] * 100 + ["01/02/2024"], "could be .* Set read.time_format"),
    ],
)
def test_ambiguous_cell_after_the_sample_raises(project, monkeypatch, cells, message):
    for module in (table_file, type_sample):
        monkeypatch.setattr(module, "SAMPLE_ROWS", 60)
    with pytest.raises(FoldwiseError, match=message):
        project.write_competition(simulate_table(101).assign(a=cells), test_row_count=0).dataset()
