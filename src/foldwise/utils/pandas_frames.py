"""Converting pandas columns of any dtype to polars columns of a type that foldwise can read."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from foldwise.errors import FoldwiseError, format_names


def format_column_name(label: Any) -> str:
    """Return a pandas column `label` as a string. The levels of a MultiIndex label are joined with `_`."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def convert_columns(frame: pd.DataFrame, source_name: str) -> pl.DataFrame:
    """Return the columns of `frame`, without its index, as a polars frame. Error messages call it `source_name`."""
    names = [format_column_name(label) for label in frame.columns]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise FoldwiseError(f"{source_name} has more than one column named {format_names(duplicates)}. Rename one.")
    columns = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        try:
            columns[name] = convert_column(column)
        except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, ValueError) as error:
            problem = f"{source_name} has a column {name!r} with dtype={column.dtype} that cannot be read: {error}."
            raise FoldwiseError(f"{problem} Convert it or drop it.") from None
    return pl.DataFrame(columns)


def convert_column(column: pd.Series) -> pl.Series:
    """Return `column` in polars. A period becomes its start time, and intervals and categories a `Categorical`."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and dtype.char not in "eg" and dtype.isnative:
        # The general conversion costs more than a short column's values do.
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if isinstance(dtype, pd.SparseDtype):
        return convert_column(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return _convert_with_arrow(column.dt.to_timestamp())
    if isinstance(dtype, pd.IntervalDtype):
        return convert_column(column.astype("category"))
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy())
        labels = convert_categories(dtype.categories)
        return labels.gather(codes.set(codes < 0, None))
    if pd.api.types.is_object_dtype(dtype):
        return _convert_objects(column)
    if isinstance(dtype, pd.DatetimeTZDtype) and dtype.tz.utcoffset(None):
        # polars has no zone for an offset such as +05:30, and foldwise reads the hour as it is written.
        return _convert_with_arrow(column.dt.tz_localize(None))
    return _convert_with_arrow(column.astype("float32") if dtype == "float16" else column)


def convert_categories(categories: pd.Index) -> pl.Series:
    """Return the value that stands for each of `categories` in a converted column: a time, or else a label."""
    if isinstance(categories, pd.IntervalIndex):
        return pl.Series([str(interval) for interval in categories], dtype=pl.Categorical)
    labels = convert_column(categories.to_series())
    if labels.dtype in (pl.Date, pl.Datetime):
        return labels
    # Integers become floats in a column with missing values.
    text = labels.cast(pl.String).str.strip_suffix(".0") if labels.dtype.is_float() else labels.cast(pl.String)
    return text.cast(pl.Categorical)


def convert_period_ordinals(ordinals: pa.Array, dtype: str) -> pa.Array:
    """Return the start time of each of `ordinals`, which is how Arrow stores the pandas period `dtype`."""
    values = getattr(ordinals, "storage", ordinals).fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.arrays.PeriodArray(values, dtype=pd.api.types.pandas_dtype(dtype)).to_timestamp())


def _convert_objects(column: pd.Series) -> pl.Series:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("period", "interval"):
        return convert_column(pd.Series(pd.array(column.where(column.notna(), None).tolist())))
    if kind == "datetime":
        # Arrow would convert every value to the zone of the first.
        column = column.map(lambda time: time.replace(tzinfo=None), na_action="ignore")
    if kind == "floating":
        # A float32 scalar stands for its shortest decimal form, which a cast to float64 would not give.
        return _convert_with_arrow(column.map(lambda number: float(str(number)), na_action="ignore").astype("float64"))
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(column, from_pandas=True)
        # polars would take an extension type, such as a UUID, for its bytes.
        if not isinstance(array.type, pa.BaseExtensionType):
            return pl.Series(array)
    # An Arrow column cannot mix numbers and strings, although a CSV column can.
    return _convert_with_arrow(column.map(str, na_action="ignore").astype("string"))


def _convert_with_arrow(column: pd.Series) -> pl.Series:
    return pl.from_pandas(column.to_frame("")).to_series()
