"""Converting the user's data frames and rows to foldwise's tables."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foldwise.config import Settings
from foldwise.config.toml_files import validate_name
from foldwise.errors import FoldwiseError, format_names
from foldwise.notebook.pandas_metadata import write_pandas_metadata
from foldwise.storage.atomic import write_atomically
from foldwise.utils.lazy_imports import pd, pl

_MAIN_FRAME_NAMES = {"train", "test", "sample"}


def convert_to_frame(rows: Any) -> "pd.DataFrame | pl.DataFrame":
    """Return `rows` as an eager frame. A series or a dict of values is one row, and a list of them is several."""
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        return rows.lazy().collect()
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, Mapping) and rows and all(map(pd.api.types.is_list_like, rows.values())):
        return pd.DataFrame(dict(rows))
    records = [rows] if isinstance(rows, Mapping | pd.Series) else rows
    if isinstance(records, list | tuple) and all(isinstance(row, Mapping | pd.Series) for row in records):
        # With `object`, an integer beside a None does not become a float.
        return pd.DataFrame(list(records), dtype=object)
    expected = "a path, a pandas or polars frame, or rows as dicts or series"
    raise FoldwiseError(f"Expected {expected}, not {type(rows).__name__}. Wrap an array in a frame with column names.")


def add_index_columns(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Return `frame` with each named index level as a leading column, unless a column already has its name."""
    from foldwise.utils.pandas_frames import format_column_name

    columns = frame.set_axis([format_column_name(label) for label in frame.columns], axis=1).reset_index(drop=True)
    levels = [
        pd.Series(frame.index.get_level_values(level), name=format_column_name(name))
        for level, name in enumerate(frame.index.names)
        if name is not None and format_column_name(name) not in columns
    ]
    return pd.concat([*levels, columns], axis=1) if levels else columns


def convert_to_polars(rows: Any) -> "pl.DataFrame":
    """Convert `rows`, as for `convert_to_frame`, to a polars frame. Named index levels become columns."""
    frame = convert_to_frame(rows)
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(map(_convert_periods, filter(_is_period, frame)))
    from foldwise.utils.pandas_frames import convert_columns

    return convert_columns(add_index_columns(frame), "The frame")


def _is_period(column: "pl.Series") -> bool:
    """Return whether `column` has pandas' period type, which polars keeps when it reads a Parquet file."""
    return hasattr(column.dtype, "ext_name") and column.dtype.ext_name() == "pandas.period"


def _convert_periods(column: "pl.Series") -> "pl.Series":
    from foldwise.utils.pandas_frames import convert_period_ordinals

    dtype: Any = column.dtype
    frequency = json.loads(dtype.ext_metadata())["freq"]
    return pl.Series(column.name, convert_period_ordinals(column.ext.storage().to_arrow(), f"period[{frequency}]"))


def name_frames(data: Any) -> "dict[str, pd.DataFrame | pl.DataFrame]":
    """Return the frames of `data` by name. It is the training frame, or a dict of `train`, `test` and `sample` frames.

    The dict may also have `tables`, a dict of side tables' frames by name.
    """
    parts = data if isinstance(data, dict) else {"train": data}
    parts = {name: frame for name, frame in parts.items() if frame is not None}
    if "train" not in parts or parts.keys() - {*_MAIN_FRAME_NAMES, "tables"}:
        problem = f"Expected the frames 'train' and optionally 'test', 'sample', got {format_names(parts)}."
        raise FoldwiseError(f"{problem} Pass side tables as a dict under 'tables'.")
    tables = parts.pop("tables", {})
    if not isinstance(tables, Mapping) or not _MAIN_FRAME_NAMES.isdisjoint(tables):
        raise FoldwiseError("tables must be a dict of frames, by names other than 'train', 'test' and 'sample'.")
    parts |= {validate_name(str(name), "table"): frame for name, frame in tables.items()}
    return {name: convert_to_frame(frame) for name, frame in parts.items()}


def save_frames(frames: "dict[str, pd.DataFrame | pl.DataFrame]", output_directory: Path) -> Path:
    """Write each of `frames` as NAME.parquet in `output_directory`, and return that directory."""
    for name, frame in frames.items():
        path = output_directory / f"{name}.parquet"
        with write_atomically(path) as temporary_path:
            convert_to_polars(frame).write_parquet(temporary_path)
        if not isinstance(frame, pl.DataFrame):
            write_pandas_metadata(path, add_index_columns(frame), frame.index)
    return output_directory


def infer_class_order(train: "pd.DataFrame | pl.DataFrame", settings: Settings) -> Settings:
    """Return the setting `classes` if the target in `settings` is an ordered pandas category of words or intervals."""
    target = settings.get("target")
    if isinstance(train, pl.DataFrame) or not isinstance(target, str) or target not in train.columns:
        return {}
    dtype = getattr(train[target], "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype) or not dtype.ordered or dtype.categories.dtype.kind != "O":
        return {}
    return {"classes": [str(label) for label in train[target].cat.remove_unused_categories().cat.categories]}
