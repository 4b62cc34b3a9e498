import pandas as pd
import pytest
from table_helpers import write_orders

from foldwise import FoldwiseError

NOTES = "".join(f"{row},this is the long note of the order number {row}\n" for row in range(40))
FILES = {
    "customers.csv": "customer,town\nann,oslo\nbob,bern\ncy,rome\n",
    "towns.csv": "name,country,founded\noslo,no,1948-01-02\nbern,ch,1991-03-04\n",
    "rain.csv": "town,date,mm\noslo,2024-01-01,1\noslo,2024-01-01,9\nbern,2024-01-01,8\nbern,2024-01-02,2\n",
    "notes.csv": "id,note\n" + NOTES,
    "prices.csv": "store,day,price\n7,2023-12-31,1\n7,2024-01-03,2\n8,2024-01-03,3\n",
    "items.csv": "id,size\n" + "".join(f"{row},{size}\n" for row in range(40) for size in (row % 5, 1)),
}
TABLES = {
    "customers": {"path": "customers.csv", "on": "customer"},
    "towns": {"path": "towns.csv", "parent": "customers", "on": "name", "parent_on": "town"},
    "rain": {
        "path": "rain.csv",
        "on": ["town", "date"],
        "parent_on": ["customers.town", "date"],
        "drop_duplicates": True,
    },
    "notes": {"path": "notes.csv", "on": "id"},
    "prices": {"path": "prices.csv", "on": "store"},
    "items": {"path": "items.csv", "on": "id"},
}


@pytest.fixture
def orders(project):
    return write_orders(project, TABLES, FILES)


def list_values(column):
    return [None if pd.isna(value) else value for value in column[:5]]


def test_join_follows_lookup_hops(orders):
    dataset = orders.build_dataset({"use": "join", "table": "towns"})
    assert list_values(dataset["towns_country"]) == ["no", "ch", None, None, "no"]
    assert dataset["towns_founded"][1] == pd.Timestamp("1991-03-04")


def test_key_may_combine_a_lookups_column_with_the_main_tables(orders):
    assert list_values(orders.build_dataset({"use": "join", "table": "rain"})["rain_mm"]) == [1, 2, None, None, None]
    dataset = orders.build_dataset({"use": "aggregate_table", "table": "rain", "stats": "sum"})
    assert list_values(dataset["rain_mm_sum"]) == [1, 2, 0, 0, 0]


def test_joined_text_feeds_a_text_step(orders):
    orders.write_recipe("notes", {"use": "join", "table": "notes"})
    builder = orders.create_builder()
    dataset = builder.datasets.get_dataset(
        builder.catalog.recipes.get_recipe("notes"), builder.competition.folds.splits[0]
    )
    assert dataset.columns["notes_note"].role == "text"


@pytest.mark.parametrize("source", [{"table": "prices"}, {"file": "prices.csv", "on": "store", "time": "day"}])
def test_child_without_stats_gives_its_latest_earlier_row(orders, source):
    dataset = orders.build_dataset({"use": "join", "columns": "price", **source})
    assert list_values(dataset["prices_price"]) == [1, None, 1, 3, 2]


def test_cutoff_applies_to_a_key_that_an_earlier_step_computes(orders):
    orders.write_file("competition/branches.csv", FILES["prices.csv"].replace("store", "branch"))
    steps = [
        {"use": "expression", "add": {"branch": "15 - store"}},
        {"use": "join", "file": "branches.csv", "on": "branch", "stats": ["count"]},
    ]
    assert list_values(orders.build_dataset(*steps)["branches_count"]) == [0, 1, 0, 2, 1]


@pytest.mark.parametrize(("refund_day", "is_outdated"), [("2023-12-01", False), ("2024-01-01", True)])
def test_file_join_gets_a_new_key_only_if_it_saw_later_rows(project, refund_day, is_outdated):
    write_orders(project, {}, {"refunds.csv": f"customer,day\nann,{refund_day}\nbob,2024-01-01\n"})
    project.write_recipe("joined", {"use": "join", "file": "refunds.csv", "on": "customer", "stats": ["count"]})
    catalog = project.create_builder().catalog
    step = catalog.recipes.get_recipe("joined").steps[0].create_step()
    assert bool(step.attach_competition(catalog.competition)) == is_outdated


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"table": "items"}, "'items' has several rows for a key, and no time. Set `stats`"),
        ({"table": "town"}, "no table 'town'.*Did you mean 'towns'"),
        ({"table": "towns", "on": "name"}, r"on: set this under \[tables.towns\]"),
        ({}, "set either this or `file`"),
    ],
)
def test_invalid_join_is_reported(orders, step, message):
    with pytest.raises(FoldwiseError, match=message):
        orders.build_dataset({"use": "join", **step})
