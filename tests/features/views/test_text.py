import numpy as np
import polars as pl
import pytest
from in_memory_fits import create_column
from scipy import sparse

from foldwise import FoldwiseError
from foldwise.features.views.text import TextView
from foldwise.storage.columns import Column, Frame

LABELS = pl.Series([None, "a title", "a body"])
COLUMNS = {
    "title": Column("text", "", np.array([1, 0]), "int64", 3, LABELS),
    "text": Column("text", "", np.array([2, 2]), "int64", 3, LABELS),
    "price": create_column(np.array([3.0, np.nan])),
    "shop": create_column(np.array([0, 1])),
    "day": Column("time", "", np.array([0.0, 90.0])),
    "words": create_column(sparse.eye(2)),
}


def create_segments(columns, other_columns):
    view, frame = TextView(columns, other_columns), Frame(COLUMNS, range(2))
    view.fit(frame)
    return view.apply(frame).segments


def test_default_view_has_segment_for_each_text_column():
    assert create_segments([], []) == [["a title", ""], ["a body", "a body"]]


def test_other_columns_become_last_segment_without_missing_values():
    expected = ["price: 3; day: 1970-01-01", "day: 1970-01-01 00:01:30"]
    assert create_segments(["shop"], ["price", "shop", "time"]) == [["level0", "level1"], expected]


def test_selected_sparse_block_raises():
    with pytest.raises(FoldwiseError, match="words"):
        create_segments([], ["*"])
