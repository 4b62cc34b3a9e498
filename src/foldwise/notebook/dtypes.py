"""Giving ids and labels, which foldwise holds as strings, the dtypes that they have in the user's data."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from foldwise.competition.competition import Competition
from foldwise.competition.target import normalize_label
from foldwise.notebook.pandas_metadata import read_dtypes
from foldwise.readers.table_file import TableFile
from foldwise.readers.typed_cells import format_cells, is_string_type
from foldwise.utils.pandas_frames import convert_categories

# A string column of one of these files was written as strings. In other files, every cell is a string.
_TYPED_SUFFIXES = {".parquet", ".pq", ".feather", ".arrow", ".ipc"}
# A leading zero or sign marks a code, which would not survive a round trip through a number.
_INTEGER_PATTERN = r"^(0|-?[1-9]\d*)$"
_DECIMAL_PATTERN = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$"


class DtypeRestorer:
    """Converts strings to the dtype of a column of the training file of `competition`."""

    def __init__(self, competition: Competition) -> None:
        self._competition = competition

    @cached_property
    def pandas_dtypes(self) -> dict[str, Any]:
        """The extension dtypes of the pandas frame that the workspace was made from, by column."""
        return read_dtypes(self._competition.files["train"][0])

    def restore_ids(self, name: str, text: pl.Series) -> pd.Series:
        """Return `text` in the dtype of the column `name`. Ids from a text file become integers if all are."""
        return self._restore_column(name, text, None)

    def restore_labels(self, name: str, text: pl.Series) -> pd.Series:
        """Return the class labels `text` in the dtype of the target `name`."""
        return self._restore_column(name, text, pl.Series(self._competition.target.classes, dtype=pl.String))

    @cached_property
    def _train_file(self) -> TableFile:
        return self._competition.open_files("train")[0]

    def _restore_column(self, name: str, text: pl.Series, classes: pl.Series | None) -> pd.Series:
        text, column_name = text.cast(pl.String), self._train_file.find_column(name)
        cells = self._train_file.sample_batch[column_name] if column_name else pa.array([], pa.string())
        is_typed = not is_string_type(cells.type) or (column_name and self._train_file.path.suffix in _TYPED_SUFFIXES)
        try:
            if column_name in self.pandas_dtypes:
                return parse_as_dtype(text, self.pandas_dtypes[column_name])
            if is_typed:
                return _parse_as_arrow_type(text, cells.type)
            return _infer_dtype(text, format_cells(cells) if classes is None else classes)
        except (ValueError, TypeError, OverflowError, pa.ArrowException, pl.exceptions.PolarsError):
            # The sample submission spells its labels otherwise, or new ids are of another kind.
            return _infer_dtype(text, text)


def parse_as_dtype(text: pl.Series, dtype: Any) -> pd.Series:
    """Return `text` in the pandas `dtype`, or raise ValueError or a polars error if a value does not fit it."""
    if isinstance(dtype, pd.CategoricalDtype):
        labels = format_cells(convert_categories(dtype.categories).to_arrow())
        codes = _find_label_indices(text, labels.to_list())
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
    if isinstance(dtype, pd.IntervalDtype):
        return text.to_pandas()
    if isinstance(dtype, pd.PeriodDtype):
        return pd.to_datetime(text.to_pandas(), format="ISO8601").dt.to_period(dtype.freq)
    if dtype.kind == "M":
        times, zone = pd.to_datetime(text.to_pandas(), format="ISO8601"), getattr(dtype, "tz", None)
        return (times.dt.tz_localize(zone) if zone and not times.dt.tz else times).astype(dtype)
    if dtype.kind == "m":
        return pd.to_timedelta(text.cast(pl.Float64).to_pandas(), unit="s").dt.round("us").astype(dtype)
    if dtype.kind == "b":
        return pd.Series(_find_label_indices(text, ["false", "true"]) == 1).astype(dtype)
    if dtype.kind in "iuf":
        booleans = text.str.to_lowercase().replace({"false": "0", "true": "1", "": None})
        numbers = booleans.str.replace(r"\.0*$", "").cast(pl.Series(np.empty(0, dtype.type)).dtype)
        return numbers.to_pandas().astype(dtype)
    return text.to_pandas().astype(dtype)


def _parse_as_arrow_type(text: pl.Series, arrow_type: pa.DataType) -> pd.Series:
    if pa.types.is_date(arrow_type) or pa.types.is_decimal(arrow_type):
        return text.to_arrow(compat_level=pl.CompatLevel.oldest()).cast(arrow_type).to_pandas()
    dtype = pa.array([], arrow_type).to_pandas().dtype
    is_text = isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "O"
    return text.to_pandas() if is_text else parse_as_dtype(text, dtype)


def _infer_dtype(text: pl.Series, examples: pl.Series) -> pd.Series:
    """Return `text` as integers, floats or booleans if both it and `examples` are written as those."""
    values = pl.concat([text, examples.filter(examples != "")])
    if values.str.contains(_INTEGER_PATTERN).all():
        for dtype in (pl.Int64, pl.UInt64):
            if values.cast(dtype, strict=False).null_count() == values.null_count():
                return text.cast(dtype).to_pandas()
    elif values.str.contains(_DECIMAL_PATTERN).all():
        # 1.1 and 1.10 may be different codes.
        if values.cast(pl.Float64).n_unique() == values.str.strip_suffix(".0").n_unique():
            return text.cast(pl.Float64).to_pandas()
    elif examples.str.to_lowercase().is_in(["false", "true"]).all() and len(examples):
        return parse_as_dtype(text, np.dtype(bool))
    return text.to_pandas()


def _find_label_indices(text: pl.Series, labels: list[str]) -> np.ndarray:
    """Return the index in `labels` of each of `text`, in any spelling, or -1 for a null."""
    indices: dict[object, int] = {normalize_label(label): index for index, label in enumerate(labels)}
    indices |= {label: index for index, label in enumerate(labels)}
    mapping = {value: indices.get(value, indices.get(normalize_label(value))) for value in text.drop_nulls().unique()}
    if None in mapping.values():
        raise ValueError("A value is not among the labels.")
    return text.replace_strict(mapping, default=-1, return_dtype=pl.Int64).to_numpy()
