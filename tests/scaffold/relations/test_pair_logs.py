import layout_helpers as layouts
import pandas as pd
from helpers import Project

from foldwise.competition.relations.loader import TableLoader
from foldwise.scaffold.workspace_writer import create_workspace

KEYS = ["user_id", "item_id"]


def simulate_pairs():
    sim = layouts.Simulator()
    pairs = pd.DataFrame({"user_id": sim.draw(range(500, 580), 600), "item_id": sim.draw(range(900, 960), 600)})
    pairs = pairs.drop_duplicates()[:400]
    return sim, pairs, sim.split_main_table({"id": sim.draw_hashes(400), **pairs})


def run_init(directory, files):
    data_directory = layouts.write_layout(directory / "data", files)
    return create_workspace(directory / "work", data_directory, {"validation": {"scheme": "kfold", "folds": 2}})


def test_log_of_pairs_is_related_by_each_key_parsed_once_and_extended_together(tmp_path):
    sim, pairs, files = simulate_pairs()
    log = pairs.iloc[sim.draw(range(400), 1500)].assign(seconds=sim.draw_numbers(1500))
    run_init(tmp_path, files | {"log": log})
    project = Project(tmp_path / "work")
    loader = TableLoader(project.create_builder().competition)
    tables = {name: loader.load_table(name) for name in loader.names}
    assert {name: table.on for name, table in tables.items()} == {
        "log": KEYS,
        "log_by_user_id": ["user_id"],
        "log_by_item_id": ["item_id"],
    }
    assert len({table.columns["seconds"].data for table in tables.values()}) == 1

    step = {"use": "aggregate_table", "table": "log_by_item_id", "stats": "count"}
    project.write_recipe("counts", step, {"use": "select", "columns": ["log_by_item_id_count"]})
    project.write_model("counts", "logistic", features="counts")
    rows = files["test"][:1]
    new_user_rows = log[:50].assign(user_id=1, item_id=rows["item_id"].iloc[0])
    predictions = [
        project.predict("counts", rows, tables=tables)["target"].item()
        for tables in ({}, {"log": new_user_rows}, {"log": pd.concat([log, new_user_rows])})
    ]
    assert predictions[0] != predictions[1] == predictions[2]


def test_log_of_only_the_training_pairs_is_set_aside_under_every_key(tmp_path):
    _, _, files = simulate_pairs()
    reviews = pd.concat([files["train"][KEYS].assign(stars=files["train"]["target"])] * 2)
    summary = run_init(tmp_path, files | {"reviews": reviews})
    assert "tables" not in summary
    assert "'reviews.csv': covers only training rows" in summary["set-aside files"]
