"""Reading the columns that a step requests through `reads_raw`."""

from foldwise.features.step import raw
from foldwise.storage.columns import Frame


def get_raw_frame(frame: Frame) -> Frame:
    """Return the columns of a step's `frame` that come from `reads_raw`, under their names in the files."""
    prefix = raw("")
    columns = {name.removeprefix(prefix): column for name, column in frame.columns.items() if name.startswith(prefix)}
    return Frame(columns, frame.rows)
