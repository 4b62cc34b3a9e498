import pickle

import numpy as np
import pandas as pd
import pytest
from table_helpers import get_main_frame, load_table, look_up_values, write_orders

from foldwise.competition.relations.loader import TableLoader
from foldwise.errors import FoldwiseError


def look_up_first_rows(project, content, **spec):
    write_orders(project, {"side": {"path": "side.csv", **spec}}, {"side.csv": content})
    table = pickle.loads(pickle.dumps(load_table(project, "side")))
    return look_up_values(table, get_main_frame(project, table), "v")[:4]


@pytest.mark.parametrize(
    ("content", "spec", "expected"),
    [
        ("customer,v\nBOB ,2\nann,1\neve,9\n,8\n", {"on": "customer"}, [1, 2, None, None]),
        ("store,v\n008,2\n7.0,1\nother,3\n", {"on": "store"}, [1, 2, 1, 2]),
        ("ID,v\n003,4\n1.0,2\n", {"on": "id"}, [None, 2, None, 4]),
        ("day,v\n13/01/2024,9\n02/01/2024,2\n", {"on": "day", "parent_on": "date"}, [None, 2, None, None]),
        (
            "store,date,v\n7,2024-01-01,1\n7,2024-01-02,9\n8,2024-01-04,4\n",
            {"on": ["store", "date"]},
            [1, None, None, 4],
        ),
    ],
)
def test_keys_match_in_any_spelling(project, content, spec, expected):
    assert look_up_first_rows(project, content, **spec) == expected


def test_keys_that_the_main_table_distinguishes_stay_distinct(project):
    frame = pd.DataFrame({"id": range(20), "code": ["aB", "Ab"] * 10, "y": [0, 1] * 10})
    project.write_file("competition/side.csv", "code,v\naB,1\n")
    project.write_competition(frame, 4, tables={"side": {"path": "side.csv", "on": "code"}})
    table = load_table(project, "side")
    assert look_up_values(table, get_main_frame(project, table), "v")[:2] == [1, None]


def test_several_files_become_one_table_with_the_columns_of_all(project):
    files = {"a_1.csv": "id,v,size\n0,1,NA\n", "a_2.csv": "ID,colour,V-,size\n1,red,2,M10\n"}
    table = load_table(write_orders(project, {"a": {"path": "a_*.csv", "on": "id"}}, files), "a")
    assert table.frame.select(["id", "v", "colour"]).to_polars().rows() == [("0", 1, None), ("1", 2, "red")]
    assert table.frame.series("size")[1] == "M10"


def test_column_that_is_a_number_in_only_one_file_becomes_a_category(project, caplog):
    files = {"a_1.csv": "id,size\n0,1.5\n", "a_2.csv": "id,size\n1,M10\n"}
    table = load_table(write_orders(project, {"a": {"path": "a_*.csv", "on": "id"}}, files), "a")
    assert table.frame.series("size").to_list() == ["1.5", "M10"]


def test_test_copy_matches_only_test_rows_when_ids_restart(project):
    frame = pd.DataFrame({"id": [*range(10), 0, 1], "x": range(12), "y": [0, 1] * 6})
    project.write_file("competition/a_train.csv", "id,v\n0,1\n1,2\n")
    project.write_file("competition/a_test.csv", "id,v\n0,3\n")
    project.write_competition(frame, 2, tables={"a": {"path": "a_train.csv", "test": "a_test.csv", "on": "id"}})
    table = load_table(project, "a")
    assert look_up_values(table, get_main_frame(project, table), "v") == [1, 2, *[None] * 8, 3, None]


def test_filled_slots_become_rows_that_a_lookup_extends(project):
    files = {
        "bill.csv": "id,part_1,count_1,part_2,count_2,note\n0,p,2,q,3,x\n1,NA,NA,NA,NA,y\n2,q,5,,,z\n",
        "parts.csv": "part,mass\nq,0.5\n",
    }
    tables = {
        "parts": {"path": "parts.csv", "on": "part", "parent": "bill"},
        "bill": {"path": "bill.csv", "on": "id", "slots": ["part_*", "count_*"], "weight": "count"},
    }
    loader = TableLoader(write_orders(project, tables, files).create_builder().competition)
    assert loader.names == ["bill", "parts"]
    bill, parts = loader.load_table("parts").path
    assert (bill.kind, bill.weight, parts.kind) == ("child", "count", "lookup")
    assert bill.frame.to_polars().rows() == [("0", "p", 2, 1), ("0", "q", 3, 2), ("2", "q", 5, 1)]
    assert look_up_values(parts, bill.frame, "mass") == [None, 0.5, 0.5]


@pytest.mark.parametrize(
    ("spec", "expected_counts"),
    [
        ({}, [0, 1, 2]),
        ({"cutoff": False}, [3, 3, 3]),
        ({"time": "offset", "cutoff": 0}, [2, 2, 2]),
        ({"time": "offset", "reverse": True, "cutoff": 1}, [1, 1, 1]),
    ],
)
def test_only_rows_before_the_cutoff_count(project, spec, expected_counts):
    visits = "customer,day,offset\nann,2024-01-01,-1\nann,2024-01-05,0\nann,2024-01-09,1\n"
    write_orders(project, {"visits": {"path": "visits.csv", "on": "customer", **spec}}, {"visits.csv": visits})
    table = load_table(project, "visits")
    frame = get_main_frame(project, table).take(np.array([0, 4, 8]))
    cutoffs = table.cutoff.compute_times(frame) if table.cutoff else np.full(3, np.inf)
    assert (table.times.read(slice(None)) < cutoffs[:, None]).sum(axis=1).tolist() == expected_counts


def test_table_keyed_on_the_date_has_no_cutoff(project):
    files = {"events.csv": "date,announced\n2024-01-01,2024-02-01\n2024-01-01,2023-12-01\n"}
    table = load_table(write_orders(project, {"events": {"path": "events.csv", "on": "date"}}, files), "events")
    assert (table.kind, table.cutoff) == ("child", None)


def test_key_changes_only_with_the_table_and_its_ancestors(project):
    tables = {"a": {"path": "a.csv", "on": "id"}, "b": {"path": "b.csv", "on": "k", "parent": "a"}}

    def compute_keys(tables, **files):
        files = {"a.csv": "id,k\n0,p\n", "b.csv": "k,v\np,1\n"} | {f"{name}.csv": files[name] for name in files}
        competition = write_orders(project, tables, files).create_builder().competition
        return np.array([competition.key, *map(TableLoader(competition).compute_key, "ab")])

    keys = compute_keys(tables)
    assert (compute_keys(tables | {"c": {"path": "b.csv", "on": "k", "parent": "a"}}) == keys).all()
    assert (compute_keys(tables, b="k,v\np,2\n") == keys).tolist() == [True, True, False]
    assert (compute_keys(tables, a="id,k\n1,p\n") == keys).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"on": "client"}, "tables.a: train.csv has no column 'client'"),
        ({"on": "store"}, "tables.a: a.csv has no column 'store'"),
        ({"on": "id", "kind": "lookup"}, "several rows for the keys '0'"),
        ({"on": "v", "parent_on": "customer"}, "a.csv matches no row of the main table on 'customer'"),
        ({"on": "id", "parent": "b"}, "tables.a.parent: there is no table 'b'"),
        ({"on": "id", "parent": "a"}, "form a cycle"),
        ({"on": "id", "time": "v", "cutoff": "date"}, "cannot be compared"),
        ({"on": "id", "slots": "w_*"}, "slots: a.csv has no column 'w_1'"),
    ],
)
def test_invalid_table_is_reported(project, spec, message):
    write_orders(project, {"a": {"path": "a.csv", **spec}}, {"a.csv": "id,v\n0,1\n0,2\n"})
    with pytest.raises(FoldwiseError, match=message):
        load_table(project, "a")
