import numpy as np
import pandas as pd

from foldwise.features import slices
from foldwise.report import data
from foldwise.report.sample import DataSample


def create_competition(project):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 30))).add_prefix("x")
    project.write_competition(frame.assign(y=frame["x17"]), 0, id=None, metric="rmse")
    return project.create_builder().competition


def test_columns_table_of_a_wide_table_lists_those_that_explain_most(project, monkeypatch):
    monkeypatch.setattr(data, "_MAX_LISTED_COLUMNS", 5)
    elements = data.build_data_section(DataSample(create_competition(project)))
    table = next(element for element in elements if getattr(element, "title", "") == "Columns")
    assert len(table.rows) == 5 and table.rows[0]["column"] == "x17"
    assert "5 of 30 columns" in table.caption


def test_slices_of_a_wide_table_are_of_the_columns_that_explain_the_loss(project, monkeypatch):
    monkeypatch.setattr(slices, "_MAX_SLICED_COLUMNS", 2)
    competition = create_competition(project)
    losses = np.abs(competition.table.labeled_frame.values("x23"))
    names = list(slices.select_slice_columns(competition, np.arange(200), losses).columns)
    assert len(names) == 2 and names[0] == "x23"
