"""The dtypes and the index of a pandas frame that was saved as a data file, stored in hidden Arrow files beside it."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

from foldwise.storage.atomic import write_atomically
from foldwise.utils.lazy_imports import pd


def write_pandas_metadata(data_path: Path, columns: "pd.DataFrame", index: "pd.Index") -> None:
    """Store the dtypes of `columns`, and `index` unless it merely numbers the rows, for the file `data_path`."""
    import pyarrow as pa

    # The data file's own types tell the others apart.
    dtypes = {name: dtype for name, dtype in columns.dtypes.items() if _is_lost_in_parquet(dtype)}
    # Arrow cannot read back a category of intervals or periods, so its categories are stored as a column.
    nested_names = [name for name, dtype in dtypes.items() if _has_extension_categories(dtype)]
    tables = {"dtypes": columns[[name for name in dtypes if name not in nested_names]].head(1)} if dtypes else {}
    for number, name in enumerate(nested_names):
        categories = pd.DataFrame({name: dtypes[name].categories})
        tables[f"categories-{number}"] = categories.assign(**{f"{name} is ordered": dtypes[name].ordered})
    if any(name is not None for name in index.names) or not index.equals(pd.RangeIndex(len(index))):
        tables["index"] = pd.DataFrame(index=index)
    for kind, frame in tables.items():
        # An index that mixes numbers and strings has no Arrow type. Its rows are numbered instead.
        with contextlib.suppress(pa.ArrowException), write_atomically(_get_path(data_path, kind)) as temporary_path:
            table = pa.Table.from_pandas(frame, preserve_index=kind == "index")
            with pa.ipc.new_file(str(temporary_path), table.schema) as writer:
                writer.write_table(table)


def read_dtypes(data_path: Path) -> dict[str, Any]:
    """Return the stored pandas dtypes of the columns of the file `data_path`, by name."""
    frame = _read_frame(_get_path(data_path, "dtypes"))
    dtypes: dict[Any, Any] = {} if frame is None else dict(frame.dtypes.items())
    for number in itertools.count():
        if (frame := _read_frame(_get_path(data_path, f"categories-{number}"))) is None:
            break
        dtypes[frame.columns[0]] = pd.CategoricalDtype(pd.Index(frame.iloc[:, 0].array), bool(frame.iloc[:, 1].any()))
    return dtypes


def read_index(data_path: Path) -> "pd.Index | None":
    """Return the index of the frame that was saved as `data_path`, if it was stored."""
    frame = _read_frame(_get_path(data_path, "index"))
    return None if frame is None else frame.index


def _is_lost_in_parquet(dtype: Any) -> bool:
    return isinstance(dtype, pd.api.extensions.ExtensionDtype) and not isinstance(dtype, pd.SparseDtype)


def _has_extension_categories(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.IntervalIndex | pd.PeriodIndex)


def _get_path(data_path: Path, kind: str) -> Path:
    return data_path.with_name(f".{data_path.name}.{kind}")


def _read_frame(path: Path) -> "pd.DataFrame | None":
    import pyarrow as pa

    return pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_pandas() if path.is_file() else None
