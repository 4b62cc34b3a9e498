import numpy as np
import pandas as pd
from helpers import simulate_table

from foldwise.report.elements import Finding, Table
from foldwise.report.models import load_current_runs
from foldwise.report.tables import build_tables_section


def build_section(project):
    builder = project.create_builder()
    elements = list(build_tables_section(builder, load_current_runs(builder.catalog)))
    tables = {item.title: {row["table"]: row for row in item.rows} for item in elements if isinstance(item, Table)}
    return tables, " ".join(item.message for item in elements if isinstance(item, Finding))


def test_section_shows_coverage_and_credits_only_the_table_with_signal(project):
    frame = simulate_table()
    project.write_file("competition/signal.csv", frame[["id", "x"]])
    project.write_file("competition/noise.csv", frame[["id", "z"]][:325])
    visit_times = frame["when"] + pd.to_timedelta(np.tile([-1, 1], 200), "m")
    project.write_file("competition/visits.csv", frame[["id"]].assign(at=visit_times))
    tables = {name: {"path": f"{name}.csv", "on": "id"} for name in ("signal", "noise", "visits")}
    tables["visits"] |= {"time": "at"}
    tables["broken"] = {"path": "noise.csv", "on": "colour"}
    project.write_competition(frame.drop(columns=["x", "z"]), tables=tables, validation={"folds": 2})

    section, findings = build_section(project)
    coverage = {name: (row["train covered %"], row["test covered %"]) for name, row in section["The relations"].items()}
    assert coverage == {"signal": (100, 100), "noise": (100, 25), "visits": (50, 50)}
    assert "have rows in 'noise'" in findings
    assert "noise.csv has no column 'colour'" in findings
    assert "No fitted model uses" in findings

    joins = [{"use": "join", "table": name} for name in ("signal", "noise")]
    project.write_recipe("joined", *joins, {"use": "expression", "add": {"twice": "2 * signal_x"}})
    project.write_model("m", "logistic", features="joined")
    project.model("m")
    importance = build_section(project)[0]["Importance by table"]
    assert (importance["signal"]["features"], importance["noise"]["features"]) == (2, 1)
    assert importance["signal"]["importance"] > max(0.2, importance["signal"]["±"])
    assert abs(importance["noise"]["importance"]) < 0.05
