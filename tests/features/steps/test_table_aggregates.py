"""The step `aggregate_table` agrees with a reference that filters the joined rows for each main row."""

import numpy as np
import pandas as pd
import pytest
from aggregation_reference import (
    DAY,
    START,
    TABLES,
    join_path,
    select_history,
    simulate_tables,
    summarize_rows,
    write_tables,
)
from step_helpers import assert_close, assert_same_groups

from foldwise.errors import FoldwiseError
from foldwise.features.aggregation import aggregator, paths

NUMBER_STATS = ["sum", "mean", "max", "std", "median", "q90", "trend", "last", "missing"]
WINDOWS = {"": None, "_9d": 9, "_last3": ("last", 3)}


@pytest.fixture
def tables():
    return simulate_tables()


@pytest.fixture
def aggregate(project, tables):
    """A function from the step's settings to the first fold's dataset."""
    write_tables(project, tables)
    return lambda table, **settings: project.build_dataset({"use": "aggregate_table", "table": table, **settings})


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(paths, "PARTITION_ROWS", 25)
    monkeypatch.setattr(aggregator, "PARTITION_ROWS", 25)


def list_histories(tables, name, window=None):
    rows = join_path(tables, name)
    return [select_history(rows, main_row, window) for main_row in tables["main"].itertuples()]


def assert_same_labels(actual, expected):
    assert actual.fillna("").tolist() == pd.Series(expected, dtype=object).fillna("").tolist()


@pytest.mark.parametrize(("table", "column"), [("orders", "amount"), ("products", "mass"), ("alerts", "level")])
def test_number_stats_over_any_hops_match_reference(aggregate, tables, small_partitions, table, column):
    actual = aggregate(table, columns=column, stats=["count", *NUMBER_STATS], windows=["all", "9d"], last_rows=3)
    for suffix, window in WINDOWS.items():
        histories = list_histories(tables, table, window)
        assert_close(actual[f"{table}_count{suffix}"], [rows["weight"].sum() for rows in histories])
        for stat in NUMBER_STATS:
            expected = [summarize_rows(rows, column, stat) for rows in histories]
            assert_close(actual[f"{table}_{column}_{stat}{suffix}"], expected)


def test_category_and_time_stats_match_reference(aggregate, tables, small_partitions):
    stats = ["first", "last", "mode", "distinct", "set", "text", "since_first", "since_last", "mean_gap"]
    actual, histories = aggregate("orders", columns=["status", "placed"], stats=stats), list_histories(tables, "orders")
    for stat in ("first", "last", "mode"):
        assert_same_labels(
            actual[f"orders_status_{stat}"], [summarize_rows(rows, "status", stat) for rows in histories]
        )
    levels = [rows["status"].dropna().tolist() for rows in histories]
    assert_close(actual["orders_status_distinct"], [len(set(row)) for row in levels])
    assert_same_groups(actual["orders_status_set"], pd.Series([frozenset(row) or None for row in levels]))
    assert_same_labels(actual["orders_status_text"], [" ".join(row).replace("a b=c", "a_b_c") for row in levels])
    first, last = (pd.Series([getattr(rows["time"], stat)() for rows in histories]) for stat in ("min", "max"))
    assert_close(actual["orders_since_first"], (tables["main"]["date"] - first) / DAY)
    assert_close(actual["orders_since_last"], (tables["main"]["date"] - last) / DAY)
    assert_close(actual["orders_mean_gap"], pd.Series([rows["time"].diff().mean() for rows in histories]) / DAY)
    assert actual["orders_placed_last"].tolist() == last.tolist()


def test_pivot_by_lookup_column_with_filter_and_formula_matches_reference(aggregate, tables, small_partitions):
    settings = {"add": {"load": 'price * "products.mass"'}, "where": "\"orders.status\" = 'paid'", "name": "paid"}
    actual = aggregate("items", columns="load", by="products.aisle", stats=["count", "share", "sum"], **settings)
    histories = [rows[rows["status"] == "paid"] for rows in list_histories(tables, "items")]
    totals = pd.Series([rows["weight"].sum() for rows in histories])
    for aisle in "xy":
        selected = [rows[rows["aisle"] == aisle] for rows in histories]
        counts, suffix = pd.Series([rows["weight"].sum() for rows in selected]), f"for_products.aisle={aisle}"
        assert_close(actual[f"paid_count_{suffix}"], counts)
        assert_close(actual[f"paid_share_{suffix}"], counts / totals)
        assert_close(actual[f"paid_load_sum_{suffix}"], [rows.eval("price * mass * weight").sum() for rows in selected])


def test_rollup_applies_main_cutoff_at_both_levels(aggregate, tables, small_partitions):
    actual = aggregate("items", columns="price", stats=["count", "max"], rollup=["mean", "last"])
    items, expected = tables["items"].fillna({"quantity": 1}), []
    for date, orders in zip(tables["main"]["date"], list_histories(tables, "orders"), strict=True):
        earlier = items[items["shipped"] < date].groupby("order")
        counts = earlier["quantity"].sum().reindex(orders["order"], fill_value=0)
        maxima = earlier["price"].max().reindex(orders["order"]).dropna()
        expected.append([counts.mean(), maxima.mean(), maxima.iloc[-1] if len(maxima) else np.nan])
    names = ["items_count_mean_per_orders", "items_price_max_mean_per_orders", "items_price_max_last_per_orders"]
    assert_close(actual[names], expected)


def test_rollup_of_table_without_time_applies_window_to_parent(project, tables):
    write_tables(project, tables, TABLES | {"items": TABLES["items"] | {"time": False}})
    step = {"use": "aggregate_table", "table": "items", "stats": "count", "rollup": "max", "windows": "9d"}
    counts = tables["items"].fillna({"quantity": 1}).groupby("order")["quantity"].sum()
    expected = [counts.reindex(rows["order"], fill_value=0).max() for rows in list_histories(tables, "orders", 9)]
    assert_close(project.build_dataset(step)["items_count_9d_max_per_orders"], expected)


def test_partitions_hold_whole_parents_within_row_limit(aggregate, tables, small_partitions, monkeypatch):
    parents, aggregate_partition = [], aggregator.Aggregator.aggregate_partition

    def record_parents(self, features, partition):
        parents.append(tables["orders"]["customer"][partition.rows["orders"]])
        return aggregate_partition(self, features, partition)

    monkeypatch.setattr(aggregator.Aggregator, "aggregate_partition", record_parents)
    aggregate("items", stats="count")
    assert all(len(rows) <= paths.PARTITION_ROWS or rows.nunique() == 1 for rows in parents)
    assert sum(rows.nunique() for rows in parents) == tables["orders"]["customer"].nunique()


def test_keep_computes_only_named_outputs_including_absent_level(aggregate):
    settings = {"columns": "amount", "by": "status", "windows": ["all", "9d"]}
    names = ["orders_amount_sum_9d_for_status=a b=c", "orders_count_for_status=paid", "orders_count_for_status=new"]
    everything, kept = aggregate("orders", **settings), aggregate("orders", keep=names, **settings)
    assert [name for name in kept if name.startswith("orders")] == names
    assert kept[names[:2]].equals(everything[names[:2]])
    assert not kept[names[2]].any()


def test_frequency_counts_main_rows_that_have_the_level(aggregate, tables, small_partitions):
    histories = list_histories(tables, "items")
    frequencies = pd.concat([rows["product"].drop_duplicates() for rows in histories]).value_counts()
    actual = aggregate("items", columns="product", stats="frequency_min")["items_product_frequency_min"]
    assert_close(actual, [rows["product"].map(frequencies).min() for rows in histories])


def test_number_within_label_and_unweighted_quantity(aggregate, tables):
    add = {"number": "pl.col('product').str.extract(r'(\\d+)').cast(float)"}
    actual, histories = aggregate("items", add=add, stats="sum"), list_histories(tables, "items")
    numbers = [(rows["product"].str[1:].astype(float) * rows["weight"]).sum() for rows in histories]
    assert_close(actual["items_number_sum"], numbers)
    assert_close(actual["items_quantity_sum"], [rows["quantity"].sum() for rows in histories])
    assert_close(aggregate("items", stats="count", weighted=False)["items_count"], list(map(len, histories)))


def test_formulas_may_be_categories_constants_and_replace_columns(aggregate, tables, small_partitions):
    add = {"amount": "-amount", "sign": "CASE WHEN amount < 0 THEN 'debit' END", "one": "1"}
    actual = aggregate(
        "orders", add=add, columns="one", stats="sum", by="sign", where="placed > '2024-01-09'", name="late"
    )
    expected = [len(rows.query("amount > 0 and placed > '2024-01-09'")) for rows in list_histories(tables, "orders")]
    assert_close(actual["late_one_sum_for_sign=debit"], expected)


def test_gap_moves_cutoff_earlier(aggregate, tables):
    actual = aggregate("orders", stats="count", gap="3d")["orders_count"]
    tables["main"]["date"] -= 3 * DAY
    assert_close(actual, list(map(len, list_histories(tables, "orders"))))


def test_relative_times_count_back_from_constant_cutoff(project, tables):
    tables["orders"] = pd.DataFrame({"customer": "c1", "days": [-40, -10, 0, 5, None], "amount": [1, 2, 4, 8, 16]})
    write_tables(project, tables, {"orders": TABLES["orders"] | {"time": "days", "cutoff": 0}})
    step = {"use": "aggregate_table", "table": "orders", "stats": ["sum", "since_first"], "windows": ["all", 30]}
    row = project.build_dataset(step).query("customer == 'c1'").iloc[0]
    assert row[["orders_amount_sum", "orders_amount_sum_30", "orders_since_first"]].tolist() == [23, 6, 40]


@pytest.mark.parametrize("test_offset", [0, 400])
def test_windows_without_cutoff_end_at_parent_only_if_test_has_own_period(project, test_offset):
    main = pd.DataFrame({"id": range(40), "customer": [f"c{row}" for row in range(40)], "y": [0, 1] * 20})
    rows, days = np.arange(40).repeat(3), np.tile([0, 50, 60], 40)
    days += 30 * (rows % 2) + test_offset * (rows >= 20)
    orders = pd.DataFrame({"customer": main["customer"][rows], "placed": START + pd.to_timedelta(days, "D")})
    write_tables(project, {"main": main, "orders": orders}, {"orders": TABLES["orders"]}, 20)
    actual = project.build_dataset({"use": "aggregate_table", "table": "orders", "stats": "count", "windows": "20d"})
    assert_close(actual["orders_count_20d"], [2, 2] * 20 if test_offset else [0, 2] * 20)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("order", {}, "Did you mean 'orders'"),
        ("orders", {"stats": "maen"}, "Did you mean 'mean'"),
        ("orders", {"where": "amont > 1"}, "no column 'amont'"),
        ("orders", {"where": "amount"}, "true or false"),
        ("orders", {"add": {"centered": "amount - AVG(amount)"}}, "add.centered: .* that row alone"),
        ("orders", {"add": {"total": 'SUM(amount) OVER (PARTITION BY "order")'}}, "that row alone"),
        ("orders", {"windows": 30}, "such as '30d'"),
        ("orders", {"columns": "status", "stats": "mean"}, "apply to none"),
        ("orders", {"keep": "orders_amount_man"}, "Did you mean 'orders_amount_m"),
        ("orders", {"rollup": "mean"}, "only one level"),
        ("customers", {"stats": "since_last"}, "need a time"),
    ],
)
def test_invalid_settings_raise(aggregate, table, settings, message):
    with pytest.raises(FoldwiseError, match=message):
        aggregate(table, **settings)
