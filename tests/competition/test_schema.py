"""Every source's cells are read through one schema."""

import datetime
import decimal
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foldwise import FoldwiseError
from foldwise.competition.competition import Competition
from foldwise.readers.table_file import TableFile
from foldwise.storage.store import Store

NUMBERS = [str(number) for number in range(1, 21)]


def create_competition(project, train, test=None, extra=None, **settings):
    """Return a competition whose column `a` has the cells `train`, `test` and `extra`, or files of that text."""
    settings = {"target": "y", "metric": "rmse"} | settings
    for partition, cells in {"train": train, "test": test, "extra": extra}.items():
        if isinstance(cells, pa.Array):
            settings[partition] = f"{partition}.parquet"
            path = project.write_file(f"competition/{partition}.parquet", b"")
            pq.write_table(pa.table({"a": cells, "y": np.arange(len(cells)) % 2}), path)
        elif cells is not None:
            settings[partition] = f"{partition}.csv"
            content = cells if isinstance(cells, str) else pd.DataFrame({"a": cells, "y": np.arange(len(cells)) % 2})
            project.write_file(f"competition/{partition}.csv", content)
    project.write_file("competition/competition.toml", settings)
    return Competition(Store(project.root))


def read_train(competition, name="a"):
    return competition.table.labeled_frame.series(name).to_list()


def read_test(competition, name="a"):
    return competition.table.test_frame.series(name).to_list()


def format_times(times):
    return [f"{time:%Y-%m-%d %H:%M}" for time in times]


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        (["True", "False"], ["new", "TRUE", "0", "other", "false"], ["new", "True", "False", "other", "False"]),
        (["a", "A", "b"], ["A", "a", "B"], ["A", "a", "b"]),
        (["01234", "02139"], pa.array([2139.0, None, 1234.0]), ["02139", None, "01234"]),
        (["None", "x", "None", "NA"], ["", "NA", "nan"], ["None", "NA", "None"]),
        (["x", "", "NA"], ["", "NA", "null"], [None, "NA", None]),
        (pa.array([" x", " y"]), ["y", "x"], [" y", " x"]),
    ],
)
def test_test_levels_in_another_spelling_get_the_training_levels(project, train, test, expected):
    competition = create_competition(project, train, test)
    assert read_test(competition) == expected
    assert competition.table.columns["a"].labels().is_unique().all()


def test_extra_labels_with_full_stops_are_the_training_classes(project):
    train, extra = "a,y\n1,<=50K\n2,>50K\n", "a,y\n3, >50K.\n4, <=50K.\n"
    target = create_competition(project, train, extra=extra, metric="auc").target
    assert (target.classes, target.values.ravel().tolist()) == (["<=50K", ">50K"], [0, 1, 1, 0])


def test_extra_file_with_another_header_raises(project):
    competition = create_competition(project, "a,net_weight,y\n1,2,3\n", extra="a,Net weight,y\n1,2,3\n")
    with pytest.raises(FoldwiseError, match=r"extra.csv lacks the columns 'net_weight', and has 'Net weight'"):
        read_train(competition)


@pytest.mark.parametrize(("extra", "is_recoded"), [(["0", "1"], True), (["RED", "pink"], False)])
def test_extra_file_with_recoded_levels_warns(project, capsys, extra, is_recoded):
    read_train(create_competition(project, ["red", "blue"] * 10, extra=extra))
    assert ("'a' has the levels '0', '1', and train has 'red', 'blue'" in capsys.readouterr().err) == is_recoded


def test_extra_file_without_one_column_has_missing_values_there(project, capsys):
    assert read_train(create_competition(project, "a,b,y\n1,2,3\n", extra="b,y\n4,5\n")) == [1, None]
    assert "extra.csv lacks the columns 'a'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        ("a;y\n15.300;0,5\n2.100;1,5\n", "a;b\n7.250;x\n", [15300, 2100, 7250]),
        ("a;y\n15.300;0\n2.100;1\n", "a;b\n7.250,5;x\n", [15300, 2100, 7250.5]),
        ("a;y\n15,300;0.5\n2,100;1.5\n", "a;b\n7,250;x\n", [15300, 2100, 7250]),
        ("a;y\n2.273,43 €;0\n5,10 €;1\n", "a,b\n7.25,x\n", [2273.43, 5.1, 7.25]),
        ("a;y\n0,5;0\n1,234;1\n", "a,b\n7.250,x\n", [0.5, 1.234, 7.25]),
        ("a;y\n0,5;0\n1,234;1\n", pa.array(["7,250"]), [0.5, 1.234, 7.25]),
        ("a,y\n0.5,0\n1.234,1\n", "a;b\n7,250;x\n", [0.5, 1.234, 7.25]),
    ],
)
def test_decimal_separator_is_decided_from_all_files(project, train, test, expected):
    competition = create_competition(project, train, test)
    assert read_train(competition) + read_test(competition) == expected


def test_bounds_among_numbers_keep_their_order(project):
    competition = create_competition(project, [*NUMBERS, ">20", "<1", "<0.1", "30+", ">=40", ""])
    assert read_train(competition)[20:] == [20.5, 0.5, pytest.approx(0.05), 30.5, 40, None]


def test_words_among_numbers_are_missing_and_reported(project, capsys):
    competition = create_competition(project, [*NUMBERS, "Unknown"], ["#DIV/0!", "unknown", "3"])
    assert read_train(competition)[19:] + read_test(competition) == [20, None, None, None, 3]
    assert "'#div/0!', 'unknown' among the numbers of 'a'" in capsys.readouterr().err


@pytest.mark.parametrize("cells", [["kg", *NUMBERS], [*NUMBERS, "a"], [*NUMBERS * 4, "1O", "1.2.3", "4 kg"]])
def test_unit_row_repeated_header_or_typo_among_numbers_raises(project, cells):
    with pytest.raises(FoldwiseError, match="in the column 'a' is not a number"):
        read_train(create_competition(project, cells))


@pytest.mark.parametrize("cell", [">20", "unknown"])
def test_bound_or_word_in_a_numeric_target_raises(project, cell):
    train = pd.DataFrame({"a": 1, "y": [*NUMBERS, cell]}).to_csv(index=False)
    with pytest.raises(FoldwiseError, match="in the column 'y' is not a number"):
        read_train(create_competition(project, train))


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        (["0.1", "123456789"], pa.array([0.1], pa.float32()), [0.1, 123456789, 0.1]),
        (pa.array([0.1], pa.float32()), ["0.1"], [float(np.float32(0.1))] * 2),
        (["0", "1"], ["TRUE", "false"], [0, 1, 1, 0]),
        (["-999", "1"], pa.array([-999.0]), [None, 1, None]),
        (pa.array([datetime.timedelta(days=1, seconds=5)]), ["1 days 00:00:05", "2 days"], [86405, 86405, 172800]),
        (pa.array([datetime.time(1, 0, 30)]), ["01:00:30"], [3630, 3630]),
        (pa.array([decimal.Decimal("1.25")]), ["1.25"], [1.25, 1.25]),
        (pa.nulls(1), pa.nulls(1), [None, None]),
        (pa.array([["x", "y"]]), ["x y"], ["x y", "x y"]),
        (pa.array(["7", "2"]).dictionary_encode(), pa.array([2]), ["7", "2", "2"]),
        (pa.array(pd.cut(pd.Series([1, 3]), [0, 2, 4]).astype("interval")), ["(0, 2]"], ["(0, 2]", "(2, 4]", "(0, 2]"]),
    ],
)
def test_typed_cells_equal_their_text(project, train, test, expected):
    competition = create_competition(project, train, test, read={"missing": "-999"})
    assert read_train(competition) + read_test(competition) == expected


@pytest.mark.parametrize("cells", [pa.array([[0.5, 1.5]]), pa.array([{"x": 1}])])
def test_nested_column_is_refused_by_name(project, cells):
    with pytest.raises(FoldwiseError, match="The column 'a' has dtype="):
        read_train(create_competition(project, cells))


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        (["2020-01-01", "2020-01-02 12:30:00"], ["2020-01-03T08:15"], ["01-01 00:00", "01-02 12:30", "01-03 08:15"]),
        (["01/02/2020", "01/03/2020"], ["13/03/2020"], ["02-01 00:00", "03-01 00:00", "03-13 00:00"]),
        (["13/02/2020", "01/03/2020 10:00"], ["02/03/20"], ["02-13 00:00", "03-01 10:00", "03-02 00:00"]),
        (["2020-01-01"], ["13/03/2020"], ["01-01 00:00", "03-13 00:00"]),
        (["2020-01-01T09:00:00+09:00"], ["2020-01-02 23:00:00-0330"], ["01-01 09:00", "01-02 23:00"]),
        (
            pa.array([1577836800], pa.timestamp("s", "Asia/Tokyo")),
            pa.array([1577836800], pa.timestamp("s", "-03:30")),
            ["01-01 09:00", "12-31 20:30"],
        ),
    ],
)
def test_times_are_read_as_written(project, train, test, expected):
    competition = create_competition(project, train, test)
    assert [time[5:] for time in format_times(read_train(competition) + read_test(competition))] == expected


def test_test_dates_in_the_other_order_raise(project):
    competition = create_competition(project, ["13/02/2020", "14/02/2020"], ["02/15/2020", "02/16/2020"])
    with pytest.raises(FoldwiseError, match="'02/15/2020' in the column 'a' is not a time in format %d/%m/%Y"):
        read_test(competition)


def test_times_with_mixed_offsets_are_ordered_by_instant(project):
    competition = create_competition(project, ["2020-01-01T09:00:00+09:00", "2020-01-01T01:00:00-08:00"])
    instants = read_train(competition, competition.table.get_ordering_name("a"))
    assert format_times(instants) == ["2020-01-01 00:00", "2020-01-01 09:00"]


def test_since_last_with_mixed_offsets_measures_elapsed_time(project):
    times = ["2020-01-01T09:00:00+09:00", "2020-01-01T01:00:00-08:00"] * 2
    train = pd.DataFrame({"a": times, "user": list("uuvv"), "y": range(4)}).to_csv(index=False)
    create_competition(project, train, validation={"folds": 2})
    dataset = project.build_dataset({"use": "since_last", "columns": "user"})
    assert dataset["user_since_last"][1] == 9 * 3600


@pytest.mark.parametrize("years", [[1948, 1965, 1970, 1999, 2004], [1950, 1960], [2014, 2024], [2020, 2035, 2050]])
def test_two_digit_years_keep_their_order(project, years):
    competition = create_competition(project, [f"13/03/{year % 100:02}" for year in years])
    assert [time.year for time in read_train(competition)] == years


@pytest.mark.parametrize(
    ("train", "test", "revisions"),
    [
        (["a", "A", "NA", ""], ["b", "A", "NA", ""], {}),
        (["13/03/85", "14/03/05"], ["2020-01-01T00:00:00Z"], {}),
        ("a;y\n15.300;0,5\n", "a;b\n7;x\n", {}),
        ("a;y\n15.300;0,5\n", "a;b\n7.250;x\n", {"a": ["decimal separator"]}),
        (["a", "b"], ["A"], {"a": ["spelling"]}),
        (["NA", "b"], [""], {"a": ["spelling"]}),
        (["13/03/65", "13/03/85"], None, {"a": ["century"]}),
        (["2020-01-01T09:00:00+09:00"], None, {"a": ["time zone"]}),
    ],
)
def test_table_key_changes_only_if_a_value_is_read_differently(project, train, test, revisions):
    competition = create_competition(project, train, test)
    assert competition.schema.revisions == revisions
    assert (competition.table_key != competition._source_key) == bool(revisions)


def test_stored_schema_gives_the_key_without_opening_a_file(project, monkeypatch):
    expected = create_competition(project, ["a", "b"], ["A"]).table_key
    shutil.rmtree(project.root / ".cache/tables")
    with monkeypatch.context() as patch:
        patch.delattr(TableFile, "__init__")
        assert Competition(Store(project.root)).table_key == expected
    assert read_test(Competition(Store(project.root))) == ["a"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("y = 1", [1, 3]), ("y = '1'", [1, 3]), ("y IN (0) AND a = '0007'", [0]), ("y = 1 AND a > 7", [3])],
)
def test_filter_rows_compares_class_labels_with_numbers(project, condition, expected):
    competition = create_competition(project, ["0007", "0007", "0008", "0008"], metric="auc")
    assert competition.filter_rows(condition, range(4), "train_where").tolist() == expected


def build_join(project, train, side, step=None, **settings):
    """Return the column `v` of the side table with the content `side`, joined to the keys `train`."""
    create_competition(project, train * 4, validation={"folds": 2, "scheme": "kfold"}, **settings)
    project.write_file("competition/side.csv", side)
    dataset = project.build_dataset({"use": "join", "file": "side.csv", "on": "a"} | (step or {}))
    return pl.from_pandas(dataset)["side_v"].head(len(train) if isinstance(train, list) else 1).to_list()


@pytest.mark.parametrize(
    ("train", "side", "read", "expected"),
    [
        (["01234", "02139", "09999"], "a,v\n1234,5\n2139,6\n", {}, [5, 6, None]),
        (["x", "X", "y"], "A,v\nx,1\nY,2\n", {}, [1, None, 2]),
        (["x", "y"], "a,v\nx,1\nX,2\ny,-9\n", {"missing": "-9"}, [1, None]),
        (["13/02/2020", "01/02/2020"], "a,v\n01/02/2020,1\n02/01/2020,2\n", {}, [None, 1]),
        (["x", "y"], "a,v\nx,Łódź\ny,Brno\n".encode("cp1250"), {"encoding": "cp1250"}, ["Łódź", "Brno"]),
    ],
)
def test_join_reads_the_side_table_through_the_schema(project, train, side, read, expected):
    assert build_join(project, train, side, read=read) == expected


def test_join_on_a_column_named_like_a_pattern_matches_that_column(project):
    create_competition(
        project, pd.DataFrame({"*": list("xyxy"), "y": range(4)}).to_csv(index=False), validation={"folds": 2}
    )
    project.write_file("competition/side.csv", "*,^v$\nx,1\ny,2\ny,4\n")
    dataset = project.build_dataset({"use": "join", "file": "side.csv", "on": "*", "stats": ["mean"]})
    assert dataset["side_^v$_mean"].tolist() == [1, 3, 1, 3]


@pytest.mark.parametrize(
    ("side", "step", "message"),
    [
        ("a,v\nz,1\n", {}, "matches no training row on 'a'. Train has 'x', 'y'; it has 'z'"),
        ("a,v\nz,1\n", {"stats": ["count"]}, "matches no training row"),
        ("a,v\nx,\nz,1\n", {}, "has only missing values"),
        ("a,v\nx,red\n", {"stats": ["mean"]}, "yields no column"),
    ],
)
def test_join_without_values_raises(project, side, step, message):
    with pytest.raises(FoldwiseError, match=message):
        build_join(project, ["x", "y"], side, step)


@pytest.mark.parametrize(
    ("side", "is_revised"), [("a,v\nx,1\n", False), ("a,v\nX,1\n", True), ("a,v\nx,1\ny,-9\n", True)]
)
def test_join_key_changes_only_if_the_side_table_is_read_differently(project, side, is_revised):
    build_join(project, ["x", "y"], side, read={"missing": "-9"})
    builder = project.create_builder()
    step = builder.catalog.recipes.get_recipe("made").steps[0].create_step()
    assert bool(step.attach_competition(builder.competition)) == is_revised
