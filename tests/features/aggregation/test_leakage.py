"""Neither later side rows nor forbidden labels reach an aggregate. Each test has a control that leaks."""

import numpy as np
import pandas as pd
import pytest
from aggregation_reference import DAY, START, TABLES, join_path, select_history, simulate_tables, write_tables
from sklearn.metrics import roc_auc_score
from step_helpers import assert_close

from foldwise.features.steps.table_aggregates import SupervisedAggregateTable
from foldwise.storage.columns import to_index_array

TIME_VALIDATION = {"scheme": "time", "column": "date", "window": "10d", "folds": 2}
ORDERS = {"orders": TABLES["orders"]}
ENCODING_STEP = {"use": "aggregate_table", "table": "orders", "stats": ["target_mean", "target_max"], "smoothing": 2}


def get_first_split(project):
    split = project.create_builder().competition.folds.splits[0]
    return to_index_array(split.train_rows), to_index_array(split.valid_rows)


def create_dated_main_table(row_count=60):
    """Return one row a day, each of its own customer, with random labels."""
    customers, labels = [f"c{row}" for row in range(row_count)], np.random.default_rng(0).integers(0, 2, row_count)
    dates = START + pd.to_timedelta(range(row_count), "D")
    return pd.DataFrame({"id": range(row_count), "customer": customers, "date": dates, "y": labels})


@pytest.mark.parametrize("has_cutoff", [True, False])
def test_changing_side_rows_from_cutoff_on_changes_no_feature(project, has_cutoff):
    tables, cutoff = simulate_tables(), START + 30 * DAY
    stats = ["count", "sum", "median", "last", "mode", "since_last", "trend", "text"]
    steps = [{"table": name, "stats": stats, "windows": ["all", "20d"]} for name in ("orders", "products", "alerts")]
    steps += [{"table": "items", "stats": "sum", "rollup": "max"}]
    steps = [step | {"use": "aggregate_table", "cutoff": has_cutoff} for step in steps]
    before = write_tables(project, tables).build_dataset(*steps)
    for name, time_name in {"orders": "placed", "items": "shipped", "alerts": "raised"}.items():
        is_later = ~(tables[name][time_name] < cutoff)
        tables[name].loc[is_later, tables[name].select_dtypes("number").columns] += 1
        tables[name] = tables[name].drop(tables[name].index[is_later][::3])
    after = write_tables(project, tables).build_dataset(*steps)
    is_earlier = (tables["main"]["date"] <= cutoff).to_numpy()
    assert before[is_earlier].equals(after[is_earlier]) == has_cutoff
    assert not before[~is_earlier].equals(after[~is_earlier])


@pytest.mark.parametrize("has_cutoff", [True, False])
def test_pivot_ignores_level_that_occurs_only_after_cutoffs(project, has_cutoff):
    main = create_dated_main_table()
    earlier = pd.DataFrame({"customer": main["customer"][:9], "placed": START - DAY, "status": "paid"})
    later = pd.DataFrame({"customer": main["customer"], "placed": main["date"], "status": "defaulted"})
    write_tables(project, {"main": main, "orders": pd.concat([earlier, later])}, ORDERS)
    step = {"use": "aggregate_table", "table": "orders", "by": "status", "max_levels": 1, "cutoff": has_cutoff}
    expected = "paid" if has_cutoff else "defaulted"
    assert list(project.build_dataset(step).filter(like="orders")) == [f"orders_count_for_status={expected}"]


@pytest.mark.parametrize("covers_test", [False, True])
def test_table_that_ends_before_test_is_hidden_within_validation_window(project, covers_test):
    main = create_dated_main_table().assign(customer="c0")
    orders = main[: 60 if covers_test else 50][["customer", "date"]]
    write_tables(project, {"main": main, "orders": orders}, ORDERS, 10, validation=TIME_VALIDATION)
    project.write_recipe("counts", {"use": "aggregate_table", "table": "orders", "stats": "count"})
    builder = project.create_builder()
    dataset = builder.datasets.get_dataset(
        builder.catalog.recipes.get_recipe("counts"), builder.competition.folds.refit_id
    )
    days = np.arange(60)
    assert_close(dataset.get_frame(range(60)).values("orders_count"), days if covers_test else days // 10 * 10)


def test_forecast_fold_sees_side_rows_up_to_its_origin(project):
    main = create_dated_main_table(100).assign(customer="c0", y=np.arange(100) % 7 + 0.5)
    tables, forecast = {"main": main, "orders": main[:90][["customer", "date"]]}, {"time": "date", "series": "customer"}
    write_tables(project, tables, ORDERS, 10, metric="rmse", forecast=forecast)
    counts = project.build_dataset({"use": "aggregate_table", "table": "orders", "stats": "count"})["orders_count"]
    train_rows, valid_rows = get_first_split(project)
    assert set(counts[valid_rows]) == {len(train_rows)}


@pytest.mark.parametrize("is_cross_fitted", [True, False])
def test_target_encoding_of_private_levels_has_no_signal(project, monkeypatch, is_cross_fitted):
    monkeypatch.setattr(SupervisedAggregateTable, "cross_fitted", is_cross_fitted)
    main = create_dated_main_table(300).drop(columns="date")
    orders = pd.DataFrame({"customer": main["customer"].repeat(3), "status": [f"s{row // 2}" for row in range(900)]})
    encoded = write_tables(project, {"main": main, "orders": orders}, ORDERS).build_dataset(ENCODING_STEP)
    rows = get_first_split(project)[0]
    auc = roc_auc_score(main["y"][rows], encoded["orders_status_target_mean"][rows])
    assert auc < 0.6 if is_cross_fitted else auc > 0.95


@pytest.mark.parametrize("validation", [{"scheme": "kfold"}, TIME_VALIDATION])
def test_target_encoding_ignores_own_and_held_out_labels(project, validation):
    main = create_dated_main_table()
    orders = pd.DataFrame({"customer": main["customer"].repeat(2), "status": ["a", "b", "c"] * 40})

    def encode(flipped_rows):
        tables = {"main": main.assign(y=main["y"] ^ main.index.isin(flipped_rows)), "orders": orders}
        write_tables(project, tables, ORDERS, 10, validation=validation)
        return project.build_dataset(ENCODING_STEP)["orders_status_target_mean"].fillna(-1)

    original = encode([])
    train_rows, valid_rows = get_first_split(project)
    assert original.equals(encode(valid_rows))
    row = train_rows[len(train_rows) // 2]
    is_changed = original != encode([row])
    assert is_changed[valid_rows].all()
    assert not is_changed[row]
    assert is_changed[:row].any() == (validation is not TIME_VALIDATION)


def test_target_encoding_of_several_classes_matches_reference(project):
    tables = simulate_tables()
    main = tables["main"] = tables["main"].assign(y=["u", "v", "w"] * 20)
    step = ENCODING_STEP | {"table": "items", "columns": "product", "stats": ["target_mean", "target_sum"]}
    actual = write_tables(project, tables).build_dataset(step)
    train_rows, valid_rows = get_first_split(project)
    rows, is_class = join_path(tables, "items").dropna(subset="product"), main["y"] == "v"
    histories, prior = [select_history(rows, row) for row in main.itertuples()], is_class[train_rows].mean()
    pairs = pd.DataFrame(
        [(level, is_class[row] - prior) for row in train_rows for level in {*histories[row]["product"]}]
    )
    deviations = pairs.groupby(0)[1].sum() / (pairs.groupby(0).size() + 2)
    for row in valid_rows:
        weights = histories[row]["weight"]
        total = (deviations.reindex(histories[row]["product"], fill_value=0).to_numpy() * weights).sum()
        assert_close(actual["items_product_target_sum_v"][row], total)
        assert_close(
            actual["items_product_target_mean_v"][row], prior + total / weights.sum() if len(weights) else np.nan
        )
