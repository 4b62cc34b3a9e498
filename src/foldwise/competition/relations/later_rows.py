"""Detecting whether a side table's cut-off withholds any of its rows."""

import numpy as np

from foldwise.competition.relations.table import RelatedTable
from foldwise.storage.columns import Frame


def has_withheld_rows(table: RelatedTable, main_frame: Frame) -> bool:
    """Return whether the cut-off of `table`, which joins the main table, withholds a row from any of `main_frame`."""
    if table.cutoff is None or table.times is None:
        return False
    latest_times = np.full(table.group_count + 1, -np.inf)
    for chunk in Frame({"group": table.groups, "time": table.times}, range(table.row_count)).chunks():
        np.maximum.at(latest_times, chunk.values("group"), np.nan_to_num(chunk.values("time"), nan=np.inf))
    for chunk in main_frame.chunks():
        times = latest_times[table.match_groups(chunk)]
        if np.any((times > -np.inf) & ~(times < table.cutoff.compute_times(chunk))):
            return True
    return False
