"""Workspaces with side tables."""

import pandas as pd

from foldwise.competition.relations.loader import TableLoader
from foldwise.storage.columns import Frame


def write_orders(project, tables, files, **settings):
    """Write a competition of 40 orders by 4 customers, one a day from 2024-01-01, and the side `files` by name."""
    frame = pd.DataFrame(
        {
            "id": range(40),
            "customer": ["ann", "bob", "cy", "di"] * 10,
            "store": [7, 8] * 20,
            "date": pd.date_range("2024-01-01", periods=40),
            "y": [0, 0, 1, 1, 1] * 8,
        }
    )
    for name, content in files.items():
        project.write_file(f"competition/{name}", content)
    return project.write_competition(frame, 10, **({"tables": tables} if tables else {}), **settings)


def load_table(project, name):
    return TableLoader(project.create_builder().competition).load_table(name)


def get_main_frame(project, table):
    """Return the columns of the main table that lead to `table`."""
    competition = project.create_builder().competition
    columns = {name: competition.get_raw_column(name) for name in table.main_columns}
    return Frame(columns, range(competition.table.row_count))


def look_up_values(table, parent_frame, name):
    """Return the column `name` of the lookup `table` for each row of `parent_frame`, with None where it has no row."""
    values = table.frame.series(name).to_list()
    return [None if row < 0 else values[row] for row in table.match_rows(parent_frame)]
