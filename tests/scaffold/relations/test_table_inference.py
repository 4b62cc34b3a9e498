import re

import layout_helpers as layouts
import numpy as np
import pandas as pd
import pytest
from helpers import Project
from layout_helpers import run_init

from foldwise import Workspace
from foldwise.competition.relations.loader import TableLoader
from foldwise.scaffold.relations import samples

DIAGRAMS = {
    layouts.simulate_home_credit: """application_train.csv
        |- bureau child on SK_ID_CURR; DAYS_CREDIT <= 0
        | `- bureau_balance child on SK_ID_BUREAU; MONTHS_BALANCE <= 0
        |- previous_application child on SK_ID_CURR; DAYS_DECISION <= 0
        `- POS_CASH_balance child on SK_ID_CURR; MONTHS_BALANCE <= 0""",
    layouts.simulate_elo: """train.csv
        |- historical_transactions child on card_id; ordered by purchase_date
        | `- merchants lookup on merchant_id
        `- new_merchant_transactions child on card_id; ordered by purchase_date
           `- merchants_2 lookup on merchant_id""",
    layouts.simulate_instacart: """train.csv
        |- products lookup on product_id
        | `- aisles lookup on aisle_id
        `- orders child on user_id
           `- order_products__prior child on order_id
              `- products_2 lookup on product_id""",
    layouts.simulate_ieee_fraud: "train_transaction.csv `- identity lookup on TransactionID; several files",
    layouts.simulate_amex: "train_labels.csv `- data child on customer_ID; ordered by S_2; several files",
    layouts.simulate_sensor_series: "y_train.csv `- X child on series_id; ordered by step; separate for train and test",
    layouts.simulate_airbnb: "train_users_2.csv `- sessions child on user_id = id",
    layouts.simulate_favorita: """train.csv
        |- transactions child on store_nbr; date < date
        |- oil lookup on date
        |- items lookup on item_nbr
        |- stores lookup on store_nbr
        `- holidays_events child on date""",
    layouts.simulate_kkbox: """train.csv
        |- transactions child on msno; ordered by transaction_date; several files
        `- members_v3 lookup on msno""",
    layouts.simulate_red_hat: "act_train.csv `- people lookup on people_id",
    layouts.simulate_parts: """train.csv
        |- bill child on tube_id; slots part_id_*, quantity_*
        | `- comp lookup on part_id; several files
        `- tube lookup on tube_id
           |- end_a lookup on end_form_id = end_a
           `- end_x lookup on end_form_id = end_x""",
    layouts.simulate_ashrae: """train.csv
        |- building_metadata lookup on building_id
        `- weather lookup on timestamp, site_id = building_metadata.site_id; several files""",
    layouts.simulate_numbered_rows: """train.csv
        |- stores lookup on id = store_id
        |- calls child on customer_id; called < ordered
        `- claims child on customer = customer_id; days_before >= 0""",
}


def create_files():
    sim = layouts.Simulator()
    files = sim.split_main_table({"id": sim.draw_hashes(400), "x": sim.draw_numbers(400)})
    return files, pd.concat([files["train"], files["test"]], ignore_index=True), sim


@pytest.mark.parametrize("simulate", DIAGRAMS, ids=lambda function: function.__name__.removeprefix("simulate_"))
def test_published_layout_gives_its_relations(tmp_path, simulate):
    summary, competition = run_init(tmp_path, simulate(layouts.Simulator()))
    assert summary["tables"].split() == DIAGRAMS[simulate].split()
    assert competition.has_test
    assert not any(spec.exclude for spec in competition.spec.tables.values())
    loader = TableLoader(competition)
    assert all(loader.load_table(name).coverage > 0 for name in loader.names)


def test_tables_that_cover_one_partition_or_give_the_target_away_are_set_aside(tmp_path):
    files, rows, sim = create_files()
    outcome = rows["target"].map({0: "kept", 1: "lost"})
    files |= {
        "greeks": rows[["id"]][:300].assign(g=sim.draw_numbers(300)),
        "hints": rows[["id"]][300:].assign(h=sim.draw_numbers(100)),
        "outcomes": rows[["id"]].assign(outcome=outcome),
        "refunds": rows[["id"]][rows["target"].fillna(pd.Series(np.arange(400) % 2)) == 1].assign(fee=1),
        "scores": rows[["id"]].assign(
            score=rows["target"].fillna(0.5) + sim.draw_numbers(400) / 4, late=rows["x"][:300]
        ),
    }
    summary, competition = run_init(tmp_path, files)
    assert dict(re.findall(r"'(\w+).csv': ([^;.]*)", summary["set-aside files"])) == {
        "greeks": "covers only training rows",
        "hints": "covers only test rows",
        "outcomes": "its column 'outcome' gives the target away",
        "refunds": "having a row in it gives the target away",
    }
    # A strong predictor that the test rows have too is no leak.
    assert {name: spec.exclude for name, spec in competition.spec.tables.items()} == {"scores": ["late"]}


@pytest.mark.parametrize("has_test_rows", [True, False])
def test_test_rows_at_the_end_of_a_long_table_are_found(tmp_path, monkeypatch, has_test_rows):
    for name, value in {"SAMPLE_ROWS": 1000, "_SAMPLE_CELL_COUNT": 0, "MAX_KEY_ROW_COUNT": 2000}.items():
        monkeypatch.setattr(samples, name, value)
    files, rows, _ = create_files()
    ids = np.repeat(rows["id"][: 400 if has_test_rows else 300], 800)
    _, competition = run_init(tmp_path, files | {"events": {"id": ids, "kind": "a page view"}})
    assert bool(competition.spec.tables) == has_test_rows


def test_user_settings_override_the_inference(tmp_path):
    files, rows, _ = create_files()
    files |= {"a": rows[["id", "x"]].rename(columns={"x": "v"}), "b": rows[["id"]][:300].assign(w=1)}
    _, competition = run_init(tmp_path, files, tables={"a": {"exclude": ["v"]}, "mine": {"path": "b.csv", "on": "id"}})
    assert {name: spec.exclude for name, spec in competition.spec.tables.items()} == {"a": ["v"], "mine": []}
    assert TableLoader(competition).load_table("mine").row_count == 300


def test_frames_of_side_tables_are_related(tmp_path):
    files, rows, sim = create_files()
    visits = pd.DataFrame({"id": sim.draw(rows["id"], 900), "spent": sim.draw_numbers(900)})
    Workspace.init(
        tmp_path, {"train": files["train"], "test": files["test"], "tables": {"visits": visits}}, metric="auc"
    )
    assert TableLoader(Project(tmp_path).create_builder().competition).load_table("visits").kind == "child"
