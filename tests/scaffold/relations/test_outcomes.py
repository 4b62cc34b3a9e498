import layout_helpers as layouts
import numpy as np
import pandas as pd
import pytest
from layout_helpers import run_init


def test_child_rows_that_record_only_training_outcomes_set_their_table_aside(tmp_path):
    sim = layouts.Simulator()
    ids = sim.draw_hashes(400)
    files = sim.split_main_table({"id": ids, "date": sim.draw_dates(400, "2018-01-01", 30)})
    positive_ids = files["train"].query("target == 1")["id"]

    def simulate_events(added_ids, kind, time):
        events = {"id": sim.draw(ids, 1500), "kind": sim.draw(["call", "mail"], 1500), "time": sim.draw_dates(1500)}
        added = pd.DataFrame({"id": added_ids, "kind": kind, "time": pd.Timestamp(time)})
        return pd.concat([pd.DataFrame(events), added])

    files |= {
        "recorded": simulate_events(positive_ids, "writeoff", "2017-06-01"),
        "extended": simulate_events(positive_ids, "call", "2017-12-01"),
        "after_cutoff": simulate_events(positive_ids, "writeoff", "2018-06-01"),
        "unrelated": simulate_events(ids[:150], "fax", "2017-06-01"),
        "predictive": simulate_events([*positive_ids, *ids[300::2]], "warning", "2017-06-01"),
    }
    summary, competition = run_init(tmp_path, files)
    tables = competition.spec.tables
    assert set(tables) == {"after_cutoff", "unrelated", "predictive"}
    assert "'recorded.csv': its rows with kind='writeoff' give the target away" in summary["set-aside files"]
    assert "'extended.csv': its rows with the latest values of 'time' give" in summary["set-aside files"]


@pytest.mark.parametrize("is_binary", [False, True])
def test_lookup_columns_computed_from_training_labels_are_excluded(tmp_path, is_binary):
    sim = layouts.Simulator()
    skills, users = sim.draw_numbers(100), sim.draw(range(100), 700)
    files = sim.split_main_table({"id": sim.draw_hashes(700), "user_id": users + 500, "x": sim.draw_numbers(700)})
    scores = skills[users[:600]] + sim.draw_numbers(600) / 2
    files["train"]["target"] = (scores > 0).astype(int) if is_binary else scores
    labels = files["train"].groupby("user_id")["target"]
    files["users"] = pd.DataFrame(
        {"percent": (100 * labels.mean()).round(1), "total": labels.sum(), "rows": labels.size()}
    ).reset_index()
    files["users"]["skill"] = skills[np.unique(users[:600])]
    summary, competition = run_init(tmp_path, files)
    tables = competition.spec.tables
    assert tables["users"].exclude == ["percent", "total"]
    assert "'users.percent', 'users.total'" in summary["set-aside columns"]
