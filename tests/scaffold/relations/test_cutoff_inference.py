"""`init` finds a child's cut-off however the two tables write their times, and the cut-off counts the right rows."""

import layout_helpers as layouts
import numpy as np
import pandas as pd
import pytest
from helpers import Project
from layout_helpers import run_init

from foldwise import FoldwiseError, Workspace
from foldwise.competition.relations.loader import TableLoader
from foldwise.features.aggregation.aggregator import Aggregator
from foldwise.features.aggregation.features import Feature
from foldwise.features.aggregation.paths import TablePath
from foldwise.storage.columns import Frame


def count_days(dates):
    return (dates - pd.Timestamp("2010-01-01")).days


def count_seconds(dates):
    return (dates - pd.Timestamp("1970-01-01")).days * 86_400


# How each notation writes dates, and the unit that it rounds them down to.
NOTATIONS = {
    "date": (lambda dates: dates, "D"),
    "spreadsheet": (lambda dates: count_days(dates) + 40_179, "D"),
    "seconds": (count_seconds, "D"),
    "milliseconds": (lambda dates: count_seconds(dates) * 1000, "D"),
    "yyyymmdd": (lambda dates: dates.strftime("%Y%m%d"), "D"),
    "days": (count_days, "D"),
    "month": (lambda dates: dates.strftime("%Y-%m"), "M"),
    "year": (lambda dates: dates.year, "Y"),
}


def count_rows(competition, table_name):
    table = TableLoader(competition).load_table(table_name)
    frame = Frame({name: competition.get_raw_column(name) for name in table.main_columns}, range(400))
    return Aggregator(TablePath.from_tables([table], {})).compute_outputs({"count": Feature("count")}, frame)["count"]


def count_earlier_rows(users, dates, side_users, side_dates):
    return ((users[:, None] == side_users) & (np.asarray(side_dates) < np.asarray(dates)[:, None])).sum(axis=1)


@pytest.mark.parametrize(
    ("main_name", "main_notation", "name", "notation", "is_temporal"),
    [
        ("date", "date", "ordered", "spreadsheet", True),
        ("date", "date", "ordered", "milliseconds", False),
        ("date", "date", "ordered", "yyyymmdd", False),
        ("date", "date", "billed", "month", False),
        ("clicked", "seconds", "viewed", "seconds", False),
        ("day", "days", "order_day", "days", False),
        ("year", "year", "yearID", "year", False),
        ("month", "month", "month", "month", False),
        ("month", "month", "paid", "date", False),
        ("year", "year", "paid", "date", True),
    ],
)
def test_only_earlier_rows_count_in_any_notation(tmp_path, main_name, main_notation, name, notation, is_temporal):
    sim = layouts.Simulator()
    users, side_users = sim.draw(range(500, 560), 400), sim.draw(range(500, 560), 900)
    dates, side_dates = sim.draw_dates(400, "2010-01-01", 4000), sim.draw_dates(900, "2010-01-01", 4000)
    (write_main, main_unit), (write_side, unit) = NOTATIONS[main_notation], NOTATIONS[notation]
    main = {"id": sim.draw_hashes(400), "user_id": users, main_name: write_main(dates)}
    events = {"user_id": side_users, name: write_side(side_dates), "salary": sim.draw(range(20_000, 70_000), 900)}
    validation = {"scheme": "time", "column": main_name, "folds": 2} if is_temporal else {"scheme": "kfold"}
    summary, competition = run_init(tmp_path, sim.split_main_table(main) | {"events": events}, validation=validation)
    assert f"{name} < {main_name}" in summary["tables"]
    expected = count_earlier_rows(
        users, dates.to_period(main_unit).start_time, side_users, side_dates.to_period(unit).end_time
    )
    np.testing.assert_array_equal(count_rows(competition, "events"), expected)


def test_cyclic_units_and_durations_are_no_cutoffs(tmp_path):
    sim = layouts.Simulator()

    def simulate_columns(row_count):
        sizes = {"user_id": 60, "hour": 24, "month": 13, "day": 32, "days_late": 200, "time_spent": 900}
        return {name: sim.draw(range(1, size), row_count) for name, size in sizes.items()}

    files = sim.split_main_table({"id": sim.draw_hashes(400), **simulate_columns(400)})
    _, competition = run_init(tmp_path, files | {"events": simulate_columns(3000)})
    assert TableLoader(competition).load_table("events").cutoff is None


def test_lookup_that_dates_the_test_rows_later_cuts_off_a_child(tmp_path):
    sim = layouts.Simulator()
    users, side_users = sim.draw(range(500, 560), 400), sim.draw(range(500, 560), 900)
    campaigns, starts = np.arange(400) // 20, pd.date_range("2017-02-01", periods=20, freq="10D")
    side_dates = sim.draw_dates(900)
    files = sim.split_main_table({"id": sim.draw_hashes(400), "user_id": users, "campaign_id": campaigns}) | {
        "campaigns": {"campaign_id": range(20), "end": starts + pd.Timedelta(days=30), "start": starts},
        "users": {"user_id": range(500, 560), "joined": sim.draw_dates(60)},
        "purchases": {"user_id": side_users, "date": side_dates, "amount": sim.draw_numbers(900)},
    }
    summary, competition = run_init(tmp_path, files, validation={"scheme": "kfold"})
    assert "date < campaigns.start" in summary["tables"]
    expected = count_earlier_rows(users, starts[campaigns], side_users, side_dates)
    np.testing.assert_array_equal(count_rows(competition, "purchases"), expected)

    project = Project(tmp_path / "work")
    project.write_file(
        "features/counts.toml", '[[step]]\nuse = "aggregate_table"\ntable = "purchases"\nstats = "count"'
    )
    project.write_file("models/counts.toml", 'kind = "logistic"\nfeatures = "counts"')
    workspace, rows = Workspace(tmp_path / "work"), files["test"][:1]
    workspace.model("counts")
    predictions = [
        np.asarray(workspace.predict("counts", rows, tables={"campaigns": pd.DataFrame([campaign])}))[0, -1]
        for campaign in ({"campaign_id": 15, "end": "2019-01-01", "start": day} for day in ("2016-01-01", "2018-01-01"))
    ]
    assert predictions[0] != predictions[1]


def test_table_keyed_on_the_time_that_ends_with_train_gives_only_earlier_rows(tmp_path):
    files = layouts.simulate_favorita(layouts.Simulator())
    files["prices"] = files["oil"] = pd.DataFrame(files["oil"])[:30]
    declared = {"declared": {"path": "transactions.csv", "on": ["date", "store_nbr"]}}
    _, competition = run_init(tmp_path, files, tables=declared | {"prices": {"path": "prices.csv", "on": "date"}})
    table = TableLoader(competition).load_table("declared")
    assert (table.kind, table.on, table.time, table.cutoff.column_names) == ("child", ["store_nbr"], "date", ["date"])
    with pytest.raises(FoldwiseError, match="no test row has a match on 'date'"):
        TableLoader(competition).load_table("prices")


def test_many_to_many_table_joins_a_child_on_a_named_key(tmp_path):
    sim = layouts.Simulator()
    devices, apps = sim.draw_hashes(400), sim.draw_hashes(80)
    files = sim.split_main_table({"device_id": devices, "x": sim.draw_numbers(400)}) | {
        "installs": {"device_id": sim.draw(devices, 900), "app_id": sim.draw(apps, 900)},
        "app_labels": {"app_id": sim.draw(apps, 300), "label": sim.draw(["game", "bank"], 300)},
    }
    _, competition = run_init(tmp_path, files)
    assert competition.spec.tables["app_labels"].parent == "installs"
